"""One worker process, as its host sees it."""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from math import inf
from pathlib import Path
from typing import Any, Protocol

from notebook_tools.core.boot import command
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.workers.channel import Channel
from notebook_tools.workers.output import Output, log
from notebook_tools.workers.variables import inherited_variables

SET_UP_LIMIT = 300.0
"""The seconds that set-up may take, in a call that has a shorter timeout."""
GRACE = 1.0
"""The seconds that a worker gets to stop what it is doing, before it is killed."""
MOST_SPILLED = 8 * 2**20
"""The most bytes that are shown of what one call wrote below Python."""
PAUSE = 0.1
"""The longest that a wait goes on without looking whether it should end."""

cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)
"""Setting this event interrupts the waits of the context that holds it."""

_running: "set[Worker]" = set()


class Listener(Protocol):
    """Who a request is made for."""

    def secrets(self) -> Collection[str]:
        """What to mask in the worker's output."""

    def answer(self, question: Any) -> Any:
        """The reply to something that the worker asks along the way."""


def stop_if_cancelled() -> None:
    """Treat the cancellation of an async caller as the interrupt of a sync one."""
    if (event := cancellation.get()) is not None and event.is_set():
        raise KeyboardInterrupt


class Worker:
    """A process that answers one request at a time, in a process group of its own.

    Args:
        python: The interpreter of a built environment; None for the current environment.
        handler: `module:Class`. The worker makes one, and each request is a call of one of its methods.

    Attributes:
        notes: For its user to record what the process has been told.
        is_gone: Whether it has been killed.
        since: For its pool to record when it was last taken or given back.
    """

    def __init__(self, python: Path | None, handler: str) -> None:
        if os.name != "posix":
            raise ToolError("Runtimes need Linux, macOS or WSL. Run the tool there, or remove its runtime.")
        self.notes: dict[int, Any] = {}
        self.is_gone = False
        self._output = Output()
        self.started = self.since = time.monotonic()
        self._spills = [tempfile.TemporaryFile(buffering=0) for _ in range(2)]  # noqa: SIM115 - until `kill`
        (requests, outgoing), (incoming, replies), (lifeline, held) = os.pipe(), os.pipe(), os.pipe()
        self._descriptors, theirs = [outgoing, incoming, held], (requests, replies, lifeline)
        self._channel = Channel(incoming, outgoing)
        variables = inherited_variables()
        if python is not None:
            variables["PATH"] = os.pathsep.join([str(python.parent), variables.get("PATH", os.defpath)])
        try:
            self._process = subprocess.Popen(
                [*command(python or sys.executable, "notebook_tools.workers.service"), *map(str, theirs)],
                stdin=subprocess.DEVNULL,
                stdout=self._spills[0],
                stderr=self._spills[1],
                pass_fds=theirs,
                env=variables,
                start_new_session=True,
            )
        except OSError as error:
            self._let_go()
            raise ToolError(f"Could not start {python or sys.executable}: {error.strerror}.") from None
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        _running.add(self)
        with suppress(BrokenPipeError):  # the first request will find it dead, and say why
            self._channel.send((handler, None if python else [os.path.abspath(entry) for entry in sys.path]))

    @property
    def is_alive(self) -> bool:
        return not self.is_gone and self._channel.is_open

    def ask(self, request: str, arguments: tuple[Any, ...], listener: Listener, timeout: float | None = None) -> Any:
        """The reply to a request. Raises a `Refusal` if the worker crashes, or is killed for passing its timeout."""
        __tracebackhide__ = True
        try:
            self._channel.send((request, arguments))
            reply = self._wait("done", listener, timeout)
            self._show_spilled(listener)
            return reply
        except (EOFError, BrokenPipeError):
            raise self._crash(listener) from None
        except KeyboardInterrupt:
            self._interrupt(listener)
            raise KeyboardInterrupt from None
        except BaseException:
            self._show_spilled(listener)
            self.kill()
            raise

    def _wait(self, wanted: str, listener: Listener, timeout: float | None) -> Any:
        """Handle the worker's messages until one of the wanted kind comes."""
        limit = inf if timeout is None else timeout
        deadline = time.monotonic() + limit
        # Only a signal can end an untimed wait of the main thread, and that needs no looking up.
        blocking = timeout is None and threading.get_ident() == threading.main_thread().ident
        while (left := deadline - time.monotonic()) > 0:
            kind, content = self._channel.receive(None if blocking else min(left, PAUSE))
            if kind == wanted:
                return content
            if not kind and self._process.poll() is not None:  # a process that it started still has the pipe
                raise EOFError
            if kind == "output":
                self._output.show(content[0], content[1], listener.secrets())
            elif kind == "log":
                log(content, listener.secrets())
            if wanted != "done":
                continue
            stop_if_cancelled()
            if kind == "interrupted":
                raise KeyboardInterrupt
            if kind == "question":
                self._channel.send((None, listener.answer(content)))
            if kind in ("set-up", "question"):
                deadline = time.monotonic() + (max(limit, SET_UP_LIMIT) if content is True else limit)
        raise Refusal("TIMEOUT", f"The tool did not finish within {limit:g} s. Its process was killed.")

    def _interrupt(self, listener: Listener) -> None:
        """Pass an interrupt on. A worker that obeys keeps its state; on any doubt, it is killed."""
        try:
            os.killpg(self._process.pid, signal.SIGINT)
            self._wait("interrupted", listener, GRACE)
            self._channel.send((None, ()))
            self._wait("settled", listener, GRACE)
            self._show_spilled(listener)
        except BaseException:
            self.kill()

    def _crash(self, listener: Listener) -> Refusal:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE)
        self._show_spilled(listener)
        self.kill()
        status = self._process.returncode or 0
        how = f"exited with status {status}" if status >= 0 else f"was ended by a signal ({signal.strsignal(-status)})"
        return Refusal("EXECUTION_FAILED", f"The tool's process {how}.")

    def _show_spilled(self, listener: Listener) -> None:
        """Show what C code and child processes wrote. The worker shares our position in these files."""
        if self.is_gone or not (self._output.held or self._spills[0].tell() or self._spills[1].tell()):
            return
        for number, file in enumerate(self._spills, 1):
            if size := file.tell():
                skipped = file.seek(max(size - MOST_SPILLED, 0))
                data = (f"[{skipped} bytes of output left out]\n".encode() if skipped else b"") + file.read()
                file.seek(0)
                file.truncate()
                self._output.show(number, data, listener.secrets())
        self._output.finish()

    def dismiss(self) -> Callable[[], None]:
        """Let it exit by itself, so that its files are flushed. Gives the function that sees to it that it has."""
        deadline = time.monotonic() + 2 * GRACE
        while len(self._descriptors) > 1:  # all but the lifeline
            os.close(self._descriptors.pop(0))

        def finish() -> None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(max(deadline - time.monotonic(), 0))
            self.kill()

        return finish

    def kill(self) -> None:
        """End it now, with all that it started."""
        try:
            _running.remove(self)
        except KeyError:  # that is done, or it is the worker of the process that we were forked from
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # it may be stuck in the kernel
            self._process.wait(10 * GRACE)
        self._let_go()

    def _let_go(self) -> None:
        self.is_gone = True
        while self._descriptors:
            os.close(self._descriptors.pop())
        for file in self._spills:
            file.close()


@atexit.register
def _dismiss_all() -> None:
    for finish in [worker.dismiss() for worker in list(_running)]:
        finish()


def _forget_all() -> None:
    """In a forked copy of the host: its workers are not ours to use, nor to keep alive."""
    while _running:
        _running.pop()._let_go()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
