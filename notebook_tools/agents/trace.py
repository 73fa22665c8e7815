"""Recording the events of a run."""

import itertools
import os
import time
import warnings
from collections.abc import Callable, Collection
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from notebook_tools.agents.redaction import Redactor
from notebook_tools.core.errors import ToolError
from notebook_tools.store.traces import Event, TraceFile

Watcher = Callable[[Callable[[], list[Event]]], None]
"""Is called as a run goes on, with a function that gives the masked events so far."""

MAX_LINE = 100_000
"""The bytes of an event beyond which its long values are cut in the file."""

_PROCESS, _numbers = os.urandom(3).hex(), itertools.count()

_WRITTEN = frozenset(("prompt", "text", "arguments", "result", "reason", "note", "output", "problem")) | {
    "progress",
    "traceback",
}
"""The keys whose values come from people, models and tools. The others are ours, and hold nothing to mask."""


def since(start: int) -> float:
    """The seconds from a `perf_counter_ns()` until now, to the microsecond."""
    return (time.perf_counter_ns() - start) // 1000 / 1e6


class Recorder:
    """Collects events as they happen, and masks them when they are shown or stored.

    A run is stored when it ends, since a later call can reveal that something in an earlier event is a secret.
    """

    def __init__(self, redactor: Redactor, tools: Collection[str]) -> None:
        self.redactor, self._tools = redactor, tools
        self.watcher: Watcher | None = None
        self._run = f"{time.time_ns():x}-{_PROCESS}{next(_numbers):x}"
        self._start = time.perf_counter_ns()
        self._events: list[Event] = []
        self._learned = 0

    def record(self, event: str, **details: Any) -> Event:
        """Add an event, and give it. `at` is in seconds from the start of the run."""
        at = (time.perf_counter_ns() - self._start) // 1000 / 1e6
        self._events.append(recorded := {"run": self._run, "event": event, "at": at, **details})
        return recorded

    def show(self) -> None:
        """Bring a live display up to date, before something that may take a while."""
        if self.watcher is not None:
            self.watcher(self.masked)

    def masked(self) -> list[Event]:
        if not self.redactor:
            return self._events
        for event in self._events[self._learned :]:
            self.redactor.learn([event.get("prompt"), event.get("text"), event.get("arguments")])
        self._learned = len(self._events)
        return [self._masked(event) for event in self._events]

    def _masked(self, event: Event) -> Event:
        masked = {key: self.redactor(value) if value and key in _WRITTEN else value for key, value in event.items()}
        if "tool" in event and event["tool"] not in self._tools:  # a name that the model made up
            masked["tool"] = self.redactor(event["tool"])
        return masked

    def finish(self, file: TraceFile) -> list[Event]:
        """Store the run, and give its events. A trace that cannot be stored does not cost the run its answer."""
        events = self.masked()
        try:
            file.append(self._lines(events))
        except (OSError, ToolError) as error:
            warnings.warn(f"The trace could not be stored in {file.path.parent}: {error}", stacklevel=1)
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
