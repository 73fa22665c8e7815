"""Plain data in the registry: one readable Python expression that gives the value back with its type."""

from __future__ import annotations

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

from notebook_tools.publishing.literals import CONSTRUCTORS, NotPlain, Text, Writer, laid_out, one_line, read
from notebook_tools.tools.c3 import File

__all__ = ["NotPlain", "assignment", "decode", "encode", "imports_for"]


class _RegistryValueWriter(Writer):
    def other(self, value: Any) -> Text:
        if type(value) is not File:
            return super().other(value)
        return self.call("c3.File", (), {"url": value.path})


def encode(value: object, root: Path) -> str:
    """A value as a one-line expression, the same for equal values. Raises `NotPlain` if it is not plain data."""
    return one_line(_RegistryValueWriter(root).write(value))


def assignment(name: str, value: object, root: Path) -> str:
    """The statement `name = value`, broken over lines if it is long. Raises `NotPlain` as `encode` does."""
    return f"{name} = {laid_out(_RegistryValueWriter(root).write(value), len(name) + 3)}"


def decode(text: str, root: Path) -> Any:
    """The value that `encode` wrote. Nothing in the text is executed."""
    extra: dict[str, Callable[..., Any]] = {"project_path": root.joinpath, "c3.File": File}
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
