"""Whether a live tool is published, and how it has changed since."""

import difflib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from notebook_tools.core.errors import ToolError
from notebook_tools.core.moments import Moment, now
from notebook_tools.publishing.check.checking import Candidate
from notebook_tools.publishing.hidden import variables_of, with_own_variables
from notebook_tools.publishing.module import Notebooks
from notebook_tools.publishing.plan import Plan
from notebook_tools.publishing.sharing import is_same_module
from notebook_tools.publishing.slicing.slicer import Choices
from notebook_tools.store import notebooks
from notebook_tools.store.checksums import schema_may_differ
from notebook_tools.store.entry import BOOKKEEPING, Entry
from notebook_tools.store.registry_file import RegistryFile, RegistryPath
from notebook_tools.store.source_text import is_import, split
from notebook_tools.store.toml_text import spell
from notebook_tools.tools.tool import Tool

_FROM_THE_CHECK = (
    "source",
    "checksum",
    "saved",
    "files",
    "requirements",
    "variables",
    "folder",
    "recipe",
    "setup",
    "init",
)
_setups: dict[tuple[Path, int], tuple[str, object]] = {}
"""For a registry and a namespace, the name of the set-up that its tools go into, and the namespace to keep its id."""
_published: dict[tuple[Path, str], Moment] = {}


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


def entry_as_published(tool: Tool, file: RegistryFile, histories: Notebooks | None = None) -> Entry:
    """The entry that publishing to this registry would give a tool, as far as that is known without the check."""
    candidate, earlier = candidate_for(tool, file), file.entries.get(tool.name)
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
    return replace(entry, **{key: getattr(earlier, key) for key in _FROM_THE_CHECK})


def entry_for(tool: Tool, root: Path) -> Entry:
    """The entry of a tool in the project at `root`, unchecked, and with no value saved."""
    candidate = candidate_for(tool, RegistryFile(root / "tools.toml", ""))
    candidate.make_plan(None, Notebooks())
    return candidate.plan.entry


def note_publication(registry: Path, name: str) -> None:
    """From now on, a saved value of this tool that is made again counts as a change."""
    _published[registry, name] = now()


def candidate_for(
    tool: Tool, file: RegistryFile, freeze: set[str] | None = None, recompute: set[str] | None = None
) -> Candidate:
    """A list that is not given is the one that the tool was last published with, less what the other names."""
    earlier = file.entries.get(tool.name)
    frozen = set(earlier.freeze if earlier else ()) - (recompute or set()) if freeze is None else set(freeze)
    recomputed = set(earlier.recompute if earlier else ()) - frozen if recompute is None else set(recompute)
    return Candidate(tool, file.root, Choices(frozen, recomputed), lambda plan: _setup_of(plan, file))


def _setup_of(plan: Plan, file: RegistryFile) -> str | None:
    """Tools of one notebook get one name. A tool that is all in its own function needs none."""
    entry = plan.entry
    if plan.module is None or plan.is_given:
        return entry.setup
    statements = [text for text in split(entry.source or "") if not is_import(text)]
    if len(statements) < 2 and "global " not in (entry.source or ""):
        return None
    home, here = plan.module.slicer.notebook.home, notebooks.notebook_name(file.root)
    if (file.path, id(home)) not in _setups:
        known = [each for each in file.entries.values() if here and each.notebook == here]
        earlier = file.entries.get(entry.name)
        known += (
            [earlier]
            if earlier and (not (here and earlier.notebook) or notebooks.was_renamed(file.root, earlier.notebook))
            else []
        )
        name = next((each.setup.partition(".")[0] for each in known if each.setup), "")
        if not name:
            name = re.sub(r"[^\w-]+", "_", Path(here).stem) if here else entry.name
            taken = {each.setup for each in file.entries.values()} | {
                each for (path, _), (each, _) in _setups.items() if path == file.path
            }
            while name in taken:
                name += "_"
        _setups[file.path, id(home)] = name, home
    return _setups[file.path, id(home)][0]


def succeeding(plan: Plan, earlier: Entry | None, taken: set[str]) -> Entry:
    """A plan's entry as it follows the `earlier` one, in a registry where these variables are `taken`.

    The order in which cells ran, and the line ends that a cell does not keep, make no new version.
    """
    entry = with_own_variables(plan.entry, plan.made_up, earlier, taken)
    if earlier is None or entry.source is None or earlier.source is None:
        return entry
    is_same = entry.source == earlier.source or is_same_module(entry.source, earlier.source)
    if plan.module and plan.module.is_cell(earlier.source):  # `%tool_load` has put it back, and it was not edited
        as_it_was = replace(entry, **{key: getattr(earlier, key) for key in _FROM_THE_CHECK if key != "files"})
        return as_it_was if replace(as_it_was, files=earlier.files).same_tool(earlier) else entry
    if is_same and not schema_may_differ(earlier.source, earlier.attribute, earlier.checksum or ""):
        kept = replace(entry, source=earlier.source, checksum=earlier.checksum)
        is_reloaded = entry.saved == earlier.saved and not entry.recipe and bool(earlier.recipe)
        kept = replace(kept, recipe=earlier.recipe, files=earlier.files) if is_reloaded and earlier.saved else kept
        return kept
    return entry


def is_same_code(entry: Entry, earlier: Entry) -> bool:
    """Whether two entries differ at most in what the check finds out, and in the set-up that they belong to."""
    is_same = entry.source == earlier.source or (entry.recipe is not None and entry.recipe == earlier.recipe)
    return is_same and replace(entry, **{key: getattr(earlier, key) for key in _FROM_THE_CHECK}).same_tool(earlier)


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
