"""Relating a new entry to the tool's earlier one: what stays as it was, and which set-up the tool joins."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from notebook_tools.publishing.hidden import with_own_variables
from notebook_tools.publishing.plan import Plan
from notebook_tools.publishing.sharing import is_same_module
from notebook_tools.store import notebooks
from notebook_tools.store.checksums import schema_may_differ
from notebook_tools.store.entry import Entry
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.store.source_text import is_import, split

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
"""For a registry and a namespace's id: the name of the set-up that its tools go into, and that namespace."""


def setup_of(plan: Plan, file: RegistryFile) -> str | None:
    """The set-up name for a tool, which all tools of its notebook get. None if its source is a lone function."""
    source = plan.entry.source or ""
    if plan.sliced is None or (sum(not is_import(text) for text in split(source)) < 2 and "global " not in source):
        return None
    home = plan.sliced.slicer.notebook.home
    if (file.path, id(home)) not in _setups:
        _setups[file.path, id(home)] = _earlier_setup(plan.entry.name, file) or _new_setup(plan.entry.name, file), home
    return _setups[file.path, id(home)][0]


def _earlier_setup(tool: str, file: RegistryFile) -> str:
    """The set-up name of the notebook's published tools; or the tool's own, if the notebook is unnamed or renamed."""
    here, earlier = notebooks.notebook_name(file.root), file.entries.get(tool)
    known = [each for each in file.entries.values() if here and each.notebook == here]
    if earlier and (not (here and earlier.notebook) or notebooks.was_renamed(file.root, earlier.notebook)):
        known.append(earlier)
    return next((notebook_setup(each) for each in known if each.setup), "")


def _new_setup(tool: str, file: RegistryFile) -> str:
    here = notebooks.notebook_name(file.root)
    name = re.sub(r"[^\w-]+", "_", Path(here).stem) if here else tool
    taken = {each.setup for each in file.entries.values()}
    taken |= {setup for (path, _), (setup, _) in _setups.items() if path == file.path}
    while name in taken:
        name += "_"
    return name


def notebook_setup(entry: Entry) -> str:
    """An entry's set-up name, without the `.tool` suffix that a tool has when it must share nothing."""
    return (entry.setup or "").partition(".")[0]


def succeeding(plan: Plan, earlier: Entry | None, taken: set[str]) -> Entry:
    """The entry to store for a plan, given the `earlier` entry and the environment variables that are `taken`.

    The order in which cells ran makes no new version, nor does running what `%tool_load` has put back.
    """
    entry = with_own_variables(plan.entry, plan.made_up, earlier, taken)
    if earlier is None or entry.source is None or earlier.source is None:
        return entry
    if plan.module and plan.module.is_cell(earlier.source) and as_checked(entry, earlier).same_tool(earlier):
        return replace(earlier, files=entry.files) if entry.files and not earlier.saved else earlier
    is_same = entry.source == earlier.source or is_same_module(entry.source, earlier.source)
    if not is_same or schema_may_differ(earlier.source, earlier.attribute, earlier.checksum or ""):
        return entry
    if earlier.saved and entry.saved == earlier.saved and not entry.recipe:  # its code names the saved values itself
        entry = replace(entry, recipe=earlier.recipe, files=earlier.files)
    return replace(entry, source=earlier.source, checksum=earlier.checksum)


def as_checked(entry: Entry, earlier: Entry) -> Entry:
    """`entry`, with the fields that depend on the check taken from `earlier`."""
    return replace(entry, **{key: getattr(earlier, key) for key in _FROM_THE_CHECK})


def is_same_code(entry: Entry, earlier: Entry) -> bool:
    """Whether two entries differ at most in what the check finds out."""
    is_same = entry.source == earlier.source or (entry.recipe is not None and entry.recipe == earlier.recipe)
    return is_same and as_checked(entry, earlier).same_tool(earlier)
