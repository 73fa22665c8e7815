"""Plain data in the registry: one readable Python expression that gives the value back with its type."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from notebook_tools.source.errors import NotPlain
from notebook_tools.source.literals import CONSTRUCTORS, Text, Writer, one_line, read
from notebook_tools.store.project import project_root

__all__ = ["NotPlain", "decode", "encode", "imports_for", "project_path", "restore"]

T = TypeVar("T")

ROOT = "__project_root__"
"""The global through which a loaded tool's module knows its project."""
SOURCE = "__tool_source__"
"""The global in which a module that was loaded from stored source has that text."""


def project_path(relative: str) -> Path:
    """A path inside the project that the calling code belongs to, whatever the working directory."""
    caller = sys._getframe(1).f_globals
    file = caller.get("__file__")
    root: Path = caller.get(ROOT) or project_root(Path(file).parent if file else None)
    return root / relative


def restore(kind: type[T], /, **state: Any) -> T:
    """An object with these attributes, made without running its `__init__`, which may have changed its arguments."""
    made: Any = object.__new__(kind)
    for name, value in state.items():
        object.__setattr__(made, name, value)
    if hasattr(kind, "_install"):  # a tool, which is completed after its `__init__`
        from notebook_tools.tools.classes import from_subclass

        made._install(*from_subclass(made), draft=made.is_draft)
    return made  # type: ignore[no-any-return]


def write_file(writer: Writer, value: Any) -> Text | None:
    """The text of a `c3.File`, or None for any other value."""
    c3 = sys.modules.get("notebook_tools.tools.c3")
    if c3 is None or type(value) is not c3.File:
        return None
    return writer.applied(writer.name("notebook_tools", "c3") + ".File", (), {"url": value.path})


class _Values(Writer):
    def other(self, value: Any) -> Text:
        return write_file(self, value) or super().other(value)


def encode(value: object, root: Path) -> str:
    """The same text for equal values. Raises `NotPlain` at the first thing that is not plain data."""
    return one_line(_Values(root).write(value))


def decode(text: str, root: Path) -> Any:
    """The value that `encode` wrote. Nothing in the text is executed."""
    extra: dict[str, Callable[..., Any]] = {"project_path": root.joinpath, "c3.File": _file}
    try:
        return read(ast.parse(text.strip(), mode="eval").body, extra)
    except Exception as error:  # each constructor has errors of its own, and they may quote the value
        raise NotPlain(
            f"The stored value is not plain data ({type(error).__name__}). Write literals, or calls such as "
            'date(2024, 1, 31), Decimal("1.5") and project_path("data/sales.csv").'
        ) from None


def imports_for(text: str) -> list[str]:
    """The import lines that an encoded value needs in order to run as Python."""
    homes = {**CONSTRUCTORS, "project_path": "notebook_tools", "c3": "notebook_tools"}
    names = {node.id for node in ast.walk(ast.parse(text.strip())) if isinstance(node, ast.Name)}
    return sorted(f"from {homes[name]} import {name}" for name in names if homes.get(name, "builtins") != "builtins")


def _file(url: Any) -> Any:
    from notebook_tools.tools.c3 import File

    return File(url=url)
