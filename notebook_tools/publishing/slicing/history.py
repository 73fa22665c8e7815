"""The statements that have run in a namespace, in order: a shell's cells, or a script."""

from __future__ import annotations

import ast
import linecache
import math
import re
import shlex
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from notebook_tools.core.run_position import Moment, running_shell
from notebook_tools.publishing.modules import file_text
from notebook_tools.publishing.outside_names import single_imports
from notebook_tools.publishing.syntax import Definition, dotted, is_block, text_of
from notebook_tools.store.source_text import Listing, first_line, last_line

_WITHIN_A_MAGIC = 1e9  # the line of a statement inside a cell magic: after any real one, and before the cell's end
_CELL_FILE = re.compile(r"ipython-input-|ipykernel_\d+")
_ends: dict[tuple[int, str], tuple[float, float]] = {}
"""For a cell, by its number and text: when it ended, and the line at which it failed."""


@dataclass(frozen=True, eq=False)
class Statement:
    """One run of one top-level statement.

    Attributes:
        text: Its text with its comments, at the left margin, and without any `@tool`.
        node: Its tree as it was written, within `listing`.
        tool_cell: The body of the `%%tool` cell that it is in.
        ran: False for the statement that is running now.
        is_certain: False if its cell may have failed before it, with no record of that.
        ended: The time at which its cell ended, if that is known.
    """

    text: str
    node: ast.stmt
    listing: Listing
    label: str = ""
    moment: Moment = Moment(0, 0)  # noqa: RUF009 - a tuple
    tool_cell: str | None = None
    ran: bool = True
    is_certain: bool = True
    ended: float | None = None

    @classmethod
    def of(cls, text: str) -> Statement:
        """A statement that no cell has."""
        listing = listing_of(text)
        return cls(text, listing.tree.body[0], listing)

    @property
    def place(self) -> str:
        """Where the author finds it."""
        return self._place(self.node.lineno)

    def place_of(self, line: int) -> str:
        """Where the author finds a line of `text`."""
        return self._place(last_line(self.node) - self.text.rstrip().count("\n") + line - 1)

    def _place(self, line: int) -> str:
        return f"line {line + (self.tool_cell is not None)} of {self.label}" if self.label else "the tool's options"


@dataclass
class _Cell:
    text: str
    label: str
    number: int
    stopped: float = math.inf
    is_running: bool = False
    ended: float | None = None
    is_certain: bool = True


listing_of = lru_cache(maxsize=8192)(Listing)


def note_cell(result: Any) -> None:
    """For IPython's `post_run_cell`. Without it less is known, since only IPython 9.1 and later keep failures."""
    shell = running_shell()
    cells = shell.history_manager.input_hist_parsed
    if result is not None and result.info.store_history:
        frames = traceback.walk_tb(getattr(result.error_in_exec, "__traceback__", None))
        line = next((line for frame, line in frames if frame.f_globals is shell.user_ns), math.inf)
        _ends[len(cells) - 1, cells[-1]] = time.time(), line


def shell_of(namespace: Mapping[str, Any]) -> Any:
    """The IPython shell whose user namespace this is, or None."""
    shell = running_shell()
    return shell if shell and shell.user_ns is namespace else None


def history_of(namespace: Mapping[str, Any], tool_cell: str | None = None) -> list[Statement]:
    """What has run in the namespace. `tool_cell` is the body of a `%%tool` cell that counts as run, even if it is."""
    running = running_lines(namespace)
    if shell := shell_of(namespace):
        cells = _cells_of(shell, running)
    else:
        file = str(namespace.get("__file__", ""))
        cells = [_Cell(file_text(file), Path(file).name, 0, running.get(file, math.inf), file in running)]
    is_main = namespace.get("__name__") == "__main__"
    return [each for cell in cells for each in _statements_of(cell, is_main, tool_cell)]


def running_lines(namespace: Mapping[str, Any]) -> dict[str, int]:
    """For each cell or script that is running now, by the name of its file, the line that it has come to."""
    frames = ((frame.f_code, n) for frame, n in traceback.walk_stack(sys._getframe()) if frame.f_globals is namespace)
    return {code.co_filename: line for code, line in frames if code.co_qualname == "<module>"}


def text_key(text: str) -> str:
    """Equal for a cell's text in the history and in `linecache`, which breaks lines at more characters."""
    return "\n".join(text.splitlines()).strip()


def _cells_of(shell: Any, running: dict[str, int]) -> list[_Cell]:
    """The input history, and among it the cells that were compiled but never stored there."""
    failures = getattr(shell.history_manager, "exceptions", {})
    cells, is_kept = [], hasattr(shell.history_manager, "exceptions")
    for number, text in enumerate(shell.history_manager.input_hist_parsed):
        ended, stopped = _ends.get((number, text)) or (None, _failed_line(failures.get(number), number))
        cells.append(_Cell(text, f"In[{number}]", number, stopped, ended=ended, is_certain=bool(ended) or is_kept))
    first = {text_key(cell.text): cell for cell in reversed(cells)}
    last = {text_key(cell.text): cell for cell in cells}
    compiled = {
        name: "".join(entry[2])
        for name, entry in list(linecache.cache.items())
        if len(entry) == 4 and _CELL_FILE.search(name)
    }
    bodies = {text_key(body) for text in [*last, *compiled.values()] for body in _bodies_of_magics(text)}
    number = 0
    for name, text in compiled.items():
        if (key := text_key(text)) in last:
            number = max(number, first[key].number)
        elif key not in bodies:
            cells.append(last.setdefault(key, _Cell(text, "a cell", number)))
        if name in running and key in last:
            last[key].stopped, last[key].is_running = running[name], True
    return sorted(cells, key=lambda cell: cell.number)


def _failed_line(failure: Mapping[str, Any] | None, number: int) -> float:
    plain = re.sub(r"\x1b\[[\d;]*m", "", "\n".join((failure or {}).get("traceback") or ()))
    found = re.search(rf"Cell In\[{number}\], line (\d+)", plain)
    return int(found[1]) if found else math.inf


def _statements_of(cell: _Cell, is_main: bool, tool_cell: str | None) -> Iterator[Statement]:
    for statement in _parsed(cell.text, is_main):
        line = statement.moment.line
        is_done = line < cell.stopped if line != _WITHIN_A_MAGIC else cell.stopped == math.inf
        is_done |= cell.is_running and tool_cell is not None and statement.tool_cell == tool_cell
        is_certain = cell.is_certain and line != _WITHIN_A_MAGIC  # a magic may catch the failure
        moment = Moment(cell.number, line)
        statement = replace(statement, label=cell.label, moment=moment, ended=cell.ended, is_certain=is_certain)
        if is_done:
            yield from _with_scripts(statement)
        elif cell.is_running and first_line(statement.node) <= cell.stopped:
            yield from opened(statement, cell.stopped) if line != _WITHIN_A_MAGIC else [replace(statement, ran=False)]


def opened(statement: Statement, line: float, *, is_running: bool = True) -> Iterator[Statement]:
    """The statements inside a block, and inside its blocks in turn, on the way to a line.

    Those after it are included unless that line `is_running`. Anything but a block is given as it is.
    """
    node = statement.node
    fields = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")] if is_block(node) else []
    body = next((part for part in fields if part and first_line(part[0]) <= line <= last_line(part[-1])), None)
    if body is None:
        yield replace(statement, ran=not is_running)
        return
    for inner in statements_in(statement, body):
        if last_line(inner.node) < line or (first_line(inner.node) > line and not is_running):
            yield inner
        elif first_line(inner.node) <= line:
            yield from opened(inner, line, is_running=is_running)


def statements_of(source: str) -> list[Statement]:
    """The statements of a module's text, each with all the comments that lead up to it."""
    listing = listing_of(source)
    return [Statement(text, node, listing) for node in listing.tree.body for text in _texts(listing, node, True)]


def statements_in(outer: Statement, body: Sequence[ast.stmt]) -> list[Statement]:
    """Statements from within another, as if they stood at the top level."""
    return [replace(outer, node=node, text=text) for node in body for text in _texts(outer.listing, node, False)]


@lru_cache(maxsize=8192)
def _parsed(text: str, is_main: bool, tool_cell: str | None = None) -> list[Statement]:
    listing, found = listing_of(text), list[Statement]()
    for outer in listing.tree.body:
        is_main_block = isinstance(outer, ast.If) and ast.unparse(outer.test) == "__name__ == '__main__'"
        for node in (outer.body if is_main else []) if isinstance(outer, ast.If) and is_main_block else [outer]:
            moment = Moment(0, last_line(node))
            if (inner := _inside_magic(node)) is not None:
                found += [
                    replace(each, moment=Moment(0, _WITHIN_A_MAGIC) if inner[2] else moment)
                    for each in _parsed(inner[0], is_main, inner[1] or tool_cell)
                ]
            else:
                texts = _texts(listing, node, tool_cell is not None)
                found += [Statement(each, node, listing, "", moment, tool_cell) for each in texts]
    return found


def _texts(listing: Listing, node: ast.stmt, all_comments: bool) -> list[str]:
    """An import gives a statement for each name, so that a tool takes only those that it uses."""
    decorators = node.decorator_list if isinstance(node, Definition) else []
    ours = [part for part in decorators if _is_tool_decorator(getattr(part, "func", part))]
    text = listing.statement(node, ours, all_comments=all_comments)
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return [text]
    comments = "".join(re.findall(r"(?m)^#.*\n+", text)) if all_comments else ""
    first, *others = single_imports(node)
    return [comments + first, *others]


def _is_tool_decorator(node: ast.expr) -> bool:
    """By its name, or else by what the name stands for now. The entry holds its options."""
    shell, path = running_shell(), dotted(node)
    held = (shell.user_ns if shell else vars(sys.modules["__main__"])).get(path[0]) if len(path) == 1 else None
    if held is not None:
        return getattr(held, "__module__", "") == "notebook_tools.tools.decorator"
    return path[-1:] == ["tool"] and path[:-1] in ([], ["notebook_tools"], ["nt"])


def _magic(node: ast.stmt) -> tuple[str, str, str | None]:
    """The name, line and body of a magic, as IPython has translated it; the name is empty for other code."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), kind), [name, line, *body])):
            if kind in ("run_cell_magic", "run_line_magic"):
                return text_of(name) or "", text_of(line) or "", text_of(body[0]) if body else None
    return "", "", None


def _inside_magic(node: ast.stmt) -> tuple[str, str | None, bool] | None:
    """The Python that a magic stands for, the body if it is `%%tool`, and whether it is a cell magic."""
    name, line, body = _magic(node)
    if name in ("time", "capture", "prun", "tool"):
        code = running_shell().transform_cell(line if body is None else body)
        if name == "tool" and (names := re.match(r"\s*([^\W\d]\w*)\s.*--function[ =](\w+)", line)):
            code += f"\n{names[1]} = {names[2]}\n" * (names[1] != names[2])
        return code, body if name == "tool" else None, body is not None
    if name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)\s*[= ]\s*([^${]*)", line.strip())):
        return f"import os\nos.environ[{setting[1]!r}] = {setting[2]!r}", None, False
    if name == "dotenv" and not line.startswith("-"):
        return f"from dotenv import load_dotenv\nload_dotenv({line and repr(line)})", None, False
    if name == "c3type":
        return f"from notebook_tools import c3\nc3.declare({body!r}, {line.strip()})", None, True
    return None


def _bodies_of_magics(text: str) -> list[str]:
    """IPython compiles them as cells too, but they are read from the magic's own cell."""
    nodes = listing_of(text).tree.body if text.startswith("get_ipython().run_cell_magic(") else []
    return [running_shell().transform_cell(body) for node in nodes if (body := _magic(node)[2]) is not None]


def _with_scripts(statement: Statement) -> Iterator[Statement]:
    """`%run` leaves a file's names in the notebook, as if the file had been a cell."""
    name, line, _ = _magic(statement.node)
    files = [word for word in shlex.split(line) if word.endswith(".py")] if name == "run" else []
    if not files:
        yield statement
    for inner in _parsed(file_text(Path(files[0]).absolute()), True) if files else ():
        yield replace(inner, label=Path(files[0]).name, moment=statement.moment, ended=statement.ended)
