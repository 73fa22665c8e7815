"""Defining a remote tool's classes and functions in this process, so that their instances can be unpickled here."""

import __future__

import ast
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


def define_what_can_be(statements: Iterable[ast.stmt], filename: str, namespace: dict[str, Any]) -> None:
    """Run the imports, definitions and call-free assignments, passing over each that fails. Nothing else runs."""
    for statement in filter(_only_defines, statements):
        # A function's annotations may name what is missing here, so they are left unevaluated.
        flags = __future__.annotations.compiler_flag if isinstance(statement, _FUNCTIONS) else 0
        with suppress(Exception):
            exec(compile(ast.Module([statement], []), filename, "exec", flags, dont_inherit=True), namespace)


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return all(_makes_a_type(node) for node in ast.walk(statement) if isinstance(node, ast.Call))
    return isinstance(statement, _FUNCTIONS | ast.ClassDef | ast.Import | ast.ImportFrom)


def _makes_a_type(call: ast.Call) -> bool:
    name = ast.unparse(call.func).rpartition(".")[2]
    return name.endswith(("Enum", "namedtuple", "NamedTuple", "TypedDict", "TypeVar", "NewType", "Field"))
