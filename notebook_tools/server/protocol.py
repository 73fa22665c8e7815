"""The MCP server: the SDK's low-level `Server` over the served tools, for any transport and protocol revision."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import InitializationOptions, NotificationOptions, Server, ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from notebook_tools.core.extras import DISTRIBUTION
from notebook_tools.server.calls import Calls
from notebook_tools.server.progress import reporting
from notebook_tools.server.served_tools import ServedTools, ToolListing
from notebook_tools.tools.toolset import no_such_tool

NAME = "notebook-tools"
POLL = 0.5
"""Seconds between checks for changes to the tools and their files. Each request also triggers a check."""

Context = ServerRequestContext[Any]


class ToolServer(Server[Any]):
    """Lists the served tools, runs their calls, and tells clients when the list changes."""

    def __init__(self, served: ServedTools, calls: Calls) -> None:
        self.served, self.calls = served, calls
        self._changes = InMemorySubscriptionBus()
        self.listening = ListenHandler(self._changes)
        super().__init__(
            NAME,
            version=version(DISTRIBUTION),
            get_tool_input_schema=self._input_schema,
            on_subscriptions_listen=self.listening,
        )
        # These return dicts: the SDK validates each result itself, so a pydantic model would be built twice.
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._keep_informed)
        self.middleware.clear()  # it only makes spans, and `Monitor` already makes one for each call

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """Tell handshake clients that the list can change. The HTTP transport gives no way to pass that in."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Watch for changes to the tools while the block runs. On exit, finish or stop the remaining calls."""
        async with asyncio.TaskGroup() as tasks:

            def follow(earlier: ToolListing) -> None:
                self.calls.keep_only(self.served.offer.tools)
                if (self.served.offer.listed, self.served.offer.access) != (earlier.listed, earlier.access):
                    tasks.create_task(self._changes.publish(ToolsListChanged()))

            self.served.listeners.append(follow)
            watch = tasks.create_task(self._watch())
            try:
                yield
            finally:
                self.served.listeners.pop()
                watch.cancel()
                with anyio.CancelScope(shield=True):
                    await self.calls.close()

    async def _watch(self) -> None:
        """Notice changes while no request comes."""
        while True:
            await asyncio.sleep(POLL)
            await self.served.current()
            self.calls.run_periodic_checks()

    def _input_schema(self, name: str) -> dict[str, Any] | None:
        """A tool's input schema if it maps arguments to headers; else None, to spare the SDK walking it."""
        tool = self.served.offer.tools.get(name)
        schema = None if tool is None else tool.definition.parameters
        return schema if "x-mcp-header" in str(schema) else None

    async def _list(self, context: Context, params: types.PaginatedRequestParams) -> dict[str, Any]:
        """Answer `tools/list` with a single page, since many clients never ask for a second."""
        if params.cursor:
            raise MCPError(types.INVALID_PARAMS, "This server gives no cursors. List again without one.")
        offer = await self.served.current()
        return {"tools": offer.listed_for_caller(), "ttlMs": 0, "cacheScope": "private", "resultType": "complete"}

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> dict[str, Any]:
        headers = {} if context.request is None else context.request.headers
        if (context.meta or {}).get("progress_token") is None:
            return await self.call_tool(params, headers)
        async with reporting(context.session.report_progress):
            return await self.call_tool(params, headers)

    async def call_tool(self, params: types.CallToolRequestParams, headers: Mapping[str, str]) -> dict[str, Any]:
        """The result of `tools/call`. `headers` are those of its HTTP request, if it came in one."""
        offer, meta = await self.served.current(), params.meta or {}
        if (tool := offer.find(params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, no_such_tool(params.name, offer.permitted()))
        return await self.calls.answer(tool, params.arguments, meta if "traceparent" in meta else headers)

    @contextmanager
    def list_changes(self) -> Iterator[asyncio.Event]:
        """An event that is set whenever the list changes."""
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda _: changed.set())
        try:
            yield changed
        finally:
            unsubscribe()

    async def _keep_informed(self, context: Context, params: types.NotificationParams) -> None:
        """Notify a handshake client, which does not subscribe, of changes to the list until it disconnects."""
        with self.list_changes() as changed:
            while await changed.wait():
                changed.clear()
                await context.session.send_tool_list_changed()
