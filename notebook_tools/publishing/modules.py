"""Where imported things live: the standard library, a distribution, or a file of the author's."""

from __future__ import annotations

import ast
import json
import linecache
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from notebook_tools.publishing.literals import inside
from notebook_tools.publishing.outside_names import imported_paths
from notebook_tools.publishing.syntax import dotted, parse

MISSING: Any = object()
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
OURS = "notebook_tools"
PUBLISHED = f"{OURS}.published."
"""Starts the name of each module that is loaded from a registry."""

# Distribution names by import name, for packages that only a tool's runtime has, so that there is no metadata here.
_KNOWN_AS = {
    "PIL": "pillow",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "jwt": "pyjwt",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def file_text(file: str | Path) -> str:
    """The text that a Python file has now."""
    linecache.checkcache(str(file))
    return "".join(linecache.getlines(str(file)))


def location(name: str) -> Path | None:
    """The file of an imported module, or the folder of a namespace package."""
    module = vars(sys.modules[name]) if isinstance(sys.modules.get(name), ModuleType) else {}
    found = module.get("__file__") or next(iter(module.get("__path__") or ()), None)
    return Path(found) if found and module.get("__spec__") and name != "__main__" else None


def is_library(name: str | None) -> bool:
    """Whether a module is Python's, ours or installed in `site-packages`, as opposed to the author's."""
    top = (name or "").partition(".")[0]
    if (name or "").startswith(PUBLISHED):
        return False
    return top in (OURS, "builtins") or _is_installed(top, location(name or "") or location(top))


@lru_cache(maxsize=1024)
def _is_installed(top: str, file: Path | None) -> bool:
    if file is None:
        return top in sys.stdlib_module_names
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts) or _in_standard_library(top, file)


def _in_standard_library(top: str, file: Path) -> bool:
    homes = (sys.base_prefix, sys.base_exec_prefix, _STANDARD_LIBRARY)
    return top in sys.stdlib_module_names and any(file.is_relative_to(home) for home in homes)


def project_file(name: str, root: Path) -> str | None:
    """The path of a module of the project, relative to its root."""
    file = location(name)
    return None if file is None or is_library(name) else inside(file, root)


def is_importable(name: str | None, root: Path) -> bool:
    """Whether a process that has the project and its requirements can import the module."""
    if name is None or name.startswith(PUBLISHED):
        return False
    if is_library(name) or project_file(name, root) is not None:
        return True
    return location(name) is not None and bool(_distributions(name))  # installed in editable mode


def search_folder(name: str, root: Path) -> str | None:
    """The folder of the project that must be on `sys.path` for a module, unless that is the root."""
    top = name.partition(".")[0]
    if (file := project_file(top, root)) is None:
        return None
    folder = (Path(file).parent if Path(file).stem == "__init__" else Path(file)).parent.as_posix()
    return None if folder == "." else folder


def lookup(node: ast.AST, namespace: Mapping[str, Any]) -> Any:
    """The live value of `a.b.c`, where `a` and `b` are modules or classes; else `MISSING`."""
    name, *attributes = dotted(node) or [""]
    value = namespace.get(name, getattr(sys.modules["builtins"], name, MISSING))
    for attribute in attributes:
        value = getattr(value, attribute, MISSING) if isinstance(value, ModuleType | type) else MISSING
    return value


def home_of(value: object, root: Path) -> tuple[str, str] | None:
    """The most public module from which a function or class can be imported, and its name there."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str) or not is_importable(module, root):
        return None
    parts = module.split(".")
    parents = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    options = [module.lstrip("_"), *parents] if module.startswith("_") else parents
    return next(((option, name) for option in options if getattr(sys.modules.get(option), name, None) is value), None)


def requirements(source: str, root: Path, folder: Path | None = None) -> tuple[str, ...]:
    """The distributions that the source imports, also by way of the project's modules, as `name==version`."""
    found: set[str] = set()
    for name, is_optional, files in _imports_reached(source, root, folder):
        if not files and (top := name.partition(".")[0]) not in (*sys.stdlib_module_names, OURS, "", "__main__"):
            found.update(_distributions(name) or ([] if is_optional else [_KNOWN_AS.get(top, top)]))
    return tuple(sorted(found, key=str.lower))


def project_imports(source: str, root: Path, folder: Path | None = None) -> set[Path]:
    """The project's files that the source imports, also by way of each other."""
    return {file for _, _, files in _imports_reached(source, root, folder) for file in files}


def _imports_reached(source: str, root: Path, folder: Path | None) -> Iterator[tuple[str, bool, set[Path]]]:
    """Each import of the source and of the project's modules behind it: (name, is it optional, project files run)."""
    pending, seen = [(source, folder or root)], set[Path]()
    while pending:
        text, near = pending.pop()
        for name, is_optional in _imports(parse(text) or ast.Pass()):
            files = _project_files(name, root, near)
            pending += [(file_text(file), file.parent) for file in files - seen]
            seen |= files
            yield name, is_optional, files


def _imports(node: ast.AST, is_optional: bool = False) -> Iterator[tuple[str, bool]]:
    """Each imported module, and whether the code is prepared for it to be missing."""
    match node:
        case ast.Import() | ast.ImportFrom():
            yield from ((name, is_optional) for name in imported_paths(node))
        case ast.If(test=test) if dotted(test)[-1:] == ["TYPE_CHECKING"]:
            pass
        case _ if not isinstance(node, ast.expr):
            for child in ast.iter_child_nodes(node):
                guarded = isinstance(node, ast.Try) and bool(node.handlers) and child in node.body
                yield from _imports(child, is_optional or guarded)


def _project_files(name: str, root: Path, near: Path) -> set[Path]:
    """The project's files that importing a dotted name runs."""
    parts = name.lstrip(".").split(".")
    if level := len(name) - len(name.lstrip(".")):
        bases = [near, *near.parents][level - 1 : level]
    elif is_library(parts[0]):
        return set()
    else:
        bases = [root / (search_folder(parts[0], root) or "."), near]
    stems = [base.joinpath(*parts[:length]) for base in bases for length in range(1, len(parts) + 1)]
    return {file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()}


def _distributions(name: str) -> list[str]:
    top = name.partition(".")[0]
    for guess in (_KNOWN_AS.get(top, top), top):
        for found in metadata.distributions(name=guess):
            if (file := location(top)) is None or file.name != top:  # not a namespace that several share
                return [_pinned(found)]
    candidates = [metadata.distribution(owner) for owner in dict.fromkeys(_owners(*sys.path).get(top, ()))]
    for length in range(name.count(".") + 1, 0, -1):
        folder = "/".join(name.split(".")[:length])
        if len(candidates) > 1 and (owners := [d for d in candidates if _holds(d, folder)]):
            return [_pinned(owner) for owner in owners]
    return [_pinned(candidate) for candidate in candidates]


def _holds(distribution: metadata.Distribution, folder: str) -> bool:
    return any(file.as_posix().startswith((f"{folder}/", f"{folder}.")) for file in distribution.files or ())


def _pinned(distribution: metadata.Distribution) -> str:
    """A distribution as `name==version`, or as a bare name if it was not installed from an index.

    Nothing installs a bare name, since on the index it may belong to a stranger.
    """
    return distribution.name if is_installed_directly(distribution) else f"{distribution.name}=={distribution.version}"


def is_installed_directly(distribution: metadata.Distribution) -> bool:
    """Whether a distribution was installed from a repository or a local folder, rather than from an index.

    The folder must exist, because conda records the folder in which it built a package.
    """
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return "vcs_info" in origin or bool(origin and Path(unquote(origin["url"].removeprefix("file://"))).exists())


@lru_cache(maxsize=1)
def _owners(*_path: str) -> Mapping[str, list[str]]:
    """The distributions of each top-level package. This is slow, so it is used only when the two names differ."""
    return metadata.packages_distributions()
