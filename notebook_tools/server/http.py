"""The life cycle of an HTTP server: it binds its port, warms up, serves, and drains."""

import asyncio
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FrameType

import uvicorn

from notebook_tools.core.errors import ToolError
from notebook_tools.server.endpoint import Endpoint
from notebook_tools.server.plain_http import error_response
from notebook_tools.server.protocol import ToolServer
from notebook_tools.server.readiness import about_replicas, warm_up
from notebook_tools.server.routes import Routes

NOTICE = 5.0
"""Seconds to keep serving after SIGTERM while reporting "not ready", if a load balancer has probed recently."""
PATIENCE = 20.0
"""Seconds after `NOTICE` in which reading calls and queued calls may still finish."""

_RECENT_PROBE = 60  # seconds


class HttpServer(uvicorn.Server):
    """A uvicorn server that binds its port when it is created, and serves in `run_bound`."""

    def __init__(self, server: ToolServer, endpoint: Endpoint, origins: Sequence[str] = ()) -> None:
        self.routes, self._served, self._calls = Routes(server, endpoint, origins), server.served, server.calls
        self._socket = _listen(endpoint)
        self.endpoint = replace(endpoint, port=self._socket.getsockname()[1])
        self._stop_at: float | None = None
        # Keep idle connections longer than clients do, or a client could send a call into one that is closing.
        options = uvicorn.Config(
            self.routes,
            log_config=None,
            access_log=False,
            ws="none",
            lifespan="off",
            timeout_keep_alive=120,
            proxy_headers=False,
            server_header=False,
        )
        super().__init__(options)

    async def run_bound(self) -> None:
        """Serve until `should_exit` is set or, on the main thread, a signal comes."""
        with self._socket:
            async with self.routes.mcp.running():
                await self.serve([self._socket])

    async def run_as_service(self, tell: Callable[[str], None], *, is_replica: bool) -> None:
        """Like `run_bound`, but report "not ready" until the tools have loaded.

        Raises `ToolError` if `is_replica` is set and a tool keeps state.
        """
        self.routes.status = "starting"
        warming = asyncio.create_task(self._warm_up(tell, is_replica))
        try:
            await self.run_bound()
        finally:
            warming.cancel()
        if warming.done() and not warming.cancelled():
            warming.result()

    async def _warm_up(self, tell: Callable[[str], None], is_replica: bool) -> None:
        if self.routes.auth.provider is not None:
            with suppress(ConnectionError):  # already logged; the first token will trigger another attempt
                await self.routes.auth.provider.fetch_keys()
        stateful = await warm_up(self._served, self._calls, partial(self._set_status, "failed"))
        if is_replica and stateful:
            self.should_exit = True
            raise ToolError(
                f"Each replica would keep its own state in memory for {', '.join(stateful)}. "
                "Keep that state in a database, or leave those tools out with --exclude and serve them from one server."
            )
        self._set_status("ready")
        tell("\n".join(["The tools have loaded.", *about_replicas(self._served.offer, stateful)]))

    def _set_status(self, status: str) -> None:
        self.routes.status = "stopping" if self.routes.status == "stopping" else status

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The first SIGTERM drains. A second, or an interrupt, waits only for the calls that may be writing."""
        if sig == signal.SIGTERM and self._stop_at is None:
            now = time.monotonic()
            is_probed = now - self.routes.last_probe < _RECENT_PROBE
            self._stop_at = now + NOTICE if is_probed else now
            self.routes.status = "stopping"
            return
        self._stop_at = -PATIENCE  # so that both waiting periods are already over
        if sig != signal.SIGTERM:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or (self._stop_at is not None and time.monotonic() >= self._stop_at)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Shut down, and meanwhile end the open requests, since uvicorn waits for all of them."""
        self.routes.status = "stopping"
        ending = asyncio.create_task(self._end_requests())
        try:
            await super().shutdown(sockets)
        finally:
            ending.cancel()

    async def _end_requests(self) -> None:
        stopping = error_response("BUSY", "The server is stopping.")
        while self._stop_at is not None and time.monotonic() < self._stop_at + PATIENCE:
            for exchange in [each for each in self.routes.open if each.is_endless]:
                exchange.cancel(stopping)
            await asyncio.sleep(0.05)
        await self._calls.close()
        await asyncio.sleep(0.1)  # for the last answers to go out
        for exchange in self.routes.open:
            exchange.cancel(stopping)
        await asyncio.sleep(1)
        self.force_exit = True  # whatever is left is a client that does not finish its request


def _listen(endpoint: Endpoint) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        listener = socket.create_server((endpoint.host, endpoint.port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise ToolError(f"Cannot listen at {endpoint.url}: {reason}. Choose another port or address.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
