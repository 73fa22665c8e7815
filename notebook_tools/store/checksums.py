"""Noticing, without running it, that a tool's code was edited after its schema was stored.

A checksum has two halves. The first covers the whole text, so untouched code costs one hash. The second covers only
what a schema is made from: the tool's signature and docstring, and the definitions that they name. An edit to a
function's body or to a helper leaves it as it was.
"""

import ast
import hashlib
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def checksum(code: str, target: str) -> str:
    """The checksum of `code`, in which `target` is the tool's dotted name."""
    return f"{_digest(code)}-{_digest(_outline(code, target))}"


def schema_may_differ(code: str, target: str, stored: str) -> bool:
    """Whether `code` has changed since `stored` was taken, in a part that shapes the schema."""
    whole, _, outline = stored.partition("-")
    return _digest(code) != whole and _digest(_outline(code, target)) != outline


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


def _outline(code: str, target: str) -> str:
    """The statements of `code` that can affect the schema of `target`, without their function bodies."""
    try:
        statements = _without_bodies(code)
    except (SyntaxError, ValueError, RecursionError):
        return code
    wanted, kept = {target.partition(".")[0]}, set[int]()
    while found := {i for i, statement in enumerate(statements) if i not in kept and wanted & statement.changes}:
        kept |= found
        wanted.update(*(statements[i].names for i in found))
    return "\n".join(statements[i].text for i in sorted(kept))


class _Statement(NamedTuple):
    """A top-level statement, the names that it mentions, and the names that it may define or alter."""

    text: str
    names: set[str]
    changes: set[str]


@lru_cache(maxsize=8)  # a module may hold many tools
def _without_bodies(code: str) -> list[_Statement]:
    with warnings.catch_warnings(action="ignore"):  # the author sees invalid-escape warnings when the code runs
        statements = ast.parse(code).body
    for function in [node for statement in statements for node in ast.walk(statement) if isinstance(node, _FUNCTIONS)]:
        function.body = function.body[:1] if ast.get_docstring(function) else [ast.Pass()]
    named = [(node, set(_names(node))) for node in statements]
    return [_Statement(ast.unparse(node), names, _changes(node, names)) for node, names in named]


def _names(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
            yield node.value  # a quoted annotation


def _changes(statement: ast.stmt, names: set[str]) -> set[str]:
    """The names that a top-level statement may define or alter."""
    if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return {statement.name}
    if isinstance(statement, ast.Assign):
        return {node.id for target in statement.targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    return names
