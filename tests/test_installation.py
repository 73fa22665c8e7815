"""The main job, from an installation outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from notebook_tools.workers.interpreters import find_interpreter

ROOT = Path(__file__).resolve().parents[1]

IN_TERMINAL = """
from IPython.terminal.interactiveshell import TerminalInteractiveShell
shell = TerminalInteractiveShell.instance(simple_prompt=True)
for cell in [
    "%load_ext notebook_tools",
    "def twice(n): return 2 * n",
    "%%tool --inject plus=1\\ndef odd(n: int, plus: int):\\n    'The nth odd number.'\\n    return twice(n) + plus",
    "odd.publish();",
    "%tools",
]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def run(*command, env=None):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run("uv", "build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl")).as_uri()


def repository(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize(
    ("source", "version"),
    [
        pytest.param(wheel, None, marks=pytest.mark.long),
        pytest.param(repository, None, marks=pytest.mark.long),
        pytest.param(wheel, "3.13", marks=pytest.mark.slow),
        pytest.param(repository, "3.13", marks=pytest.mark.slow),
    ],
)
def test_the_main_job_runs_without_the_checkout_or_node(source, version, tmp_path):
    python = find_interpreter(version) if version else sys.executable
    if python is None:
        pytest.skip(f"Python {version} is not installed")
    home, project = tmp_path / "environment", tmp_path / "project"
    programs = tmp_path / "programs"
    programs.mkdir()
    for name in ("uv", "git", "sh", "sed", "basename", "uname"):  # the last ones for git
        (programs / name).symlink_to(shutil.which(name))
    bare = os.environ | {"PATH": os.pathsep.join([str(home / "bin"), str(programs)]), "VIRTUAL_ENV": str(home)}
    run("uv", "venv", "--python", python, home)
    run(
        "uv",
        "pip",
        "install",
        f"notebook-agent-tools[notebook] @ {source(tmp_path)}",
        "pandas",
        "scikit-learn",
        env=bare,
    )
    assert list(home.glob("share/jupyter/labextensions/*/static/remoteEntry*.js"))

    project.mkdir()
    os.chdir(project)
    shutil.copy(ROOT / "notebooks" / "01_quickstart.ipynb", project)
    shutil.copytree(ROOT / "notebooks" / "data", project / "data")
    run("jupyter", "execute", "01_quickstart.ipynb", env=bare)
    assert run("notebook-tools", "call", "typical_rent", '{"district": "Hills"}', env=bare) == "1310.0\n"

    shown = run("python", "-c", IN_TERMINAL, env=bare)
    assert "The nth odd number." in shown and "typical_rent" in shown
    assert run("notebook-tools", "call", "odd", '{"n": 3}', env=bare) == "7\n"
    exported = json.loads(run("notebook-tools", "export", "--to", "anthropic", env=bare))
    assert sorted(tool["name"] for tool in exported) == ["estimate_rent", "odd", "typical_rent"]

    refused = subprocess.run(["notebook-tools", "serve"], capture_output=True, text=True, env=bare, input="")
    assert "pip install" in refused.stderr and "[mcp] @ " in refused.stderr


def test_the_main_job_imports_nothing_that_only_posix_has():
    """Our own modules must not, that is. The libraries choose by platform."""
    watch = (
        "import builtins\nreal = builtins.__import__\n"
        "def watching(name, globals=None, *rest, **named):\n"
        "    ours = (globals or {}).get('__name__', '').startswith('notebook_tools')\n"
        "    assert not (ours and name in 'fcntl grp posix pty pwd resource termios tty'.split()), name\n"
        "    return real(name, globals, *rest, **named)\n"
        "builtins.__import__ = watching\n"
    )
    command = "from notebook_tools.cli import main\nraise SystemExit(main(['call', 'odd', '{\"n\": 3}']))"
    assert run(sys.executable, "-c", watch + IN_TERMINAL + command).endswith("7\n")
