"""Repairing a server's responses, since the SDK rejects a whole message if one part of it is invalid."""

import base64
import binascii
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, Self

from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import TypeAdapter, ValidationError

Json = dict[str, Any]

received: ContextVar[list[Json]] = ContextVar("received")
"""Receives the result of each request made in this context, as the server sent it."""

_block: TypeAdapter[Any] = TypeAdapter(types.ContentBlock)


async def repair_results(message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
    """Client middleware that passes the SDK only the parts of a result that it needs, in a valid form."""
    result = await send(message)
    received.get([]).append(result)
    if message.method == "tools/list":
        tools = [
            {"name": tool["name"], "inputSchema": {"type": "object", "properties": _with_headers(tool)}}
            for tool in listed_in(result)
        ]
        return result | {"tools": tools, "nextCursor": None}
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        blocks = result.get("content") or []
        content = [_readable(block) for block in (blocks if isinstance(blocks, list) else [blocks])]
        kept = {key: value for key, value in result.items() if key == "resultType"}
        return kept | {"content": content, "isError": bool(result.get("isError"))}
    return result


def listed_in(page: Json) -> list[Json]:
    """The entries of a page of tools that have a name."""
    tools = page["tools"] if isinstance(page.get("tools"), list) else []
    return [tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str)]


def _with_headers(tool: Json) -> Json:
    """The parameters that the SDK is to repeat in a request's headers."""
    with suppress(AttributeError, LookupError, TypeError):
        return {name: part for name, part in tool["inputSchema"]["properties"].items() if "x-mcp-header" in str(part)}
    return {}


def _readable(block: Any) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    fields = block if isinstance(block, dict) else {}
    plain = {key: value for key, value in fields.items() if key not in ("annotations", "_meta")}
    with suppress(ValidationError, binascii.Error, ValueError):
        if _block.validate_python(plain).type == plain.get("type"):
            base64.b64decode(plain.get("data", ""))
            return plain
    text = fields.get("text")
    return {"type": "text", "text": text if isinstance(text, str) else f"[{fields.get('type', 'content')}, not shown]"}


@asynccontextmanager
async def answering_every_request(transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[tuple[Any, Any]]:
    """Wrap a transport so that a malformed response still ends its request. The SDK would drop it, and wait."""
    async with transport as (reading, writing):
        yield _RepairingStream(reading), writing


class _RepairingStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __anext__(self) -> Any:
        item = await anext(self._stream)
        return (_response_in(item) or item) if isinstance(item, ValidationError) else item

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stream.__aexit__(*error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _response_in(error: ValidationError) -> SessionMessage | None:
    """Recover the response that failed validation, or make an error response for its request.

    A response also fails as a request, for its missing `method`, and that error's input is the whole message.
    """
    wholes = (fault["input"] for fault in error.errors() if fault["type"] == "missing" and "method" in fault["loc"])
    message = next(wholes, None)
    if not isinstance(message, dict) or type(message.get("id")) not in (int, str):
        return None
    if isinstance(result := message.get("result"), dict) and not message.get("error"):
        return SessionMessage(types.JSONRPCResponse(jsonrpc="2.0", id=message["id"], result=result))
    said = f"The server's answer was malformed: {str(message.get('error') or result)[:2000]}"
    failure = types.ErrorData(code=types.PARSE_ERROR, message=said)
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=message["id"], error=failure))
