"""A registry, and the installed packages beside it, as the source of a server's tools."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from notebook_tools.core.errors import ToolError, UnknownToolError
from notebook_tools.core.policy import is_named
from notebook_tools.publishing.registry import PublishedTool, Registry
from notebook_tools.store.installed import installed_stamp
from notebook_tools.store.manifest import Manifest, Rule
from notebook_tools.store.stamps import stamp
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import no_such_tool
from notebook_tools.workers.installed import with_installed


@dataclass(frozen=True)
class ToolSelection:
    """Which tools are served. `only` and `exclude` hold names, or patterns such as `sales_*`."""

    only: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    read_only: bool = False

    def takes(self, tool: Tool) -> bool:
        wanted = self.only is None or is_named(tool, self.only)
        return wanted and not is_named(tool, self.exclude) and (not self.read_only or tool.action == "read")

    def check(self, tools: Sequence[Tool]) -> None:
        """Raise if a name matches no tool: a typo in `exclude` would otherwise leave the intended tool served."""
        for pattern in (*(self.only or ()), *self.exclude):
            if not any(is_named(tool, [pattern]) for tool in tools):
                raise UnknownToolError(no_such_tool(pattern, {tool.name: tool for tool in tools}))


class Published:
    """The selected tools of the registry at `path`. A tool whose entry is unchanged keeps its code and state."""

    def __init__(self, path: Path, selection: ToolSelection, installed: bool = False) -> None:
        self.path, self.selection, self.installed = path, selection, installed
        self._known: dict[str, Tool] | None = None
        self._settings: object = None
        self._packages: object = None
        self._next_check = 0.0
        self.access: Mapping[str, Rule] = {}

    @property
    def served(self) -> list[PublishedTool]:
        """The selected tools, as they were last read."""
        known = (self._known or {}).values()
        return [tool for tool in known if isinstance(tool, PublishedTool) and self.selection.takes(tool)]

    def stamp(self) -> object:
        """A value that changes with the files. Every call takes it, so the costlier check of packages is throttled."""
        if self.installed and time.monotonic() > self._next_check:
            self._packages, self._next_check = installed_stamp(), time.monotonic() + 0.1
        return stamp(self.path), self._packages

    def _check_rules(self, patterns: Iterable[str], tools: list[Tool]) -> None:
        try:
            ToolSelection(list(patterns)).check(tools)
        except UnknownToolError as error:
            raise UnknownToolError(f"Under [access] in {self.path.name}: {error}") from None

    def tools(self) -> list[Tool]:
        registry = Registry.open(self.path)
        found = list(registry)
        if self.installed:
            found = list(with_installed(registry))
        rules = Manifest.of(registry.file, only=["access"]).access
        for misspelt in get_close_matches("access", registry.file.tables.keys() - {"access"}, 1, 0.75):
            raise ToolError(f"{self.path} has a table [{misspelt}]. To limit who may call tools, name it [access].")
        if self._known is None:
            self.selection.check(found)
        self._check_rules(rules.keys() - self.access.keys(), found)
        self.access = rules
        settings = [registry.file.tables.get(table) for table in ("runtimes", "pip")]
        known = self._known if self._known and settings == self._settings else {}
        # Tools with the same code share an object, so they are renewed together or not at all.
        renewed = {code_key(tool) for tool in found if not _is_unchanged(known.get(tool.name), tool)}
        found = [tool if code_key(tool) in renewed else known[tool.name] for tool in found]
        self._known, self._settings = {tool.name: tool for tool in found}, settings
        return [tool for tool in found if self.selection.takes(tool)]


def code_key(tool: Tool) -> object:
    """A key that is equal for tools whose code is loaded once for all of them."""
    if not isinstance(tool, PublishedTool):
        return tool.name
    return tool.root, tool.entry.module or tuple(entry.source for entry in tool.group)


def _is_unchanged(old: Tool | None, new: Tool) -> bool:
    if isinstance(old, PublishedTool) and isinstance(new, PublishedTool):
        return (old.entry, old.root) == (new.entry, new.root)
    return False
