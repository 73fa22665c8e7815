"""Recording the events of a run."""

import itertools
import os
import time
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from notebook_tools.agents.redaction import Redactor
from notebook_tools.core.errors import ToolError
from notebook_tools.store.traces import Event, StoredLines, TraceFile

Watcher = Callable[[Callable[[], list[Event]]], None]
"""Is called as a run goes on, with a function that gives the masked events so far."""

MAX_LINE = 100_000
"""The bytes of an event beyond which its long values are cut in the file."""

_PROCESS, _numbers = os.urandom(3).hex(), itertools.count()

_WRITTEN = {"prompt", "text", "arguments", "result", "reason", "note", "output", "problem"}
_WRITTEN |= {"progress", "traceback", "fields"}
"""The keys whose values come from people, models and tools. The others are ours, and hold nothing to mask."""


def since(start: int) -> float:
    """The seconds from a `perf_counter_ns()` until now, to the microsecond."""
    return (time.perf_counter_ns() - start) // 1000 / 1e6


class _Stored(NamedTuple):
    """Events that were written together: where they are in the run, a copy of them as they were, and their lines."""

    part: slice
    events: list[Event]
    lines: StoredLines


class Recorder:
    """Collects events as they happen, and masks them when they are shown or stored.

    They are stored before each wait, so that a run which is killed leaves them. A later call can reveal that something
    in an earlier event is a secret, so what was stored is then written over.
    """

    def __init__(self, redactor: Redactor, tools: Collection[str], file: TraceFile) -> None:
        self.redactor, self._tools, self._file = redactor, tools, file
        self._stored: list[_Stored] = []
        self._problem, self._secrets = "", redactor.secrets
        self._writing: list[Event] = []
        self.watcher: Watcher | None = None
        self._run = f"{time.time_ns():x}-{_PROCESS}{next(_numbers):x}"
        self._start = time.perf_counter_ns()
        self._events: list[Event] = []
        self._learned = 0

    def record(self, event: str, **details: Any) -> Event:
        """Add an event, and give it. `at` is in seconds from the start of the run."""
        self._writing = []
        at = (time.perf_counter_ns() - self._start) // 1000 / 1e6
        self._events.append(recorded := {"run": self._run, "event": event, "at": at, **details})
        return recorded

    def show(self, *, store: bool = False) -> None:
        """Bring a live display up to date, and with `store` the file too, before something that may take a while."""
        if store:
            self._store()
        if self.watcher is not None:
            self.watcher(lambda: [*self.masked(), *map(self._masked, self._writing)])

    def show_writing(self, text: str) -> None:
        """Show the model's text so far, as a last event that is never stored."""
        self._writing = [{"run": self._run, "event": "writing", "at": since(self._start), "text": text}]
        self.show()

    def masked(self, part: slice = slice(None)) -> list[Event]:
        if not self.redactor:
            return self._events[part]
        for event in self._events[self._learned :]:
            self.redactor.learn([event.get("prompt"), event.get("text"), event.get("arguments")])
        self._learned = len(self._events)
        return [self._masked(event) for event in self._events[part]]

    def _store(self, *, is_last: bool = False) -> None:
        """Write the new events, and at the end any that changed. A failure is noted, and the run goes on."""
        new = slice(self._stored[-1].part.stop if self._stored else 0, len(self._events))
        try:
            lines = self._lines(self.masked(new)) if new.start < new.stop else b""
            has_new_secrets = self.redactor.secrets != self._secrets
            if has_new_secrets or is_last:
                for index, (part, as_stored, old) in enumerate(self._stored):
                    if has_new_secrets or as_stored != self._events[part]:
                        self._stored[index] = self._note(part, old.replaced(self._lines(self.masked(part))))
            self._secrets = self.redactor.secrets
            if lines:
                self._stored.append(self._note(new, self._file.append(lines)))
        except (OSError, ToolError) as error:
            self._problem = str(error)

    def _note(self, part: slice, lines: StoredLines) -> _Stored:
        return _Stored(part, [event.copy() for event in self._events[part]], lines)

    def _masked(self, event: Event) -> Event:
        masked = {key: self.redactor(value) if value and key in _WRITTEN else value for key, value in event.items()}
        if "tool" in event and event["tool"] not in self._tools:  # a name that the model made up
            masked["tool"] = self.redactor(event["tool"])
        return masked

    def finish(self) -> list[Event]:
        """Store the rest of the run, and give its events."""
        self._store(is_last=True)
        if self._problem:
            warnings.warn(f"The trace could not be stored in {self._file.path.parent}: {self._problem}", stacklevel=1)
        events = self.masked()
        if self.watcher is not None:
            self.watcher(lambda: events)
        return events

    def _lines(self, events: list[Event]) -> bytes:
        """A short run is encoded in one go, and split where an event starts: only events begin with the run's id."""
        start = f'{{"run":"{self._run}"'.encode()
        try:
            if len(whole := to_json(events, inf_nan_mode="null")) <= MAX_LINE:
                return whole[1:-1].replace(b"," + start, b"\n" + start) + b"\n"
        except PydanticSerializationError:
            pass
        return b"".join(_line(event) + b"\n" for event in events)


def _line(event: Event) -> bytes:
    try:
        line = to_json(event, inf_nan_mode="null")
        if len(line) <= MAX_LINE:
            return line
    except PydanticSerializationError:  # half of a surrogate pair
        pass
    return to_json({key: _shortened(value) if key in _WRITTEN else value for key, value in event.items()})


def _shortened(value: object) -> str:
    text = str(value).encode(errors="replace").decode()
    kept = MAX_LINE // 8
    return text if len(text) <= kept else f"{text[:kept]}… [cut after {kept} of {len(text)} characters]"
