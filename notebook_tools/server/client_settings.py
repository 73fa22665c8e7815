"""The JSON settings that connect each MCP client to a server. This module does not need the MCP SDK."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.store.project import STATE_NAME

Json = dict[str, Any]

FILES = {
    "claude-desktop": "claude_desktop_config.json (Settings, Developer, Edit Config)",
    "claude-code": ".mcp.json in the project",
    "cursor": ".cursor/mcp.json in the project",
    "vscode": ".vscode/mcp.json in the project",
}
"""Where each client keeps its settings."""
DEFAULT_CLIENT = "claude-code"


def speaks_http(client: str) -> bool:
    """Whether a client's settings can name a URL. Claude Desktop's can only name a command."""
    if client not in FILES:
        raise ToolError(f"There is no client {client!r}.{did_you_mean(str(client), FILES)} Use: {', '.join(FILES)}.")
    return client != "claude-desktop"


def for_command(client: str, name: str, words: Sequence[str], variables: Mapping[str, str] | None = None) -> Json:
    """Settings that run `notebook-tools serve` with `words` as its arguments.

    Python is named by its full path, since the client has a different PATH.
    """
    entry: Json = {"command": sys.executable, "args": ["-m", "notebook_tools", "serve", *words]}
    entry |= {"env": dict(variables)} if variables else {}
    return _settings_file(client, name, {"type": "stdio"} | entry if client == "vscode" else entry)


def for_url(client: str, name: str, url: str, authorization: str | None) -> Json:
    """Settings that connect to a running server."""
    entry: Json = {"url": url} if client == "cursor" else {"type": "http", "url": url}
    return _settings_file(
        client, name, entry | ({"headers": {"Authorization": authorization}} if authorization else {})
    )


def for_live_server(client: str, root: Path, url: str, authorization: str) -> Json:
    """Settings that connect to a notebook's server, through a relay command if the client needs one."""
    if speaks_http(client):
        return for_url(client, "notebook", url, authorization)
    return for_command(client, "notebook", ["--live", "--cwd", str(root)])


def variable(client: str, name: str) -> str:
    """How a client's file refers to an environment variable."""
    return f"${{{name}}}" if client == "claude-code" else f"${{env:{name}}}"


def live_server_of(root: Path) -> tuple[str, str] | None:
    """The URL and `Authorization` header of the project's most recently started notebook server, if any."""
    with suppress(OSError, ValueError, LookupError):  # there is none, or it is just stopping
        newest = max((root / STATE_NAME).glob("mcp-*.json"), key=lambda file: file.stat().st_mtime_ns)
        entry = json.loads(newest.read_text("utf-8"))["mcpServers"]["notebook"]
        return entry["url"], entry["headers"]["Authorization"]
    return None


def _settings_file(client: str, name: str, entry: Json) -> Json:
    return {"servers" if client == "vscode" else "mcpServers": {name: entry}}
