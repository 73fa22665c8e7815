"""Whether a package's environment has what its modules cannot load without."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path

from notebook_tools.packages.code import Project
from notebook_tools.store.entry import Entry

# Runs in the package's environment. Finding a top-level module, like compiling source, executes none of it.
_PROBE = """
import importlib.util, json, sys
for label, text, libraries in json.load(sys.stdin):
    try:
        compile(text, label, "exec")
    except SyntaxError as error:
        print(json.dumps(f"{label}, line {error.lineno}: {error.msg}."))
    for name in libraries:
        if importlib.util.find_spec(name) is None:
            print(json.dumps(f"{label} imports {name}, which the package's dependencies do not bring."))
"""


def load_problems(entries: Iterable[Entry], project: Project, interpreter: Path) -> list[str]:
    """Why these tools are certain not to load under `interpreter`. None of their code runs."""
    codes = project.reached_from(map(project.code_of, entries), certain=True)
    questions = [(code.label, code.text, project.libraries_of(code)) for code in codes]
    command = [str(interpreter), "-I", "-W", "ignore", "-c", _PROBE]
    done = subprocess.run(command, input=json.dumps(questions), capture_output=True, text=True, errors="replace")
    if done.returncode:
        return [f"its Python does not work: {done.stderr.strip()[-500:]}"]
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith('"')]
