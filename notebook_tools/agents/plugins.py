"""Plugin tools: from a project's `plugins/*/tools.py`, and from `notebook_tools` entry points."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from notebook_tools.agents.neighbours import import_isolated
from notebook_tools.core.loops import outside_loop
from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset

GROUP = "notebook_tools"

_loading = threading.RLock()
_loaded: "dict[Path, tuple[object, Plugin]]" = {}


@dataclass(frozen=True)
class Plugin:
    """The tools of one plugin, or else the `problem` that kept it from loading."""

    label: str
    tools: dict[str, Tool]
    problem: str = ""


def project_plugins(root: Path) -> list[Plugin]:
    """The project's plugins. Each is loaded once, and again if one of its files has changed or it failed to load."""
    with _loading:
        return [_project_plugin(file, root) for file in sorted(root.glob("plugins/*/tools.py"))]


def _project_plugin(file: Path, root: Path) -> Plugin:
    version = [(path, path.stat().st_mtime_ns) for path in sorted(file.parent.glob("*.py")) if path.exists()]
    if file not in _loaded or _loaded[file][0] != version or _loaded[file][1].problem:
        _loaded[file] = (version, _load(file.relative_to(root).as_posix(), partial(import_isolated, file, root)))
    return _loaded[file][1]


def entry_point_plugins() -> list[Plugin]:
    """The plugins of installed distributions.

    An entry point names a module, a tool, a toolset, a list of tools, or a function that returns one of those.
    """
    with _loading:
        return [_entry_point_plugin(point) for point in dict.fromkeys(entry_points(group=GROUP))]


@cache
def _entry_point_plugin(point: EntryPoint) -> Plugin:
    def load() -> object:
        target = point.load()
        return target() if callable(target) and not isinstance(target, Tool) else target

    return _load(f"the entry point {point.name} = {point.value}", load, whole=point.attr is None)


def _load(label: str, load: Callable[[], object], whole: bool = True) -> Plugin:
    try:
        with catalogue.paused() as made:
            found = tools_in(outside_loop(load))
        return Plugin(label, {tool.name: tool for tool in [*(made if whole else ()), *found]})
    except (Exception, SystemExit) as error:
        return Plugin(label, {}, mask_source(f"{label} could not be loaded: {type(error).__name__}: {error}"))


def tools_in(value: object) -> list[Tool]:
    """The tools that a module holds, or those of a tool, a toolset or a list."""
    if not isinstance(value, ModuleType):
        return list(Toolset(value))  # type: ignore[arg-type]
    members = [member for name, member in vars(value).items() if not name.startswith("_")]
    found = [tool for member in members for tool in _held_by(member)]
    # A subclass that the module defines and never makes an instance of is meant as a tool too.
    classes = [m for m in members if isinstance(m, type) and issubclass(m, Tool) and m.__module__ == value.__name__]
    return [*(kind() for kind in classes if _should_instantiate(kind, found)), *found]


def _held_by(member: object) -> Iterable[Tool]:
    items = member if isinstance(member, Toolset | list | tuple) else [member]
    return [item for item in items if isinstance(item, Tool)]


def _should_instantiate(kind: type[Tool], found: list[Tool]) -> bool:
    return bool(kind.name) and kind.__init__ is Tool.__init__ and not any(type(tool) is kind for tool in found)
