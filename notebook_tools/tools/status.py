"""Whether a live tool is published, and how it has changed since."""

import difflib
import json
from dataclasses import dataclass
from typing import Literal

from notebook_tools.core.errors import ToolError
from notebook_tools.store.entry import BOOKKEEPING, Entry
from notebook_tools.store.registry_file import RegistryFile, RegistryPath
from notebook_tools.store.toml_text import spell
from notebook_tools.tools.entries import prepare
from notebook_tools.tools.stored_values import variables_of
from notebook_tools.tools.tool import Tool


@dataclass(frozen=True)
class Status:
    """A tool against the registry.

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
    """The status of a tool. It starts no process, and gathers source only if the name is published."""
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


def entry_as_published(tool: Tool, file: RegistryFile) -> Entry:
    """The entry that publishing to this registry would give a tool, but for its bookkeeping."""
    prepared = prepare(tool, file.root)
    taken = variables_of(file.entries.values()) if prepared.made_up else set()
    return prepared.succeeding(file.entries.get(tool.name), taken)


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
