"""Follows the catalogue in a notebook: stores its drafts, and tells the widgets what changed.

Changes are collected and handled together, at the end of a cell or as soon as the kernel is free, so a loop that
makes a thousand tools writes once.
"""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.core.moments import running_shell
from notebook_tools.jupyter.view.sheets import compared, sheet_of
from notebook_tools.jupyter.view.shelf import registry_of, status_of
from notebook_tools.publishing import syntax
from notebook_tools.publishing.homes import Notebooks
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
        self._users: dict[str, tuple[int, set[str]]] = {}  # by variable: its value's id, and the drafts that use it
        catalogue.subscribe(self._note)

    def sync(self, _cell_result: object = None) -> None:
        """Handle the changes so far: to tools, to the variables that they use, and to the registry."""
        names, self._changed = self._changed, set()
        if names or self.sheets:
            root = project_root()
            names |= self._republished(root) | self._rebound()
        if names:
            self._store(names, root)
            self.revision += 1
        for watcher in self.watchers:
            watcher(names)

    def look_again(self, name: str) -> None:
        """Notice what nobody announces: that data which a draft uses was changed in place."""
        tool = catalogue.find(name)
        if tool and name not in self._changed and describe(tool, project_root()) != self.sheets.get(name):
            self._changed.add(name)
        self.sync()

    def _republished(self, root: Path) -> set[str]:
        before, self._published = self._published, published_in(root)
        if before is self._published:
            return set()
        return {name for name in {*before, *self._published} if before.get(name) != self._published.get(name)}

    def _rebound(self) -> set[str]:
        """The drafts that use a variable, or a helper, that now stands for something else."""
        namespace = notebook_namespace()
        stale = [name for name, (identity, _) in self._users.items() if id(namespace.get(name)) != identity]
        return {tool for name in stale for tool in self._users.pop(name)[1]}

    def _watch_variables(self, tool: Tool, sheet: Sheet) -> None:
        gathered = syntax.parse((sheet.entry or {}).get("source", ""))
        followed = [argument.name for argument in tool.nonLlmKwargs if argument.namespace is not None]
        for name in {*followed, *syntax.bound_names(gathered.body if gathered else ())}:
            self._users.setdefault(name, (id(notebook_namespace().get(name)), set()))[1].add(tool.name)

    def _store(self, names: Collection[str], root: Path) -> None:
        drafts = catalogue.drafts()
        changes: dict[str, Sheet | None] = {}
        histories = Notebooks()
        for name in names:
            if name in drafts:
                self.sheets[name] = sheet = describe(drafts[name], root, histories)
                self._watch_variables(drafts[name], sheet)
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


def describe(tool: Tool, root: Path, histories: Notebooks | None = None) -> Sheet:
    """The sheet of a live tool, compared with the project's registry."""
    sheet = sheet_of(tool, root)
    return compared(sheet, tool, registry_of(root), histories) if tool.name in published_in(root) else sheet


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
