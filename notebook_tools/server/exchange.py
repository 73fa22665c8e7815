"""One HTTP request and its response, which can be cancelled and still end properly."""

import asyncio
from collections.abc import Callable

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from notebook_tools.core.arguments import MAX_SIZE

MAX_BYTES = 2 * MAX_SIZE
"""The largest body of any request."""

_QUICK = 0.02
"""Seconds. Only a request that takes longer is watched for a lost client, which costs a fifth of a small call."""


class Exchange:
    """One HTTP request and its response. The body is read once, then replayed to the application that answers.

    Args:
        is_closing: Returns whether to send `Connection: close`.

    Attributes:
        is_endless: The response is a stream of notifications, which a stopping server does not wait for.
    """

    def __init__(self, scope: Scope, receive: Receive, send: Send, is_closing: Callable[[], bool]) -> None:
        self.request, self.body, self.is_endless = Request(scope), b"", False
        self.more_headers: list[tuple[bytes, bytes]] = []
        self._receive, self._send, self._is_closing = receive, send, is_closing
        self._cancel_scope, self._is_body_due = anyio.CancelScope(), True
        self._last_sent: Message | None = None
        self._instead: Response | None = None
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None

    async def read_body(self) -> bool:
        """Read the body, and return whether it is within the size limit.

        Raises `ConnectionError` if the client disconnects first.
        """
        parts, size, more = [], 0, True
        while more and max(size, int(self.request.headers.get("content-length", 0))) <= MAX_BYTES:
            if (message := await self._receive())["type"] == "http.disconnect":
                raise ConnectionError
            parts.append(message.get("body", b""))
            size, more = size + len(parts[-1]), message.get("more_body", False)
        self.body = b"".join(parts)
        return not more and size <= MAX_BYTES

    def cancel(self, instead: Response | None = None) -> None:
        """Cancel the request. `instead` is sent if no response has begun."""
        self._instead = instead
        self._cancel_scope.cancel()

    def cancel_if_client_leaves(self) -> None:
        """Cancel the request if the client disconnects."""
        self._watch = asyncio.get_running_loop().call_later(_QUICK, self._start_watching)

    async def run(self, app: ASGIApp) -> None:
        """Let `app` answer the request, and complete the response if `app` is cancelled."""
        try:
            with self._cancel_scope:
                await app(self.request.scope, self._receiving, self._sending)
        finally:
            if self._watch is not None:
                self._watch.cancel()
        last = self._last_sent
        if last is None:
            await (self._instead or Response(status_code=499))(self.request.scope, self._receive, self._sending)
        elif last["type"] == "http.response.start" or last.get("more_body"):
            await self._send({"type": "http.response.body"})

    async def _receiving(self) -> Message:
        if not self._is_body_due:
            return await self._receive()
        self._is_body_due = False
        return {"type": "http.request", "body": self.body}

    def _start_watching(self) -> None:
        self._watch = asyncio.create_task(self._cancel_on_disconnect())

    async def _cancel_on_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if self._last_sent is None:
            self.cancel()

    async def _sending(self, message: Message) -> None:
        if self._last_sent is None:
            closing = [(b"connection", b"close")] if self._is_closing() else []
            if more := self.more_headers + closing:
                message = {**message, "headers": [*message["headers"], *more]}
        self._last_sent = message
        await self._send(message)
