import json
import subprocess
import sys

import pytest

from notebook_tools.cli import main


def test_files_are_scanned_by_their_kind(tmp_path, capsys):
    (tmp_path / "a.py").write_bytes(b"\xef\xbb\xbfx = 1\r\n")
    (tmp_path / "job").write_text("#!/bin/sh\ngit push -f\n")
    assert main(["scan", "a.py"]) == 0
    assert main(["scan", "a.py", "job"]) == 1
    assert capsys.readouterr().out.splitlines()[1:] == [
        "a.py: safe (score 0)",
        "job: requires_approval (score 12)",
        "  line 2: Overwrites or deletes history on a remote: git push -f [git-force-push]",
    ]


def test_a_notebook_is_scanned_cell_by_cell(tmp_path, capsys):
    cells = [
        {"cell_type": "markdown", "source": "!rm -rf /"},
        {"cell_type": "code", "source": ["x = 1\n", "!rm -rf /"]},
    ]
    (tmp_path / "n.ipynb").write_text(json.dumps({"cells": cells}))
    assert main(["scan", "n.ipynb", "--json"]) == 1
    (report,) = json.loads(capsys.readouterr().out)
    assert (report["source"], report["level"], report["findings"][0]["line"]) == ("n.ipynb, cell 2", "dangerous", 2)


def test_standard_input():
    command = [sys.executable, "-m", "notebook_tools", "scan", "--language", "bash"]
    done = subprocess.run(command, input="ls", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "standard input: safe (score 0)\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-c", "ls"], "--language"), (["gone.py"], "Cannot read gone.py"), (["-c", "", "--rules", "no.toml"], "no.toml")],
)
def test_bad_input_is_explained(arguments, message, capsys):
    assert main(["scan", *arguments]) == 1
    assert message in capsys.readouterr().err
