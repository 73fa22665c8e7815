"""A client's connection to one MCP server, kept on a thread of its own so that any thread or loop can use it."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TextIO, TypeVar
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client, ConnectionClosedError, SessionNotFoundError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import mask
from notebook_tools.core.secrets import secrets_in

T = TypeVar("T")


class ConnectionFailed(ToolError):
    """An MCP server cannot be started or reached."""


@dataclass(frozen=True, repr=False)
class Address:
    """Where a server is: a `url`, or the `command` that starts it."""

    url: str = ""
    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """Names the server without the parts that may hold a credential."""
        return urlsplit(self.url).netloc.rpartition("@")[2] if self.url else os.path.basename(self.command[0])

    def secrets(self) -> list[str]:
        """The credentials among its settings."""
        url = urlsplit(self.url)
        options = dict(zip(self.command, self.command[1:], strict=False))
        options |= dict(word.split("=", 1) for word in self.command if "=" in word)
        named = [{name.lstrip("-"): value for name, value in options.items()}, dict(parse_qsl(url.query))]
        bearer = [value.split()[-1] for key, value in self.headers.items() if key.lower() == "authorization" and value]
        found = secrets_in("", [dict(self.env), dict(self.headers), list(self.command), *named])
        return found + bearer + ([url.password] if url.password else [])


@dataclass
class _Session:
    """One stretch of being connected."""

    client: asyncio.Future[Client]
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Connection:
    """Connects when it is first used, and again after the server has gone. A request is never sent twice."""

    def __init__(self, address: Address, patience: float) -> None:
        self.label, self.secrets = address.label, address.secrets()
        self._address, self._patience = address, patience
        self._session: _Session | None = None
        self._holders: set[asyncio.Task[None]] = set()
        self._last_words: deque[str] = deque(maxlen=10)
        self._closing = asyncio.Event()
        self._closed = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="notebook-tools-mcp-client", daemon=True)
        self._thread.start()

    def submit(self, request: Callable[[Client], Awaitable[T]]) -> Future[T]:
        """Start a request. Cancelling the future tells the server to stop."""
        if self._closed:
            raise ConnectionFailed(f"The connection to the MCP server {self.label} was closed. Call from_mcp again.")
        return asyncio.run_coroutine_threadsafe(self._send(request), self._loop)

    def close(self) -> None:
        """Disconnect, and stop the server if it was started here."""
        if not self._closed:
            self._closed = True
            self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:
            self._thread.join(15)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_closed())

    async def _until_closed(self) -> None:
        await self._closing.wait()
        if self._session is not None:
            self._session.ended.set()
        await asyncio.gather(*self._holders)

    async def _send(self, request: Callable[[Client], Awaitable[T]]) -> T:
        if self._session is None or self._session.ended.is_set():
            self._session = _Session(self._loop.create_future())
            holder = asyncio.create_task(self._hold(self._session))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        session = self._session
        client = await asyncio.shield(session.client)
        try:
            return await request(client)
        except (ConnectionClosedError, SessionNotFoundError):
            session.ended.set()
            raise ConnectionFailed(
                f"The connection to the MCP server {self.label} was lost, so the call may or may not have run. "
                "The next call connects again."
            ) from None

    async def _hold(self, session: _Session) -> None:
        """The SDK's client must be entered and left by one task."""
        self._last_words.clear()
        try:
            async with asyncio.timeout(self._patience) as deadline, self._connected() as client:
                deadline.reschedule(None)
                session.client.set_result(client)
                await session.ended.wait()
        except Exception as error:
            if not session.client.done():
                session.client.set_exception(self._failure(error))
        finally:
            session.ended.set()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        address = self._address
        async with AsyncExitStack() as stack:
            transport: Any
            if address.url:
                timeout = httpx2.Timeout(self._patience, read=None)
                http = httpx2.AsyncClient(headers=dict(address.headers), timeout=timeout)
                http.event_hooks["response"].append(self._note_refusal)
                transport = streamable_http_client(address.url, http_client=await stack.enter_async_context(http))
            else:
                program, *args = address.command
                launch = StdioServerParameters(command=program, args=args, env=dict(address.env), cwd=address.cwd)
                transport = stdio_client(launch, stack.enter_context(_drained(self._last_words)))
            yield await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))

    async def _note_refusal(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            self._last_words.clear()
            self._last_words.append(f"HTTP {response.status_code}. Give it the right token=.")

    def _failure(self, error: BaseException) -> ConnectionFailed:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = f"it did not answer within {self._patience:g} s" if isinstance(error, TimeoutError) else str(error)
        said = "".join(["\nIt said:\n", *self._last_words]).rstrip() if self._last_words else ""
        check = "URL" if self._address.url else "command"
        message = f"Cannot connect to the MCP server {self.label}: {reason.rstrip('.')}. Check its {check}.{said}"
        return ConnectionFailed(mask(message, self.secrets))


@contextmanager
def _drained(lines: deque[str]) -> Iterator[TextIO]:
    """A file for a server's stderr, whose last lines are kept. A notebook's own stderr is no file to hand on."""

    def drain(descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as stream, suppress(OSError):
            lines.extend(iter(lambda: stream.readline(1000), ""))

    reading, writing = os.pipe()
    reader = threading.Thread(target=drain, args=(reading,), daemon=True)
    reader.start()
    try:
        with open(writing, "w", encoding="utf-8") as stream:
            yield stream
    finally:
        reader.join(0.5)
