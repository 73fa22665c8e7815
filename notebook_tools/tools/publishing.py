"""Writing tools to a registry, and taking them out."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from notebook_tools.core.errors import ToolError, UnknownToolError
from notebook_tools.store import notebooks
from notebook_tools.store.entry import Entry, RegistryError
from notebook_tools.store.registry_file import RegistryFile, RegistryPath, editing
from notebook_tools.store.staging import Stage
from notebook_tools.tools import catalogue
from notebook_tools.tools.entries import Prepared, prepare
from notebook_tools.tools.fresh_check import check_in_fresh_process, loaded_afresh
from notebook_tools.tools.publish_report import Outcome, show_report
from notebook_tools.tools.registry import PublishedTool
from notebook_tools.tools.stored_values import held_secrets, variables_of
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import no_such_tool

_taken_up: dict[tuple[Path, str], list[Entry]] = {}


def take_up(registry: Path, entry: Entry) -> None:
    """Note that a published tool was loaded here for editing: this notebook may publish over that version of it."""
    _taken_up.setdefault((registry, entry.name), []).append(entry)


def publish(tools: Sequence[Tool], registry: RegistryPath = None, replace: bool = False) -> list[Outcome]:
    """Publish all of the tools in one write, or none, and show what was done.

    The slow steps come before the lock, so that other publishers wait only for the write itself.
    """
    before, stage = RegistryFile.read(registry), Stage.active()
    replace = replace or bool(stage and stage.setting("replace"))
    for tool in tools:
        if isinstance(tool, PublishedTool) and tool.root == before.root:
            take_up(before.path, tool.entry)
    prepared = _prepare_all(tools, before.root)
    changed = [outcome.entry for outcome in _put_all(prepared, before, replace) if outcome.changed]
    secrets = [text for tool in tools if not isinstance(tool, PublishedTool) for text in held_secrets(tool)]
    check_in_fresh_process(changed, before.root, secrets)
    with editing(before.path) as file:
        outcomes = _put_all(prepared, file, replace)
    for outcome in outcomes:
        if (file.path, outcome.entry.name) in _taken_up:
            take_up(file.path, outcome.entry)
    if stage:
        stage.record(file.path, [tool.name for tool in tools])
    elif notebook := notebooks.notebook_name(file.root):
        notebooks.remember_publisher(file.root, notebook)
    for tool in tools:
        catalogue.announce(tool)
    show_report(outcomes, file.path)
    return outcomes


def publish_drafts() -> None:
    """Publish every tool that was made in this process."""
    if drafts := catalogue.drafts():
        publish(list(drafts.values()))


def _prepare_all(tools: Sequence[Tool], root: Path) -> list[Prepared]:
    prepared, errors = [], []
    for tool in tools:
        try:
            prepared.append(prepare(tool, root))
        except ToolError as error:
            errors.append(error)
    if len(errors) > 1:
        raise ToolError("\n".join([f"Nothing was published: {len(errors)} tools cannot be.", *map(str, errors)]))
    if errors:
        raise errors[0]
    return prepared


def _put_all(prepared: Sequence[Prepared], file: RegistryFile, replace: bool) -> list[Outcome]:
    here = notebooks.notebook_name(file.root)
    taken = variables_of(file.entries.values())
    taken |= {v.injection.env for item in prepared for v in item.values if v.injection.env and not v.made_up}
    outcomes = []
    for item in prepared:
        earlier = file.entries.get(item.entry.name)
        entry = item.succeeding(earlier, taken)
        notebook = here if earlier is None else _notebook_after(entry, earlier, here, file, replace)
        entry = earlier if earlier and entry.same_tool(earlier) else entry
        outcomes.append(Outcome(file.put(dataclasses.replace(entry, notebook=notebook)), earlier, item))
    return outcomes


def _notebook_after(entry: Entry, earlier: Entry, here: str | None, file: RegistryFile, replace: bool) -> str | None:
    """The notebook that a tool belongs to once it is published from `here`. Raises if it is another's."""
    owner = earlier.notebook
    if owner is not None and owner != here and notebooks.was_renamed(file.root, owner):
        return here
    if entry.same_tool(earlier) or (owner is not None and notebooks.is_running_headless(file.root, owner)):
        return owner
    if any(map(earlier.same_tool, _taken_up.get((file.path, entry.name), ()))):
        return here or owner
    if earlier.module is not None and earlier.module == entry.module:
        return owner
    foreign = owner != here if owner is not None else earlier.module
    if foreign and not replace:
        raise RegistryError(
            f"{file.path.name} has a different tool named {entry.name!r}, from {owner or earlier.module}. "
            "Give this one another name, or take that one's place with publish(replace=True)."
        )
    return here


def unpublish(names: Sequence[str], registry: RegistryPath = None) -> None:
    """Remove all of the named tools, or none if one of them is not published."""
    _check_published(names, RegistryFile.read(registry))
    with editing(registry) as file:
        _check_published(names, file)
        for name in set(names):
            file.remove(name)
    for name in names:
        if draft := catalogue.find(name):
            catalogue.announce(draft)


def _check_published(names: Sequence[str], file: RegistryFile) -> None:
    for name in names:
        if name not in file.entries:
            raise UnknownToolError(f"{file.path}: {no_such_tool(name, file.entries)}")


def refresh(registry: RegistryPath = None, *, write: bool = True) -> list[tuple[Path, str, Entry, Entry]]:
    """Store the schemas that hand-edited sources now give. Returns the registry, name, old and new entry of each."""
    before = RegistryFile.read(registry)
    stored = [entry for entry in before.entries.values() if entry.source is not None]
    changed = [(old, new) for old, new in zip(stored, loaded_afresh(stored, before.root), strict=True) if new != old]
    if write and changed:
        with editing(before.path) as file:
            for old, new in changed:
                if file.entries.get(old.name) == old:  # not published again meanwhile
                    file.put(new)
    return [(before.path, old.name, old, new) for old, new in changed]
