"""The routes of an HTTP server. All check the Origin header, and all but two need a token."""

import math
import time
from collections.abc import Sequence

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from notebook_tools.core.identity import call_identity, current_identity
from notebook_tools.server.auth import METADATA_PATH, Authenticator
from notebook_tools.server.endpoint import PATH, Endpoint
from notebook_tools.server.exchange import MAX_BYTES, Exchange
from notebook_tools.server.mcp_http import McpOverHttp
from notebook_tools.server.monitoring import Metrics
from notebook_tools.server.openapi import document
from notebook_tools.server.plain_http import PREFIX, call_tool, error_response, json_response
from notebook_tools.server.protocol import ToolServer

_LOCAL = ("127.0.0.1", "localhost", "[::1]")


class Routes:
    """The ASGI application.

    Attributes:
        status: `starting`, `failed`, `ready` or `stopping`, as `/healthz` gives it.
        last_probe: When `/healthz` was last asked, by the monotonic clock.
        open: The exchanges that are under way.
    """

    def __init__(self, server: ToolServer, endpoint: Endpoint, origins: Sequence[str]) -> None:
        self._served, self._calls, self._endpoint = server.served, server.calls, endpoint
        self.mcp, self.auth = McpOverHttp(server), Authenticator(endpoint)
        self.status, self.last_probe, self.open = "ready", -math.inf, set[Exchange]()
        self._metrics = server.calls.monitor.metrics = Metrics()
        self._metrics.running.set_function(lambda: server.calls.running)
        hosts = [host + port for host in (*_LOCAL, endpoint.url_host) for port in ("", ":*")]
        local = [f"http://{host}" for host in hosts] if endpoint.is_loopback else []
        settings = TransportSecuritySettings(
            allowed_hosts=hosts,
            allowed_origins=[*local, *(origin.rstrip("/") for origin in origins)],
            # A DNS-rebinding page has no token, and a proxy sends its own host name.
            validate_host=not endpoint.needs_token,
        )
        self._security = TransportSecurityMiddleware(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send, self._is_stopping)
        self.open.add(exchange)
        try:
            if (response := await self._early_response(exchange)) is not None:
                await exchange.run(response)
            elif scope["path"] == PATH:
                await self.mcp.answer(exchange)
            else:
                exchange.cancel_if_client_leaves()
                await exchange.run(lambda *asgi: self._respond(exchange, *asgi))
        except ConnectionError:
            pass  # there is nobody left to answer
        finally:
            self.open.discard(exchange)

    def _is_stopping(self) -> bool:
        return self.status == "stopping"

    async def _early_response(self, exchange: Exchange) -> Response | None:
        """Answer a public route, or refuse the request. Returns None once it is authenticated and its body is read."""
        request, path = exchange.request, exchange.request.scope["path"]
        if refusal := await self._security.validate_request(request):
            return refusal
        if path == "/healthz":
            self.last_probe = time.monotonic()
            return json_response({"status": self.status}, 200 if self.status == "ready" else 503)
        if path in (METADATA_PATH, METADATA_PATH + PATH):
            return self.auth.metadata(request)
        if isinstance(identity := await self.auth.identify(request), Response):
            return identity
        call_identity.set(identity)
        if not await exchange.read_body():
            return error_response("TOO_LARGE", f"A request may have at most {MAX_BYTES:,} bytes.")
        return None

    async def _respond(self, exchange: Exchange, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._response(exchange.request, exchange.body))(scope, receive, send)

    async def _response(self, request: Request, body: bytes) -> Response:
        path = request.scope["path"]
        if path.startswith(PREFIX):
            method = "POST"
        elif path in ("/openapi.json", "/metrics"):
            method = "GET"
        else:
            return error_response(
                "NOT_FOUND", f"The routes are {PATH}, {PREFIX}NAME, /openapi.json, /healthz and /metrics."
            )
        if request.method != method:
            response = error_response("WRONG_METHOD", f"Use {method}.")
            response.headers["Allow"] = method
            return response
        if method == "POST":
            return await call_tool(request, body, self._served, self._calls)
        offer = await self._served.current()
        if path == "/openapi.json":
            tools = (offer.tools[entry["name"]].definition for entry in offer.listed_for_caller())
            return json_response(document(tools, needs_token=self._endpoint.needs_token))
        hidden = offer.tools.keys() - offer.permitted().keys() if current_identity() else ()
        return Response(self._metrics.text(hidden), media_type=CONTENT_TYPE_PLAIN_0_0_4)
