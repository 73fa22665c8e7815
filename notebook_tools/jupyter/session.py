"""Follows the catalogue in a notebook: stores its drafts, and tells the widgets what changed.

Changes are collected and handled together, at the end of a cell or as soon as the kernel is free, so a loop that
makes a thousand tools writes once.
"""

import asyncio
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from notebook_tools.core.errors import ToolError
from notebook_tools.store.drafts import Sheet, update_drafts
from notebook_tools.store.project import project_root
from notebook_tools.tools import catalogue

if TYPE_CHECKING:
    from notebook_tools.tools.tool import Tool

Watcher = Callable[[Collection[str]], None]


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
        self.watchers: list[Watcher] = []
        self._changed = dict.fromkeys(catalogue.drafts())
        self._loop: asyncio.AbstractEventLoop | None = None
        catalogue.subscribe(self._note)

    def attach(self, shell: Any) -> None:
        """Follow the cells of a kernel's shell."""
        if self._after_cell not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", self._after_cell)

    def schedule(self, function: Callable[..., object], *args: object) -> None:
        """Run a function on the thread that runs cells, once that is free. With no kernel, run it now."""
        if self._loop is None:
            function(*args)
        else:
            self._loop.call_soon_threadsafe(function, *args)

    def sync(self) -> None:
        """Handle the changes so far."""
        from notebook_tools.jupyter.view.sheets import sheet_of

        names, self._changed = self._changed, {}
        root = project_root()
        changes: dict[str, Sheet | None] = {}
        for name in list(names):
            if tool := catalogue.find(name):
                changes[name] = self.sheets[name] = sheet_of(tool, root)
            elif self.sheets.pop(name, None):
                changes[name] = None
        if names:
            self.revision += 1
        if changes and kernel_shell():
            try:
                update_drafts(root, changes)
                self.problem = ""
            except ToolError as error:
                self.problem = f"Drafts are not being kept. {error}"
        for watcher in self.watchers:
            watcher(names)

    def _note(self, tool: "Tool") -> None:
        first = not self._changed
        self._changed[tool.name] = None
        if first and self._loop:  # no cell need be running: a thread or a widget's callback may have done this
            self.schedule(self.sync)

    def _after_cell(self, _result: object) -> None:
        with suppress(RuntimeError):
            self._loop = self._loop or asyncio.get_running_loop()
        self.sync()


def kernel_shell() -> Any:
    """The shell of the kernel that this runs in; None in a terminal or a script, where nothing shows widgets."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


_session = cache(Session)


def start() -> Session:
    """The session of this process, started if need be."""
    session = _session()
    if shell := kernel_shell():
        session.attach(shell)
    return session
