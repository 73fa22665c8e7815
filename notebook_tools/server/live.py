"""`Toolset.serve`: the live tools over HTTP, from a thread of this process.

A saved notebook keeps whatever a cell shows, so the token is never shown. A file that git ignores holds it.
"""

import asyncio
import atexit
import html
import json
import os
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from notebook_tools.core.errors import ToolError
from notebook_tools.core.extras import require
from notebook_tools.core.loops import running_loop
from notebook_tools.core.masking import MASK
from notebook_tools.core.run_position import running_shell
from notebook_tools.server.calls import Calls
from notebook_tools.server.client_settings import DEFAULT_CLIENT, for_live_server
from notebook_tools.server.endpoint import Endpoint
from notebook_tools.server.in_kernel import InKernel, ToolThread
from notebook_tools.server.served_tools import ServedTools
from notebook_tools.store.project import project_root, state_dir
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset

if TYPE_CHECKING:
    from notebook_tools.server.http import HttpServer

_running: "list[LiveServer]" = []


class _Secret(str):
    """Text that a cell's output does not show, even inside a dict."""

    def __repr__(self) -> str:
        return repr(MASK)


class _ToolsetSource:
    """A toolset as the source of a server's tools.

    Re-running a cell changes a tool in place, which the catalogue reports to `note`.
    """

    def __init__(self, tools: Toolset) -> None:
        self._tools, self._changes = tools, 0

    def note(self, tool: Tool) -> None:
        if tool in self._tools:
            self._changes += 1

    def stamp(self) -> object:
        return self._changes

    def tools(self) -> Toolset:
        return self._tools


class LiveServer:
    """A running server. Shown in a notebook, it says how to connect.

    Attributes:
        url: Where it listens.
        token: What clients must send as a bearer token. Its repr is masked.
        config_file: A file that holds `config` while the server runs. Only this user can read it.
    """

    def __init__(self, http: "HttpServer", source: _ToolsetSource, tool_thread: ToolThread) -> None:
        self._http, self._source, self._cell, self._tool_thread = http, source, _current_cell(), tool_thread
        self.url, self.token = http.endpoint.url, _Secret(http.endpoint.token)
        self.config_file: Path | None = None
        self._root = project_root()
        self._thread = threading.Thread(target=self._run, name="notebook-tools-mcp", daemon=True)
        self._unsubscribe = catalogue.subscribe(source.note)
        _running.append(self)
        self._thread.start()
        while self._thread.is_alive() and not http.started:
            time.sleep(0.005)
        if not http.started:
            self.stop()
            raise ToolError("The MCP server did not start. The log above says why.")
        self.config_file = _write_private(f"mcp-{http.endpoint.port}.json", json.dumps(self.config, indent=2) + "\n")

    @property
    def config(self) -> dict[str, Any]:
        """The JSON that most MCP clients take, with the token."""
        return self.config_for(DEFAULT_CLIENT)

    def config_for(self, client: str) -> dict[str, Any]:
        """The JSON for `claude-desktop`, `claude-code`, `cursor` or `vscode`."""
        return for_live_server(client, self._root, self.url, _Secret(f"Bearer {self.token}"))

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Stop serving, and free the port. A call that has begun runs to its end, unless it is an async read."""
        if self not in _running:
            return
        _running.remove(self)
        self._unsubscribe()
        self._http.should_exit = True
        self._thread.join(10)
        if self.config_file is not None:
            self.config_file.unlink(missing_ok=True)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(self._http.run_bound())
        self._tool_thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _summary(self) -> list[tuple[str, str]]:
        """The lines to display, each as a label and a text to copy."""
        if not self.running:
            return [("This MCP server has stopped", self.url)]
        count = len(self._source.tools())
        lines = [(f"Serving {count} tool{'s' * (count != 1)} over MCP at", self.url)]
        if self.config_file is not None:
            place = self.config_file.relative_to(self.config_file.parents[1]).as_posix()
            lines.append(("Client settings and token", place))
        return [
            *lines,
            ("For one client", "notebook-tools serve --live --print-config claude-desktop|claude-code|cursor|vscode"),
            ("From Python", "Toolset.from_mcp(server.url, token=server.token)"),
            ("To stop it", "server.stop()"),
        ]

    def __repr__(self) -> str:
        return "\n".join(f"{label}: {text}" for label, text in self._summary())

    def _repr_html_(self) -> str:
        rows = (f"<div>{html.escape(label)}: <code>{html.escape(text)}</code></div>" for label, text in self._summary())
        return f'<div style="line-height:1.8">{"".join(rows)}</div>'


def serve(
    tools: Toolset,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    token: str | None = None,
    origins: Sequence[str] = (),
    injected: Mapping[str, Any] | None = None,
) -> LiveServer:
    """Start serving, and return at once.

    It takes over the port and token of a server that an earlier run of this cell started, or that has this `port`.
    `ServeOptions` describes the keywords.
    """
    require("mcp", "mcp")
    from notebook_tools.server.http import HttpServer
    from notebook_tools.server.protocol import ToolServer

    for tool in tools:
        tool.definition.offered()
    tools.check_injected(injected)
    endpoint = Endpoint(host, port, secrets.token_urlsafe(32) if token is None else token)
    if earlier := _to_replace(port):
        endpoint = Endpoint(host, port or earlier._http.endpoint.port, token or earlier.token)
        earlier.stop()
    source = _ToolsetSource(tools)
    thread = ToolThread()
    calls = Calls(partial(InKernel, injected=injected, thread=thread, notebook=running_loop()), is_live=True)
    allowed = [origins] if isinstance(origins, str) else origins
    return LiveServer(HttpServer(ToolServer(ServedTools(source), calls), endpoint, allowed), source, thread)


def _to_replace(port: int) -> LiveServer | None:
    """The running server that uses this port, or else one that an earlier run of this cell started."""
    cell, run = _current_cell()
    on_this_port = (server for server in _running if server._http.endpoint.port == port)
    from_this_cell = (server for server in _running if cell and server._cell[0] == cell and server._cell[1] != run)
    return next(on_this_port, None) or next(from_this_cell, None)


def _current_cell() -> tuple[str | None, str | None]:
    """The id of the notebook cell that is running, where the front end sends one, and the id of this run of it."""
    shell = running_shell()
    request = shell.get_parent() if shell is not None and hasattr(shell, "get_parent") else {}
    return request.get("metadata", {}).get("cellId"), request.get("header", {}).get("msg_id")


def _write_private(name: str, text: str) -> Path | None:
    """Write a file in the state folder that only this user can read. Returns None if the project is read-only."""
    try:
        path = state_dir(project_root()) / name
        path.unlink(missing_ok=True)
        with open(path, "x", encoding="utf-8", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
            file.write(text)
    except OSError:
        return None
    return path


@atexit.register
def _stop_all() -> None:
    for server in list(_running):
        server.stop()
