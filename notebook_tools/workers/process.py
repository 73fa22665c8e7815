"""Starting, interrupting and killing a worker's operating system process."""

import asyncio
import atexit
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from notebook_tools.core.boot import command
from notebook_tools.core.errors import ToolError
from notebook_tools.workers.windows import JobObject, hand_over

GRACE = 1.0
"""The seconds that a worker gets to stop what it is doing, before it is killed."""

_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20)}
"""Without these, glibc returns each temporary array to the system, which can cost half of a pandas call's time."""
_running: "set[Process]" = set()


class Launch(NamedTuple):
    """What a process starts with.

    Attributes:
        python: The interpreter of a built environment; None for the current environment.
    """

    python: Path | None
    variables: dict[str, str]
    import_path: list[str] | None


class Process:
    """A worker's process. It has its own process group, so that a terminal's Ctrl-C reaches only the host.

    Attributes:
        channel: The host's end of the socket for messages.
        spills: The temporary files that its stdout and stderr descriptors write to.
        pid: As the worker reports it, since on Windows the process that is started may only be a launcher.
    """

    def __init__(self) -> None:
        # The lifeline closes when either side ends, which tells the other. On Windows it also carries interrupts.
        (self.channel, channel), (self._lifeline, lifeline) = socket.socketpair(), socket.socketpair()
        self._child_ends = [channel, lifeline]
        self._lifeline.setblocking(False)
        self.spills = [tempfile.TemporaryFile(buffering=0) for _ in range(2)]  # noqa: SIM115 - until `close`
        self.pid: int | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._job: JobObject | None = None
        _running.add(self)

    @property
    def descriptors(self) -> list[int]:
        """The descriptors to give the process: its ends of the channel and the lifeline, then the spills."""
        return [*(end.fileno() for end in self._child_ends), *(file.fileno() for file in self.spills)]

    async def spawn(self, launch: Launch) -> None:
        """Start a new interpreter."""
        python, ends = launch.python or sys.executable, self.descriptors[:2]
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "pass_fds": ends, "start_new_session": True}
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
            options, ends = {"stdin": subprocess.PIPE, "creationflags": flags}, []
        try:
            self._child = subprocess.Popen(
                [*command(python, "notebook_tools.workers.service"), *map(str, ends)],
                stdout=self.spills[0],
                stderr=self.spills[1],
                env=(_KEEP_FREED_MEMORY if sys.platform == "linux" else {}) | launch.variables,
                **options,
            )
        except OSError as error:
            raise ToolError(f"Could not start {python}: {error.strerror}.") from None
        if sys.platform == "win32":
            self._job = await hand_over(self._child, self.spills[0], self._child_ends)
        self.handed_over()

    def handed_over(self) -> None:
        """Close our copies of the process's socket ends, now that it has its own."""
        while self._child_ends:
            self._child_ends.pop().close()

    def interrupt(self, request: int, *, children: bool) -> None:
        """Raise KeyboardInterrupt in a request, if that is running on the main thread."""
        with suppress(OSError):
            if sys.platform == "win32":
                self._lifeline.send(request.to_bytes(8))
            elif self.pid is not None:
                (os.killpg if children else os.kill)(self.pid, signal.SIGINT)

    def kill(self) -> None:
        """Kill the process and everything that it started."""
        self.handed_over()
        with suppress(OSError):
            if self._job is not None:
                job, self._job = self._job, None
                job.end()
            elif self.pid is not None and sys.platform != "win32":
                os.killpg(self.pid, signal.SIGKILL)
            elif self._child is not None:
                self._child.kill()

    @property
    def has_ended(self) -> bool:
        with suppress(ConnectionError):
            try:
                self._lifeline.recv(1)
            except BlockingIOError:
                return False
        return True

    async def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for the process to end."""
        with suppress(OSError):  # which includes TimeoutError
            await asyncio.wait_for(asyncio.get_running_loop().sock_recv(self._lifeline, 1), seconds)

    def status(self) -> int | None:
        """The exit status, or None if the process was forked from another worker or has not ended."""
        with suppress(subprocess.TimeoutExpired):  # it may be stuck in the kernel
            return None if self._child is None else self._child.wait(GRACE)
        return None

    def close(self) -> None:
        """Close everything but the channel, which its transport closes."""
        _running.discard(self)
        self.handed_over()
        self._lifeline.close()
        for file in self.spills:
            file.close()


@atexit.register
def _end_all() -> None:
    """Kill every worker at exit, after giving it time to exit by itself and flush its files."""
    processes, deadline = list(_running), time.monotonic() + 2 * GRACE
    for process in processes:
        with suppress(OSError):
            process.channel.shutdown(socket.SHUT_WR)
    for process in processes:
        with suppress(OSError, ValueError):  # the loop has seen it end, and closed it
            while not process.has_ended and time.monotonic() < deadline:
                time.sleep(0.002)
            process.kill()


def _forget_all() -> None:
    """Close the workers' descriptors in a forked child of the host, which must neither use them nor keep them alive."""
    for process in list(_running):
        with suppress(OSError):
            os.close(process.channel.detach())
        process.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
