"""Relaying another server's tools, for a client that can only start a command."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from notebook_tools.core.errors import ToolError
from notebook_tools.interop.mcp.client import McpToolset, from_mcp
from notebook_tools.server.calls import Calls
from notebook_tools.server.in_kernel import InKernel, ToolThread
from notebook_tools.server.served_tools import logger
from notebook_tools.tools.tool import Tool

_POLL_INTERVAL = 2  # seconds


class Relayed:
    """Another server as the source of this server's tools. While it is unreachable, there are no tools.

    Args:
        find: Returns its current URL and `Authorization` header, which change when a kernel restarts; or None.
    """

    def __init__(self, find: Callable[[], tuple[str, str | None] | None]) -> None:
        self._find = find
        self._address: object = None
        self._tools: McpToolset | None = None
        self._problem = ""

    def stamp(self) -> object:
        return time.monotonic() // _POLL_INTERVAL

    def tools(self) -> list[Tool]:
        address = self._find()
        if self._tools is not None and address == self._address:
            with suppress(ToolError):
                self._tools = self._tools.listed_again()
                return list(self._tools)
        if self._tools is not None:
            self._tools.close()
        self._tools, self._address = None, address
        try:
            if address is None:
                raise ToolError("No notebook of this project is serving. Run `toolset.serve()` in one.")
            headers = {"Authorization": address[1] or "none"}  # so that no sign-in is tried
            self._tools, self._problem = from_mcp(address[0], headers=headers, connect_timeout=5), ""
        except ToolError as error:
            if str(error) != self._problem:
                logger.warning("%s", error)
            self._problem = str(error)
        return list(self._tools or ())


def relayed_calls() -> Calls:
    """The `Calls` of a relay. It applies the usual turns, and leaves further limits to the other server."""
    return Calls(partial(InKernel, injected=None, thread=ToolThread(), notebook=None))
