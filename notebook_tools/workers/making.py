"""Making tools that run in a runtime."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from notebook_tools.core.definition import Spec
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.implementation import Implementation
from notebook_tools.publishing.entries import definition_of
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import REGISTRY_NAME, project_root
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.tool import Tool
from notebook_tools.workers.environments import Environment, build
from notebook_tools.workers.messages import home_of
from notebook_tools.workers.runner import Runner
from notebook_tools.workers.runtime_names import environment_for


class RemoteTool(Tool):
    """A stored tool whose code is loaded in its runtime alone."""

    is_draft = False


def stored_runner(tool: PublishedTool, environment: Environment | None = None, folder: Path | None = None) -> Runner:
    """The `Runner` for a published tool. Nothing is built or started before the first call.

    Args:
        environment: Where it runs, in place of the runtime that the entry names.
        folder: The project whose `.env` holds its variables, if that is not the tool's own.
    """
    entry, root = tool.entry, tool.root
    spec = replace(definition_of(entry, root).spec, actionRequirement=entry.runtime)
    origin = Origin("source", None, entry.attribute, entry.source, entry=entry)
    shared = {"group": tool.group, "others": tool.others}
    return Runner(entry.name, spec, origin, root, entry=entry, environment=environment, folder=folder, **shared)


def remote_tool(runner: Runner) -> Tool:
    """Make a tool from a stored runner, which starts a worker. None of the tool's code runs in this process."""
    return RemoteTool.create(runner.name, runner.implementation(), runner.spec, runner.origin, runner.folder)


def implementation_in_runtime(name: str, spec: Spec, origin: Origin, root: Path | None) -> Implementation:
    """The implementation of source that has not run in this process, as a worker describes it."""
    if problems := spec.problems():
        raise DefinitionError.of(name, list(problems.values()))
    return Runner(name, spec, origin, root or project_root()).implementation()


def runner_for(name: str, spec: Spec, origin: Origin, root: Path | None) -> Runner:
    """The `Runner` for a tool whose code is live in this process. Nothing is built or started before a call."""
    return Runner(name, spec, origin, root or _project_of(origin))


def interpreter_for(entry: Entry, root: Path) -> Path | str:
    """The interpreter of a stored tool's runtime. Builds the environment if needed."""
    found = environment_for(entry.runtime, root, entry.requirements) if entry.runtime else None
    return sys.executable if found is None else build(found)


def _project_of(origin: Origin) -> Path:
    """The project that contains the tool's module, if it has a `tools.toml`; else the current project."""
    file = home_of(origin).get("__file__")
    if isinstance(file, str) and os.path.isfile(file):
        root = project_root(Path(file).parent)
        if (root / REGISTRY_NAME).exists():
            return root
    return project_root()
