"""The code that has run in a namespace, in order: a shell's cells, a script, or one tool's source."""

from __future__ import annotations

import inspect
import linecache
import re
import shlex
import tokenize
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from notebook_tools.source.cells import Statement, Step, first_line, last_line, listing, magic_body, text_key

Time = tuple[int, int, int]
"""Cell, statement, step."""
NOW: Time = (1 << 60, 0, 0)

_UNKNOWN = 0


@dataclass(eq=False)
class Cell:
    """One run of a cell or file."""

    text: str
    label: str
    stopped: int | None = None
    """The line at which it failed or is still running, if it has not finished. 0 if the line is not known."""


@dataclass(eq=False)
class Event:
    """One run of one step."""

    at: Time
    cell: Cell
    statement: Statement
    step: Step
    ran: bool
    """False if its cell may have failed before or in its statement."""

    @property
    def certain(self) -> bool:
        return self.ran and not self.step.conditional


class History:
    """Finds the statements that mention a word. It parses only the cells that do, so length costs little."""

    def __init__(self, cells: list[Cell], is_main: bool = True) -> None:
        self.cells = cells
        self._is_main = is_main
        self._events: dict[int, list[Event]] = {}
        self._words: dict[int, dict[str, list[Event]]] = {}
        self._mentions: dict[str, list[Event]] = {}

    def events(self, index: int) -> list[Event]:
        if index not in self._events:
            cell = self.cells[index]
            self._events[index] = [
                Event((index, number, order), cell, statement, step, ran)
                for number, (statement, ran) in enumerate(_reached(cell))
                if self._is_main or not statement.in_main_block
                for order, step in enumerate(statement.steps)
            ]
        return self._events[index]

    def mentioning(self, word: str) -> list[Event]:
        if word not in self._mentions:
            self._mentions[word] = [
                event for index in self._cells_by_word[word] for event in self._by_word(index)[word]
            ]
        return self._mentions[word]

    @cached_property
    def _cells_by_word(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index, cell in enumerate(self.cells):
            for word in _words(cell.text):
                found[word].append(index)
        return found

    def _by_word(self, index: int) -> dict[str, list[Event]]:
        if index not in self._words:
            self._words[index] = defaultdict(list)
            for event in self.events(index):
                for word in event.statement.words:
                    self._words[index][word].append(event)
        return self._words[index]

    def latest_first(self, word: str) -> Iterator[Event]:
        """As `mentioning`, but parsing no further back than it is read."""
        return (e for index in reversed(self._cells_by_word[word]) for e in reversed(self._by_word(index)[word]))

    def matching(self, pattern: str) -> Iterator[Event]:
        """The steps of the cells in whose text a regular expression is found."""
        search = re.compile(pattern).search
        return (e for index, cell in enumerate(self.cells) if search(cell.text) for e in self.events(index))


@lru_cache(maxsize=8192)
def _words(text: str) -> frozenset[str]:
    """A cell magic's body is a string, in which a line break is spelled with a letter."""
    return frozenset(re.findall(r"\w+", f"{text} " + re.sub(r"\\[nt]", " ", text) if "\\" in text else text))


def before(events: list[Event], time: Time) -> int:
    """How many of the events, which are in order, came before `time`."""
    return bisect_left(events, time, key=lambda event: event.at)


def _reached(cell: Cell) -> Iterator[tuple[Statement, bool]]:
    whole = listing(cell.text)
    for statement in whole.statements:
        if cell.stopped is None:
            yield statement, True
        elif cell.stopped == _UNKNOWN or statement.listing is not whole:
            yield statement, False
        elif first_line(statement.node) <= cell.stopped:
            yield statement, last_line(statement.node) < cell.stopped


def shell_of(namespace: Mapping[str, Any]) -> Any:
    """The IPython shell whose user namespace this is, or None."""
    shell = getattr(namespace.get("get_ipython"), "__self__", None)
    return shell if getattr(shell, "user_global_ns", None) is namespace else None


def history_of(namespace: Mapping[str, Any], source: str | None = None) -> History:
    """What has run in the namespace. `source` is its code if it is neither a shell's nor a file's."""
    running = _running(namespace)
    if (shell := shell_of(namespace)) is not None:
        return History(_shell_cells(shell, running))
    if source is not None:
        return History([Cell(source, "the tool's source")], is_main=False)
    file = str(namespace.get("__file__", ""))
    text = file_text(file) if file else ""
    return History([Cell(text, Path(file).name, running.get(file))], namespace.get("__name__") == "__main__")


def file_text(file: str | Path) -> str:
    """The text that a Python file has now."""
    linecache.checkcache(str(file))
    return "".join(linecache.getlines(str(file)))


def _running(namespace: Mapping[str, Any]) -> dict[str, int]:
    """For each cell or script that is running now, the line that it has come to."""
    lines: dict[str, int] = {}
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals is namespace and frame.f_code.co_name == "<module>":
            lines[frame.f_code.co_filename] = frame.f_lineno
        frame = frame.f_back
    return lines


def _shell_cells(shell: Any, running: dict[str, int]) -> list[Cell]:
    """The shell's input history, and among it the cells that were compiled but never stored there."""
    texts: list[str] = list(shell.history_manager.input_hist_parsed)
    keys = [text_key(text) for text in texts]
    first = {key: index for index, key in reversed(list(enumerate(keys)))}
    last = {key: index for index, key in enumerate(keys)}
    cells = [Cell(text, "") for text in texts]
    unstored: dict[int, list[Cell]] = {}
    anchor, numbers = -1, {}
    for filename, entry in list(linecache.cache.items()):
        if len(entry) == 4 and (label := shell.compile.format_code_name(filename)):
            text = "".join(entry[2])
            if (key := text_key(text)) in last:
                anchor = max(anchor, first[key])
                cell = cells[last[key]]
                numbers[last[key]] = int("0" + re.sub(r"\D", "", label[1]))
            else:
                unstored.setdefault(anchor, []).append(cell := Cell(text, label[1]))
            cell.stopped = running.get(filename)
    # The numbering is not always the place in the history: that can be emptied, and leaves some cells out.
    shift = numbers[max(numbers)] - max(numbers) if numbers else 0
    failures = getattr(shell.history_manager, "exceptions", {})
    # The body of a cell magic is compiled as a cell too, but it is read from the magic's own cell.
    bodies = {key for cell in [*cells, *chain(*unstored.values())] for key in _magic_bodies(cell)} if unstored else ()
    unstored = {index: [c for c in found if text_key(c.text) not in bodies] for index, found in unstored.items()}
    ordered = list(unstored.get(-1, []))
    for index, cell in enumerate(cells):
        cell.label = f"In[{index + shift}]"
        if index + shift in failures:
            cell.stopped = _failed_line(failures[index + shift], cell.label)
        ordered += [cell, *unstored.get(index, [])]
    return [part for cell in ordered for part in (*_scripts_run_by(cell), cell)]


def _magic_bodies(cell: Cell) -> list[str]:
    if not cell.text.startswith("get_ipython().run_cell_magic("):
        return []
    return [text_key(body) for node in listing(cell.text).tree.body if (body := magic_body(node)) is not None]


def _failed_line(failure: Mapping[str, Any], label: str) -> int:
    plain = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(failure.get("traceback") or ()))
    found = re.search(rf"Cell {re.escape(label)}, line (\d+)", plain)
    return int(found[1]) if found else _UNKNOWN


def _scripts_run_by(cell: Cell) -> Iterator[Cell]:
    """The files of `%run`, whose names end up in the notebook as if they had been cells."""
    if "run_line_magic('run'" in cell.text:
        for arguments in re.findall(r"run_line_magic\('run', '([^'\\]*)'\)", cell.text):
            try:
                name = next(word for word in shlex.split(arguments) if word.endswith(".py"))
                with tokenize.open(name) as file:
                    yield Cell(file.read(), Path(name).name, cell.stopped and _UNKNOWN)
            except (StopIteration, OSError, ValueError, SyntaxError):
                continue
