"""The check's own process. It reads a `CheckJob` from stdin, and writes its progress and findings to stdout."""

from __future__ import annotations

import _thread
import io
import os
import pickle
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from types import FrameType
from typing import Any

from notebook_tools.core.identity import call_identity
from notebook_tools.core.trials import Trial
from notebook_tools.publishing.check.draws import Draws
from notebook_tools.publishing.check.guard import Guard
from notebook_tools.publishing.check.messages import (
    SLOW,
    TOO_LONG,
    Answer,
    CheckJob,
    Execution,
    Observation,
    Stopped,
    Task,
)
from notebook_tools.publishing.entries import with_schemas
from notebook_tools.publishing.fingerprint import Fingerprint, fingerprint, summary
from notebook_tools.publishing.loading import Loader
from notebook_tools.publishing.modules import is_library
from notebook_tools.publishing.sharing import keyed
from notebook_tools.publishing.slicing.effects import READER, SQL_RUNNERS
from notebook_tools.publishing.slicing.objects import shared_pairs
from notebook_tools.store.source_text import is_import
from notebook_tools.tools.tool import Tool

_LONGEST_CALL = 30.0
_QUICKLY_READ = 0.2  # seconds; a value that takes longer is not read again after the calls
_WAITS = re.compile(r"_find_and_load|request|send|connect|collect|df|get").fullmatch
_NOT_FOUND = re.compile(r"(?i)no such file|not found|no files found|does not exist|unable to open").search


class Checker:
    """Loads each tool, looks at its values, and then repeats its calls."""

    def __init__(self, job: CheckJob, send: Callable[[object], None], has_network: bool) -> None:
        self._job, self._send, self._root = job, send, Path(job.root)
        self._guard = Guard(has_network)
        self._loader = Loader(self._root, [task.entry for task in job.tasks], job.saved, self._watch_statement)
        self._draws = Draws()
        self._to_time = {text for task in job.tasks for text in task.timed}
        self._runs: dict[str, Execution] = {}
        self._timed: tuple[str, Execution] | None = None
        self._task = job.tasks[0]
        self._namespace: Mapping[str, Any] = {}
        self._watched_before: dict[str, Fingerprint] = {}

    def check(self) -> list[Observation]:
        """Check every task. All tools are loaded before any is called, since a call may change what they share."""
        threading.Thread(target=self._enforce_time_limit, daemon=True).start()
        loaded = [(task, *self._load(task)) for task in self._job.tasks]
        self._guard.end_network()
        for task, finding, tool in loaded:
            self._task, self._guard.finding = task, finding
            if tool is not None and not (finding.set_up and (finding.set_up.error or finding.set_up.forbidden)):
                self._call(tool, finding)
        return [finding for _, finding, _ in loaded]

    def _load(self, task: Task) -> tuple[Observation, Tool | None]:
        self._task, tool = task, None
        finding = self._guard.finding = Observation()
        self._guard.network = "any" if task.may_connect else "http"
        with self._recording(finding.load):
            tool = self._loader.load(task.entry, compare=False)
            finding.entry = with_schemas(task.entry, tool.definition.offered(), self._root)
        texts = [task.entry.source or "", *(text for text, _ in keyed(task.entry.source or ""))]
        finding.statements = {text: self._runs[text] for text in texts if text in self._runs}
        if tool is None:
            return finding, None
        self._guard.run = Execution()
        self._namespace = tool.origin.namespace or {}
        finding.disturbed = [name for name, found in self._watched_before.items() if found != self._fingerprint(name)]
        finding.values = {name: self._fingerprint(name) for name in task.names if name not in task.after_set_up}
        if task.runs_set_up:
            finding.set_up = Execution()
            with self._recording(finding.set_up):
                for once in filter(None, (*(each.made for each in tool.nonLlmKwargs), tool.implementation.init)):
                    once()
        finding.values |= {name: self._fingerprint(name) for name in task.after_set_up}
        finding.shared = shared_pairs({name: self._namespace.get(name) for name in task.names})
        self._watched_before = {}
        return finding, tool

    def _fingerprint(self, name: str) -> Fingerprint:
        if name not in self._namespace:
            return Fingerprint("", "not defined")
        return fingerprint(self._namespace[name], self._task.setting, self._namespace)

    @contextmanager
    def _recording(self, run: Execution) -> Iterator[None]:
        """Record in `run` what the block does. An exception is recorded too, and not raised."""
        outer, self._guard.run, started = self._guard.run, run, time.perf_counter()
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = error.__cause__ if type(error).__name__ == "DefinitionError" and error.__cause__ else error
            run.error = f"{type(cause).__name__}: {cause}"[:1000]
            run.is_file_missing = isinstance(cause, FileNotFoundError) or bool(_NOT_FOUND(run.error))
        finally:
            self._guard.run, run.seconds = outer, time.perf_counter() - started

    @contextmanager
    def _watch_statement(self, text: str, namespace: Mapping[str, Any]) -> Iterator[None]:
        """The loader's watcher: report, time and record one statement as it runs."""
        self._send(text)
        run = self._runs[text] = Execution()
        self._draws.since_last_asked()
        self._timed = (text, run) if text in self._to_time else None
        with self._recording(run):
            yield
        self._timed = None
        run.drew = self._draws.since_last_asked() and not is_import(text)
        last, watched = self._task.watched
        if text == last:
            self._namespace = namespace
            self._watched_before = {name: self._fingerprint(name) for name in watched}

    def _enforce_time_limit(self) -> None:
        """The watchdog thread: end the process as soon as a timed statement has computed for too long."""
        main, last = threading.main_thread().ident or 0, time.perf_counter()
        while True:
            time.sleep(0.02)
            timed, elapsed, last = self._timed, time.perf_counter() - last, time.perf_counter()
            if timed and not _is_reading(sys._current_frames()[main]):
                text, run = timed
                run.computed += elapsed
                if run.computed > SLOW:
                    self._send(Stopped(text))
                    os._exit(0)

    def _call(self, tool: Tool, finding: Observation) -> None:
        """Repeat a tool's trials or run its examples, and record which values the calls changed."""
        self._namespace = tool.origin.namespace or {}
        for trial in self._task.trials:
            self._send(f"{tool.name}(...)")
            finding.answers.append(self._repeated(tool, trial))
        for example in self._task.examples:
            finding.answers.append(Answer(run := Execution()))
            with self._recording(run), _time_limit():
                result = tool.invoke(example)
                run.error = result.text if result.error and result.error.code == "EXECUTION_FAILED" else ""
        for name, before in finding.values.items() if self._task.trials else ():
            if before.seconds < _QUICKLY_READ and (after := self._fingerprint(name).digest) != before.digest:
                finding.changed_by_calls[name] = after

    def _repeated(self, tool: Tool, trial: Trial) -> Answer:
        """Repeat one trial. If the answer differs, call once more to see whether it varies by itself."""
        call_identity.set(trial.identity)

        def answer() -> Any:
            args, kwargs = _TrialUnpickler(trial.arguments, self._namespace).load()
            value = getattr(tool, trial.way)(*args, **kwargs)
            if trial.way == "invoke" and value.error:
                raise RuntimeError(value.text)
            return value.text if trial.way == "invoke" else value

        def digest(value: object) -> str:
            return fingerprint(value, self._task.setting, self._namespace).digest

        found = Answer(Execution())
        try:
            expected, _ = (_TrialUnpickler(data, self._namespace).load() for data in (trial.answer, trial.arguments))
        except Exception:
            found.run.forbidden = "use what only the notebook has"
            return found
        with self._recording(found.run), _time_limit():
            if digest(value := answer()) != (wanted := digest(expected)):
                again = digest(answer())
                found.varies = again != digest(value) or again == wanted
                found.difference = _difference(expected, value)
        return found


class _TrialUnpickler(pickle.Unpickler):
    """Unpickles a trial, taking the notebook's classes from the loaded tool's module."""

    def __init__(self, data: bytes, namespace: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._namespace = namespace

    def find_class(self, module: str, name: str) -> Any:
        first, *rest = name.split(".")
        is_own = module == "__main__" or (first in self._namespace and module not in sys.modules)
        return reduce(getattr, rest, self._namespace[first]) if is_own else super().find_class(module, name)


@contextmanager
def _time_limit() -> Iterator[None]:
    timer = threading.Timer(_LONGEST_CALL, _thread.interrupt_main)
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        raise TimeoutError(TOO_LONG) from None
    finally:
        timer.cancel()


def _difference(expected: Any, actual: Any) -> tuple[str, str]:
    if any(type(each).__module__ != "builtins" for each in (expected, actual)):
        return summary(expected), f"{summary(actual)}, with other content"
    one, other = (each if isinstance(each, str) else repr(each) for each in (expected, actual))
    return one[:100_000], other[:100_000]


def _is_reading(innermost: FrameType) -> bool:
    """Whether a thread waits for an import or a read: in a library's reader, or in the author's function that reads."""
    frame: FrameType | None = innermost
    called = ""
    while frame and is_library(frame.f_globals.get("__name__")):
        if frame.f_code.co_name == "_find_and_load":
            return True
        called, frame = frame.f_code.co_name, frame.f_back
    if called:  # the library function that the author's code has called
        return _is_name_of_a_read(called)
    names = frame.f_code.co_names if frame else ()
    return any(_is_name_of_a_read(name) for name in names if name not in ("df", "get"))


def _is_name_of_a_read(name: str) -> bool:
    return bool(READER(name) or name in SQL_RUNNERS or _WAITS(name))


def main() -> None:
    """Run the job from stdin. What the loaded code prints is discarded, since it may be private."""
    channel, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    job: CheckJob = pickle.load(sys.stdin.buffer)
    os.dup2(os.open(os.devnull, os.O_RDWR), 1)
    os.environ.update(job.variables)

    def send(message: object) -> None:
        with lock, suppress(BrokenPipeError):
            pickle.dump(message, channel, 4)
            channel.flush()

    send(Checker(job, send, has_network=sys.argv[1] == "network").check())
    os._exit(0)  # without waiting for threads that the loaded code started


if __name__ == "__main__":
    main()
