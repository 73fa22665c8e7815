"""Importing a project's own modules, in a process that may hold older copies, or other modules of the same names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from notebook_tools.publishing.modules import is_library, location
from notebook_tools.store.project import environment

_SEARCHED = re.compile(r"""sys\.path\.insert\(0, str\(project_path\(["']([^"']+)["']\)\)\)""")
_set_aside: dict[Path, dict[str, ModuleType]] = {}
"""For each project, its modules that were taken out of `sys.modules` to make room for another project's."""
_imported: dict[Path, dict[str, tuple[Path, int]]] = {}
"""For each project, the modules that loading its tools imported, with their files and when those were last changed."""
_lent: dict[str, str] = {}
"""The environment variables that were taken from a project's `.env`."""


def folders_of(root: Path, source: str) -> list[Path]:
    """The folders from which a tool's code imports."""
    return [root, *(root / folder for folder in _SEARCHED.findall(source))]


@contextmanager
def importing_from(root: Path, folders: list[Path]) -> Iterator[None]:
    """Within the block, imports give this project's modules, up to date. Displaced modules are put back afterwards."""
    _forget_if_edited(root)
    displaced, before = prefer(root, folders), set(sys.modules)
    try:
        yield
    finally:
        for name in sys.modules.keys() - before:
            if (file := location(name)) and file.is_relative_to(root) and not is_library(name):
                _imported.setdefault(root, {})[name] = file, _changed_at(file)
        tops = {name.partition(".")[0] for name in displaced}
        _set_aside.setdefault(root, {}).update(take_modules(tops))
        sys.modules.update(displaced)


def prefer(root: Path, folders: list[Path]) -> dict[str, ModuleType]:
    """Make imports find this project's modules first. Returns the other modules of those names, which it removes."""
    for folder in map(str, folders):
        sys.path[:] = [folder, *(each for each in sys.path if each != folder)]
    names = {name.removesuffix(".py") for folder in folders if folder.is_dir() for name in os.listdir(folder)}
    foreign = (name for name in names & sys.modules.keys() if not is_library(name))
    displaced = take_modules({name for name in foreign if (file := location(name)) and not file.is_relative_to(root)})
    for name, module in displaced.items():
        place = Path(getattr(module, "__file__", None) or "")
        for other in (other for other in _imported if place.is_relative_to(other)):
            _set_aside.setdefault(other, {})[name] = module
    sys.modules.update(_set_aside.pop(root, {}))
    return displaced


def has_rivals() -> bool:
    """Whether module names may clash: this process has loaded modules of several projects, or has set some aside."""
    return any(_set_aside.values()) or len(_imported) > 1


def take_modules(tops: set[str]) -> dict[str, ModuleType]:
    """Remove these top-level modules and their submodules from `sys.modules`, and return them."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops} if tops else {}


def _forget_if_edited(root: Path) -> None:
    """If one of a project's imported modules was edited, unload them all, since each may hold parts of another."""
    if any(_changed_at(file) != time for file, time in _imported.get(root, {}).values()):
        for name, (file, _) in _imported.pop(root).items():
            if location(name) == file:
                del sys.modules[name]
            with suppress(OSError):  # cached bytecode misses an edit that keeps the size, within the same second
                os.remove(importlib.util.cache_from_source(str(file)))
        _set_aside.pop(root, None)
        importlib.invalidate_caches()


def _changed_at(file: Path) -> int:
    return file.stat().st_mtime_ns if file.is_file() else 0


def lend_variables(root: Path, names: Iterable[str]) -> None:
    """Set, from the project's `.env`, those of these variables that the process has not been given."""
    for name in names:
        if name in _lent and os.environ.get(name) == _lent.pop(name):
            del os.environ[name]
        if name not in os.environ and (text := environment(root).get(name)) is not None:
            os.environ[name] = _lent[name] = text
