"""`build`: a folder becomes an archive. None of its code runs, and all its problems are reported together."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from notebook_tools.core.errors import ToolError
from notebook_tools.packages import archive, checks, dependencies
from notebook_tools.packages.defined import defined_tools
from notebook_tools.packages.describing import home_of, is_as_described, open_folder
from notebook_tools.packages.leaks import leak_problems
from notebook_tools.packages.selection import FileSelection
from notebook_tools.publishing.entries import definition_of
from notebook_tools.store.atomic import write_atomic
from notebook_tools.store.entry import Entry
from notebook_tools.store.manifest import Package, check, listed
from notebook_tools.store.registry_file import RegistryFile


class BuildError(ToolError):
    """A folder cannot be built into a package. `problems` has a sentence or two for each reason."""

    def __init__(self, message: str, problems: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


@dataclass(frozen=True)
class Built:
    """An archive that was written.

    Attributes:
        files: The size of each packed file, by its path.
        left_out: What lies in the folder's top level and had no reason to be packed.
        notes: What may keep the package from working for others.
    """

    path: Path
    package: Package
    tools: Sequence[str]
    files: dict[str, int]
    left_out: Sequence[str]
    notes: Sequence[str]


def build(folder: str | os.PathLike[str] | None = None, output: str | os.PathLike[str] | None = None) -> Built:
    """Write `<name>-<version>.toolpack` into the folder `output`, by default the working directory."""
    file = open_folder(folder)
    manifest, problems = check(file.tables)
    if manifest.package is None:
        problems.append('there is no [package] table. Add one, with name = "..." and version = "0.1.0".')
    if not file.entries and not manifest.agents:
        problems.append("it has no tool and no agent. Publish a tool, or write one under tools/ and describe it.")
    selection = FileSelection(file, manifest)
    selection.complete()
    files = _read(selection, problems)
    problems += [
        *selection.problems,
        *_tool_problems(file, selection),
        *checks.grant_problems(manifest, file.entries),
        *checks.foreign_grant_problems(manifest),
        *dependencies.problems(file, manifest),
        *leak_problems(files, selection.codes, manifest, file.root),
    ]
    notes = [*selection.notes, *dependencies.notes(file, manifest, selection)]
    notes += [*dependencies.variable_notes(file, manifest, selection), *_stray_tools(file, selection)]
    notes += [f"{name} is not packed: by its name, it holds credentials." for name in sorted(selection.withheld)]
    unreadable = [code.problem for code in selection.codes if code.problem]
    if unreadable and dependencies.needs_newer_python(file, manifest):  # its syntax may be sound there
        notes += [f"This Python cannot tell what this code imports: {problem}" for problem in unreadable]
    else:
        problems += unreadable
    if problems or manifest.package is None:
        problems = list(dict.fromkeys(problems))
        raise BuildError(listed(f"The package in {file.root}", problems), problems)
    path = _archive_path(manifest.package, output)
    write_atomic(path, archive.pack(files))
    sizes = {name: len(content) for name, content in files.items()}
    return Built(path, manifest.package, list(file.entries), sizes, selection.left_out(), list(dict.fromkeys(notes)))


def _archive_path(package: Package, output: str | os.PathLike[str] | None) -> Path:
    place = Path(output or ".").expanduser().absolute()
    return place if place.suffix == archive.SUFFIX else place / f"{package.name}-{package.version}{archive.SUFFIX}"


def _read(selection: FileSelection, problems: list[str]) -> archive.Files:
    """Read the selected files once, so that the bytes that are checked are the bytes that are packed."""
    root, paths = selection.project.root, sorted(selection.paths)
    problems += [f"{problem} Rename or exclude it." for problem in archive.name_problems(paths)]
    try:
        sizes = {path: (root / path).stat().st_size for path in paths}
        if problem := archive.size_problem(len(sizes), sum(sizes.values())):
            largest = max(sizes, key=sizes.__getitem__)
            problems.append(f"{problem} The largest is {largest}. Name what can go in `package.exclude`.")
            return {}
        return {path: (root / path).read_bytes() for path in paths}
    except OSError as error:
        problems.append(f"{error.filename} cannot be read: {error.strerror}.")
        return {}


def _tool_problems(file: RegistryFile, selection: FileSelection) -> Iterator[str]:
    for entry in file.entries.values():
        yield from checks.entry_problems(entry, selection.paths)
        if blockers := definition_of(entry, file.root).blockers:
            yield from (f"the tool {entry.name!r} is not as its entry says: {blocker}" for blocker in blockers)
        elif home_of(entry) in selection.paths and not is_as_described(entry, selection.project):
            yield (
                f"the tool {entry.name!r} is not as its entry says: the entry, or a module that "
                f"{home_of(entry)} rests on, was edited after it was described. Run `notebook-tools describe`."
            )
    by_module: dict[str | None, list[Entry]] = {}
    for entry in file.entries.values():
        by_module.setdefault(home_of(entry), []).append(entry)
    for path in selection.tool_modules():
        attributes = {entry.attribute.partition(".")[0] for entry in by_module.get(path, ())}
        names = {entry.name for entry in by_module.get(path, ())}
        for tool in defined_tools(selection.project.module(path)):
            if tool.name not in names and tool.attribute not in attributes and (tool.name or not names):
                yield (
                    f"{path}, line {tool.line}, defines the tool {tool.name or tool.attribute!r}, which the manifest "
                    "does not describe. Run `notebook-tools describe`."
                )


def _stray_tools(file: RegistryFile, selection: FileSelection) -> Iterator[str]:
    """Notes on tools that top-level modules define, and that are not part of the package."""
    for path in sorted(file.root.glob("*.py")):
        for tool in defined_tools(selection.project.module(path.name)):
            if tool.name and tool.name not in file.entries:
                yield f"{path.name} defines the tool {tool.name!r}. To make it part of the package, move it to tools/."
