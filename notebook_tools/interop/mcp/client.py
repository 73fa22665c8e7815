"""Another server's tools as ordinary tools."""

import asyncio
import hashlib
import os
import re
import shlex
import shutil
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from notebook_tools.core.content_blocks import block_text
from notebook_tools.core.definition import JsonSchema, Spec
from notebook_tools.core.errors import DefinitionError, DomainError
from notebook_tools.core.extras import require
from notebook_tools.core.masking import mask
from notebook_tools.core.results import Image, ToolResult, success
from notebook_tools.core.schema import inline
from notebook_tools.tools.classes import from_executor
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset

if TYPE_CHECKING:
    from mcp import Client, types

    from notebook_tools.interop.mcp.connection import Connection

_MOST_PAGES = 10_000
_NOT_PUBLISHED = (
    "An MCP server's tools run there, so they cannot be published. To give them to the project's agents, declare the "
    "server under [mcp_servers.NAME] in tools.toml."
)
_coded = re.compile(r"([A-Z][A-Z0-9_]{2,}): (.*)", re.DOTALL).fullmatch


class McpTool(Tool):
    """A tool of an MCP server. `remote_name` is its name there."""

    is_draft = False
    remote_name: str

    def call(self, /, **kwargs: Any) -> Any:
        """The tool's structured content, or else its text."""
        return super().call(**kwargs).value

    async def acall(self, /, **kwargs: Any) -> Any:
        """As `call`."""
        return (await super().acall(**kwargs)).value

    def publish(self, *_: Any, **__: Any) -> NoReturn:
        """Refused: there is no code here to store."""
        raise DefinitionError(_NOT_PUBLISHED)


class McpToolset(Toolset):
    """The tools of one server. It stays connected until it is closed, or until none of its tools is left in use."""

    def __init__(self, tools: Sequence[McpTool], link: "_Link") -> None:
        super().__init__(tools)
        self._link = link

    def close(self) -> None:
        """Disconnect, and stop the server if it was started for this."""
        self._link.connection.close()

    def publish(self, *_: Any, **__: Any) -> NoReturn:
        """Refused: there is no code here to store."""
        raise DefinitionError(_NOT_PUBLISHED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Link:
    """What the tools hold of a connection. Its own thread holds the connection too, so that cannot be collected."""

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        weakref.finalize(self, connection.close)


def from_mcp(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    token: str | None = None,
    headers: Mapping[str, str] | None = None,
    prefix: str = "",
    connect_timeout: float = 60,
) -> McpToolset:
    """Connect to a server and list all of its tools.

    Args:
        server: An HTTP URL, or the command that starts a stdio server: a list of words, or a line to split into them.
        env: Variables for that command. Of this process's own, it gets only `PATH`, `HOME` and the like.
        token: A bearer token for the URL.
        prefix: Goes before each tool's name, to keep two servers' tools apart.
        connect_timeout: The seconds that connecting may take, and then listing.
    """
    require("mcp", "mcp")
    from notebook_tools.interop.mcp.connection import Address, Connection, ConnectionFailed

    if isinstance(server, str) and re.match(r"https?://", server, re.IGNORECASE):
        address = Address(
            server, headers={**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
        )
    else:
        address = Address(command=_words(server), env=env or {}, cwd=None if cwd is None else os.fspath(cwd))
    if (env or cwd) if address.url else (token or headers):
        raise DefinitionError("from_mcp takes env and cwd with a command, and token and headers with a URL.")
    link = _Link(Connection(address, connect_timeout))
    try:
        listed = link.connection.submit(lambda client: asyncio.wait_for(_list(client), connect_timeout)).result()
    except BaseException as error:
        link.connection.close()
        if isinstance(error, ConnectionFailed) or not isinstance(error, Exception):
            raise
        reason = mask(str(error) or "it did not answer in time", link.connection.secrets)
        raise ConnectionFailed(f"The MCP server {address.label} did not list its tools: {reason}") from None
    return McpToolset(_tools(listed, prefix, link), link)


def _words(command: Any) -> list[str]:
    if isinstance(command, str | os.PathLike):
        line = os.fspath(command)
        try:
            command = [line] if shutil.which(line) else shlex.split(line, posix=os.name != "nt")
        except ValueError:
            command = []
    if not command or not isinstance(command, list | tuple):
        raise DefinitionError('from_mcp needs a URL, or a command such as ["python", "server.py"].')
    return [str(word) for word in command]


async def _list(client: "Client") -> "list[types.Tool]":
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursors[-1])
        tools |= {tool.name: tool for tool in page.tools}
        if not page.next_cursor:
            break
        if page.next_cursor in cursors or len(cursors) == _MOST_PAGES:
            raise ValueError("its pages never end")
        cursors.append(page.next_cursor)
    return list(tools.values())


def _tools(listed: "list[types.Tool]", prefix: str, link: _Link) -> list[McpTool]:
    taken = {prefix + remote.name for remote in listed}
    tools = []
    for remote in listed:
        name = _local_name(prefix + remote.name, taken)
        taken.add(name)
        try:
            tools.append(_tool(remote, name, link))
        except DefinitionError as error:
            warnings.warn(f"A tool of the MCP server {link.connection.label} is left out. {error}", stacklevel=4)
    return tools


def _local_name(name: str, taken: set[str]) -> str:
    """MCP allows longer names than providers do, and more characters."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if 0 < len(plain) <= 64 and (plain == name or plain not in taken):
        return plain
    return f"{plain[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _tool(remote: "types.Tool", name: str, link: _Link) -> McpTool:
    schema, wrapped = _value_schema(remote.output_schema)
    properties = remote.input_schema.get("properties") or {}
    # A default of null is often only a way to say "optional", and the server would refuse null itself.
    optional = {key for key, part in properties.items() if isinstance(part, dict) and part.get("default", 0) is None}
    optional -= set(remote.input_schema.get("required") or ())

    async def forward(**arguments: Any) -> ToolResult:
        from mcp import MCPError

        from notebook_tools.interop.mcp.connection import ConnectionFailed

        sent = {key: _as_json(value) for key, value in arguments.items() if value is not None or key not in optional}
        secrets = link.connection.secrets
        try:
            reply = await asyncio.wrap_future(
                link.connection.submit(lambda client: client.call_tool(remote.name, sent))
            )
        except (MCPError, ConnectionFailed) as error:
            raise DomainError("EXECUTION_FAILED", mask(str(error), secrets)) from None
        return _result(reply, wrapped, secrets)

    spec = Spec(description=remote.description or remote.title or "", action=_action(remote.annotations))
    name, implementation, spec, origin = from_executor(name, remote.input_schema | {"type": "object"}, forward, spec)
    implementation.output_schema = schema
    tool = McpTool.create(name, implementation, spec, origin)
    tool.remote_name = remote.name
    return tool


def _action(hints: "types.ToolAnnotations | None") -> str | None:
    """A tool that says it changes something is sensitive. One that says nothing declares no family."""
    if hints is None or (hints.read_only_hint is None and hints.destructive_hint is None):
        return None
    if hints.read_only_hint:
        return "read"
    return "send_external" if hints.open_world_hint else "write_or_delete"


def _value_schema(schema: JsonSchema | None) -> tuple[JsonSchema | None, bool]:
    """The schema of a call's value, and whether the server wraps that value as `{"result": value}`."""
    if not schema:
        return None, False
    wrapped = list(schema.get("properties") or ()) == ["result"] and schema.get("required") == ["result"]
    try:
        value, definitions = inline(schema["properties"]["result"] if wrapped else schema, schema)
    except (LookupError, ValueError, AttributeError):
        return None, wrapped
    return value | ({"$defs": definitions} if definitions else {}) or None, wrapped


def _as_json(value: Any) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr) else to_jsonable_python(value)


def _result(reply: "types.CallToolResult", wrapped: bool, secrets: list[str]) -> ToolResult:
    images: list[Image] = []
    text = "\n".join(_text(block, images) for block in reply.content)
    if reply.is_error:
        coded = _coded(text)
        code, message = coded.groups() if coded else ("EXECUTION_FAILED", text or "The tool failed.")
        raise DomainError(code, mask(message, secrets))
    value = reply.structured_content
    if value is None:
        return success(ToolResult(text, text, images), secrets)
    if wrapped and isinstance(value, dict):
        value = value.get("result")
    return success(ToolResult(text or success(value, ()).text, value, images), secrets)


def _text(block: "types.ContentBlock", images: list[Image]) -> str:
    if (text := block_text(block, images)) is not None:
        return text
    if block.type == "resource":
        return f"[resource {block.resource.uri}, not shown]"
    return f"[{block.type}, not shown]"
