"""The half of `describe` that imports a package's modules. It runs in a process of its own, so they are always fresh.

The job comes as JSON on stdin. Each finding is a line of JSON in the answers file: an entry, or a problem.
"""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from notebook_tools.agents.plugins import tools_in
from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.injection import takes_no_arguments
from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.publishing.entries import with_schemas
from notebook_tools.publishing.loading import Loader, import_file
from notebook_tools.publishing.status import entry_for
from notebook_tools.store.entry import Entry, to_json
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool

_OPTIONS = ("action", "runtime", "permissions", "redact_fields", "timeout", "rate_limit", "concurrency", "init")


def findings(
    root: Path, module: str, kept: Mapping[str, Entry], only: Sequence[str] | None
) -> Iterator[dict[str, Any]]:
    """Import one module, and yield an entry or a problem for each of its tools.

    Args:
        kept: The module's entries that `publish` wrote, not `describe`. They may have options that the code lacks.
        only: The names of the module's tools that belong to the package; None if they all do.
    """
    try:
        with catalogue.paused():
            tools = _tools_of(import_file(module, root))
    except (Exception, SystemExit) as error:
        yield _import_problem(error, root, module)
        return
    waiting = dict(kept)
    for tool in tools:
        if only is None or tool.name in only:
            yield from _finding_or_problem(_described, tool, waiting.pop(tool.name, None), root)
    for entry in waiting.values():
        yield from _finding_or_problem(_refreshed, entry, root)


def _tools_of(module: ModuleType) -> list[Tool]:
    """A module's tools: what a plugin would offer, plus tools under private names and classes with an `__init__`."""
    members = list(vars(module).values())
    tools = [*tools_in(module), *(member for member in members if isinstance(member, Tool))]
    for kind in (member for member in members if isinstance(member, type) and issubclass(member, Tool)):
        is_meant = kind.__module__ == module.__name__ and kind.name and not kind.__subclasses__()
        if is_meant and not any(type(tool) is kind for tool in tools):
            if not takes_no_arguments(kind.__init__.__get__(kind)):
                raise ToolError(f"{kind.__name__} takes arguments. Make one in the module: `x = {kind.__name__}(...)`.")
            tools.append(kind())
    return list({id(tool): tool for tool in tools}.values())


def _finding_or_problem(make: Callable[..., dict[str, Any]], *arguments: Any) -> Iterator[dict[str, Any]]:
    try:
        yield make(*arguments)
    except ToolError as error:
        yield {"problem": str(error)}


def _described(tool: Tool, published: Entry | None, root: Path) -> dict[str, Any]:
    entry = entry_for(tool, root)
    if published is not None and (merged := _with_published_options(entry, published, tool)) != entry:
        return _refreshed(merged, root)
    return {"entry": entry.to_table(), "from_code": True}


def _with_published_options(entry: Entry, published: Entry, tool: Tool) -> Entry:
    """Add the options and hidden arguments that the tool was published with. Options that the code sets win."""
    unset = {field.name for field in fields(Entry) if getattr(entry, field.name) == field.default}
    options: dict[str, Any] = {name: getattr(published, name) for name in _OPTIONS if name in unset}
    parameters = tool.implementation.inputs.parameters
    hidden = {item.name: item for item in (*entry.inject, *published.inject) if item.name in parameters}
    return replace(entry, inject=tuple(hidden.values()), **options)


def _refreshed(entry: Entry, root: Path) -> dict[str, Any]:
    try:
        definition = Loader(root).load(replace(entry, examples=None), compare=False).definition.offered()
    except DefinitionError as error:
        raise DefinitionError(f"{error} If it is gone, run `notebook-tools unpublish {entry.name}`.") from None
    shown = definition.parameters.get("properties", {})
    examples = [
        {key: value for key, value in example.items() if key in shown} for example in entry.json("examples") or ()
    ]
    entry = replace(entry, examples=to_json(examples or None))
    return {"entry": with_schemas(entry, definition, root).to_table(), "from_code": False}


def _import_problem(error: BaseException, root: Path, module: str) -> dict[str, Any]:
    while isinstance(error, ToolError) and error.__cause__:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    own = [
        (Path(file), line) for file, line in places if Path(file).is_relative_to(root) and "site-packages" not in file
    ]
    place = f"{own[-1][0].relative_to(root).as_posix()}, line {own[-1][1]}" if own else module
    what = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {getattr(error, 'msg', error)}"
    return {
        "problem": mask_source(f"{place}: {what}"),
        "needs_environment": isinstance(error, ImportError | SyntaxError),
    }


def main(arguments: Sequence[str]) -> None:
    root, job = Path(arguments[0]), json.load(sys.stdin)
    with open(arguments[1], "w", encoding="utf-8") as answers:
        for module, task in job.items():
            kept = {table["name"]: Entry.from_table(table) for table in task["kept"]}
            found = list(findings(root, module, kept, task["only"]))
            print(json.dumps([module, found]), file=answers, flush=True)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # without waiting for threads that the modules started


if __name__ == "__main__":
    main(sys.argv[1:])
