"""Finding a tool by its name."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from pathlib import Path

from notebook_tools.agents.plugins import Plugin, entry_point_plugins, project_plugins
from notebook_tools.core.errors import ToolError, UnknownToolError
from notebook_tools.publishing.registry import PublishedTool, Registry
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import no_such_tool
from notebook_tools.workers.installed import find_installed

_registries: dict[Path, Registry] = {}
_published: dict[tuple[Path, str], PublishedTool] = {}


def resolve(names: Iterable[str], root: Path) -> list[Tool]:
    """Find the tools with these names.

    The search goes through this process's drafts, the project's registry, the stock tools, the project's plugins,
    entry points and installed packages. Each source is opened only if those before it lack a name.
    """
    sources = _ToolSources(root)
    return [catalogue.find(name) or sources.find(name) for name in names]


class _ToolSources:
    def __init__(self, root: Path) -> None:
        self._root = root

    def find(self, name: str) -> Tool:
        sources: tuple[Callable[[str], Tool | None], ...] = (
            self._in_registry,
            lambda name: _stock(Path.cwd()).get(name),
            lambda name: _in_plugins(name, self._plugins),
            lambda name: _in_plugins(name, self._entry_points),
        )
        for source in (find_installed,) if name.startswith("pkg:") else (*sources, find_installed):
            if (tool := source(name)) is not None:
                return _reused(tool) if isinstance(tool, PublishedTool) else tool
        raise self._unknown(name)

    @cached_property
    def _registry(self) -> Registry:
        file, earlier = RegistryFile.read(self._root), _registries.get(self._root)
        if earlier is None or earlier.file.entries != file.entries:
            _registries[self._root] = Registry(file)
        return _registries[self._root]

    @cached_property
    def _plugins(self) -> list[Plugin]:
        return project_plugins(self._root)

    @cached_property
    def _entry_points(self) -> list[Plugin]:
        return entry_point_plugins()

    def _in_registry(self, name: str) -> Tool | None:
        return self._registry[name] if name in self._registry.file.entries else None

    def _unknown(self, name: str) -> UnknownToolError:
        plugins = [*self._plugins, *self._entry_points]
        known: dict[str, object] = {**catalogue.drafts(), **self._registry.file.entries}
        for tools in (*(plugin.tools for plugin in plugins), _stock(Path.cwd())):
            known.update(tools)
        return UnknownToolError("\n".join([no_such_tool(name, known), *(p.problem for p in plugins if p.problem)]))


def _reused(tool: PublishedTool) -> PublishedTool:
    """The object returned earlier for an equal entry, if any, so that its set-up, worker and rate limit carry over."""
    earlier = _published.get((tool.root, tool.name))
    if earlier is not None and earlier.entry == tool.entry:
        return earlier
    _published[tool.root, tool.name] = tool
    return tool


@lru_cache(maxsize=1)
def _stock(_working_directory: Path) -> dict[str, Tool]:
    from notebook_tools.builtin import stock_tools

    return {tool.name: tool for tool in stock_tools()}


def _in_plugins(name: str, plugins: list[Plugin]) -> Tool | None:
    having = [plugin for plugin in plugins if name in plugin.tools]
    if len({id(plugin.tools[name]) for plugin in having}) > 1:
        raise ToolError(f"{' and '.join(plugin.label for plugin in having)} each have a tool {name!r}. Rename one.")
    return having[0].tools[name] if having else None
