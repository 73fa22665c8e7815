"""A client's connection to one MCP server, kept on a thread of its own so that any thread or loop can use it."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TextIO, TypeVar
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from notebook_tools.core.context import current_caller
from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import mask
from notebook_tools.core.secrets import secrets_in
from notebook_tools.interop.mcp.repairs import answering_every_request, repair_results
from notebook_tools.interop.mcp.sign_in import SignIn, file_for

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
        """A name for the server, without the parts that may hold a credential."""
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
    """One period of being connected to the server.

    Attributes:
        statuses: The HTTP error statuses that were received while connecting, or outside any one request.
    """

    client: asyncio.Future[Client]
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    statuses: list[int] = field(default_factory=list)


_refusals: ContextVar[list[tuple[int, bool]] | None] = ContextVar("refusals", default=None)
"""Receives the HTTP error status of this context's request, and whether the request named a session."""


class Connection:
    """A connection that opens on first use, and again if it is lost. A request that may have run is never repeated."""

    def __init__(self, address: Address, connect_timeout: float) -> None:
        self.label, self.secrets = address.label, address.secrets()
        self._address, self._timeout = address, connect_timeout
        self._may_sign_in = bool(address.url) and "authorization" not in map(str.lower, address.headers)
        self._signs_in = self._may_sign_in and file_for(address.url).exists()
        self._uses_sse = False
        self._session: _Session | None = None
        self._holders: dict[asyncio.Task[None], _Session] = {}
        self._stderr_tail: deque[str] = deque(maxlen=10)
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
        for holder, session in self._holders.items():
            session.ended.set()
            if not session.client.done():
                holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _send(self, request: Callable[[Client], Awaitable[T]], *, is_repeat: bool = False) -> T:
        if self._session is None or self._session.ended.is_set():
            self._session = _Session(self._loop.create_future())
            _refusals.set(None)
            holder = asyncio.create_task(self._run_session(self._session))
            self._holders[holder] = self._session
            holder.add_done_callback(self._holders.pop)
        session = self._session
        client = await asyncio.shield(session.client)
        _refusals.set(refusals := list[tuple[int, bool]]())
        try:
            return await request(client)
        except Exception as error:
            status, had_session = refusals[-1] if refusals else (0, False)
            is_forgotten = had_session and status in (400, 404)  # 404 is by the book, and 400 is common
            if is_forgotten or status == 401 or isinstance(error, ConnectionClosedError | SessionNotFoundError):
                session.ended.set()
            if is_forgotten and not is_repeat:
                return await self._send(request, is_repeat=True)
            if status in (401, 403):
                raise ConnectionFailed(f"The MCP server {self.label} refused the call: {_denied(status)}.") from None
            if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise ConnectionFailed(
                    f"The connection to the MCP server {self.label} was lost, so the call may or may not have run. "
                    "The next call connects again."
                ) from None
            if status and isinstance(error, MCPError):
                raise ConnectionFailed(f"The MCP server {self.label} answered HTTP {status}: {error}") from None
            raise

    async def _run_session(self, session: _Session) -> None:
        """Connect, and stay connected until the session ends. One task must both enter and leave the SDK's client."""
        self._stderr_tail.clear()
        try:
            async with asyncio.timeout(self._timeout) as deadline, AsyncExitStack() as stack:
                client = await self._connect_with_fallbacks(session, stack, deadline)
                deadline.reschedule(None)
                session.client.set_result(client)
                await session.ended.wait()
        except Exception as error:
            if not session.client.done():
                session.client.set_exception(self._failure(error, session))
        finally:
            session.ended.set()
            session.client.cancel()

    async def _connect_with_fallbacks(
        self, session: _Session, stack: AsyncExitStack, deadline: asyncio.Timeout
    ) -> Client:
        """Connect, retrying with a sign-in or with the older SSE transport if the server's refusal suggests it."""
        while True:
            session.statuses.clear()
            try:
                return await stack.enter_async_context(self._connected(session, deadline))
            except Exception:
                if 401 in session.statuses and self._may_sign_in and not self._signs_in:
                    self._signs_in = True
                elif {400, 404, 405} & {*session.statuses[-1:]} and 401 not in session.statuses and not self._uses_sse:
                    self._uses_sse = True
                else:
                    self._uses_sse = False
                    raise

    @asynccontextmanager
    async def _connected(self, session: _Session, deadline: asyncio.Timeout) -> AsyncIterator[Client]:
        address = self._address
        async with AsyncExitStack() as stack:
            transport: Any
            if not address.url:
                program, *args = address.command
                launch = StdioServerParameters(command=program, args=args, env=dict(address.env), cwd=address.cwd)
                transport = stdio_client(launch, stack.enter_context(_stderr_pipe(self._stderr_tail)))
            elif self._uses_sse:
                transport = sse_client(address.url, httpx_client_factory=lambda *_, **__: self._http(session, deadline))
            else:
                http = await stack.enter_async_context(self._http(session, deadline))
                transport = streamable_http_client(address.url, http_client=http)
            options: dict[str, Any] = {"mode": "legacy"} if self._uses_sse else {}
            options |= {"cache": None, "validate_tool_results": False, "middleware": [repair_results]}
            yield await stack.enter_async_context(Client(answering_every_request(transport), **options))

    def _http(self, session: _Session, deadline: asyncio.Timeout) -> httpx2.AsyncClient:
        def wait_longer(seconds: float) -> None:
            if not session.client.done():
                deadline.reschedule(self._loop.time() + seconds)

        async def note(response: httpx2.Response) -> None:
            refusals, request = _refusals.get(), response.request
            if refusals is None:
                if response.is_error:
                    session.statuses.append(response.status_code)
            elif request.method == "POST":
                had_session = self._uses_sse or "mcp-session-id" in request.headers
                refusals[:] = [(response.status_code, had_session)] if response.is_error else []
                if self._uses_sse and response.is_error:  # after which that transport sends nothing more
                    session.ended.set()

        address, auth = self._address, None
        if self._signs_in:
            auth = SignIn(address.url, self.secrets, wait_longer, attended=current_caller().attended).provider()
        timeout = httpx2.Timeout(self._timeout, read=None)
        return httpx2.AsyncClient(
            headers=dict(address.headers), timeout=timeout, auth=auth, event_hooks={"response": [note]}
        )

    def _failure(self, error: BaseException, session: _Session) -> ConnectionFailed:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = next((each for each in (error, error.__cause__) if isinstance(each, ToolError)), None)
        status = next((each for each in session.statuses if each in (401, 403)), None)
        if cause or status:
            reason = str(cause) if cause else _denied(status or 0)
            return ConnectionFailed(mask(f"Cannot connect to the MCP server {self.label}: {reason}.", self.secrets))
        reason = f"it did not answer within {self._timeout:g} s" if isinstance(error, TimeoutError) else str(error)
        reason = f"HTTP {session.statuses[-1]}" if session.statuses else reason
        said = "".join(["\nIt said:\n", *self._stderr_tail]).rstrip() if self._stderr_tail else ""
        check = "URL" if self._address.url else "command"
        message = f"Cannot connect to the MCP server {self.label}: {reason.rstrip('.')}. Check its {check}.{said}"
        return ConnectionFailed(mask(message, self.secrets))


def _denied(status: int) -> str:
    reason = "its token is missing, wrong or has expired" if status == 401 else "its token does not allow this"
    return f"HTTP {status}, since {reason}. Give from_mcp the right token="


@contextmanager
def _stderr_pipe(lines: deque[str]) -> Iterator[TextIO]:
    """A pipe for a server's stderr, whose last lines go to `lines`. A notebook's own stderr is not a real file."""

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
