"""Follows the catalogue in a notebook: stores its drafts, and tells the widgets what changed.

Changes are collected and handled together, at the end of a cell or as soon as the kernel is free, so a loop that
makes a thousand tools writes once.
"""

import os
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.core.run_position import running_shell
from notebook_tools.jupyter.display_data import compared, details_of
from notebook_tools.jupyter.gallery_index import registry_of, status_of, stored_drafts
from notebook_tools.jupyter.used_variables import UsedVariables
from notebook_tools.publishing.republishing import is_same_code
from notebook_tools.publishing.tool_sources import Notebooks
from notebook_tools.store.drafts import ToolDetails, drafts_path, update_drafts
from notebook_tools.store.entry import Entry
from notebook_tools.store.notebooks import current_notebook, notebook_name
from notebook_tools.store.project import REGISTRY_NAME, project_root
from notebook_tools.store.staging import Stage
from notebook_tools.store.stamps import stamp
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool, folder_of

_IDLE_SECONDS = 0.5


class Session:
    """The state that this process's cards and galleries share.

    Attributes:
        described: The live drafts, as of the last `sync`.
        superseded: The drafts that were published, are unchanged here, and have a newer version from elsewhere.
        revision: Rises whenever any draft changes.
        revisions: For each name, rises whenever its tool may give other answers.
        notebook: This notebook's name, as of the last `sync` that stored something.
        problem: Why drafts could not be stored, if they could not.
        watchers: Each is called after a `sync`, with the names of the tools that changed.
    """

    def __init__(self) -> None:
        self.described: dict[str, ToolDetails] = {}
        self.superseded: set[str] = set()
        self.revision, self.revisions = 0, Counter[str]()
        self.notebook, self.kernel = notebook_name(project_root()), os.urandom(6).hex()
        self.problem = ""
        self.watchers: list[Callable[[Collection[str]], None]] = []
        self._changed = set(catalogue.drafts())
        self._published: dict[str, Entry] = {}
        self._as_published: dict[str, Entry] = {}
        self._stamps: tuple[object, object] = (None, None)
        self._variables = UsedVariables(notebook_namespace)
        self._maybe_changed: set[str] = set()
        self._definitions: dict[str, object] = {name: tool.definition for name, tool in catalogue.drafts().items()}
        self._timer: object = None
        catalogue.subscribe(self._on_tool_change)

    def listed_drafts(self) -> dict[str, ToolDetails | None]:
        """As `described`, with None for those that the gallery does not list."""
        return {name: None if name in self.superseded else details for name, details in self.described.items()}

    def sync(self, cell_result: Any = None) -> None:
        """Handle the changes so far: to tools, to the variables that they use, and to the project's files."""
        names: set[str] = set()
        if self._changed or self.described:
            root = project_root()
            cell = getattr(getattr(cell_result, "info", None), "raw_cell", None) or ""
            names = self._changed_by_others(root)
            self.revisions.update(rebound := self._variables.changed())
            names, self._changed = names | rebound | self._changed, set()
            if names:
                self._store(names, root)
            self._look_soon(self._variables.named_in(cell) & self._published.keys() - names)
        for watcher in self.watchers:
            watcher(names)

    def look_again(self, *names: str) -> None:
        """Check drafts for changes that raise no event, such as an object changed in place, and then `sync`.

        It checks the drafts with these names, and those whose variables recent cells have mentioned.
        """
        suspects, self._maybe_changed, root = {*names, *self._maybe_changed} - self._changed, set(), project_root()
        for tool in filter(None, map(catalogue.find, suspects)):
            if self._described(tool, root) != self.described.get(tool.name):
                self._changed.add(tool.name)
                self.revisions[tool.name] += 1
        self.sync()

    def _look_soon(self, names: set[str]) -> None:
        """Schedule `look_again` for these drafts once the kernel is idle, so that no cell waits for it."""
        self._maybe_changed |= names
        if self._maybe_changed and (loop := _cell_loop()):
            if self._timer is not None:
                loop.remove_timeout(self._timer)
            self._timer = loop.call_later(_IDLE_SECONDS, self.look_again)

    def _changed_by_others(self, root: Path) -> set[str]:
        """The drafts whose entries have changed, or that were discarded elsewhere; all, if the notebook was renamed."""
        (registry, drafts), names = self._stamps, set[str]()
        self._stamps = stamp(root / REGISTRY_NAME), stamp(drafts_path(root))
        if registry != self._stamps[0]:
            before, self._published = self._published, published_in(root)
            names = {name for name in {*before, *self._published} if before.get(name) != self._published.get(name)}
            if not (before and self._published):  # the registry may have been broken, or mended
                names.update(self.described)
        if drafts != self._stamps[1]:
            current_notebook(afresh=True)
            with suppress(ToolError):
                for details in stored_drafts(root):
                    if details.is_discarded and details.kernel == self.kernel and details.name not in self._changed:
                        catalogue.discard(details.name)
            if notebook_name(root) != self.notebook:
                names.update(self.described)
        return names

    def _described(self, tool: Tool, root: Path, histories: Notebooks | None = None) -> ToolDetails:
        entry, is_named = self._published.get(tool.name), notebook_namespace().get(tool.name) is tool
        details = replace(describe(tool, root, histories), kernel=self.kernel, variable=tool.name if is_named else None)
        return replace(details, published_version=entry.version if entry else 0)

    def _store(self, names: set[str], root: Path) -> None:
        if (notebook := notebook_name(root)) != self.notebook:
            self.notebook = notebook
            names |= self.described.keys()
        drafts, histories = catalogue.drafts(), Notebooks()
        is_here = cache(lambda folder: project_root(folder) == root)
        changes: dict[str, ToolDetails | None] = {}
        for name in names:
            if name in drafts:
                self.described[name] = details = self._described(drafts[name], root, histories)
                self._variables.watch(drafts[name], details)
                changes[name] = details if self._needs_storing(details) and is_here(folder_of(drafts[name])) else None
            elif self.described.pop(name, None):
                changes[name] = None
        self.revision += 1
        if changes and kernel_shell() and not Stage.active():
            try:
                was_current = self._stamps[1] == stamp(drafts_path(root))
                update_drafts(root, changes, self.notebook, self.kernel)
                self._stamps, self.problem = (self._stamps[0], was_current and stamp(drafts_path(root))), ""
            except ToolError as error:
                self.problem = f"Drafts are not being kept. {error}"

    def _needs_storing(self, details: ToolDetails) -> bool:
        """Whether a draft differs both from the published tool and from its own last publication.

        This also keeps `superseded` up to date.
        """
        entry, earlier = self._published.get(details.name), self._as_published.get(details.name)
        self.superseded.discard(details.name)
        if entry and status_of(details, entry) == "published":
            self._as_published[details.name] = entry
            return False
        if (
            entry
            and earlier
            and entry != earlier
            and details.entry
            and is_same_code(Entry.from_table(details.entry), earlier)
        ):
            self.superseded.add(details.name)
        return details.name not in self.superseded

    def _on_tool_change(self, tool: Tool) -> None:
        if self._definitions.get(tool.name) is not tool.definition:  # publishing alone keeps the definition
            self._definitions[tool.name] = tool.definition
            self.revisions[tool.name] += 1
        first = not self._changed
        self._changed.add(tool.name)
        if first and kernel_shell():  # no cell need be running: a thread or a widget's callback may have done this
            schedule(self.sync)


def describe(tool: Tool, root: Path, histories: Notebooks | None = None) -> ToolDetails:
    """The details of a live tool, compared with the project's registry."""
    details = details_of(tool, root)
    return compared(details, tool, registry_of(root), histories) if tool.name in published_in(root) else details


def published_in(root: Path) -> dict[str, Entry]:
    """The project's entries. A broken registry has none; the gallery says what is wrong with it."""
    try:
        return registry_of(root).entries
    except ToolError:
        return {}


def kernel_shell() -> Any:
    """The shell of the kernel that this runs in; None in a terminal or a script, where nothing shows widgets."""
    shell = running_shell()
    return shell if hasattr(shell, "kernel") else None


def notebook_namespace() -> dict[str, Any]:
    """The notebook's variables."""
    shell = running_shell()
    return shell.user_ns if shell else {}


def _cell_loop() -> Any:
    return getattr(getattr(kernel_shell(), "kernel", None), "io_loop", None)


def schedule(function: Callable[..., object], *args: object) -> None:
    """Run a function on the thread that runs cells, once that is free. With no such loop to wait for, run it now."""
    if loop := _cell_loop():
        loop.add_callback(function, *args)
    else:
        function(*args)


_session = cache(Session)


def start() -> Session:
    """The session of this process, started if need be."""
    session, shell = _session(), kernel_shell()
    if shell and session.sync not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", session.sync)
    return session
