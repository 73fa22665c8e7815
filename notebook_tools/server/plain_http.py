"""`POST /tools/NAME`: a tool for programs that do not speak MCP."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from notebook_tools.server.calls import Calls
from notebook_tools.server.served_tools import ServedTools
from notebook_tools.tools.toolset import no_such_tool

PREFIX = "/tools/"
STATUSES = {
    "UNAUTHENTICATED": 401,
    "DENIED": 403,
    "NOT_FOUND": 404,
    "UNKNOWN_TOOL": 404,
    "WRONG_METHOD": 405,
    "TOO_LARGE": 413,
    "INVALID_ARGUMENTS": 422,
    "RATE_LIMITED": 429,
    "EXECUTION_FAILED": 500,
    "INVALID_RESULT": 500,
    "MISSING_INJECTED": 500,
    "BUSY": 503,
    "TIMEOUT": 504,
}
"""The HTTP status of each error code. Any other code is a tool's own refusal of a valid request, and gets 400."""


async def call_tool(request: Request, body: bytes, served: ServedTools, calls: Calls) -> Response:
    """Answer `POST /tools/NAME`. The body is read as JSON whatever its content type, so `curl -d` is enough."""
    name, offer = request.scope["path"].removeprefix(PREFIX), await served.current()
    if (tool := offer.find(name)) is None:
        return error_response("UNKNOWN_TOOL", no_such_tool(name, offer.permitted()))
    try:
        arguments = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        return error_response("INVALID_ARGUMENTS", "The body is not UTF-8. Send the arguments as a JSON object.")
    result = await calls.result_of(tool, arguments, request.headers, wants_value=True)
    if error := result.error:
        return error_response(error.code, error.message, error.fields)
    images = [{"mime_type": image.mime_type, "data": image.base64} for image in result.images]
    return json_response({"result": result.value} | ({"images": images} if images else {}))


def json_response(content: Any, status: int = 200) -> Response:
    """A JSON response. NaN and infinity, which JSON lacks, become null."""
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def error_response(code: str, message: str, fields: Mapping[str, str] | None = None) -> Response:
    """An error response, in the JSON form that every route uses."""
    error = {"code": code, "message": message} | ({"fields": dict(fields)} if fields else {})
    response = json_response({"error": error}, STATUSES.get(code, 400))
    if code in ("BUSY", "RATE_LIMITED"):
        response.headers["Retry-After"] = "1"
    return response
