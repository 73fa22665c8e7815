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
_cell_endings: dict[tuple[int, str], tuple[float, float]] = {}
"""For each cell, by its number and text: when it ended, and the line at which it failed (infinite if it did not)."""


@dataclass(frozen=True, eq=False)
class Statement:
    """One run of one top-level statement.

    Attributes:
        text: Its text with its comments, at the left margin, and without any `@tool`.
        node: Its tree as it was written, within `listing`.
        label: Its cell or file as shown to the author, such as `In[3]`; empty for a generated statement.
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
        """A generated statement, which belongs to no cell."""
        listing = listing_of(text)
        return cls(text, listing.tree.body[0], listing)

    @property
    def place(self) -> str:
        """Its location for a message, such as "line 2 of In[3]"."""
        return self._place(self.node.lineno)

    def place_of(self, line: int) -> str:
        """The location of one line of `text`, for a message."""
        return self._place(last_line(self.node) - self.text.rstrip().count("\n") + line - 1)

    def _place(self, line: int) -> str:
        if self.tool_cell is not None:
            line += 1  # for the `%%tool` line
        return f"line {line} of {self.label}" if self.label else "the tool's options"


@dataclass
class _CellRun:
    """One run of a cell, or a script. `stopped` is the line at which it failed or is running; else infinite."""

    text: str
    label: str
    number: int
    stopped: float = math.inf
    is_running: bool = False
    ended: float | None = None
    is_certain: bool = True


listing_of = lru_cache(maxsize=8192)(Listing)


def note_cell(result: Any) -> None:
    """Record when a cell ended and where it failed. This is a hook for IPython's `post_run_cell`.

    Without it less is known, since only IPython 9.1 and later record failures.
    """
    shell = running_shell()
    cells = shell.history_manager.input_hist_parsed
    if result is not None and result.info.store_history:
        frames = traceback.walk_tb(getattr(result.error_in_exec, "__traceback__", None))
        line = next((line for frame, line in frames if frame.f_globals is shell.user_ns), math.inf)
        _cell_endings[len(cells) - 1, cells[-1]] = time.time(), line


def shell_of(namespace: Mapping[str, Any]) -> Any:
    """The IPython shell whose user namespace this is, or None."""
    shell = running_shell()
    return shell if shell and shell.user_ns is namespace else None


def history_of(namespace: Mapping[str, Any], tool_cell: str | None = None) -> list[Statement]:
    """The statements that have run in a namespace, in order.

    `tool_cell` is the body of a `%%tool` cell that counts as finished, even if it is still running.
    """
    running = running_lines(namespace)
    if shell := shell_of(namespace):
        cells = _cells_of(shell, running)
    else:
        file = str(namespace.get("__file__", ""))
        cells = [_CellRun(file_text(file), Path(file).name, 0, running.get(file, math.inf), file in running)]
    is_main = namespace.get("__name__") == "__main__"
    return [each for cell in cells for each in _statements_run(cell, is_main, tool_cell)]


def running_lines(namespace: Mapping[str, Any]) -> dict[str, int]:
    """The current line of each cell or script that is running now, by file name."""
    frames = ((frame.f_code, n) for frame, n in traceback.walk_stack(sys._getframe()) if frame.f_globals is namespace)
    return {code.co_filename: line for code, line in frames if code.co_qualname == "<module>"}


def text_key(text: str) -> str:
    """A cell's text, normalised to be equal in the history and in `linecache`, which breaks at more characters."""
    return "\n".join(text.splitlines()).strip()


def _cells_of(shell: Any, running: dict[str, int]) -> list[_CellRun]:
    """The cells of the shell's input history, along with cells that were compiled but never stored there."""
    failures = getattr(shell.history_manager, "exceptions", {})
    cells, is_kept = [], hasattr(shell.history_manager, "exceptions")
    for number, text in enumerate(shell.history_manager.input_hist_parsed):
        ended, stopped = _cell_endings.get((number, text)) or (None, _failed_line(failures.get(number), number))
        cells.append(_CellRun(text, f"In[{number}]", number, stopped, ended=ended, is_certain=bool(ended) or is_kept))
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
            cells.append(last.setdefault(key, _CellRun(text, "a cell", number)))
        if name in running and key in last:
            last[key].stopped, last[key].is_running = running[name], True
    return sorted(cells, key=lambda cell: cell.number)


def _failed_line(failure: Mapping[str, Any] | None, number: int) -> float:
    """The line at which cell `number` failed, read from IPython's stored traceback; else infinite."""
    plain = re.sub(r"\x1b\[[\d;]*m", "", "\n".join((failure or {}).get("traceback") or ()))
    found = re.search(rf"Cell In\[{number}\], line (\d+)", plain)
    return int(found[1]) if found else math.inf


def _statements_run(cell: _CellRun, is_main: bool, tool_cell: str | None) -> Iterator[Statement]:
    """The statements of a cell that have finished, and the one that is running now."""
    for statement in _parsed(cell.text, is_main):
        line = statement.moment.line
        is_in_magic = line == _WITHIN_A_MAGIC
        is_done = cell.stopped == math.inf if is_in_magic else line < cell.stopped
        is_done |= cell.is_running and tool_cell is not None and statement.tool_cell == tool_cell
        is_certain = cell.is_certain and not is_in_magic  # a magic may catch the failure
        moment = Moment(cell.number, line)
        statement = replace(statement, label=cell.label, moment=moment, ended=cell.ended, is_certain=is_certain)
        if is_done:
            yield from _with_scripts(statement)
        elif cell.is_running and first_line(statement.node) <= cell.stopped:
            yield from [replace(statement, ran=False)] if is_in_magic else flatten_block(statement, cell.stopped)


def flatten_block(statement: Statement, line: float, *, is_running: bool = True) -> Iterator[Statement]:
    """Replace a block (`if`, `for`, `with`...) by the statements of its branch that holds `line`, at every depth.

    Statements after that line are left out if it `is_running`. A statement that is not a block is yielded as it is.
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
            yield from flatten_block(inner, line, is_running=is_running)


def statements_of(source: str) -> list[Statement]:
    """The statements of a module's text, each with all the comments that lead up to it."""
    listing = listing_of(source)
    return [
        Statement(text, node, listing) for node in listing.tree.body for text in _statement_texts(listing, node, True)
    ]


def statements_in(outer: Statement, body: Sequence[ast.stmt]) -> list[Statement]:
    """The statements of a `body` within `outer`, as if they stood at the top level."""
    return [
        replace(outer, node=node, text=text) for node in body for text in _statement_texts(outer.listing, node, False)
    ]


@lru_cache(maxsize=8192)
def _parsed(text: str, is_main: bool, tool_cell: str | None = None) -> list[Statement]:
    """The statements of a cell's text, with magics and `if __name__ == "__main__":` replaced by the code they run."""
    listing, found = listing_of(text), list[Statement]()
    for outer in listing.tree.body:
        nodes = [outer]
        if isinstance(outer, ast.If) and ast.unparse(outer.test) == "__name__ == '__main__'":
            nodes = outer.body if is_main else []
        for node in nodes:
            moment = Moment(0, last_line(node))
            if (inner := _inside_magic(node)) is not None:
                code, tool_body, is_cell_magic = inner
                moment = Moment(0, _WITHIN_A_MAGIC) if is_cell_magic else moment
                found += [replace(each, moment=moment) for each in _parsed(code, is_main, tool_body or tool_cell)]
            else:
                texts = _statement_texts(listing, node, tool_cell is not None)
                found += [Statement(each, node, listing, "", moment, tool_cell) for each in texts]
    return found


def _statement_texts(listing: Listing, node: ast.stmt, all_comments: bool) -> list[str]:
    """A statement's text without `@tool`. An import gives a text for each name, so that a tool takes only its own."""
    decorators = node.decorator_list if isinstance(node, Definition) else []
    ours = [part for part in decorators if _is_tool_decorator(getattr(part, "func", part))]
    text = listing.statement(node, ours, all_comments=all_comments)
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return [text]
    comments = "".join(re.findall(r"(?m)^#.*\n+", text)) if all_comments else ""
    first, *others = single_imports(node)
    return [comments + first, *others]


def _is_tool_decorator(node: ast.expr) -> bool:
    """Whether a decorator is our `@tool`: by the value that its name has now, or else by the name.

    Such a decorator is not published, because the entry holds its options.
    """
    shell, path = running_shell(), dotted(node)
    held = (shell.user_ns if shell else vars(sys.modules["__main__"])).get(path[0]) if len(path) == 1 else None
    if held is not None:
        return getattr(held, "__module__", "") == "notebook_tools.tools.decorator"
    return path[-1:] == ["tool"] and path[:-1] in ([], ["notebook_tools"], ["nt"])


def _parse_magic(node: ast.stmt) -> tuple[str, str, str | None]:
    """The name, line and body of a magic, as IPython has translated it; the name is empty for other code."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), kind), [name, line, *body])):
            if kind in ("run_cell_magic", "run_line_magic"):
                return text_of(name) or "", text_of(line) or "", text_of(body[0]) if body else None
    return "", "", None


def _inside_magic(node: ast.stmt) -> tuple[str, str | None, bool] | None:
    """The Python that a magic stands for, the body if it is `%%tool`, and whether it is a cell magic."""
    name, line, body = _parse_magic(node)
    if name in ("time", "capture", "prun", "tool"):
        code = running_shell().transform_cell(line if body is None else body)
        if name == "tool" and (names := re.match(r"\s*([^\W\d]\w*)\s.*--function[ =](\w+)", line)):
            tool_name, function_name = names.groups()
            if tool_name != function_name:
                code += f"\n{tool_name} = {function_name}\n"
        return code, body if name == "tool" else None, body is not None
    if name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)\s*[= ]\s*([^${]*)", line.strip())):
        return f"import os\nos.environ[{setting[1]!r}] = {setting[2]!r}", None, False
    if name == "dotenv" and not line.startswith("-"):
        return f"from dotenv import load_dotenv\nload_dotenv({line and repr(line)})", None, False
    if name == "c3type":
        return f"from notebook_tools import c3\nc3.declare({body!r}, {line.strip()})", None, True
    return None


def _bodies_of_magics(text: str) -> list[str]:
    """The bodies of a cell's cell magics. IPython compiles each as a cell too, which must not count twice."""
    nodes = listing_of(text).tree.body if text.startswith("get_ipython().run_cell_magic(") else []
    return [running_shell().transform_cell(body) for node in nodes if (body := _parse_magic(node)[2]) is not None]


def _with_scripts(statement: Statement) -> Iterator[Statement]:
    """The statement; or for `%run file.py` that file's statements, which bind names as a cell's do."""
    name, line, _ = _parse_magic(statement.node)
    files = [word for word in shlex.split(line) if word.endswith(".py")] if name == "run" else []
    if not files:
        yield statement
        return
    for inner in _parsed(file_text(Path(files[0]).absolute()), True):
        yield replace(inner, label=Path(files[0]).name, moment=statement.moment, ended=statement.ended)
