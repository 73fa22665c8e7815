"""One worker, as its host sees it: requests go in, and replies, output and questions come out."""

import asyncio
import signal
import socket
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, cast

from notebook_tools.core.context import Progress, progress_listener
from notebook_tools.core.errors import Refusal
from notebook_tools.workers.channel import Decoder, encode
from notebook_tools.workers.loop import Listener, in_background
from notebook_tools.workers.messages import Place
from notebook_tools.workers.output import Output, log, spilled
from notebook_tools.workers.process import GRACE, Launch, Process

CAN_FORK = sys.platform == "linux"
"""Elsewhere, the system's own libraries are not safe in a forked process."""

_NO_LISTENER = Listener(tuple)
_MAX_PENDING_OUTPUT = 1000
_INTERRUPT_INTERVAL = 0.1  # seconds between interrupts, since one that comes before its request begins is ignored


class Interrupted(Exception):
    """Stands in for a tool's KeyboardInterrupt, which would stop the event loop if it escaped a task."""


class Crashed(Refusal):
    """The worker's process ended while it was handling a request."""


class Displaced(Crashed):
    """The request lost its worker, which was ended to stop another request or has been replaced."""


@dataclass(slots=True)
class _Request:
    number: int
    reply: asyncio.Future[Any]
    listener: Listener
    place: Place
    timeout: float | None
    on_progress: Callable[[Progress], object] | None
    timer: asyncio.TimerHandle | None = None


class Worker(asyncio.Protocol):
    """The host's handle on one worker process. Create it with `spawn` or `fork`.

    Attributes:
        notes: What the process has been sent, as a `KnownToWorker` for each version's number.
        is_gone: Whether it has ended, or is ending.
        took: The wall and CPU seconds of its latest request; None if that request did not run alone.
    """

    _transport: asyncio.Transport

    def __init__(self, parent: "Worker | None" = None) -> None:
        self.notes: dict[int, Any] = {}
        self.is_gone = False
        self.took: tuple[float, float] | None = None
        self._process, self._parent = Process(), parent
        self._decoder, self._output, self._listener = Decoder(), Output(), weakref.ref(_NO_LISTENER)
        self._pending_output: deque[tuple[str, Any]] = deque(maxlen=_MAX_PENDING_OUTPUT)
        """Output from between calls. It waits for the next caller, who knows which secrets to mask."""
        self._requests: dict[int, _Request] = {}
        self._numbers, self._forking = count(1), asyncio.Lock()
        self._ending: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def spawn(cls, launch: Launch) -> "Worker":
        """A worker in a new interpreter."""
        worker = cls()
        try:
            await worker._process.spawn(launch)
            await worker._connect(launch.import_path)
        except BaseException:
            worker.end()
            raise
        return worker

    async def fork(self) -> "Worker":
        """Fork this worker, which must be idle and have nothing open. The copy shares its memory."""
        worker = Worker(self)
        try:
            async with self._forking:
                await self._ask_to_fork(worker._process)
            await worker._connect(None)
        except BaseException:
            worker.end()
            raise
        return worker

    async def _ask_to_fork(self, process: Process) -> None:
        request = self._new_request(_NO_LISTENER, "main", None)
        with suppress(OSError):  # then it has ended, and the request will fail
            message = encode((request.number, "fork", ("main", ())))
            socket.send_fds(self._process.channel, [message], process.descriptors)
        process.handed_over()
        await request.reply

    async def _connect(self, import_path: list[str] | None) -> None:
        await self._loop.create_connection(lambda: self, sock=self._process.channel)
        self._process.pid = await self.ask("start", (import_path,), _NO_LISTENER)

    @property
    def pid(self) -> int | None:
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        """Whether the process is running. Unlike `is_gone`, this asks the operating system."""
        return not self.is_gone and not self._process.has_ended

    async def ask(
        self,
        name: str,
        arguments: tuple[Any, ...],
        listener: Listener,
        *,
        place: Place = "main",
        timeout: float | None = None,
        may_kill: bool = True,
    ) -> Any:
        """Send a request, and return its reply. Cancelling this interrupts the request, and waits for it to stop.

        Args:
            timeout: The seconds after which the process is killed. They restart after each question is answered.
            may_kill: Whether the process is killed for not obeying an interrupt. A second cancellation always kills.
        """
        request = self._new_request(listener, place, timeout)
        self._send(request.number, name, (place, arguments))
        if timeout is not None:
            self._start_timer(request)
        try:
            return await request.reply
        except asyncio.CancelledError:
            await self._stop(request, GRACE if may_kill else float("inf"))
            raise
        finally:
            if request.timer is not None:
                request.timer.cancel()

    def _new_request(self, listener: Listener, place: Place, timeout: float | None) -> _Request:
        if self.is_gone:
            raise Displaced("EXECUTION_FAILED", "The tool's process has ended.")
        request = _Request(
            next(self._numbers), self._loop.create_future(), listener, place, timeout, progress_listener.get()
        )
        self._requests[request.number] = request
        if listener is not _NO_LISTENER:
            self._listener = weakref.ref(listener)
            self._deliver_output()
        return request

    def _send(self, number: int, kind: str, content: Any) -> None:
        if not self.is_gone:
            self._transport.write(encode((number, kind, content)))

    def _start_timer(self, request: _Request) -> None:
        if request.timeout is not None:
            message = f"The tool did not finish within {request.timeout:g} s. Its process was killed."
            request.timer = self._loop.call_later(request.timeout, self.end, request, Refusal("TIMEOUT", message))

    async def _stop(self, request: _Request, patience: float) -> None:
        deadline, is_first = time.monotonic() + patience, True
        request.reply = self._loop.create_future()
        request.reply.add_done_callback(lambda reply: reply.exception())  # or asyncio logs it as never retrieved
        try:
            while request.number in self._requests and time.monotonic() < deadline:
                if request.place == "main":
                    self._process.interrupt(request.number, children=is_first)
                elif is_first:
                    self._send(request.number, "cancel", ("main", ()))
                is_first = False
                await asyncio.wait([request.reply], timeout=_INTERRUPT_INTERVAL)
        finally:
            ending = self.end(request) if request.number in self._requests else None
        if ending is not None:
            await asyncio.shield(ending)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._decoder.feed(data)
        while self._decoder.messages:
            number, kind, content = self._decoder.messages.popleft()
            if kind in ("output", "log"):
                self._pending_output.append((kind, content))
                self._deliver_output()
            elif (request := self._requests.get(number)) is not None and not self.is_gone:
                self._handle_message(request, kind, content)

    def _deliver_output(self) -> None:
        while self._pending_output and (listener := self._listener()) is not None:
            kind, content = self._pending_output.popleft()
            show = partial(self._output.show, *content) if kind == "output" else partial(log, content)
            listener.post(partial(show, listener.secrets))

    def _handle_message(self, request: _Request, kind: str, content: Any) -> None:
        if kind == "progress":
            if request.on_progress is not None:
                request.listener.post(partial(request.on_progress, content))
            return
        if kind == "question":
            in_background(self._answer(request, content))
            return
        del self._requests[request.number]
        if not self._requests:
            self._show_spilled()
        if kind == "done" and not request.reply.done():
            reply, self.took = content
            request.reply.set_result(reply)
        elif not request.reply.done():
            request.reply.set_exception(Interrupted())

    async def _answer(self, request: _Request, question: Any) -> None:
        assert request.listener.answer is not None
        if request.timer is not None:
            request.timer.cancel()
        try:
            self._send(request.number, "answer", await request.listener.run(request.listener.answer, question))
        except Exception as error:
            self.end(request, error)
        if request.number in self._requests:
            self._start_timer(request)

    def _show_spilled(self) -> None:
        """Show what C code and child processes wrote."""
        if (listener := self._listener()) is None:
            return
        output = self._output
        for number, file in enumerate(self._process.spills, 1):
            if file.tell():
                listener.post(partial(output.show, number, spilled(file), listener.secrets))
        listener.post(output.finish)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_after(GRACE, None, None)

    def end(self, request: _Request | None = None, error: Exception | None = None) -> asyncio.Task[None]:
        """Kill the process and all that it started. Its requests then fail: `request` with `error`, if given."""
        if self._ending is None or not self._ending.done():
            self._process.kill()
        return self._end_after(0, request, error or Crashed("EXECUTION_FAILED", "The tool's process was stopped."))

    def dismiss(self) -> asyncio.Task[None]:
        """Ask the process to exit by itself, so that its files are flushed."""
        if not self.is_gone:
            self._transport.write_eof()
        return self._end_after(2 * GRACE, None, None)

    def _end_after(self, patience: float, culprit: _Request | None, error: Exception | None) -> asyncio.Task[None]:
        self.is_gone = True
        self._ending = self._ending or in_background(self._clean_up(patience, culprit, error))
        return self._ending

    async def _clean_up(self, patience: float, culprit: _Request | None, error: Exception | None) -> None:
        process = self._process
        await process.wait(patience)
        process.kill()
        await process.wait(10 * GRACE)
        self._show_spilled()
        status = process.status()
        if self._parent is not None and process.pid is not None:
            with suppress(Crashed):
                status = await self._parent.ask("reap", (process.pid,), _NO_LISTENER)
        if hasattr(self, "_transport"):
            self._transport.abort()
        else:
            process.channel.close()
        process.close()
        displaced = Displaced("EXECUTION_FAILED", "The tool's process was ended, to stop another call.")
        while self._requests:
            _, request = self._requests.popitem()
            if not request.reply.done():
                own = error or Crashed("EXECUTION_FAILED", f"The tool's process {_how_it_ended(status)}.")
                request.reply.set_exception(own if culprit in (None, request) else displaced)


def _how_it_ended(status: int | None) -> str:
    if status is None or status >= 0:
        return "ended" if status is None else f"exited with status {status}"
    hint = ", perhaps for want of memory" if -status == getattr(signal, "SIGKILL", None) else ""
    return f"was ended by a signal ({signal.strsignal(-status)}){hint}"


_templates: dict[asyncio.AbstractEventLoop, tuple[Launch, asyncio.Task[Worker]]] = {}


async def start_worker(launch: Launch) -> Worker:
    """Start a worker with no tool loaded. If possible, it is forked from a template that has done our imports."""
    if not CAN_FORK or launch.python is not None:
        return await Worker.spawn(launch)
    earlier, starting = _templates.get(loop := asyncio.get_running_loop(), (None, None))
    template = starting.result() if starting and starting.done() and not starting.exception() else None
    if starting is None or earlier != launch or (starting.done() and not (template and template.is_alive)):
        if template is not None:
            template.dismiss()
        _templates[loop] = launch, (starting := in_background(Worker.spawn(launch)))
    try:
        return await (await asyncio.shield(starting)).fork()
    except Crashed:  # its template has just been replaced
        return await Worker.spawn(launch)
