"""Making tools that run in a runtime."""

import os
from dataclasses import replace
from pathlib import Path

from notebook_tools.core.definition import Definition, Spec
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.implementation import Implementation
from notebook_tools.runtime.environments import Environment
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import REGISTRY_NAME, project_root
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.remote.messages import home_of
from notebook_tools.tools.remote.runner import Runner
from notebook_tools.tools.tool import Tool


class RemoteTool(Tool):
    """A stored tool whose code is loaded in its runtime alone."""

    is_draft = False


def remote_tool(entry: Entry, root: Path, environment: Environment | None = None, folder: Path | None = None) -> Tool:
    """The tool of an entry, with a worker started. None of its code runs in this process.

    Args:
        environment: Where it runs, in place of the runtime that the entry names.
        folder: The project whose `.env` holds its variables, if that is not `root`.
    """
    return _of_entry(entry, root, environment, folder, compare=True)


def loaded_in_runtime(entry: Entry, root: Path) -> Definition:
    """The definition that an entry's code gives in a fresh worker, whatever schema the entry states."""
    tool = _of_entry(entry, root, None, None, compare=False)
    if (runner := tool.implementation.runner) is not None:
        runner.close()
    return tool.definition


def _of_entry(entry: Entry, root: Path, environment: Environment | None, folder: Path | None, *, compare: bool) -> Tool:
    from notebook_tools.tools.entries import definition_of, portable_in

    spec = replace(definition_of(entry, root).spec, actionRequirement=entry.runtime)
    origin = Origin("source", None, entry.attribute, entry.source, portable=portable_in(entry))
    runner = Runner(
        entry.name, spec, origin, root, entry=entry, environment=environment, folder=folder, compare=compare
    )
    return RemoteTool.create(entry.name, runner.implementation(), spec, origin, folder or root)


def implementation_in_runtime(name: str, spec: Spec, origin: Origin, root: Path | None) -> Implementation:
    """The implementation of source that has not run in this process, as a worker describes it."""
    if problems := spec.problems():
        raise DefinitionError.of(name, list(problems.values()))
    return Runner(name, spec, origin, root or project_root()).implementation()


def runner_for(name: str, spec: Spec, origin: Origin, root: Path | None) -> Runner:
    """What runs a tool whose code is live in this process. Nothing is built or started before the first call."""
    return Runner(name, spec, origin, root or _project_of(origin))


def _project_of(origin: Origin) -> Path:
    """The project that has the tool's module, where that declares anything; else the current one."""
    file = home_of(origin).get("__file__")
    if isinstance(file, str) and os.path.isfile(file):
        root = project_root(Path(file).parent)
        if (root / REGISTRY_NAME).exists():
            return root
    return project_root()
