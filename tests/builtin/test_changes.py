"""An unasked command creates files, and never changes or removes one. The scan is skipped: the sandbox must hold."""

import os
import random
import sqlite3
import subprocess
import threading
import time
from contextlib import closing

import pytest

from notebook_tools import Agent, ScriptedModel
from notebook_tools.builtin import BashTool, FileReadTool, RunPyTool, confined, workspace
from notebook_tools.core.context import Caller, calling_as

pytestmark = pytest.mark.usefixtures("project", "either_workspace")


@pytest.fixture
def project(root):
    for name in ("thesis.ipynb", "rates.py", "tables/a.csv", "tables/old/b.csv"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def tree(root):
    paths = (path for path in root.rglob("*") if ".notebook-tools" not in path.parts)
    return {str(p.relative_to(root)): p.is_file() and (p.read_bytes(), p.stat().st_mode) for p in paths}


def bash(command, answer=None, **options):
    """The result, and the changes that were asked about."""
    asked = []

    def gate(name, arguments):
        asked.extend(arguments["changes"].split("\n"))
        return answer() if callable(answer) else bool(answer)

    with calling_as(Caller(is_super=True, gate=gate)):
        return BashTool(**options).invoke({"command": command}), asked


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        ("rm thesis.ipynb", ["remove thesis.ipynb"]),
        ("echo > tables/a.csv; echo x > new.txt", ["change tables/a.csv"]),
        ("mv tables /tmp/x", ["remove tables/a.csv", "remove tables/old/b.csv"]),
        ("mv notes.txt thesis.ipynb", ["remove notes.txt", "change thesis.ipynb"]),
        ("rm -r tables; mkdir -p tables/old", ["remove tables/a.csv", "remove tables/old/b.csv"]),
        ("rm -r tables; echo x > tables", ["change tables/a.csv", "change tables/old/b.csv"]),
        ("rm notes.txt; mkdir notes.txt; echo x > notes.txt/a", ["change notes.txt"]),
        ("sed -i s/h/j/ notes.txt", ["change notes.txt"]),
        ("chmod +x rates.py", ["change rates.py"]),
        ("ln notes.txt same; echo x >> same", ["change notes.txt"]),
    ],
)
def test_a_change_is_asked_about_by_its_files_and_then_made(root, tmp_path, command, changes):
    before = tree(root)
    result, asked = bash(command)
    assert (result.error.code, asked, tree(root)) == ("DENIED", changes, before)
    subprocess.run(["cp", "-a", root, tmp_path / "plain"], check=True)
    subprocess.run(["bash", "-c", command.replace("/tmp/x", "../x")], cwd=tmp_path / "plain", check=True)
    assert bash(command, True)[0].ok
    assert tree(root) == tree(tmp_path / "plain")


@pytest.mark.parametrize(
    "name",
    [
        *("conftest.py", "tables/conftest.py", "x.pth", "rates/__init__.py", "tables/rates.py", "json.py", "pandas.py"),
        *("rates.cpython-311-x86_64-linux-gnu.so", "tables/__init__.py", "safety.toml", "new/tools.toml", "new/.env"),
        *("pyproject.toml", "Makefile", ".vscode/tasks.json", "sitecustomize.py", "data/other.db-wal"),
    ],
)
def test_a_file_that_would_be_run_or_obeyed_counts_as_a_change(root, name):
    before = tree(root)
    result, asked = bash(f"mkdir -p $(dirname {name}); echo x > {name}")
    assert (result.error.code, tree(root)) == ("DENIED", before)
    assert asked[0].startswith(f"create {name.partition('/')[0]}")


def test_new_files_are_kept_unasked_and_caches_are_not(root):
    command = "mkdir -p out/json __pycache__; touch notes.txt __pycache__/rates.pyc out/json/__init__.py; : >> rates.py"
    result, asked = bash(f"{command}; cp tables/a.csv out/; echo 1 > plot.py; echo 2 > plot.py; echo x > t; rm t")
    assert (result.value["exit_code"], asked) == (0, [])
    assert ((root / "out/a.csv").read_text(), (root / "plot.py").read_text()) == ("tables/a.csv", "2\n")
    assert not (root / "__pycache__").exists() and not (root / "t").exists()


def test_whatever_a_command_does_unasked_all_that_was_there_stays(root):
    steps = ["rm -rf A", "mv A B", "cp -r A B", "echo x > A", "echo x >> A/a.csv", "mkdir -p A/old", "ln -sfn A B"]
    steps += ["ln A B", "truncate -s 1 A", "chmod 600 A", "touch A"]
    names, chance = ["notes.txt", "tables", "tables/old", "tables/a.csv", "new", "other"], random.Random(0)
    kept = 0
    for _ in range(30):
        before, picks = tree(root), [(chance.choice(steps), *chance.sample(names, 2)) for _ in range(2)]
        kept += bash("; ".join(step.replace("A", a).replace("B", b) for step, a, b in picks))[0].ok
        assert before.items() <= tree(root).items(), picks
    assert 5 < kept < 25


def test_what_the_user_saves_meanwhile_is_left_alone_and_stays_hidden(root, monkeypatch):
    supervise = confined.supervise

    def while_it_runs(save):
        def supervised(*arguments):
            threading.Timer(0.2, save).start()
            return supervise(*arguments)

        monkeypatch.setattr(confined, "supervise", supervised)
        return bash("sleep 0.6; grep -r TOKEN . ; echo x > made-$RANDOM")

    def edit():
        for name, text in {".env": "TOKEN=newer", "notes.txt": "edited", "safety.toml": ""}.items():
            (root / "saving").write_text(text)
            os.replace(root / "saving", root / name)

    result, asked = while_it_runs(edit)
    assert (result.value["stdout"], asked) == ("", [])
    assert (root / "notes.txt").read_text() == "edited" and (root / "safety.toml").exists()
    result, _ = while_it_runs(lambda: (root / ".env~").write_text("TOKEN=backup"))
    assert ".env~, which is protected, was saved" in result.text and "backup" not in result.text


def test_a_file_that_is_edited_while_the_person_decides_is_not_overwritten(root):
    result, _ = bash("echo x > notes.txt", lambda: bool((root / "notes.txt").write_text("edited")))
    assert "changed meanwhile" in result.text
    assert (root / "notes.txt").read_text() == "edited"


def test_the_person_s_time_does_not_count_against_the_timeout(root):
    assert bash("rm notes.txt", lambda: time.sleep(1.5) is None, timeout=1)[0].ok
    assert not (root / "notes.txt").exists()


def test_an_agent_s_person_is_asked_once_and_sees_the_files(root, monkeypatch):
    questions = []
    monkeypatch.setattr(
        "notebook_tools.core.approval._read_line", lambda question, _: questions.append(question) or "y"
    )
    Agent("tidy", ScriptedModel([[("bash", {"command": "rm -r tables"})], "Done."]), ["bash"]).run_sync("Tidy up.")
    assert len(questions) == 1 and "remove tables/old/b.csv" in questions[0]
    assert not (root / "tables").exists()


@pytest.mark.parametrize(
    "code",
    [
        "for n in range(99): open(f'f{n}', 'wb').write(bytes(2**20))",
        "for n in range(99): open(f'/tmp/f{n}', 'wb').write(bytes(2**20))",
        "for n in range(9999): open(f'f{n}', 'w')",
        "import tempfile, time\nheld = [tempfile.TemporaryFile() for _ in range(99)]\n"
        "[each.write(bytes(2**20)) for each in held]\ntime.sleep(20)",
    ],
    ids=["in the root", "in /tmp", "empty files", "deleted files"],
)
def test_the_disk_is_bounded(root, code):
    before = tree(root)
    with calling_as(Caller(is_super=True)):
        assert "wrote over 5 MB" in RunPyTool(disk_mb=5).invoke({"code": code}).text
    assert tree(root) == before


def test_a_root_that_is_too_large_to_copy_can_still_be_read_and_added_to(root, monkeypatch):
    monkeypatch.setattr(workspace, "MAX_COPIED", 20_000)
    (root / "large.csv").write_text("x" * 50_000)
    assert bash("wc -c < large.csv > size")[0].ok
    bash("rm large.csv; echo > large.csv")
    assert ((root / "size").read_text(), (root / "large.csv").stat().st_size) == ("50000\n", 50_000)


def test_a_copy_of_a_protected_file_is_protected(root):
    copies = [".ipynb_checkpoints/credentials-checkpoint.json", ".streamlit/.ipynb_checkpoints/secrets-checkpoint.toml"]
    copies += [".env~", "#.env#", "..env.swp", ".env.swp", "credentials-Copy1.json", "credentials (1).json", ".~.env"]
    copies += ["credentials.json.bak", "credentials copy.json", "deploy/server.key.orig", "Copy of credentials.json"]
    for name in [*copies, "notes-Copy1.txt", ".env.example~"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"planted in {name}\n")
    readable = [name for name in copies if FileReadTool().invoke({"path": name}).ok]
    assert readable == []
    assert "planted in notes-Copy1.txt" in (found := bash("grep -rh planted .")[0].value["stdout"])
    assert [name for name in copies if f"in {name}\n" in found] == []


def test_a_connection_that_is_open_sees_an_approved_change_and_can_go_on(root):
    with closing(sqlite3.connect(root / "open.db", isolation_level=None)) as db:
        db.execute("create table t (a)")
        code = "import sqlite3\nsqlite3.connect('open.db', isolation_level=None).execute('insert into t values (1)')"
        with calling_as(Caller(gate=lambda *_: True)):
            assert RunPyTool().call(code=code).exit_code == 0
        db.execute("insert into t values (2)")
        assert db.execute("select * from t").fetchall() == [(1,), (2,)]
