"""The modules that code imports and the environment variables that it uses, read from its syntax tree."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from notebook_tools.publishing.syntax import argument, called_name, dotted, text_of


class VariableUse(NamedTuple):
    """One use of an environment variable.

    Attributes:
        name: None if the code works it out as it runs, or uses the whole environment.
        is_set: The code sets or removes it. Otherwise it reads it.
        is_replaced: The code sets it whatever it was before.
    """

    name: str | None
    is_set: bool = False
    is_replaced: bool = False


def variable_uses(nodes: Iterable[ast.AST]) -> Iterator[VariableUse]:
    """The uses of environment variables among these nodes. Their children are not searched."""
    for node in nodes:
        if isinstance(node, ast.Subscript) and dotted(node.value)[-1:] == ["environ"]:
            name, is_set = text_of(node.slice), not isinstance(node.ctx, ast.Load)
            yield VariableUse(name or None, is_set, is_replaced=is_set and name is not None)
        elif isinstance(node, ast.Call):
            yield from _uses_by(node)


def _uses_by(call: ast.Call) -> Iterator[VariableUse]:
    function, is_environ = called_name(call), dotted(call.func)[-2:-1] == ["environ"]
    name = text_of(argument(call, 0, "key")) or None
    if function == "getenv" or (is_environ and function in ("get", "setdefault")):
        yield VariableUse(name)
    if is_environ and function in ("setdefault", "pop"):
        yield VariableUse(name, is_set=True)
    elif function == "load_dotenv" or (is_environ and function == "update"):
        yield VariableUse(None, is_set=True)
    elif function == "expandvars" or (is_environ and function != "get"):
        yield VariableUse(None)
    elif function == "tzset":
        yield VariableUse("TZ")


def imported_paths(node: ast.AST) -> list[str]:
    """The dotted name of each thing that a statement imports: `a.b` for `from a import b`, `.b` for `from . import b`.

    Any other node imports nothing.
    """
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            return ["." * level + ".".join(filter(None, [module, alias.name])) for alias in names]
    return []


def single_imports(node: ast.AST) -> list[str]:
    """An import statement as one statement for each name; nothing for any other node."""
    match node:
        case ast.Import(names=names):
            return [f"import {ast.unparse(alias)}" for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            return [f"from {'.' * level}{module or ''} import {ast.unparse(alias)}" for alias in names]
    return []
