"""The worker's side: answer the host's requests, pass on output and logs, and end with the host."""

import faulthandler
import gc
import importlib
import io
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.core.context import progress_listener
from notebook_tools.core.loops import idle_loop, run_sync
from notebook_tools.core.threads import ThreadJob, in_thread
from notebook_tools.workers.channel import Channel, Message
from notebook_tools.workers.forking import fork

if TYPE_CHECKING:
    import asyncio

    from notebook_tools.workers.in_worker import WorkerTools

_PLAIN = (str, int, float, bool, type(None))


class Service:
    """A worker's main loop. It reads requests on the main thread, and passes most of them to `WorkerTools`."""

    _hosted: "WorkerTools"

    def __init__(self, channel: int, lifeline: int) -> None:
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._interruptible = 0
        """The request that an interrupt would stop."""
        self._is_sending = self._is_interrupted = False
        self._connect(channel, lifeline)
        signal.signal(signal.SIGINT, self._interrupt)
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(_OutputSender(self, number), "utf-8", "backslashreplace", line_buffering=True)
            for number in (1, 2)
        )
        self._streams = sys.stdout, sys.stderr
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disconnect)

    def _connect(self, channel: int, lifeline: int) -> None:
        self._channel, self._lifeline, self.is_connected = Channel(channel), lifeline, True
        if sys.platform != "linux":
            threading.Thread(target=self._watch_lifeline, name="lifeline", daemon=True).start()
            return
        import fcntl

        # Linux sends the signal itself when the host's end closes, even while C code keeps our threads waiting.
        os.set_inheritable(lifeline, False)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        with suppress(OSError):  # if memory runs out, Linux should kill the largest worker rather than the host
            Path("/proc/self/oom_score_adj").write_text("1000")

    def _watch_lifeline(self) -> None:
        lifeline = socket.socket(fileno=self._lifeline)
        lifeline.set_inheritable(False)
        with suppress(OSError):
            while request := lifeline.recv(8):
                if int.from_bytes(request) == self._interruptible:
                    signal.raise_signal(signal.SIGINT)
        if sys.platform == "win32":
            os._exit(1)
        else:
            os.killpg(0, signal.SIGKILL)

    def _disconnect(self) -> None:
        """Close the connection to the host in a forked child."""
        if self.is_connected:
            self.is_connected = False
            self._channel.socket.close()
            os.close(self._lifeline)

    def _interrupt(self, *_: object) -> None:
        """Handle SIGINT: raise KeyboardInterrupt once per request, and never half-way through sending a message."""
        if self._is_sending:
            self._is_interrupted = True
        elif self._interruptible or not self.is_connected:
            self._interruptible = 0
            raise KeyboardInterrupt

    def send(self, kind: str, content: Any, number: int = 0) -> None:
        """Send a message to the host, from any thread."""
        if threading.current_thread() is not threading.main_thread():
            self._channel.send((number, kind, content))
            return
        self._is_sending, self._is_interrupted = True, False
        try:
            self._channel.send((number, kind, content))
        finally:
            self._is_sending = False
        if self._is_interrupted:
            self._interrupt()

    def ask(self, question: Any) -> Any:
        """Send the host a question, and wait for its answer."""
        self.send("question", question, number := self._interruptible)
        while (message := self._channel.receive())[0] != number:
            pass  # the answer to a request that was interrupted
        return message[2]

    def forward_logs(self) -> None:
        """Hand all records to the host's loggers, whose levels decide."""
        logging.basicConfig(level=logging.NOTSET, handlers=[_LogSender(self)])

    def serve(self) -> None:
        """Answer requests until the host closes the channel."""
        with suppress(EOFError, ConnectionError):
            while True:
                number, name, content = self._next_message()
                if name == "cancel" and number in self._tasks:
                    self._tasks[number].cancel()
                elif name == "fork":
                    self._fork(number)
                elif name not in ("cancel", "answer"):
                    self._begin(number, name, *content)
        self.is_connected = False
        _flush_open_files()

    def _next_message(self) -> Message:
        """Wait for the next message.

        The tools' event loop, if any, runs meanwhile, as a kernel's does between cells.
        """
        if self._channel.has_message or (loop := idle_loop()) is None:
            return self._channel.receive()
        receiving = loop.create_task(in_thread(self._channel.receive))
        while not receiving.done():
            with suppress(SystemExit, KeyboardInterrupt, RuntimeError):  # from a task that a tool started
                loop.run_until_complete(receiving)
        return receiving.result()

    def _begin(self, number: int, name: str, place: str, arguments: tuple[Any, ...]) -> None:
        if name in ("run", "serve", "serve_async"):
            progress_listener.set(partial(self.send, "progress", number=number))
        handle = getattr(self if name in ("start", "reap") else self._hosted, name)
        if place == "loop":
            run_sync(self._start_task(number, handle, arguments))
        elif place == "thread":
            ThreadJob(self._run_in_thread, number, handle, arguments)
        else:
            self._run_alone(number, handle, arguments)

    def _run_alone(self, number: int, handle: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        started, used = time.perf_counter(), time.process_time()
        try:
            self._interruptible = number
            reply = handle(*arguments)
            self._interruptible = 0
        except KeyboardInterrupt:
            self._interruptible = 0
            self._reply(number, "interrupted", None)
        else:
            self._reply(number, "done", (reply, (time.perf_counter() - started, time.process_time() - used)))

    def _run_in_thread(self, number: int, handle: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        try:
            self._reply(number, "done", (handle(*arguments), None))
        except KeyboardInterrupt:
            self._reply(number, "interrupted", None)

    async def _start_task(self, number: int, handle: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        import asyncio

        async def run() -> None:
            try:
                self._reply(number, "done", (await handle(*arguments), None))
            except (asyncio.CancelledError, KeyboardInterrupt):
                self._reply(number, "interrupted", None)
            finally:
                del self._tasks[number]

        self._tasks[number] = asyncio.create_task(run())
        await asyncio.sleep(0)  # so that it has begun before it can be cancelled

    def _reply(self, number: int, kind: str, content: Any) -> None:
        if not self.is_connected:  # the tool forked, and this copy has come back from it
            os._exit(0)
        for stream in self._streams:
            with suppress(ValueError):  # the tool has detached it
                stream.flush()
        self.send(kind, content, number)

    def start(self, import_path: list[str] | None) -> int:
        """Handle the first request of a new or forked worker, and return its pid."""
        if not hasattr(self, "_hosted"):
            sys.path[:] = import_path or sys.path
            from notebook_tools.workers.in_worker import WorkerTools

            self._hosted = WorkerTools(self)
        self._hosted.start()
        return os.getpid()

    def _fork(self, number: int) -> None:
        """Fork this worker. The child goes on serving, over the descriptors that came with the request."""
        descriptors, self._channel.descriptors = self._channel.descriptors, []
        channel, lifeline, *spills = descriptors
        if fork():
            for descriptor in descriptors:
                os.close(descriptor)
            self._reply(number, "done", (None, None))
            return
        os.setsid()
        for standard, spill in enumerate(spills, 1):
            os.dup2(spill, standard)
            os.close(spill)
        self._connect(channel, lifeline)
        importlib.invalidate_caches()

    def reap(self, pid: int) -> int | None:
        """Collect the exit status of a forked child, or return None if it has not ended."""
        for _ in range(100):
            found, status = os.waitpid(pid, os.WNOHANG)
            if found:
                return os.waitstatus_to_exitcode(status)
            time.sleep(0.001)
        return None


def _flush_open_files() -> None:
    """Flush every open file. Python's shutdown may close a file before its buffer is flushed, or skip both."""
    gc.unfreeze()
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()


class _OutputSender(io.RawIOBase):
    """Sends the host what Python code prints, as it happens. The host reads the output of C code from files."""

    def __init__(self, service: Service, number: int) -> None:
        self._service, self._number = service, number
        self.name = "<stdout>" if number == 1 else "<stderr>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._number

    def close(self) -> None:
        """Stay open, for the calls that follow."""

    def write(self, data: Any) -> int:
        if not self._service.is_connected:
            return os.write(self._number, data)
        self._service.send("output", (self._number, bytes(data)))
        return len(data)


class _LogSender(logging.Handler):
    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # which leaves the message and the traceback on it, as text
            fields = {name: value for name, value in vars(record).items() if type(value) in _PLAIN}
            if self._service.is_connected:
                self._service.send("log", fields | {"msg": fields.pop("message"), "args": None})
        except Exception:
            self.handleError(record)


if __name__ == "__main__":
    if sys.platform == "win32":
        from notebook_tools.workers.windows import take_over

        _descriptors = take_over()
    else:
        _descriptors = [int(word) for word in sys.argv[1:]]
    del sys.argv[1:]
    faulthandler.enable(2)
    Service(*_descriptors).serve()
