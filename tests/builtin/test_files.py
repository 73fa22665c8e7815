import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools import ToolError
from notebook_tools.builtin import FileReadTool, FileWriteTool, files
from notebook_tools.core.context import Caller, calling_as


def read(path, **more):
    return FileReadTool().invoke({"path": path, **more})


def write(path, content="new", **more):
    return FileWriteTool().invoke({"path": path, "content": content, **more})


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_file_is_written_and_read(root):
    assert write("a/b/é.txt", "naïve\n").value == {"path": "a/b/é.txt", "size": 7}
    assert read(str(root / "a/b/é.txt")).value == {"content": "naïve\n", "size": 7, "next_offset": None}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff"), max_size=30), st.integers(1, 9))
def test_pages_add_up_to_the_file(tmp_path, text, limit):
    (tmp_path / "a.txt").write_bytes(text.encode())
    tool, pages, offset = FileReadTool(), [], 0
    while offset is not None:
        page = tool.call(path="a.txt", offset=offset, limit=limit)
        pages, offset = [*pages, page.content], page.next_offset
    assert "".join(pages) == text and max(map(len, pages)) <= limit


def test_a_page_is_capped(root):
    (root / "big.txt").write_text("x" * 100_000)
    assert read("big.txt", limit=10**9).value["next_offset"] == files.MAX_PAGE


def test_a_page_that_grows_when_escaped_still_reaches_the_model_whole(root):
    (root / "colours.log").write_text("\x1b[m" * 10_000)
    page = json.loads(read("colours.log").text)
    assert 0 < len(page["content"]) == page["next_offset"]


def test_the_author_may_pass_a_path_object(root):
    assert FileReadTool().call(path=Path("notes.txt")).content == "hello"


def test_a_read_only_file_is_not_replaced(root):
    (root / "notes.txt").chmod(0o444)
    assert "read-only" in write("notes.txt", overwrite=True).text
    assert (root / "notes.txt").read_text() == "hello"


def test_encodings(root):
    (root / "windows.txt").write_bytes(b"\xef\xbb\xbfa\r\nb")
    assert read("windows.txt").value["content"] == "a\nb"
    assert write("wide.txt", "é", encoding="utf-16").ok
    assert read("wide.txt", encoding="utf-16").value["content"] == "é"
    assert "pass its encoding" in read("wide.txt").text
    assert read("notes.txt", encoding="rot13").error.code == "INVALID_ARGUMENTS"
    assert write("notes.txt", "é", encoding="ascii", overwrite=True).error.code == "WRONG_ENCODING"
    assert (root / "notes.txt").read_text() == "hello"


def test_a_file_is_overwritten_only_when_asked_and_keeps_its_mode(root):
    (root / "notes.txt").chmod(0o750)
    assert write("notes.txt").error.code == "FILE_EXISTS"
    assert (root / "notes.txt").read_text() == "hello"
    assert write("notes.txt", overwrite=True).ok
    assert ((root / "notes.txt").read_text(), (root / "notes.txt").stat().st_mode & 0o777) == ("new", 0o750)


def test_a_failed_write_leaves_all_as_it_was(root, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = snapshot(root)
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in write("notes.txt", overwrite=True).text
    assert snapshot(root) == before


def test_what_is_not_a_file_is_explained(root):
    os.mkfifo(root / "pipe")
    codes = [read(path).error.code for path in ("gone.txt", "data", "pipe", "notes.txt/x", "a\0b", "x" * 300)]
    assert codes == ["NOT_FOUND", "NOT_A_FILE", "NOT_A_FILE", "FILE_ERROR", "INVALID_ARGUMENTS", "FILE_ERROR"]


@pytest.mark.parametrize(
    "path", ["../outside.txt", "data/../../outside.txt", "{top}/outside.txt", "link", "up/outside.txt", "loop/../link"]
)
def test_nothing_outside_the_root_is_reached(root, path):
    (root / "link").symlink_to("../outside.txt")
    (root / "up").symlink_to("..")
    (root / "loop").symlink_to("loop")
    path = path.format(top=root.parent)
    assert read(path).error.code == write(path, overwrite=True).error.code == "BLOCKED"
    assert (root.parent / "outside.txt").read_text() == "private"


def test_a_link_swapped_in_after_the_check_is_not_followed(root, monkeypatch):
    (root / "up").symlink_to("..")
    monkeypatch.setattr(files.Protection, "locate", lambda self, given: (root / given, set()))
    assert not read("up/outside.txt").ok and not write("up/new.txt").ok
    assert not (root.parent / "new.txt").exists()


def test_the_model_cannot_set_the_root(root):
    assert read("outside.txt", root="..").error.code == "INVALID_ARGUMENTS"
    assert FileReadTool(root.parent).call(path="outside.txt").content == "private"
    with pytest.raises(ToolError, match="not a folder"):
        FileReadTool("missing")


@pytest.mark.parametrize(
    "path",
    [
        ".env",
        ".ENV",
        "a/.env.local",
        "prod.env",
        "deploy/server.key",
        ".ssh/config",
        "id_rsa",
        "alias",
        "real",
        "key.txt",
    ],
)
def test_keys_are_blocked_even_with_approval(root, path):
    (root / "alias").symlink_to(".env")
    (root / "real").write_text("private")
    (root / ".env.test").symlink_to("real")
    (root / "key.txt").write_text("-----BEGIN RSA PRIVATE" + " KEY-----\nAAAAAAAAAAAA")
    with calling_as(Caller(is_super=True, gate=lambda *_: True)):
        assert read(path).error.code == write(path, overwrite=True).error.code == "BLOCKED"


@pytest.mark.parametrize(
    "path", [".env.example", "environment.yml", "id_rsa.pub", "keys.md", ".gitignore", "src/plugins/a.py"]
)
def test_lookalikes_are_ordinary(root, path):
    assert write(path).ok and read(path).ok


@pytest.mark.parametrize(
    "path",
    [
        *(
            "tools.toml",
            "Tools.TOML",
            "sub/tools.toml",
            "safety.toml",
            "plugins/mine/tools.py",
            "plugins/new/helper.py",
        ),
        *(".notebook-tools/x", ".git/hooks/pre-commit", "sub/.git", "hooks/x", "venv/lib/x.py", "user/consents.json"),
    ],
)
def test_what_decides_what_runs_cannot_be_changed(root, path, monkeypatch):
    monkeypatch.setenv("NOTEBOOK_TOOLS_HOME", str(root / "user"))
    (root / "hooks").symlink_to(".git")
    (root / "venv").mkdir()
    (root / "venv/pyvenv.cfg").touch()
    before = snapshot(root)
    assert write(path, overwrite=True).error.code == "BLOCKED"
    assert snapshot(root) == before
    assert read("tools.toml").ok


@pytest.mark.parametrize("path", ["data/shop.db", "renamed"])
def test_database_files_need_approval(root, path):
    with closing(sqlite3.connect(root / "renamed")) as database:
        database.execute("CREATE TABLE t (a)")
    assert read(path).error.code == write(path, overwrite=True).error.code == "DENIED"
    with calling_as(Caller(gate=lambda *_: True)):
        assert read(path, encoding="latin-1").ok and write(path, overwrite=True).ok
