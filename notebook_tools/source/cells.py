"""A cell's text as top-level statements with their comments, and a block of code as a flat list of steps."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from notebook_tools.source.syntax import Definition, Function, Use, bound_names, dotted, is_block, parse, uses, walk

Edit = tuple[ast.expr | ast.stmt, str]
"""A node, and the text to write in its place."""

# Magics that run their body in the notebook's namespace.
_TRANSPARENT = {"time", "capture", "prun", "tool"}


class Listing:
    """The text of one cell or file, parsed once."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines: list[str] = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
        self.tree = parse(text) or ast.Module([], [])

    @cached_property
    def key(self) -> str:
        return text_key(self.text)

    def indented(self) -> str:
        """The text one level deeper, with its strings as they were."""
        keep = self._continued
        return "".join(line if n in keep or not line.strip() else "    " + line for n, line in enumerate(self.lines, 1))

    @cached_property
    def statements(self) -> list[Statement]:
        """What runs at the top level, in order, including the bodies of `%%time` and a script's main block."""
        found: list[Statement] = []
        for node in self.tree.body:
            if (body := magic_body(node)) is not None:
                found += listing(body).statements
            elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
                found += [Statement(self, inner, in_main_block=True) for inner in node.body]
            else:
                found.append(Statement(self, node))
        return found

    @cached_property
    def _continued(self) -> set[int]:
        """Lines that begin inside a string, where `#` is no comment and indentation is content."""
        strings = (node for node in walk(self.tree) if isinstance(node, ast.Constant | ast.JoinedStr))
        return {line for node in strings for line in range(node.lineno + 1, last_line(node) + 1)}

    def offset(self, line: int, column: int) -> int:
        """The index into `text` of a position in the tree, whose columns count bytes."""
        return self._starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())

    @cached_property
    def _starts(self) -> list[int]:
        starts = [0]
        for line in self.lines:
            starts.append(starts[-1] + len(line))
        return starts

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        return self.offset(node.lineno, node.col_offset), self.offset(last_line(node), node.end_col_offset or 0)

    def extent(self, node: ast.stmt) -> tuple[int, int]:
        """A statement's span with its decorators, the comment lines right above it and the comment after it."""
        start, end = self.span(node)
        first = first_line(node)
        if not self.text[self._starts[node.lineno - 1] : start].strip():
            while first > 1 and self.lines[first - 2].lstrip().startswith("#") and first - 1 not in self._continued:
                first -= 1
            start = self._starts[first - 1]
        rest = self.text[end : self._starts[last_line(node)]].rstrip()
        return start, end + len(rest) if rest.lstrip(" \t;").startswith("#") else end

    def text_of(self, node: ast.stmt | ast.expr, edits: Sequence[Edit] = ()) -> str:
        """The node's text with `edits` made, moved to the left margin. An emptied decorator takes its line along."""
        start, end = self.extent(node) if isinstance(node, ast.stmt) else self.span(node)
        margin = re.match(r"[ \t]*", self.lines[node.lineno - 1] if isinstance(node, ast.stmt) else "")
        indent = margin.group() if margin else ""
        parts: list[str] = []
        for (left, right), text in sorted((self._edit_span(part, text), text) for part, text in edits):
            parts += [self._unindented(start, left, indent), text]
            start = right
        return "".join([*parts, self._unindented(start, end, indent)])

    def _edit_span(self, node: ast.expr | ast.stmt, text: str) -> tuple[int, int]:
        return self.span(node) if text else (self._starts[node.lineno - 1], self._starts[last_line(node)])

    def _unindented(self, start: int, end: int, indent: str) -> str:
        if not indent:
            return self.text[start:end]
        parts = []
        for number, left in enumerate(self._starts[:-1], 1):
            line = self.text[max(left, start) : min(self._starts[number], end)]
            parts.append(line.removeprefix(indent) if left >= start and number not in self._continued else line)
        return "".join(parts)


@lru_cache(maxsize=4096)
def listing(text: str) -> Listing:
    return Listing(text)


def text_key(text: str) -> str:
    """Equal for a cell's text in the history and in `linecache`, which breaks lines at more characters."""
    return "\n".join(text.splitlines()).strip()


def first_line(node: ast.stmt | ast.expr) -> int:
    """The line that a function's code object gives as its first: that of its first decorator."""
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def last_line(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def magic_body(node: ast.stmt) -> str | None:
    """The Python inside `%%time`, `%time`, `%%capture` and the like, as IPython has translated them."""
    match node:
        case ast.Expr(
            ast.Call(
                ast.Attribute(ast.Call(ast.Name("get_ipython")), "run_cell_magic" | "run_line_magic"),
                [ast.Constant(name), *_, ast.Constant(str(body))],
            )
        ) if name in _TRANSPARENT:
            from IPython.core.inputtransformer2 import TransformerManager

            return str(TransformerManager().transform_cell(body))  # type: ignore[no-untyped-call]
    return None


@dataclass(eq=False)
class Statement:
    """One top-level statement."""

    listing: Listing
    node: ast.stmt
    in_main_block: bool = False

    @cached_property
    def text(self) -> str:
        return self.listing.text_of(self.node)

    @cached_property
    def code(self) -> str:
        """Equal for statements that differ only in layout and comments."""
        return ast.dump(self.node)

    @cached_property
    def uses(self) -> list[Use]:
        return uses(self.node)

    @cached_property
    def binds(self) -> set[str]:
        return bound_names([self.node])

    @cached_property
    def steps(self) -> list[Step]:
        return list(flatten([self.node]))

    @cached_property
    def words(self) -> frozenset[str]:
        start, end = self.listing.extent(self.node)
        return frozenset(re.findall(r"\w+", self.listing.text[start:end]))


@dataclass(eq=False)
class Step:
    """A simple statement, or the head of a block, with the conditions and loops that it stands under."""

    node: ast.stmt
    guards: tuple[ast.expr, ...] = ()
    conditional: bool = False

    @cached_property
    def binds(self) -> set[str]:
        return bound_names([self.node])

    @cached_property
    def evaluated(self) -> list[ast.AST]:
        """The code that runs when this step does: for a definition, not the bodies of its functions."""
        return _evaluated(self.node)

    @cached_property
    def calls(self) -> list[ast.Call]:
        """Its calls, with each decorator as a call on the thing defined."""
        found = [node for part in self.evaluated for node in walk(part) if isinstance(node, ast.Call)]
        if isinstance(self.node, Definition):
            found += [ast.Call(part, [], []) for part in self.node.decorator_list if dotted(part)]
        return found


def _evaluated(node: ast.stmt) -> list[ast.AST]:
    if isinstance(node, Function):
        return [*node.decorator_list, *node.args.defaults, *filter(None, node.args.kw_defaults)]
    if isinstance(node, ast.ClassDef):
        body = [part for inner in node.body for part in _evaluated(inner)]
        return [*node.decorator_list, *node.bases, *node.keywords, *body]
    if isinstance(node, ast.AnnAssign):
        return [node.target, node.value] if node.value else []
    return [node]


def flatten(body: Sequence[ast.stmt], guards: tuple[ast.expr, ...] = (), conditional: bool = False) -> Iterator[Step]:
    """The steps of a block, in order. A loop or `with` becomes an assignment to its variable."""
    for node in body:
        match node:
            case ast.For() | ast.AsyncFor():
                yield Step(_assignment(node.target, ast.Starred(node.iter, ast.Load()), node), guards, True)
                yield from flatten(node.body + node.orelse, (*guards, node.iter), True)
            case ast.If() | ast.While():
                yield Step(ast.copy_location(ast.Expr(node.test), node), guards, conditional)
                yield from flatten(node.body + node.orelse, (*guards, node.test), True)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    yield Step(_assignment(item.optional_vars, item.context_expr, node), guards, conditional)
                yield from flatten(node.body, guards, conditional)
            case ast.Try() | ast.TryStar():
                yield from flatten(node.body, guards, True)
                # Which branch ran is itself a finding about whatever the body tried.
                tried = [step for step in flatten(node.body) if not isinstance(step.node, Definition)]
                outcome = tuple(call for step in tried for call in step.calls)
                branches = [inner for handler in node.handlers for inner in handler.body] + node.orelse
                yield from flatten(branches, (*guards, *outcome), True)
                yield from flatten(node.finalbody, guards, conditional)
            case ast.Match():
                for case in node.cases:
                    for name in sorted(bound_names([case.pattern])):
                        yield Step(_assignment(ast.Name(name, ast.Store()), node.subject, node), guards, True)
                    yield from flatten(case.body, (*guards, node.subject, *filter(None, [case.guard])), True)
            case _ if not is_block(node):
                yield Step(node, guards, conditional)


def _assignment(target: ast.expr | None, value: ast.expr, at: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign([target], value) if target else ast.Expr(value), at)
