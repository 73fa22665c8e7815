"""Giving a global of a piece of source another name, keeping the comments and the layout.

rope renames in projects on disk, and LibCST is a second parser to install for this one job.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.publishing import syntax

_Edit = tuple[int, int, int, str]
"""A line, two byte offsets in it, and the text to put between them."""


def source_lines(source: str) -> list[str]:
    """The lines as Python counts them, each with its end."""
    return [line.decode() for line in source.encode().splitlines(keepends=True)]


def renamed(source: str, old: str, new: str) -> str:
    """`source` with the global `old` called `new`. Parameters, fields and locals of that name are left alone."""
    lines = source.encode().splitlines(keepends=True)
    edits = _Renamer(lines, old, new).within(ast.parse(source).body, shadowed=False, in_class=False)
    for number, start, end, text in sorted(set(edits), reverse=True):
        lines[number - 1] = lines[number - 1][:start] + text.encode() + lines[number - 1][end:]
    return b"".join(lines).decode()


class _Renamer:
    def __init__(self, lines: list[bytes], old: str, new: str) -> None:
        self.lines, self.old, self.new = lines, old, new
        self.word = re.compile(rb"(?<![\w.])" + re.escape(old.encode()) + rb"(?!\w)")

    def within(self, nodes: Iterable[Any], shadowed: bool, in_class: bool) -> Iterator[_Edit]:
        """`shadowed`: an enclosing function has a local of the name. `in_class`: this class body binds it."""
        for node in filter(None, nodes):
            if not shadowed and not in_class:
                yield from self._own(node)
            if isinstance(node, syntax.Function | ast.Lambda):
                body = node.body if isinstance(node.body, list) else [node.body]
                is_local = self.old in syntax.local_names(node)
                inner = is_local or (shadowed and self.old not in syntax.declared_global(body))
                yield from self.within(body, inner, False)
            elif isinstance(node, ast.ClassDef):
                body = node.body
                for statement in body:
                    yield from self._in_class(statement, shadowed, self.old in syntax.bound_names(body))
            else:
                body = []
            rest = [child for child in ast.iter_child_nodes(node) if child not in body]
            yield from self.within(rest, shadowed, in_class)

    def _in_class(self, statement: ast.stmt, shadowed: bool, bound: bool) -> Iterator[_Edit]:
        """In `limit: int = limit` and `date: date`, the field keeps its name and the rest means the global."""
        if isinstance(statement, ast.AnnAssign) and not shadowed:
            yield from self._quoted(statement.annotation)
            yield from self.within([statement.annotation, statement.value], False, False)
        elif isinstance(statement, ast.Assign) and self.old in syntax.bound_names([statement]):
            yield from self.within([statement.value], shadowed, False)
        else:
            yield from self.within([statement], shadowed, bound)

    def _own(self, node: Any) -> Iterator[_Edit]:
        match node:
            case ast.Name(id=self.old) | ast.FunctionDef(name=self.old) | ast.AsyncFunctionDef(name=self.old):
                yield self._first(node)
            case ast.ClassDef(name=self.old):
                yield self._first(node)
            case ast.Global(names=names) if self.old in names:
                yield self._first(node)
            case ast.alias() if syntax.imported_name(node) == self.old:
                if "." in node.name and not node.asname:
                    raise self._refusal()
                yield node.lineno, node.col_offset, node.end_col_offset or 0, f"{node.name} as {self.new}"
        yield from self._quoted(getattr(node, "annotation", None) or getattr(node, "returns", None))

    def _quoted(self, annotation: ast.AST | None) -> Iterator[_Edit]:
        """The name within a quoted annotation, but not within the texts of `Literal` and `Annotated`."""
        match annotation:
            case ast.Constant(value=str(text)) if self.word.search(text.encode()):
                line = self.lines[annotation.lineno - 1]
                for found in self.word.finditer(line, annotation.col_offset, annotation.end_col_offset or 0):
                    yield annotation.lineno, *found.span(), self.new
            case ast.Subscript(value=generic, slice=ast.Tuple(elts=[first, *_])) if _is(generic, "Annotated"):
                yield from self._quoted(first)
            case ast.AST() if not (isinstance(annotation, ast.Subscript) and _is(annotation.value, "Literal")):
                for child in ast.iter_child_nodes(annotation):
                    yield from self._quoted(child)

    def _first(self, node: Any) -> _Edit:
        found = self.word.search(self.lines[node.lineno - 1], node.col_offset)
        # Before Python 3.12, the places of names within some f-strings are wrong.
        if found is None or (isinstance(node, ast.Name) and found.start() != node.col_offset):
            raise self._refusal()
        return node.lineno, *found.span(), self.new

    def _refusal(self) -> ToolError:
        return ToolError(f"Two tools mean different things by `{self.old}`. Export them one at a time, by name.")


def _is(node: ast.expr, name: str) -> bool:
    return syntax.dotted(node)[-1:] == [name]
