"""Whether a live tool is published, and how it has changed since."""

import difflib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from notebook_tools.core.errors import ToolError
from notebook_tools.core.run_position import Moment, now
from notebook_tools.publishing.candidate import Candidate
from notebook_tools.publishing.hidden import variables_of
from notebook_tools.publishing.republishing import as_checked, succeeding
from notebook_tools.publishing.tool_sources import Notebooks
from notebook_tools.store.entry import BOOKKEEPING, Entry
from notebook_tools.store.project import REGISTRY_NAME
from notebook_tools.store.registry_file import RegistryFile, RegistryPath
from notebook_tools.store.toml_text import spell
from notebook_tools.tools.tool import Tool

_published: dict[tuple[Path, str], Moment] = {}


@dataclass(frozen=True)
class Status:
    """How a live tool compares with its entry in the registry.

    Attributes:
        version: The published version, if there is one.
        diff: A unified diff from the published tool to the live one. It holds no secret.
        problem: Why the live tool cannot be published, or the registry cannot be read. There is no diff then.
    """

    state: Literal["draft", "published", "changed"]
    version: int | None = None
    diff: str = ""
    problem: str = ""


def status(tool: Tool, registry: RegistryPath = None) -> Status:
    """The status of a tool. It starts no process, and slices only if the name is published."""
    try:
        file = RegistryFile.read(registry)
    except ToolError as error:
        return Status("draft", problem=str(error))
    published = file.entries.get(tool.name)
    if published is None:
        return Status("draft")
    try:
        entry = entry_as_published(tool, file)
    except ToolError as error:
        return Status("changed", published.version, problem=str(error))
    if entry.same_tool(published):
        return Status("published", published.version)
    return Status("changed", published.version, entry_diff(published, entry))


def entry_as_published(tool: Tool, file: RegistryFile, histories: Notebooks | None = None) -> Entry:
    """The entry that publishing to this registry would give a tool, as far as that is known without the check."""
    candidate, earlier = Candidate(tool, file), file.entries.get(tool.name)
    candidate.make_plan(None, histories or Notebooks())
    plan, module = candidate.plan, candidate.plan.module
    entry = succeeding(plan, earlier, variables_of(file.entries.values()) if plan.made_up else set())
    if earlier is None or not (entry.source == earlier.source or (module and module.recipe == earlier.recipe)):
        return entry
    since = _published.get((file.path, tool.name))
    saved = [name for each in earlier.saved for name in each.name.split(", ")]
    versions = [module.slicer.flow.at(name) for name in saved] if module else []
    if since and any(version and version.step.statement.moment > since for version in versions):  # it was made again
        return entry
    return as_checked(entry, earlier)


def entry_for(tool: Tool, root: Path) -> Entry:
    """The entry of a tool in the project at `root`, unchecked, and with no value saved."""
    candidate = Candidate(tool, RegistryFile(root / REGISTRY_NAME, ""))
    candidate.make_plan(None, Notebooks())
    return candidate.plan.entry


def note_publication(registry: Path, name: str) -> None:
    """Record when a tool was published, so that making one of its saved values again later counts as a change."""
    _published[registry, name] = now()


def entry_diff(old: Entry | None, new: Entry | None) -> str:
    """A unified diff of two entries, with their schemas laid out and their bookkeeping left out."""
    return "\n".join(difflib.unified_diff(_lines(old), _lines(new), "published", "now", lineterm="", n=2))


def _lines(entry: Entry | None) -> list[str]:
    lines = []
    for key, value in entry.to_table().items() if entry else ():
        if key in ("parameters", "output_schema", "input_schema", "examples"):
            lines.append(f"{key} = {_laid_out(value)}")
        elif key not in (*BOOKKEEPING, "checksum"):
            lines.append(value if key == "source" else f"{key} = {spell(value)}")
    return "\n".join(lines).splitlines()


def _laid_out(text: str) -> str:
    try:
        return json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    except ValueError:
        return text
