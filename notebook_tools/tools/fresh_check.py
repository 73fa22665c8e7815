"""Loading entries in a fresh process, where nothing of the notebook is left to lean on. No tool is called."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.secrets import mask
from notebook_tools.store.entry import Entry
from notebook_tools.tools.entries import difference, rebuild_entry, with_schemas

TIMEOUT = 300
"""Seconds that loading may take."""


def check_in_fresh_process(entries: Sequence[Entry], root: Path, secrets: Sequence[str]) -> None:
    """Raise unless each entry loads and gives the schemas that it states."""
    problems = []
    for entry, loaded in zip(entries, loaded_afresh(entries, root, secrets), strict=True):
        stated, actual = entry.json("parameters"), loaded.json("parameters")
        if stated != actual or entry.json("output_schema") != loaded.json("output_schema"):
            problems.append(
                f"Tool {entry.name!r} has another schema in a fresh process{difference(stated, actual)}, so it was not "
                "published. Its signature may rest on a name that has changed since: run its cell again."
            )
    if problems:
        raise DefinitionError("\n".join(problems))


def loaded_afresh(entries: Sequence[Entry], root: Path, secrets: Sequence[str] = ()) -> list[Entry]:
    """The entries with the schemas that their code gives in a fresh process. Raises if any fails to load."""
    loaded = {e.name: e for e in _loaded_by_this_python([e for e in entries if not e.runtime], root, secrets)}
    return [_loaded_in_runtime(entry, root) if entry.runtime else loaded[entry.name] for entry in entries]


def _loaded_in_runtime(entry: Entry, root: Path) -> Entry:
    from notebook_tools.tools.remote.making import loaded_in_runtime

    return with_schemas(entry, loaded_in_runtime(entry, root).offered(), root)


def _loaded_by_this_python(entries: Sequence[Entry], root: Path, secrets: Sequence[str]) -> list[Entry]:
    if not entries:
        return []
    with tempfile.TemporaryDirectory() as folder:
        answers_file = Path(folder, "answers.jsonl")
        answers_file.touch()
        ending = _run_process(entries, root, answers_file)
        answers = [json.loads(line) for line in answers_file.read_text().splitlines()]
    problems = [answer for answer in answers if isinstance(answer, str)]
    if len(answers) < len(entries):
        problems.append(f"Tool {entries[len(answers)].name!r}: {ending}. Move that work into `initFunction`.")
    if problems:
        listed = mask("\n".join(problems), secrets)
        raise DefinitionError(f"Nothing was published, because the code does not load in a fresh process.\n{listed}")
    return [Entry.from_table(answer) for answer in answers]


def _run_process(entries: Sequence[Entry], root: Path, answers: Path) -> str:
    """Have the process answer, and say how it ended."""
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-B", "-m", __name__, str(root), str(answers)],
            input=json.dumps([entry.to_table() for entry in entries]).encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=root if root.is_dir() else None,
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return f"its code was still loading after {TIMEOUT} seconds"
    return f"the process ended with status {process.returncode} as its code was loaded"


def _answer(root: Path, answers: Path) -> None:
    """Write a line for each entry on stdin: the entry as loaded, or the reason why it cannot be."""
    modules: dict[str, ModuleType] = {}
    with answers.open("w") as file:
        for entry in map(Entry.from_table, json.load(sys.stdin)):
            answer: object
            try:
                answer = with_schemas(entry, rebuild_entry(entry, root, modules).definition.offered(), root).to_table()
            except ToolError as error:
                answer = str(error)
            except Exception as error:
                answer = f"Tool {entry.name!r}: {type(error).__name__}: {error}"
            print(json.dumps(answer), file=file, flush=True)


if __name__ == "__main__":
    _answer(*map(Path, sys.argv[1:]))
    os._exit(0)  # without waiting for threads that the loaded code started
