"""Running a plugin or an evaluation file so that it imports the files beside it, as it would as a script."""

import importlib
import itertools
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from notebook_tools.publishing.loading import run_file
from notebook_tools.publishing.modules import is_library
from notebook_tools.publishing.project_modules import take_modules

_numbers = itertools.count(1)


def import_isolated(file: Path, root: Path) -> ModuleType:
    """Run a file afresh, in a package of its own. The files beside it are imported afresh too, for it alone."""
    package = ModuleType(f"notebook_tools_folder_{next(_numbers)}")
    package.__path__ = [str(file.parent)]
    sys.modules[package.__name__] = package
    importlib.invalidate_caches()
    # Cached bytecode is dated to the second, so it would hide a quick edit of a neighbour.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with _neighbours_first(file, root) if file.parent != root else nullcontext():
            return run_file(file, f"{package.__name__}.{file.stem.replace('.', '_')}", root)
    finally:
        sys.dont_write_bytecode = before


@contextmanager
def _neighbours_first(file: Path, root: Path) -> Iterator[None]:
    """Within the block, `import helpers` finds the module beside `file`. Afterwards `sys.modules` is restored."""
    finder = _NeighbourFinder(file)
    displaced, known = take_modules(finder.names), set(sys.modules)
    sys.meta_path.insert(0, finder)
    sys.path.append(str(file.parent))  # for folders without `__init__.py`, which Python always tries last
    try:
        yield
    finally:
        sys.path.remove(str(file.parent))
        sys.meta_path.remove(finder)
        used = take_modules(finder.names)
        if any(name in displaced or PathFinder.find_spec(name, [str(root)]) for name in finder.names & used.keys()):
            # A module of the project that was imported meanwhile may have got a neighbour in place of its own.
            ours = (name for name in sys.modules.keys() - known if "." not in name)
            take_modules({name for name in ours if not is_library(name)})
        sys.modules.update(displaced)


class _NeighbourFinder(MetaPathFinder):
    """Finds the modules beside a file ahead of those on `sys.path`, unless a library has the same name."""

    def __init__(self, file: Path) -> None:
        self._path = [str(file.parent)]
        names = {module.name for module in pkgutil.iter_modules(self._path)} - {file.stem, "__main__"}
        self.names = {name for name in names if not _is_name_of_library(name)}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._path) if name in self.names else None


def _is_name_of_library(name: str) -> bool:
    installed = [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    return is_library(name) or name in sys.stdlib_module_names or PathFinder.find_spec(name, installed) is not None
