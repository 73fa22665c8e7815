"""The worker's side: answer the host's requests one at a time, pass on output and logs, and end with the host."""

import faulthandler
import fcntl
import io
import logging
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from notebook_tools.workers.channel import Channel

_PLAIN = (str, int, float, bool, type(None))


class Host:
    """What a request's handler can say to the process that it works for."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """The block is set-up, which does not count against the call's timeout."""
        self._channel.send(("set-up", True))
        try:
            yield
        finally:
            self._channel.send(("set-up", False))

    def ask(self, question: Any) -> Any:
        """Wait for the host's answer."""
        self._channel.send(("question", question))
        return self._channel.receive()[1]


def main(incoming: int, outgoing: int, lifeline: int) -> None:
    """Serve until the host closes the channel. Its first message names the class whose methods are the requests."""
    del sys.argv[1:]
    for descriptor in (incoming, outgoing, lifeline):
        os.set_inheritable(descriptor, False)
    _end_with_host(lifeline)
    faulthandler.enable(2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a host that runs in the background hands down "ignore"
    channel = Channel(incoming, outgoing)
    handler, import_path = channel.receive()
    sys.path[:] = import_path or sys.path
    with _reporting_to(channel), suppress(EOFError, BrokenPipeError):
        _serve(channel, pkgutil.resolve_name(handler)(Host(channel)))


def _serve(channel: Channel, handler: object) -> None:
    streams, pid = (sys.stdout, sys.stderr), os.getpid()
    while True:
        try:
            request, arguments = channel.receive()
            reply = ("settled", None) if request is None else ("done", getattr(handler, request)(*arguments))
            if os.getpid() != pid:  # the tool forked, and this copy has come back from it
                os._exit(0)
            for stream in streams:
                stream.flush()
            channel.send(reply)
        except KeyboardInterrupt:
            channel.send(("interrupted", None))


def _end_with_host(lifeline: int) -> None:
    """The host holds the other end of this pipe and never writes to it. The system closes it when the host ends."""
    if hasattr(fcntl, "F_SETSIG"):  # Linux then sends the signal itself, even while C code keeps our threads waiting
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


@contextmanager
def _reporting_to(channel: Channel) -> Iterator[None]:
    """Send what Python code prints and logs as it happens. What is written below Python, the host reads from files."""
    connected = threading.Event()
    connected.set()

    def leave() -> None:
        if connected.is_set():
            connected.clear()
            logging.root.removeHandler(handler)
            for descriptor in channel.descriptors:
                os.close(descriptor)

    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Stream(channel, number, connected), "utf-8", "backslashreplace", line_buffering=True)
        for number in (1, 2)
    )
    logging.basicConfig(level=logging.NOTSET, handlers=[handler := _LogSender(channel)])  # the host's levels decide
    os.register_at_fork(after_in_child=leave)
    try:
        yield
    finally:
        leave()


class _Stream(io.RawIOBase):
    def __init__(self, channel: Channel, number: int, connected: threading.Event) -> None:
        self._channel, self._number, self._connected = channel, number, connected
        self.name = "<stdout>" if number == 1 else "<stderr>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._number

    def close(self) -> None:
        """Stay open, for the calls that follow."""

    def write(self, data: Any) -> int:
        if not self._connected.is_set():
            return os.write(self._number, data)
        self._channel.send(("output", (self._number, bytes(data))))
        return len(data)


class _LogSender(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # which leaves the message and the traceback on it, as text
            fields = {name: value for name, value in vars(record).items() if type(value) in _PLAIN}
            self._channel.send(("log", fields | {"msg": fields.pop("message"), "args": None}))
        except Exception:
            self.handleError(record)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
