"""`notebook-tools test`."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from notebook_tools import InjectedArg, NativePy
from notebook_tools.cli import main
from notebook_tools.tools import catalogue

HEAD = "from notebook_tools import Evaluator, tool\n"


def publish(source, name, **options):
    NativePy.createFromPySrc(source, name, spec=NativePy.Spec(**options)).publish()
    catalogue.discard(name)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    publish("def half(n: int):\n    print('working')\n    return 10 // n", "half", action="read", examples=[{"n": 2}])
    write(tmp_path / "evals" / "halves.py", HEAD + "Evaluator('halves', 'half', [5, 0], [2, 'EXECUTION_FAILED'])")
    return tmp_path


def test_it_runs_evaluators_and_read_examples_and_nothing_else(project):
    touch = "open('touched', 'w').close()\n"
    publish(f"def wipe(n: int): {touch}", "wipe", action="write_or_delete", examples=[{"n": 1}])
    publish(f"def undeclared(n: int): {touch}", "undeclared", examples=[{"n": 1}])
    write(project / "train.py", f"{HEAD}{touch}def later():\n    return Evaluator('x', 'half', [1])")
    write(project / "script.py", f"{HEAD}{touch}if __name__ == '__main__':\n    Evaluator('x', 'half', [1])")
    write(project / "env" / "pyvenv.cfg", "")
    write(project / "env" / "theirs.py", f"{HEAD}{touch}Evaluator('x', 'half', [1])")
    plugin = "@tool(action='read', examples=[{}])\ndef ping(): return 1\nEvaluator('pings', 'ping', [{}], [1])"
    write(project / "plugins" / "p" / "tools.py", HEAD + plugin)
    command = [sys.executable, "-m", "notebook_tools", "test", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=project / "evals")
    reports = json.loads(done.stdout)["reports"]
    assert [report["name"] for report in reports] == ["half examples", "ping examples", "halves", "pings"]
    assert (done.returncode, list(project.rglob("touched"))) == (0, []) and "working" in done.stderr


def test_failures_and_files_that_cannot_run_fail_it_and_reach_the_xml(project, capsys):
    write(project / "evals" / "wrong.py", HEAD + r"Evaluator('<wrong\x01>', 'half', [1, 2], ['&\x00', 5])")
    write(project / "evals" / "broken.py", HEAD + "Evaluator('a', 'half', [1]")
    write(project / "evals" / "lost.py", HEAD + "Evaluator('lost', 'halve', [1])")
    publish("def bad(n: int): return 1 / n", "bad", action="read", examples=[{"n": 0}])
    assert main(["test", "--junit-xml", "out/report.xml"]) == 1
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("4 passed, 4 failed", "ZeroDivisionError", "SyntaxError", "'half'?"))
    root = ElementTree.parse(project / "out" / "report.xml").getroot()
    assert [root.get(count) for count in ("tests", "failures", "errors")] == ["8", "2", "2"]
    assert root.findall(".//failure")[1].get("message") == r'got 10, expected "&\u0000"'


def test_paths_and_a_keyword_narrow_it_and_must_match(project, capsys):
    write(project / "other.py", HEAD + "Evaluator('other', 'half', [1], [0])")
    assert main(["test", "evals"]) == main(["test", "-k", "halves"]) == 0
    assert main(["test", "other.py"]) == main(["test", "-k", "nothing"]) == main(["test", "gone"]) == 1


def test_one_files_draft_does_not_stand_in_for_the_published_tool(project):
    write(project / "a.py", HEAD + "@tool\ndef half(n: int): return 0\nEvaluator('own', 'half', [5], [0])")
    assert main(["test"]) == 0


def test_examples_that_need_a_caller_are_said_to_be_left_out(tmp_path, capsys):
    hidden = [InjectedArg("rows", noDefaults=True)]
    publish("def count(rows): return len(rows)", "count", action="read", examples=[{}], nonLlmKwargs=hidden)
    assert main(["test"]) == 1
    assert "Nothing was tested" in (said := capsys.readouterr().err) and "'rows'" in said


@pytest.mark.parametrize("marks", [[], ["__init__.py", "checks/__init__.py"]], ids=["namespace", "package"])
def test_each_file_gets_the_tools_that_it_imports_and_not_a_published_one(project, capsys, request, marks):
    top = f"kit_{request.node.callspec.id}"
    for mark in marks:
        write(project / top / mark, "")
    write(project / top / "lib.py", HEAD + "@tool\ndef half(n: int): return 'the new one'")
    ways = [f"import {top}.lib", f"from {top} import lib", "from .. import lib" if marks else f"import {top}.lib"]
    for number, way in enumerate(ways):
        check = "Evaluator('new', 'half', [1], ['the new one'])"
        write(project / top / "checks" / f"check.{number}.py", f"{HEAD}{way}\n{check}")
    write(project / "last" / "published.py", HEAD + "Evaluator('old', 'half', [1], [10])")
    assert main(["test"]) == 0, capsys.readouterr().out
    assert "7 passed" in capsys.readouterr().out
