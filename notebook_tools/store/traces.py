"""The traces of a project's agents: for each agent a file of JSON Lines, one event a line."""

import json
import os
import re
import threading
import weakref
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from notebook_tools.store.atomic import locked
from notebook_tools.store.project import STATE_NAME, state_dir

Event = dict[str, Any]

MAX_FILE = 2 * 2**20
"""A file that has passed this many bytes takes the place of the agent's earlier one."""
MAX_FILES = 100
"""Beyond these, the files that were written longest ago are deleted."""

_MOST_KEPT = 16
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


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
    """Where one agent's runs are appended."""

    def __init__(self, root: Path, agent: str) -> None:
        self._root = root
        # The checksum keeps apart names that differ only in case, or in what a file's name cannot hold.
        stem = f"{re.sub(r'[^A-Za-z0-9_-]', '_', agent)[:40]}-{zlib.crc32(agent.encode(errors='replace')):08x}"
        self.path = _folder(root) / f"{stem}.jsonl"
        self._key = str(self.path)

    def append(self, lines: bytes) -> "StoredLines":
        """Add events in one write, so that those of other threads and processes do not cut into them."""
        file = _kept.get(self._key)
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
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        if os.name != "nt":  # where an open file can be neither renamed nor deleted
            _kept[self._key] = file
        return file


class StoredLines(NamedTuple):
    """Lines in an agent's file, and where they start."""

    file: TraceFile
    offset: int
    lines: bytes

    def replaced(self, lines: bytes) -> "StoredLines":
        """Put others in their place. If those are longer, these are blanked and those are appended."""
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
    """Open until nothing holds it. Opening it for each run would be much of a short run's time."""

    def __init__(self, path: Path) -> None:
        self.descriptor, self.lock = os.open(path, _APPEND, 0o600), threading.Lock()
        weakref.finalize(self, os.close, self.descriptor)

    def has_room(self) -> bool:
        """False too if it was deleted, or set aside by another process, which happens only once it is full."""
        status = os.fstat(self.descriptor)
        return status.st_nlink > 0 and status.st_size <= MAX_FILE


_kept: dict[str, _OpenFile] = {}


def _is_full(file: Path) -> bool:
    try:
        return file.stat().st_size > MAX_FILE
    except FileNotFoundError:
        return False


def recent_runs(root: Path, limit: int = 10, apart: Collection[str] = ()) -> dict[str, list[RunSummary]]:
    """The latest runs of each agent that has any, newest first: by its name, or its instance if that is `apart`."""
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
    """The events of a run; none if it is no longer kept."""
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
    """The events on the lines with this text. Of a line that a full disk cut short, the next run's start is kept."""
    wanted = holding.encode()
    for line in lines:
        if wanted in line:
            try:
                event = json.loads(line)
            except ValueError:
                start = line.rfind(b'{"run":')
                yield from _events([line[start:]], holding) if start > 0 else ()
            else:
                yield from [event] if isinstance(event, dict) else ()


def _lines(file: Path) -> list[bytes]:
    try:
        return file.read_bytes().splitlines()
    except OSError:
        return []


def _folder(root: Path) -> Path:
    return root / STATE_NAME / "traces"


def _files(root: Path) -> list[Path]:
    """The trace files, those written last first."""
    written = {}
    for file in _folder(root).glob("*.jsonl"):
        with suppress(OSError):
            written[file] = (file.stat().st_mtime_ns, -len(file.name))
    return sorted(written, key=written.__getitem__, reverse=True)
