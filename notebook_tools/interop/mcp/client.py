"""Another server's tools as ordinary tools."""

import asyncio
import os
import re
import shlex
import shutil
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pydantic_core import from_json, to_json

from notebook_tools.core.content_blocks import block_text
from notebook_tools.core.definition import LONGEST_NAME, JsonSchema, Spec, shortened_name
from notebook_tools.core.errors import DefinitionError, DomainError
from notebook_tools.core.extras import require
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.masking import mask
from notebook_tools.core.results import Image, ToolResult, success
from notebook_tools.core.schema import inline
from notebook_tools.core.signature import SignatureInputs
from notebook_tools.interop.mcp.schemas import RemoteInputs, as_json
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset

if TYPE_CHECKING:
    from mcp import Client, types

    from notebook_tools.interop.mcp.connection import Connection

Json = dict[str, Any]

_MAX_PAGES = 10_000
_NOT_PUBLISHED = (
    "An MCP server's tools run there, so they cannot be published. To give them to the project's agents, declare the "
    "server under [mcp_servers.NAME] in tools.toml."
)
_match_coded_error = re.compile(r"([A-Z][A-Z0-9_]{2,}): (.*)", re.DOTALL).fullmatch


class McpTool(Tool):
    """A tool of an MCP server. `remote_name` is its name there."""

    is_draft = False
    remote_name: str
    _listing: Json

    def call(self, /, **kwargs: Any) -> Any:
        """The tool's structured content, or else its text."""
        return super().call(**kwargs).value

    async def acall(self, /, **kwargs: Any) -> Any:
        """The async form of `call`."""
        return (await super().acall(**kwargs)).value

    def publish(self, *_: Any, **__: Any) -> NoReturn:
        """Raise `DefinitionError`: there is no code here to store."""
        raise DefinitionError(_NOT_PUBLISHED)


class McpToolset(Toolset):
    """The tools of one server. It stays connected until it is closed, or until none of its tools is left in use."""

    def __init__(self, handle: "_ConnectionHandle", earlier: Iterable[McpTool] = ()) -> None:
        super().__init__(handle.tools(earlier))
        self._handle = handle

    def listed_again(self) -> "McpToolset":
        """The server's current tools, over the same connection. An unchanged tool is the same object."""
        return McpToolset(self._handle, [tool for tool in self if isinstance(tool, McpTool)])

    def close(self) -> None:
        """Disconnect, and stop the server if `from_mcp` started it."""
        self._handle.connection.close()

    def publish(self, *_: Any, **__: Any) -> NoReturn:
        """Raise `DefinitionError`: there is no code here to store."""
        raise DefinitionError(_NOT_PUBLISHED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _ConnectionHandle:
    """The tools' reference to a connection, which closes it once they have all been garbage collected.

    The connection cannot do that itself, since its own thread keeps it alive.
    """

    def __init__(self, connection: "Connection", prefix: str, connect_timeout: float, call_timeout: float) -> None:
        self.connection, self._prefix = connection, prefix
        self._connect_timeout, self._call_timeout = connect_timeout, call_timeout
        weakref.finalize(self, connection.close)

    def tools(self, earlier: Iterable[McpTool]) -> list[McpTool]:
        """List the server's tools. One that cannot be used is left out, with a warning."""
        from notebook_tools.interop.mcp.connection import ConnectionFailed

        connection = self.connection
        try:
            listed, problems = connection.submit(partial(_list_tools, seconds=self._connect_timeout)).result()
        except ConnectionFailed:
            raise
        except Exception as error:
            reason = mask(str(error) or "it did not answer in time", connection.secrets)
            raise ConnectionFailed(f"The MCP server {connection.label} did not list its tools: {reason}") from None
        taken, known, tools = {self._prefix + name for name in listed}, {each.name: each for each in earlier}, []
        for remote in listed.values():
            taken.add(name := _local_name(self._prefix + remote["name"], taken))
            try:
                tools.append(
                    known[name] if name in known and known[name]._listing == remote else self._tool(remote, name)
                )
            except (DefinitionError, RecursionError) as error:
                problems.append(f"Its tool {remote['name']!r} is left out. {error}")
        for problem in problems:
            warnings.warn(mask(f"The MCP server {connection.label}: {problem}", connection.secrets), stacklevel=5)
        return tools

    def _tool(self, remote: Json, name: str) -> McpTool:
        schema, wrapped = _value_schema(remote.get("outputSchema"))

        async def forward(**arguments: Any) -> ToolResult:
            made = tool_ref()
            seconds = max(self._call_timeout, (made and made.timeout) or 0)
            reply, structured = await self._call(remote["name"], as_json(arguments), seconds)
            return _result(reply, structured, wrapped, self.connection.secrets)

        implementation = Implementation.of(forward)
        implementation.inputs = RemoteInputs(remote.get("inputSchema"), SignatureInputs(forward))
        implementation.output_schema = schema
        description = next((text for key in ("description", "title") if isinstance(text := remote.get(key), str)), "")
        spec = Spec(description=description, action=_action(remote.get("annotations")))
        tool = McpTool.create(name, implementation, spec, Origin("executor", forward, "forward"))
        tool.remote_name, tool._listing, tool_ref = remote["name"], remote, weakref.ref(tool)
        return tool

    async def _call(self, name: str, arguments: Json, seconds: float) -> "tuple[types.CallToolResult, Any]":
        from mcp import MCPError, RequestTimeoutError

        from notebook_tools.interop.mcp.connection import ConnectionFailed
        from notebook_tools.interop.mcp.repairs import received

        async def call(client: "Client") -> "tuple[types.CallToolResult, Any]":
            received.set(results := list[Json]())
            return await client.call_tool(name, arguments, seconds), results[-1].get("structuredContent")

        try:
            return await asyncio.wrap_future(self.connection.submit(call))
        except RequestTimeoutError:
            message = f"The server did not answer within {seconds:g} s. The call may or may not have run."
            raise DomainError("TIMEOUT", message) from None
        except (MCPError, ConnectionFailed) as error:
            raise DomainError("EXECUTION_FAILED", mask(str(error), self.connection.secrets)) from None


def from_mcp(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    token: str | None = None,
    headers: Mapping[str, str] | None = None,
    prefix: str = "",
    connect_timeout: float = 60,
    call_timeout: float = 300,
) -> McpToolset:
    """Connect to a server and list all of its tools. `McpOptions` describes the keywords."""
    require("mcp", "mcp")
    from notebook_tools.interop.mcp.connection import Address, Connection

    if isinstance(server, str) and re.match(r"https?://", server, re.IGNORECASE):
        address = Address(
            server, headers={**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
        )
    else:
        address = Address(command=_words(server), env=env or {}, cwd=None if cwd is None else os.fspath(cwd))
    if (env or cwd) if address.url else (token or headers):
        raise DefinitionError("from_mcp takes env and cwd with a command, and token and headers with a URL.")
    handle = _ConnectionHandle(Connection(address, connect_timeout), prefix, connect_timeout, call_timeout)
    try:
        return McpToolset(handle)
    except BaseException:
        handle.connection.close()
        raise


def _words(command: Any) -> list[str]:
    if isinstance(command, str | os.PathLike):
        line = os.fspath(command)
        try:
            command = [line] if shutil.which(line) else split_command(line, is_windows=os.name == "nt")
        except ValueError:
            command = []
    if not command or not isinstance(command, list | tuple):
        raise DefinitionError('from_mcp needs a URL, or a command such as ["python", "server.py"].')
    return [str(word) for word in command]


def split_command(line: str, *, is_windows: bool) -> list[str]:
    """The words of a command line. On Windows a backslash is part of a path, and only double quotes group."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if is_windows:
        words.escape, words.quotes = "", '"'
    return list(words)


async def _list_tools(client: "Client", seconds: float) -> tuple[dict[str, Json], list[str]]:
    """The tools by name, and what kept any others from being listed."""
    from mcp import MCPError

    from notebook_tools.interop.mcp.repairs import listed_in, received

    tools: dict[str, Json] = {}
    cursors: list[str | None] = [None]
    problems: list[str] = []
    received.set(pages := list[Json]())
    try:
        async with asyncio.timeout(seconds):
            while client.server_capabilities.tools is not None:
                await client.list_tools(cursor=cursors[-1])
                named = listed_in(pages[-1])
                tools |= {tool["name"]: tool for tool in named}
                if len(named) < len(pages[-1].get("tools") or ()):
                    problems.append("A tool with no name is left out.")
                if (cursor := pages[-1].get("nextCursor")) is None:
                    break
                if str(cursor) in cursors or len(cursors) == _MAX_PAGES:
                    raise ValueError("its pages never end")
                cursors.append(str(cursor))
    except (MCPError, ValueError, TimeoutError) as error:
        if len(cursors) == 1:
            raise
        if cursors[-1]:  # some servers mean the end by an empty cursor, and then fail or start again
            problems.append(f"Its list may lack some tools, since {error or 'it did not answer in time'}.")
    return tools, problems


def _local_name(name: str, taken: set[str]) -> str:
    """A name that providers accept for a remote tool. MCP allows longer names, and more characters."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if 0 < len(plain) <= LONGEST_NAME and (plain == name or plain not in taken):
        return plain
    return shortened_name(plain, name)


def _action(hints: object) -> str:
    """The action family for a tool's hints. A missing hint has MCP's default: not read-only, and open-world."""
    given = hints if isinstance(hints, dict) else {}
    if given.get("readOnlyHint") is True:
        return "read"
    return "write_or_delete" if given.get("openWorldHint") is False else "send_external"


def _value_schema(schema: Any) -> tuple[JsonSchema | None, bool]:
    """The schema of a call's value, and whether the server wraps that value as `{"result": value}`."""
    wrapped = False
    try:
        wrapped = list(schema.get("properties") or ()) == ["result"] and schema.get("required") == ["result"]
        value, definitions = inline(schema["properties"]["result"] if wrapped else schema, schema)
    except (LookupError, ValueError, AttributeError, TypeError):
        return None, wrapped
    return value | ({"$defs": definitions} if definitions else {}) or None, wrapped


def _result(reply: "types.CallToolResult", structured: Any, wrapped: bool, secrets: list[str]) -> ToolResult:
    images: list[Image] = []
    texts = [_text(block, images) for block in reply.content]
    value = structured.get("result", structured) if wrapped and isinstance(structured, dict) else structured
    if structured is not None and not (_repeats(texts, value) or _repeats(texts, structured)):
        texts.append(value if isinstance(value, str) else to_json(value).decode())
    text = "\n".join(texts)
    if reply.is_error:
        coded = _match_coded_error(text)
        code, message = coded.groups() if coded else ("EXECUTION_FAILED", text or "The tool failed.")
        raise DomainError(code, mask(message, secrets))
    return success(ToolResult(text, text if structured is None else value, images), secrets)


def _repeats(texts: list[str], value: Any) -> bool:
    """Whether the text blocks already hold the value: in one block, or in one block for each of its items."""

    def says(text: str, item: Any) -> bool:
        with suppress(ValueError):
            return bool(text == item or from_json(text) == item)
        return False

    only = next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value
    is_itemised = isinstance(only, list) and len(only) == len(texts) > 0 and all(map(says, texts, only))
    return is_itemised or any(says(text, value) or says(text, only) for text in texts)


def _text(block: "types.ContentBlock", images: list[Image]) -> str:
    if (text := block_text(block, images)) is not None:
        return text
    if block.type == "resource":
        return f"[resource {block.resource.uri}, not shown]"
    return f"[{block.type}, not shown]"
