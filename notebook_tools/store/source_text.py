"""Splitting Python source into top-level statements with their comments, and joining them again."""

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property

_FIRST_CODE = re.compile(r"(?m)^[^#\s].*")
_DEFINITION = ("@", "def ", "async def ", "class ")
_IMPORT = ("import ", "from ")


class Listing:
    """The text of one cell or file, parsed. Text that is not Python has no statements."""

    def __init__(self, text: str) -> None:
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.lines = self.text.split("\n")
        try:
            with warnings.catch_warnings(action="ignore"):  # syntax warnings were shown when the code ran
                self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError, RecursionError):
            self.tree = ast.Module([], [])

    @cached_property
    def _in_strings(self) -> set[int]:
        """The lines that begin inside a string, where `#` is no comment and indentation is content."""
        strings = (node for node in ast.walk(self.tree) if isinstance(node, ast.Constant | ast.JoinedStr))
        return {line for node in strings for line in range(node.lineno + 1, last_line(node) + 1)}

    @cached_property
    def _starts(self) -> list[int]:
        starts = [0]
        for line in self.lines:
            starts.append(starts[-1] + len(line) + 1)
        return starts

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        """A node's start and end as character offsets into `text`. The tree's own columns count bytes."""
        ends = [(node.lineno, node.col_offset), (last_line(node), node.end_col_offset or 0)]
        start, end = (self._starts[n - 1] + len(self.lines[n - 1].encode()[:column].decode()) for n, column in ends)
        return start, end

    def text_of(self, node: ast.expr) -> str:
        """The text of an expression, as it was written."""
        return self.text[slice(*self.span(node))]

    def edited(self, edits: Iterable[tuple[int, int, str]]) -> str:
        """The text with each range replaced. Ranges do not overlap; insertions at one place keep their order."""
        pieces, done = [], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [self.text[done:start], new]
            done = end
        return "".join(pieces) + self.text[done:]

    def statement(self, node: ast.stmt, without: Sequence[ast.expr] = (), *, all_comments: bool = False) -> str:
        """The text of a statement, dedented, with the comments right above it and at the end of its last line.

        Args:
            without: Decorators to leave out.
            all_comments: Also take comments that blank lines set apart: back to the statement before and, for the
                last statement, on to the end of the text.
        """
        start, end = self.span(node)
        first, last = first_line(node), last_line(node)
        margin, rest = self.text[self._starts[node.lineno - 1] : start], self.text[end : self._starts[last] - 1]
        lines = dict(enumerate(self.lines[first - 1 : last], first))
        if not rest.lstrip(" \t;").startswith("#"):
            lines[last] = lines[last].removesuffix(rest)
        if margin.strip():  # another statement comes before it on the line
            lines[first] = lines[first].removeprefix(margin)
            return "\n".join(lines.values())
        while first > 1 and self._is_comment(first - 1, all_comments):
            first -= 1
            lines[first] = self.lines[first - 1]
        if all_comments and node is self.tree.body[-1]:
            lines |= dict(enumerate(self.lines[last:], last + 1))
        left_out = {line for part in without for line in range(part.lineno, last_line(part) + 1)}
        kept = (
            text if not margin or number in self._in_strings else text.removeprefix(margin)
            for number, text in sorted(lines.items())
            if number not in left_out
        )
        return "\n".join(kept).strip()

    def _is_comment(self, number: int, or_blank: bool) -> bool:
        line = self.lines[number - 1].strip()
        return (line.startswith("#") or (or_blank and not line)) and number not in self._in_strings


def first_line(node: ast.stmt | ast.expr) -> int:
    """The line on which a node starts: for a decorated definition, the line of its first decorator."""
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def last_line(node: ast.stmt | ast.expr) -> int:
    """The line on which a node ends."""
    return node.end_lineno or node.lineno


def split(source: str) -> list[str]:
    """The top-level statements of `source` as text, with every comment attached to a statement."""
    listing = Listing(source)
    return [listing.statement(node, all_comments=True) for node in listing.tree.body]


def code_line(statement: str) -> str:
    """The first line of a statement that is not a comment."""
    found = _FIRST_CODE.search(statement)
    return found[0] if found else ""


def is_import(statement: str) -> bool:
    """Whether a statement's text is an import."""
    return code_line(statement).startswith(_IMPORT)


def is_definition(statement: str) -> bool:
    """Whether a statement's text defines a function or a class."""
    return code_line(statement).startswith(_DEFINITION)


def joined(statements: Iterable[str]) -> str:
    """Top-level statements as one text, spaced as formatters do."""
    pieces: list[str] = []
    for statement in statements:
        if pieces:
            pieces.append(_gap(pieces[-1], statement))
        pieces.append(statement)
    return "".join(pieces) + "\n"


def _gap(above: str, below: str) -> str:
    if is_definition(above) or is_definition(below):
        return "\n\n\n"
    if is_import(above) and is_import(below) and not below.startswith("#"):
        return "\n"
    are_short = "\n" not in above + below and not is_import(above) and not is_import(below)
    return "\n" if are_short else "\n\n"
