"""The traces of a project's agents: for each agent a file of JSON Lines, one event a line."""

import json
import os
import re
import threading
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from notebook_tools.store.atomic import locked
from notebook_tools.store.project import STATE_NAME, state_dir

Event = dict[str, Any]

MAX_FILE = 2 * 2**20
"""The size in bytes beyond which a trace file is rotated: it becomes the agent's `.earlier.jsonl`."""
MAX_FILES = 100
"""The most trace files that a project keeps. The least recently written are deleted first."""

_MAX_OPEN_FILES = 16
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


def tokens_used(events: Iterable[Event]) -> int:
    """The tokens that the model read and wrote in these events."""
    return sum(sum((event.get("usage") or {}).values()) for event in events if event["event"] == "model_turn")


@dataclass(frozen=True)
class RunSummary:
    """One stored run. `started` is in seconds since the epoch."""

    id: str
    agent: str
    model: str
    started: float
    prompt: str
    outcome: str
    seconds: float
    instance: str = ""

    @property
    def ok(self) -> bool:
        return self.outcome == "done"


class TraceFile:
    """The file to which one agent's runs are appended."""

    def __init__(self, root: Path, agent: str) -> None:
        self._root = root
        # The checksum keeps apart names that differ only in case, or in what a file's name cannot hold.
        stem = f"{re.sub(r'[^A-Za-z0-9_-]', '_', agent)[:40]}-{zlib.crc32(agent.encode(errors='replace')):08x}"
        self.path = _folder(root) / f"{stem}.jsonl"
        self._key = str(self.path)

    def append(self, lines: bytes) -> "StoredLines":
        """Add events in one write, so that those of other threads and processes do not cut into them."""
        file = _open_files.get(self._key)
        if file is None or not file.has_room():
            file = self._open()
        with file.lock:
            if os.write(file.descriptor, lines) < len(lines):
                raise OSError("the disk is full")
            return StoredLines(self, os.lseek(file.descriptor, 0, os.SEEK_CUR) - len(lines), lines)

    def _open(self) -> "_OpenFile":
        state_dir(self._root)
        self.path.parent.mkdir(exist_ok=True)
        if _is_full(self.path):
            with locked(self.path.parent), suppress(PermissionError):  # on Windows, while it is being read
                if _is_full(self.path):  # another writer may have done it
                    self.path.replace(self.path.with_suffix(".earlier.jsonl"))
        if not self.path.exists():
            for old in _files(self._root)[MAX_FILES - 1 :]:
                old.unlink(missing_ok=True)
        file = _OpenFile(self.path)
        if len(_open_files) >= _MAX_OPEN_FILES:
            _open_files.clear()
        if os.name != "nt":  # on Windows, an open file can be neither renamed nor deleted
            _open_files[self._key] = file
        return file


class StoredLines(NamedTuple):
    """Lines in an agent's file, and where they start."""

    file: TraceFile
    offset: int
    lines: bytes

    def replaced(self, lines: bytes) -> "StoredLines":
        """Overwrite these lines in the file. If the new lines are longer, blank the old ones and append instead."""
        if lines.rstrip() == self.lines.rstrip():
            return self
        fits = len(lines) <= len(self.lines)
        padded = (lines.rstrip() if fits else b"{}").ljust(len(self.lines) - 1) + b"\n"
        for path in (self.file.path, self.file.path.with_suffix(".earlier.jsonl")):
            with suppress(FileNotFoundError), path.open("r+b") as stream:
                if stream.seek(self.offset) == self.offset and stream.read(len(self.lines)) == self.lines:
                    stream.seek(self.offset)
                    stream.write(padded)
        return self._replace(lines=padded) if fits else self.file.append(lines)


class _OpenFile:
    """A file descriptor that closes when it is collected. Opening one for each run would slow short runs."""

    def __init__(self, path: Path) -> None:
        self.descriptor, self.lock = os.open(path, _APPEND, 0o600), threading.Lock()
        weakref.finalize(self, os.close, self.descriptor)

    def has_room(self) -> bool:
        """Whether the file still exists and is not full. This also detects rotation, since only full files rotate."""
        status = os.fstat(self.descriptor)
        return status.st_nlink > 0 and status.st_size <= MAX_FILE


_open_files: dict[str, _OpenFile] = {}


def _is_full(file: Path) -> bool:
    try:
        return file.stat().st_size > MAX_FILE
    except FileNotFoundError:
        return False


def recent_runs(root: Path, limit: int = 10, apart: Collection[str] = ()) -> dict[str, list[RunSummary]]:
    """The latest `limit` runs of each agent, newest first, keyed by the agent's name.

    The runs of an unnamed agent whose instance id is in `apart` are keyed by that id instead.
    """
    runs: dict[str, list[RunSummary]] = {}
    for file in _files(root):
        for run in _summaries(file):
            found = runs.setdefault(run.instance if run.instance in apart else run.agent, [])
            if len(found) < limit:
                found.append(run)
            elif not (run.instance and apart):
                break
    return {agent: sorted(found, key=lambda run: -run.started) for agent, found in runs.items()}


def read_run(root: Path, run: str) -> list[Event]:
    """The events of the run with this id; empty if it is no longer kept."""
    found = (event for file in _files(root) for event in _events(_lines(file), run) if event.get("run") == run)
    return sorted(found, key=lambda event: event.get("at", 0))


def _summaries(file: Path) -> Iterator[RunSummary]:
    ends: dict[object, Event] = {}
    for event in _events(_lines(file)[::-1], '"run_'):
        if event.get("event") == "run_end":
            ends[event.get("run")] = event
        elif event.get("event") == "run_start":
            with suppress(KeyError):
                opening = (event[key] for key in ("run", "agent", "model", "started", "prompt"))
                end = ends.get(event["run"], {"outcome": "unfinished", "at": 0})
                yield RunSummary(*opening, end["outcome"], end["at"], event.get("instance", ""))  # type: ignore[call-arg]


def _events(lines: Sequence[bytes], holding: str) -> Iterator[Event]:
    """Parse the lines that contain the text `holding`.

    Where a full disk cut a line short, the next event follows on the same line, and is recovered.
    """
    wanted = holding.encode()
    for line in lines:
        if wanted in line:
            try:
                event = json.loads(line)
            except ValueError:
                start = line.rfind(b'{"run":')
                if start > 0:
                    yield from _events([line[start:]], holding)
            else:
                if isinstance(event, dict):
                    yield event


def _lines(file: Path) -> list[bytes]:
    try:
        return file.read_bytes().splitlines()
    except OSError:
        return []


def _folder(root: Path) -> Path:
    return root / STATE_NAME / "traces"


def _files(root: Path) -> list[Path]:
    """The trace files, most recently written first."""
    written = {}
    for file in _folder(root).glob("*.jsonl"):
        with suppress(OSError):
            written[file] = (file.stat().st_mtime_ns, -len(file.name))
    return sorted(written, key=written.__getitem__, reverse=True)
