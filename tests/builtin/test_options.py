"""A stock tool's own options, given in each of the ways that any tool's can be."""

import pytest

from notebook_tools import Registry, ToolError
from notebook_tools.builtin import BashTool, FileReadTool, HttpGetTool


def test_a_root_holds_however_it_is_given(root):
    class ReadData(FileReadTool):
        root = "data"

    changed = FileReadTool()
    changed.root = "data"
    (root / "data/a.txt").write_text("inside")
    for tool in (FileReadTool("data"), ReadData(), changed):
        assert tool.call(path="a.txt").content == "inside"
        assert tool.invoke({"path": "../notes.txt"}).error.code == "BLOCKED"
    assert ReadData(root=".").root == root


def test_a_published_root_follows_its_project_but_cannot_be_swapped_for_a_link(root):
    def read(project):
        return Registry.open(project / "tools.toml").invoke("read_file", {"path": "outside.txt"}).text

    FileReadTool("data").publish()
    (root.parent / "shortcut").symlink_to(root)
    assert read(root.parent / "shortcut").startswith("NOT_FOUND")
    (root / "data").rename(root / "moved")
    assert "not a folder" in read(root)
    (root / "data").symlink_to("..")
    assert "has become a link" in read(root)


def test_a_subclass_sets_limits_and_hosts():
    class Small(BashTool):
        memory_mb = 100

    class Wiki(HttpGetTool):
        allowed_hosts = "wiki.test"

    assert (Small().memory_mb, Small(memory_mb=200).memory_mb, BashTool().memory_mb) == (100, 200, 4096)
    assert (Wiki().allowed_hosts, HttpGetTool(allowed_hosts=None).allowed_hosts) == (["wiki.test"], [])


@pytest.mark.parametrize(
    ("kind", "option", "value", "message"),
    [
        (FileReadTool, "root", 5, "root must be the path of a folder"),
        (BashTool, "memory_mb", "1G", "memory_mb must be a positive whole number"),
        (HttpGetTool, "allowed_hosts", "a.test,b.test", "not a host. Give a list"),
        (HttpGetTool, "allowed_hosts", True, "not a host"),
        (HttpGetTool, "resolver", {}, "resolver must be a function"),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(kind, option, value, message):
    with pytest.raises(ToolError, match=message):
        kind(**{option: value})
    tool = kind()
    with pytest.raises(ToolError, match=message):
        setattr(tool, option, value)
    assert getattr(tool, option) == getattr(kind(), option)


def test_a_misspelt_option_is_told_the_tools_own():
    with pytest.raises(ToolError, match="Did you mean 'allowed_hosts'"):
        HttpGetTool(allow_hosts=["a.test"])
