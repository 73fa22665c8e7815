"""A live tool of any style as what the registry stores: self-contained source, or the name of a module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.core.definition import Spec
from notebook_tools.source.errors import GatherError
from notebook_tools.tools.origin import Origin

if TYPE_CHECKING:
    from notebook_tools.source.pieces import Gathered
    from notebook_tools.tools.tool import Tool

__all__ = ["GatherError", "Portable", "make_portable", "portable_of"]


@dataclass(frozen=True)
class Portable:
    """A tool's code, apart from its options.

    Attributes:
        style: "function", "subclass", "executor" or "method".
        target: The dotted name, in the code, of the function, the `Tool` class or instance, or the method.
        source: Text that needs nothing but its imports. A tool has this or `module`.
        module: A file of the project, relative to its root, or the dotted name of an installed module.
        init: The dotted name of the init function.
        factories: For each injected argument that has one, the dotted name of its factory.
        input_schema: The unfiltered schema that an executor was given.
        requirements: The distributions that the code imports, as `name==version`.
        report: What was gathered, and what was done with each name.
    """

    style: str
    target: str
    source: str | None = None
    module: str | None = None
    init: str | None = None
    factories: Mapping[str, str] = field(default_factory=dict)
    input_schema: dict[str, Any] | None = None
    requirements: tuple[str, ...] = ()
    report: tuple[Gathered, ...] = field(default=(), compare=False)


def make_portable(tool: Tool, root: Path) -> Portable:
    """Gather a tool for the project at `root`. Raises `GatherError`, naming each global that cannot travel."""
    return portable_of(tool.name, tool.origin, tool.definition.spec, root)


def portable_of(name: str, origin: Origin, spec: Spec, root: Path, *, stored: bool = True) -> Portable:
    """As `make_portable`, from a tool's parts. What is not `stored` may hold credentials, and is never written."""
    from notebook_tools.tools.gathering import by_module, by_source

    style = "function" if origin.style in ("source", "cell", "decorator") else origin.style
    bare = origin.portable or Portable(style, origin.attribute, input_schema=origin.input_schema)
    return by_module(bare, name, origin, spec, root, stored) or by_source(bare, name, origin, spec, root, stored)
