"""Serving over HTTP: on loopback by default, behind a bearer token anywhere else, and with the Origin checked."""

import asyncio
import hmac
import socket
from collections.abc import Sequence

import anyio
import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from notebook_tools.core.arguments import MAX_SIZE
from notebook_tools.core.errors import ToolError
from notebook_tools.server.endpoint import PATH, Endpoint
from notebook_tools.server.protocol import ToolServer

_QUICK = 0.02
"""Seconds. Only a request that takes longer is watched for a lost client, which costs a fifth of a small call."""
_LOCAL = ("127.0.0.1", "localhost", "[::1]")


class HttpServer(uvicorn.Server):
    """Takes its port when it is made, and serves it in `run_bound`."""

    def __init__(self, server: ToolServer, endpoint: Endpoint, origins: Sequence[str] = ()) -> None:
        self._socket = _listen(endpoint)
        self.endpoint = Endpoint(endpoint.host, self._socket.getsockname()[1], endpoint.token)
        hosts = [host + port for host in (*_LOCAL, endpoint.url_host) for port in ("", ":*")]
        local = [f"http://{host}" for host in hosts] if endpoint.is_loopback else []
        security = TransportSecuritySettings(
            allowed_hosts=hosts,
            allowed_origins=[*local, *(origin.rstrip("/") for origin in origins)],
            validate_host=endpoint.token is None,  # a page that rebinds its name has no token; a proxy has its own name
        )
        app = server.streamable_http_app(
            streamable_http_path=PATH,
            json_response=True,
            max_request_body_size=2 * MAX_SIZE,
            transport_security=security,
        )
        self._door = _Door(app, endpoint.token)
        # Idle connections outlast a client's own patience, or it could send a call into one that is just closing.
        options = uvicorn.Config(
            self._door,
            log_config=None,
            access_log=False,
            ws="none",
            timeout_keep_alive=120,
            proxy_headers=False,
            server_header=False,
        )
        super().__init__(options)

    async def run_bound(self) -> None:
        """Serve until `should_exit` is set or, on the main thread, a signal comes."""
        with self._socket:
            await self.serve([self._socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn would wait for every request, and a client's stream of notifications never ends."""
        self._door.close()
        await super().shutdown(sockets)


def _listen(endpoint: Endpoint) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        listener = socket.create_server((endpoint.host, endpoint.port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise ToolError(f"Cannot listen at {endpoint.url}: {reason}. Choose another port or address.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


class _Door:
    """Lets in the requests that have the token, and ends those that are open when the server stops."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        self._open: set[_Exchange] = set()

    def close(self) -> None:
        for exchange in self._open:
            exchange.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif self._admits((headers := Headers(scope=scope)).get("authorization", "")):
            # In the handshake revisions, a client that has lost its connection has not cancelled its request.
            revision = headers.get("mcp-protocol-version")
            exchange = _Exchange(receive, send, ends_with_client=revision not in (None, *HANDSHAKE_PROTOCOL_VERSIONS))
            self._open.add(exchange)
            try:
                await exchange.run(self._app, scope)
            finally:
                self._open.discard(exchange)
        else:
            text = "This server needs its token, sent as `Authorization: Bearer TOKEN`."
            await PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    def _admits(self, authorization: str) -> bool:
        if self._token is None:
            return True
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), self._token.encode())


class _Exchange:
    """One request and its response, which can be cancelled and still end properly."""

    def __init__(self, receive: Receive, send: Send, *, ends_with_client: bool) -> None:
        self._receive, self._send, self._ends_with_client = receive, send, ends_with_client
        self._scope = anyio.CancelScope()
        self._last_sent: Message | None = None
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def cancel(self) -> None:
        self._scope.cancel()

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        try:
            with self._scope:
                await app(scope, self._receiving, self._sending)
        finally:
            if self._watch is not None:
                self._watch.cancel()
        last = self._last_sent
        if self._scope.cancel_called and last is None:
            await PlainTextResponse("The server is stopping.", 503)(scope, self._receive, self._send)
        elif last is not None and (last["type"] == "http.response.start" or last.get("more_body")):
            await self._send({"type": "http.response.body"})

    async def _receiving(self) -> Message:
        message = await self._receive()
        if self._ends_with_client and self._watch is None and not message.get("more_body"):
            self._watch = asyncio.get_running_loop().call_later(_QUICK, self._start_watching)
        return message

    def _start_watching(self) -> None:
        self._watch = asyncio.create_task(self._cancel_on_disconnect())

    async def _cancel_on_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if self._last_sent is None:
            self.cancel()

    async def _sending(self, message: Message) -> None:
        self._last_sent = message
        await self._send(message)
