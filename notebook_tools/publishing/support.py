"""The functions that a published tool's source calls, to reach its project's files and saved values."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, overload

from notebook_tools.store.project import project_root

T = TypeVar("T")

ROOT = "__project_root__"
"""The global through which a loaded tool's module knows its project."""
SAVED = "__saved_values__"
"""The global in which that module has its `SavedValues`."""

_DATABASE_URL = re.compile(r"(?:sqlite|duckdb)[\w+]*:///(?=.)")
_NOT_A_FILE = re.compile(r"\Z|[:~]|file:|[\w+]+://|.*\n")


def root_of(caller: Mapping[str, Any]) -> Path:
    """The project that the code with these globals belongs to."""
    file = caller.get("__file__")
    return caller.get(ROOT) or project_root(Path(file).parent if file else None)


@overload
def project_path(relative: str | os.PathLike[str]) -> Path: ...
@overload
def project_path(relative: T, *, start: str) -> T: ...
def project_path(relative: Any, *, start: str | None = None) -> Any:
    """A path inside the project that the calling code belongs to, whatever the working directory.

    Args:
        start: The project's folder that `relative` is seen from. Text then stays text, and what is not a relative
            path, such as a URL or an open file, is given back as it is.
    """
    root = root_of(sys._getframe(1).f_globals)
    return root / relative if start is None else _seen_from(root / start, relative)


def _seen_from(folder: Path, place: Any) -> Any:
    if isinstance(place, Path):
        return place if str(place).startswith("~") else folder / place
    if type(place) is list:
        return [_seen_from(folder, each) for each in place]
    if not isinstance(place, str):
        return place
    if url := _DATABASE_URL.match(place):
        return url[0] + _seen_from(folder, place[url.end() :])
    return place if _NOT_A_FILE.match(place) else os.path.join(folder, place)


def load_saved(file: str) -> Any:
    """The value that `publish()` saved under this name in the project's `tools.data/`."""
    from notebook_tools.publishing.saved import SavedValues

    caller = sys._getframe(1).f_globals
    return (caller.get(SAVED) or SavedValues.of_project(root_of(caller))).load(file, caller)


def restore(kind: type[T], /, **state: Any) -> T:
    """An object with these attributes, made without running its `__init__`.

    Published source calls this to rebuild a stock tool, and so do registries of format 1.
    """
    made: Any = object.__new__(kind)
    for name, value in state.items():
        object.__setattr__(made, name, value)
    if hasattr(kind, "_install"):  # a tool, which is completed after its `__init__`
        from notebook_tools.tools.classes import from_subclass

        made._install(*from_subclass(made), draft=made.is_draft)
    return made  # type: ignore[no-any-return]
