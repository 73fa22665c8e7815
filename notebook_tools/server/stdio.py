"""Serving over standard input and output, which nothing but the protocol may touch."""

import asyncio
import io
import json
import os
import stat
import sys
from typing import Any, Self

from mcp import stdio_server, types
from mcp.shared.message import SessionMessage

from notebook_tools.core.arguments import MAX_SIZE
from notebook_tools.server.protocol import ToolServer

_LAST_CALLS = 2.0
"""Seconds for which calls may still finish after the client has closed its side."""


def shut_stdin() -> None:
    """Point standard input at the null device, so that a tool or child process that reads it gets nothing."""
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)


async def serve_stdio(server: ToolServer) -> None:
    """Serve one client, until it closes our standard input."""
    async with server.watching():
        await _serve(server)


async def _serve(server: ToolServer) -> None:
    sys.stdout.flush()
    options = server.create_initialization_options()
    if _on_pipes():
        pipes = await _PipeStreams.claim(server)
        _redirect_prints_to_stderr()
        await server.run(pipes, pipes, options)
        await pipes.close()
        return
    # The SDK's own streams work anywhere, at the price of three thread hops for each request.
    async with stdio_server() as (reading, writing):
        _redirect_prints_to_stderr()
        await server.run(reading, writing, options)


class _UnclosableFile(io.FileIO):
    """A file that ignores `close`. A script that wraps `sys.stdout.buffer` closes it on dropping the wrapper."""

    def close(self) -> None:
        pass


def _redirect_prints_to_stderr() -> None:
    """Send both of Python's streams to standard error, in a way that no tool can close for the others."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_UnclosableFile(2, "w", closefd=False), "utf-8", "backslashreplace", line_buffering=True)
        for _ in range(2)
    )


def _on_pipes() -> bool:
    """Whether standard input and output are separate pipes or sockets, which the event loop can wait on."""
    ends = os.fstat(0), os.fstat(1)
    waitable = all(stat.S_ISFIFO(end.st_mode) or stat.S_ISSOCK(end.st_mode) for end in ends)
    return os.name == "posix" and waitable and not os.path.samestat(*ends)


class _PipeStreams(asyncio.Protocol):
    """The SDK's read stream and write stream in one, on private copies of the two descriptors."""

    def __init__(self, server: ToolServer) -> None:
        self._server = server
        self._lines = asyncio.StreamReader(limit=2 * MAX_SIZE)
        self._writable, self._closed = asyncio.Event(), asyncio.Event()
        self._writable.set()
        self._out: asyncio.WriteTransport

    @classmethod
    async def claim(cls, server: ToolServer) -> "_PipeStreams":
        """Take over the descriptors, and point 1 at stderr: C libraries and child processes write there too."""
        pipes, loop = cls(server), asyncio.get_running_loop()
        reading, writing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
        shut_stdin()
        os.dup2(2, 1)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(pipes._lines), reading)
        pipes._out, _ = await loop.connect_write_pipe(lambda: pipes, writing)
        return pipes

    async def receive(self) -> SessionMessage:
        """The next message. A malformed line gets its error response here, and is skipped."""
        while not self._lines.at_eof():
            line = b""
            try:
                line = (await self._lines.readline()).removeprefix(b"\xef\xbb\xbf")
                if line.strip():
                    return SessionMessage(_parse(line))
            except ValueError:
                if error := _error_for(line):
                    await self.send(SessionMessage(error))
        await self._let_calls_finish()
        raise StopAsyncIteration

    __anext__ = receive

    async def _let_calls_finish(self) -> None:
        """Wait briefly for running calls: a script may send its requests and close at once, yet want answers."""
        quiet = 0
        for _ in range(int(_LAST_CALLS / 0.01)):
            await asyncio.sleep(0.01)
            quiet = 0 if self._server.calls.running else quiet + 1
            if quiet == 3:
                return

    async def send(self, item: SessionMessage, /) -> None:
        await self._writable.wait()
        if not self._out.is_closing():
            self._out.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def close(self) -> None:
        """Wait until all that was sent is written."""
        self._out.close()
        await self._closed.wait()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._writable.set()
        self._closed.set()

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """The SDK closes each direction when it is done with it. Both stay open until `close`."""

    aclose = __aexit__


def _parse(line: bytes) -> types.JSONRPCMessage:
    message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    if isinstance(message, types.JSONRPCNotification) and not message.method.startswith("notifications/"):
        return types.JSONRPCRequest.model_validate_json(line)  # its id is of no valid type, or it has none
    return message


def _error_for(line: bytes) -> types.JSONRPCError | None:
    """The answer to a faulty request, so that its client does not wait for ever. Other faulty lines get none."""
    if not line:
        return _error(None, f"A message is larger than the limit of {2 * MAX_SIZE // 2**20} MB.")
    try:
        data = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return _error(None, "This is not valid JSON.", types.PARSE_ERROR) if line.lstrip().startswith(b"{") else None
    if isinstance(data, list):
        return _error(None, "Batches are not supported. Send one message a line.")
    if not isinstance(data, dict) or not {"id", "method"} <= data.keys():
        return None
    usable = type(data["id"]) is int or (type(data["id"]) is str and data["id"].isprintable())
    return _error(data["id"] if usable else None, "This is not a valid JSON-RPC request.")


def _error(request_id: Any, message: str, code: int = types.INVALID_REQUEST) -> types.JSONRPCError:
    error = types.ErrorData(code=code, message=message)
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
