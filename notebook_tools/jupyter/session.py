"""Follows the catalogue in a notebook: stores its drafts, and tells the widgets what changed.

Changes are collected and handled together, at the end of a cell or as soon as the kernel is free, so a loop that
makes a thousand tools writes once.
"""

import sys
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.jupyter.view.sheets import compared, sheet_of
from notebook_tools.jupyter.view.shelf import registry_of, status_of
from notebook_tools.store.drafts import Sheet, update_drafts
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import project_root
from notebook_tools.store.staging import Stage
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool


class Session:
    """The state that this process's cards and galleries share.

    Attributes:
        sheets: The live drafts, as of the last `sync`.
        revision: Rises whenever they change.
        problem: Why drafts could not be stored, if they could not.
        watchers: Each is called after a `sync`, with the names of the tools that changed.
    """

    def __init__(self) -> None:
        self.sheets: dict[str, Sheet] = {}
        self.revision = 0
        self.problem = ""
        self.watchers: list[Callable[[Collection[str]], None]] = []
        self._changed = set(catalogue.drafts())
        self._published: dict[str, Entry] = {}
        catalogue.subscribe(self._note)

    def sync(self, _cell_result: object = None) -> None:
        """Handle the changes so far: this process's own, and those that others made to the registry."""
        root, before = project_root(), self._published
        self._published = published = published_in(root)
        names, self._changed = self._changed, set()
        if published is not before:
            names |= {name for name in before.keys() | published.keys() if before.get(name) != published.get(name)}
        if names:
            self._store(names, root)
            self.revision += 1
        for watcher in self.watchers:
            watcher(names)

    def look_again(self, name: str) -> None:
        """Notice what nobody announces: that a draft's variable, or a helper in another cell, is now different."""
        tool = catalogue.find(name)
        if tool and name not in self._changed and describe(tool, project_root()) != self.sheets.get(name):
            self._changed.add(name)
        self.sync()

    def _store(self, names: Collection[str], root: Path) -> None:
        drafts = catalogue.drafts()
        changes: dict[str, Sheet | None] = {}
        for name in names:
            if name in drafts:
                self.sheets[name] = sheet = describe(drafts[name], root)
                changes[name] = None if status_of(sheet, self._published.get(name)) == "published" else sheet
            elif self.sheets.pop(name, None):
                changes[name] = None
        if changes and kernel_shell() and not Stage.active():
            try:
                update_drafts(root, changes)
                self.problem = ""
            except ToolError as error:
                self.problem = f"Drafts are not being kept. {error}"

    def _note(self, tool: Tool) -> None:
        first = not self._changed
        self._changed.add(tool.name)
        if first and kernel_shell():  # no cell need be running: a thread or a widget's callback may have done this
            schedule(self.sync)


def describe(tool: Tool, root: Path) -> Sheet:
    """The sheet of a live tool, compared with the project's registry."""
    sheet = sheet_of(tool, root)
    return compared(sheet, tool, registry_of(root)) if tool.name in published_in(root) else sheet


def published_in(root: Path) -> dict[str, Entry]:
    """The project's entries. A broken registry has none; the gallery says what is wrong with it."""
    try:
        return registry_of(root).entries
    except ToolError:
        return {}


def kernel_shell() -> Any:
    """The shell of the kernel that this runs in; None in a terminal or a script, where nothing shows widgets."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def schedule(function: Callable[..., object], *args: object) -> None:
    """Run a function on the thread that runs cells, once that is free. With no such loop to wait for, run it now."""
    if loop := getattr(getattr(kernel_shell(), "kernel", None), "io_loop", None):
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
