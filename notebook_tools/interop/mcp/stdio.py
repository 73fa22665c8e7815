"""Serving over standard input and output, which nothing but the protocol may touch."""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from typing import Any

from mcp import stdio_server

from notebook_tools.core.arguments import MAX_SIZE
from notebook_tools.interop.mcp.roster import logger
from notebook_tools.interop.mcp.server import ToolServer

_LAST_CALLS = 2.0
"""Seconds for which calls may still finish after the client has closed its side."""


def shut_stdin() -> None:
    """From now on, a tool or a child process that asks for input gets none."""
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)


async def serve_stdio(server: ToolServer) -> None:
    """Serve one client, until it closes our standard input."""
    sys.stdout.flush()
    # Elsewhere the SDK's own streams do the same, at the price of three thread hops for each request.
    wire: Any = await _Wire.claim(server) if _on_pipes() else None
    async with stdio_server(wire, wire) as (reading, writing):
        sys.stdout = sys.stderr
        await server.run(reading, writing, server.create_initialization_options())
    if wire is not None:
        await wire.close()


def _on_pipes() -> bool:
    """Whether standard input and output are two things that the event loop can wait on."""
    ends = os.fstat(0), os.fstat(1)
    waitable = all(stat.S_ISFIFO(end.st_mode) or stat.S_ISSOCK(end.st_mode) for end in ends)
    return os.name == "posix" and waitable and not os.path.samestat(*ends)


class _Wire(asyncio.Protocol):
    """The protocol's lines, on private copies of the two descriptors."""

    def __init__(self, server: ToolServer) -> None:
        self._server = server
        self._lines = asyncio.StreamReader(limit=2 * MAX_SIZE)
        self._writable, self._closed = asyncio.Event(), asyncio.Event()
        self._writable.set()
        self._out: asyncio.WriteTransport

    @classmethod
    async def claim(cls, server: ToolServer) -> "_Wire":
        """Take over the descriptors, and point 1 at stderr: C libraries and child processes write there too."""
        wire, loop = cls(server), asyncio.get_running_loop()
        reading, writing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
        shut_stdin()
        os.dup2(2, 1)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(wire._lines), reading)
        wire._out, _ = await loop.connect_write_pipe(lambda: wire, writing)
        return wire

    async def __aiter__(self) -> AsyncIterator[str]:
        while not self._lines.at_eof():
            try:
                line = await self._lines.readline()
            except ValueError:
                logger.warning("Dropped a message of more than %d MB.", 2 * MAX_SIZE // 2**20)
                continue
            if line.strip():
                yield line.decode("utf-8-sig", errors="replace")
        await self._let_calls_finish()

    async def _let_calls_finish(self) -> None:
        """A script may write its requests and close at once. It still wants the answers."""
        for _ in range(int(_LAST_CALLS / 0.02)):
            await asyncio.sleep(0.02)
            if not self._server.calls.running:
                return await asyncio.sleep(0.01)

    async def write(self, text: str) -> None:
        if not self._out.is_closing():
            self._out.write(text.encode())

    async def flush(self) -> None:
        await self._writable.wait()

    async def close(self) -> None:
        self._out.close()
        await self._closed.wait()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._writable.set()
        self._closed.set()
