"""`describe`: the `[[tools]]` entries are written from the modules, so that nobody needs to run them to know them."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from notebook_tools.core import boot
from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.packages.archive import leads_outside
from notebook_tools.packages.code import Project, is_project_file
from notebook_tools.packages.selection import FileSelection
from notebook_tools.publishing.syntax import text_of
from notebook_tools.store.checksums import checksum
from notebook_tools.store.entry import BOOKKEEPING, Entry
from notebook_tools.store.manifest import Manifest, listed
from notebook_tools.store.registry_file import RegistryFile, editing, registry_path
from notebook_tools.workers.environments import Environment, build

TIMEOUT = 300
"""Seconds that importing the modules may take."""

_COLLECTOR = "notebook_tools.packages.collecting"
_Findings = dict[str, list[dict[str, Any]]]


def describe(folder: str | os.PathLike[str] | None = None, *, check: bool = False) -> dict[str, str]:
    """Import a package's modules and rewrite their entries, all or none. With `check`, nothing is written.

    Returns "added", "changed", "unchanged" or "removed" for each tool. Tools stored from notebooks are left alone.
    """
    file = open_folder(folder)
    selection = FileSelection(file, Manifest.of(file))
    old = _of_modules(file)
    new = _entries(file, selection)
    if not check:
        with editing(file.path) as current:
            others = {name: entry for name, entry in current.entries.items() if not home_of(entry)}
            if taken := sorted(new.keys() & others.keys()):
                raise DefinitionError(f"{taken[0]!r} was published meanwhile. Run `notebook-tools describe` again.")
            current.replace_all([*others.values(), *new.values()])
    return {name: _state(old.get(name), new.get(name)) for name in {**new, **old}}


def open_folder(folder: str | os.PathLike[str] | None) -> RegistryFile:
    """The registry of a package's folder, which must have one."""
    given = None if folder is None else Path(folder).expanduser()
    path = registry_path(given if given is None or given.suffix == ".toml" else given / "tools.toml")
    if not path.is_file():
        raise ToolError(f"There is no {path}. Name a package's folder, or start one with `notebook-tools new NAME`.")
    return RegistryFile.read(path)


def home_of(entry: Entry) -> str | None:
    """The module in which `describe` finds a tool; None for a notebook's tool.

    It need not be `entry.module`: the code may be imported from elsewhere, or be a stored copy, as a closure's is.
    """
    return (entry.described or "").partition(" ")[2] or (entry.module if is_project_file(entry) else None)


def is_as_described(entry: Entry, project: Project) -> bool:
    """False if `describe` wrote this entry, and it or the modules that shape it have been edited since."""
    return entry.described is None or entry.described == _stamp(entry, home_of(entry) or "", project)


def _stamp(entry: Entry, home: str, project: Project) -> str:
    """The value for `Entry.described`: a digest of the entry and of the modules that it depends on.

    The entry's own checksum covers only the tool's code.
    """
    table = {key: value for key, value in entry.to_table().items() if key not in BOOKKEEPING}
    codes = project.reached_from([project.module(home)], certain=True)
    if home != entry.module:
        basis = [code.text for code in codes]
    else:
        joined = "\n".join(f"{code.text}\n{code.links}" for code in codes)
        basis = [_outline(checksum(joined, entry.attribute) if len(codes) > 1 else entry.checksum)]
    digest = hashlib.sha256(json.dumps([table, basis], sort_keys=True).encode()).hexdigest()[:10]
    return digest if home == entry.module else f"{digest} {home}"


def _outline(checksum: str | None) -> str:
    """The half of a checksum that covers only what a tool's signature names."""
    return (checksum or "").partition("-")[2]


def _of_modules(file: RegistryFile) -> dict[str, Entry]:
    return {name: entry for name, entry in file.entries.items() if home_of(entry)}


def _state(old: Entry | None, new: Entry | None) -> str:
    if old is None or new is None:
        return "added" if new else "removed"
    return "unchanged" if old.same_tool(new) and old.described == new.described else "changed"


def _entries(file: RegistryFile, selection: FileSelection) -> dict[str, Entry]:
    """The entries that the modules give now."""
    project, stored = selection.project, _of_modules(file)
    findings = _collect(_job(stored, selection), file, project)
    problems = [*selection.problems, *(f["problem"] for found in findings.values() for f in found if "problem" in f)]
    entries = {name: entry for name, entry in file.entries.items() if name not in stored}
    for home, finding in ((home, f) for home, found in findings.items() for f in found if "entry" in f):
        entry = Entry.from_table(finding["entry"])
        entry = _finished(entry, home if finding["from_code"] else None, stored.get(entry.name), project)
        rival = entries.setdefault(entry.name, entry)
        if not rival.same_tool(entry) or not home_of(rival):
            other = home_of(rival) or rival.notebook or "a notebook"
            problems.append(f"{home} and {other} each have a tool {entry.name!r}. Rename or unpublish one.")
        elif home == entry.module:  # the other module only imports it
            entries[entry.name] = entry
    if problems:
        summary = listed(f"The package in {file.root}", list(dict.fromkeys(problems)))
        raise DefinitionError(f"{summary}\n{file.path.name} is unchanged.")
    return {name: entry for name, entry in entries.items() if home_of(entry)}


def _job(stored: Mapping[str, Entry], selection: FileSelection) -> dict[str, dict[str, Any]]:
    """For each module to import, the arguments of `collecting.findings`."""
    modules = (path for path in selection.tool_modules() if _may_have_tools(path, selection.project))
    job: dict[str, dict[str, Any]] = {path: {"only": None, "kept": []} for path in modules}
    for entry in stored.values():
        home = home_of(entry) or ""
        if not leads_outside(home) and (selection.project.root / home).is_file():
            task = job.setdefault(home, {"only": [], "kept": []})
            if task["only"] is not None:
                task["only"].append(entry.name)
            if entry.described is None:
                task["kept"].append(entry.to_table())
    return job


def _may_have_tools(path: str, project: Project) -> bool:
    """Whether a module, or one that it imports, mentions notebook_tools. Other scripts under `tools/` are not run."""
    return any(code.problem or "notebook_tools" in code.text for code in project.reached_from([project.module(path)]))


def _finished(entry: Entry, home: str | None, earlier: Entry | None, project: Project) -> Entry:
    """Prepare a collected entry for storing. `home` is None if some of its options are not from the code.

    The library versions of this machine are not recorded: `[pip]` says what a described tool needs.
    """
    kept = earlier.requirements if earlier else ()  # a published tool keeps its requirements
    entry = replace(entry, notebook=earlier.notebook if earlier else None, requirements=kept)
    if earlier and entry.source is None and _outline(entry.checksum) == _outline(earlier.checksum):
        entry = replace(entry, checksum=earlier.checksum)  # an edit to a function's body leaves the entry current
    if earlier and earlier.described is None and entry.same_tool(earlier):
        return earlier
    return replace(entry, described=home and _stamp(entry, home, project))


def _collect(job: Mapping[str, Any], file: RegistryFile, project: Project) -> _Findings:
    """Import the modules under this Python. A module that lacks a library is tried again in its own environment."""
    findings = _run_collector([sys.executable, "-P", "-B", "-m", _COLLECTOR], job, file.root) if job else {}
    elsewhere: dict[Environment, dict[str, Any]] = {}
    for module, found in findings.items():
        lacks_something = any(finding.get("needs_environment") for finding in found)
        if lacks_something and (environment := next(_environments(module, file, project), None)):
            elsewhere.setdefault(environment, {})[module] = job[module]
    for environment, part in elsewhere.items():
        findings |= _run_collector(boot.command(build(environment), _COLLECTOR), part, file.root)
    return findings


def _environments(module: str, file: RegistryFile, project: Project) -> Iterator["Environment"]:
    """The runtimes that a module names, and then the package's own environment."""
    from notebook_tools.workers.runtime_names import environment_for

    options = (node for node in project.module(module).nodes if getattr(node, "arg", "") == "actionRequirement")
    for name in filter(None, (text_of(getattr(node, "value", None)) for node in options)):
        with suppress(ToolError):
            yield from filter(None, [environment_for(name, file.root)])
    manifest = Manifest.of(file)
    python = manifest.package.python if manifest.package else None
    if manifest.pip or python:
        yield Environment(python, manifest.pip)


def _run_collector(command: Sequence[str], job: Mapping[str, Any], root: Path) -> _Findings:
    with tempfile.TemporaryDirectory() as folder:
        answers = Path(folder, "answers.jsonl")
        answers.touch()
        try:
            done = subprocess.run([*command, root, answers], input=json.dumps(job).encode(), cwd=root, timeout=TIMEOUT)
            ending = f"ended the process, with status {done.returncode}"
        except subprocess.TimeoutExpired:
            ending = f"was still being imported after {TIMEOUT} seconds"
        findings: _Findings = dict(map(json.loads, answers.read_text(encoding="utf-8").splitlines()))
    if module := next((module for module in job if module not in findings), None):
        findings[module] = [{"problem": f"{module} {ending}. Move that work into the tool, or its `initFunction`."}]
    return findings
