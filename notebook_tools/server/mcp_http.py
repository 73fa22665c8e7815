"""Stateless MCP over HTTP, so that any replica can answer any request.

The protocol revisions that begin with a handshake need a session to cancel a call, and to hear that the list of tools
has changed. Their clients therefore get a session id, but no server has to remember it.
"""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

from mcp import MCPError, types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import BaseModel, StrictInt, ValidationError
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp

from notebook_tools.core.identity import current_identity
from notebook_tools.server.exchange import MAX_BYTES, Exchange
from notebook_tools.server.plain_http import json_response
from notebook_tools.server.protocol import ToolServer

_SESSION = "mcp-session-id"
_LIST_CHANGED = b'event: message\ndata: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'
_KEEP_ALIVE = 15  # seconds


class _CallRequest(BaseModel):
    jsonrpc: Literal["2.0"]
    id: StrictInt | str
    method: Literal["tools/call"]
    params: types.CallToolRequestParams


class McpOverHttp:
    """Answers MCP requests: with plain JSON, which is quicker, or with a stream if the client wants progress."""

    def __init__(self, server: ToolServer) -> None:
        self._server = server
        self._plain, self._streaming = (
            StreamableHTTPSessionManager(
                server, json_response=is_plain, stateless=True, max_request_body_size=MAX_BYTES
            )
            for is_plain in (True, False)
        )
        self._in_sessions: dict[Exchange, tuple[str, Any]] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._server.watching(), self._plain.run(), self._streaming.run():
            yield

    async def answer(self, exchange: Exchange) -> None:
        headers, method = exchange.request.headers, exchange.request.method
        wants_progress = b'"progressToken"' in exchange.body and "text/event-stream" in headers.get("accept", "")
        manager = self._streaming if wants_progress else self._plain
        if headers.get("mcp-protocol-version") not in (None, *HANDSHAKE_PROTOCOL_VERSIONS):
            exchange.is_endless = headers.get("mcp-method") == "subscriptions/listen"
            exchange.cancel_if_client_leaves()  # in the handshake revisions, a lost connection cancels nothing
            await exchange.run(manager.handle_request)
        elif _SESSION not in headers:
            exchange.more_headers.append((_SESSION.encode(), secrets.token_hex(16).encode()))
            await exchange.run(manager.handle_request)
        elif method == "GET":
            exchange.is_endless = True
            await exchange.run(StreamingResponse(self._list_changes(), media_type="text/event-stream"))
        elif method == "DELETE":
            await exchange.run(Response(status_code=405, headers={"Allow": "GET, POST"}))  # there is nothing to end
        else:
            await self._in_session(exchange, (headers[_SESSION], current_identity().get("sub")), manager)

    async def _in_session(
        self, exchange: Exchange, session: tuple[str, Any], manager: StreamableHTTPSessionManager
    ) -> None:
        """Answer a request that has a session id. A cancellation notice cancels its request in that session."""
        if b"cancelled" in exchange.body and _body_field(exchange, "method") == "notifications/cancelled":
            number = _body_field(exchange, "params", "requestId")
            for other in [each for each, owner in self._in_sessions.items() if owner == session]:
                if number is not None and _body_field(other, "id") == number:
                    error = {"code": -32800, "message": "The request was cancelled."}
                    other.cancel(json_response({"jsonrpc": "2.0", "id": number, "error": error}))
        self._in_sessions[exchange] = session
        try:
            await exchange.run(self._plain_call(exchange) or manager.handle_request)
        finally:
            del self._in_sessions[exchange]

    def _plain_call(self, exchange: Exchange) -> ASGIApp | None:
        """An ASGI app that answers an ordinary `tools/call` directly, or None for any other request.

        The SDK would set up a whole connection for the call, which takes twice as long.
        """
        headers = exchange.request.headers
        if b'"progressToken"' in exchange.body or not headers.get("content-type", "").startswith("application/json"):
            return None
        try:
            request = _CallRequest.model_validate_json(exchange.body)
        except ValidationError:
            return None

        async def respond(*asgi: Any) -> None:
            try:
                result = await self._server.call_tool(request.params, headers)
                body = {"result": {key: value for key, value in result.items() if key != "resultType"}}
            except MCPError as error:
                body = {"error": {"code": error.code, "message": error.message}}
            await json_response({"jsonrpc": "2.0", "id": request.id, **body})(*asgi)

        return respond

    async def _list_changes(self) -> AsyncIterator[bytes]:
        with self._server.list_changes() as changed:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _KEEP_ALIVE)
                event = _LIST_CHANGED if changed.is_set() else b": still here\n\n"
                changed.clear()
                yield event


def _body_field(exchange: Exchange, *keys: str) -> Any:
    """The value under `keys` in the request's JSON body, or None."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        value = json.loads(exchange.body)
        for key in keys:
            value = value[key]
        return value
    return None
