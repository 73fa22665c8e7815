"""Running a command under limits on its time, memory, disk and output, and ending all that it started."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import IO, Literal

from notebook_tools.safety.sandbox import BYTES_OF_AN_ENTRY

MAX_PROCESSES = 512
_TICK = 0.05

Limit = Literal["time", "memory", "processes", "disk"]


@dataclass(frozen=True)
class Limits:
    """What a command may use. `deadline` is on the monotonic clock; setting `cancelled` brings it forward to now."""

    deadline: float
    memory: int
    output: int
    cancelled: threading.Event
    disk: int = 0
    scratch: Path | None = None
    """The folder that may hold `disk` bytes."""

    @property
    def expired(self) -> bool:
        """Whether the time is up."""
        return self.cancelled.is_set() or time.monotonic() >= self.deadline


@dataclass(frozen=True)
class CommandOutcome:
    """How a command ended. `exceeded` is the limit that it was stopped for."""

    stdout: str
    stderr: str
    exit_code: int
    exceeded: Limit | None


def supervise(argv: Sequence[str], folder: Path, environment: Mapping[str, str], limits: Limits) -> CommandOutcome:
    """Run a command with no input and no terminal. When this returns, its processes are gone."""
    process = subprocess.Popen(
        argv,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )
    assert process.stdout and process.stderr
    stdout, stderr = _Capture(process.stdout, limits.output), _Capture(process.stderr, limits.output)
    try:
        exceeded = _watch(process, limits)
    finally:
        _end(process)
    return CommandOutcome(stdout.text(), stderr.text(), process.returncode, exceeded)


def _watch(process: "subprocess.Popen[bytes]", limits: Limits) -> Limit | None:
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_TICK)
            return "disk" if _exceeds_disk_limit([], limits) else None
        if limits.expired:
            return "time"
        tree = _process_tree(process.pid)
        if len(tree) > MAX_PROCESSES:
            return "processes"
        if _exceeds_disk_limit(tree, limits):
            return "disk"
        # RSS is cheap to read, but counts a shared page once for each fork, so PSS has to confirm it.
        is_rss_over = _memory(tree, "status", "VmRSS:") > limits.memory
        if is_rss_over and _memory(tree, "smaps_rollup", "Pss:") > limits.memory:
            return "memory"


def _exceeds_disk_limit(tree: list[int], limits: Limits) -> bool:
    """Whether the scratch folder holds too much, counting files that are deleted but still open."""
    if limits.scratch is None:
        return False
    used, folders = 0, [str(limits.scratch)]
    while folders and used <= limits.disk:
        with suppress(OSError):
            folder = folders.pop()
            if not os.access(folder, os.R_OK | os.X_OK) and folder != str(limits.scratch / "closed"):
                os.chmod(folder, 0o700)
            for entry in os.scandir(folder):
                with suppress(OSError):
                    used += entry.stat(follow_symlinks=False).st_size + BYTES_OF_AN_ENTRY
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
    unnamed = {}
    for file in (file for pid in tree for file in glob(f"/proc/{pid}/fd/*")):
        with suppress(OSError):
            if not (status := os.stat(file)).st_nlink:
                unnamed[status.st_dev, status.st_ino] = status.st_size
    return used + sum(unnamed.values()) > limits.disk


def _process_tree(pid: int) -> list[int]:
    """A process and its descendants, where the system lists them."""
    tree = [pid]
    for member in tree:
        with suppress(OSError):
            for task in os.listdir(f"/proc/{member}/task"):
                tree += map(int, Path(f"/proc/{member}/task/{task}/children").read_text().split())
        if len(tree) > MAX_PROCESSES:
            break
    return tree


def _memory(tree: list[int], file: str, field: str) -> int:
    """The sum, in bytes, of one field of a `/proc` file over these processes."""
    total = 0
    for pid in tree:
        with suppress(OSError, IndexError):
            total += (
                int(Path(f"/proc/{pid}/{file}").read_text(errors="replace").split("\n" + field)[1].split()[0]) * 1024
            )
    return total


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Kill the process group. In a sandbox it includes the first process, whose death kills all the others."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        process.wait()
        return
    for pid in _process_tree(process.pid)[1:] if process.returncode is None else ():
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    _wait_for_group(process.pid)


def _wait_for_group(group: int) -> None:
    """Wait until the killed members of a group are dead, so that none can still write a file."""
    try:
        os.killpg(group, 0)
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:  # it is empty already, or this is not Linux
        return
    for pid in pids:
        with suppress(OSError):
            if os.getpgid(pid) == group:
                with open(os.pidfd_open(pid), "rb", buffering=0) as handle:
                    death = select.poll()
                    death.register(handle, select.POLLIN)
                    death.poll(5000)


class _Capture:
    """Drains a pipe, keeping the start and the end of what comes through it."""

    def __init__(self, pipe: IO[bytes], limit: int) -> None:
        self._head, self._tail, self._size = b"", b"", 0
        self._thread = threading.Thread(target=self._drain, args=(pipe, max(limit // 2, 1)), daemon=True)
        self._thread.start()

    def _drain(self, pipe: IO[bytes], half: int) -> None:
        with pipe:
            while chunk := pipe.read(65536):
                room = half - len(self._head)
                self._head += chunk[:room]
                self._tail = (self._tail + chunk[room:])[-half:]
                self._size += len(chunk)

    def text(self) -> str:
        self._thread.join(2)  # with no sandbox, a daemon that got away may hold the pipe open
        missing = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{missing:,} bytes left out]\n" if missing else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")
