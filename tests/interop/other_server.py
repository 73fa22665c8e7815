"""Somebody else's MCP server: paged, with odd names and schemas, and able to die. It speaks only the handshake."""

import json
import os
import sys

TEXT = {"type": "string"}
TOOLS = [
    {
        "name": "files.search",
        "description": "Search.",
        "inputSchema": {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "type": "object",
            "properties": {"query": TEXT, "api_key": TEXT, "folder": {"type": "string", "default": None}},
            "required": ["query", "api_key"],
        },
        "annotations": {"readOnlyHint": True},
    },
    {"name": "files_search", "inputSchema": {"type": "object"}, "annotations": {"openWorldHint": False}},
    {"name": "x" * 100, "inputSchema": {"type": "object"}},
    {"name": "invalid", "inputSchema": {"type": "object", "properties": {"a": {"type": "text"}}}},
    *(
        {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        for name in ("pid", "die", "fail", "mixed")
    ),
]


def call(name, arguments):
    if name == "die":
        os._exit(1)
    if name == "mixed":
        image = {"type": "image", "data": "AAEC", "mimeType": "image/png"}
        return {"content": [image, {"type": "resource", "resource": {"uri": "note://1", "text": "A note."}}]}
    text = {"pid": str(os.getpid()), "fail": f"Bad key {os.environ.get('SERVICE_TOKEN')}."}.get(name)
    return {"content": [{"type": "text", "text": text or json.dumps([name, arguments])}], "isError": name == "fail"}


def answer(method, params):
    if method == "initialize":
        info = {"name": "other", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start if "--endless" in sys.argv else start + 3)} if start + 3 < len(TOOLS) else {}
        return {"result": {"tools": TOOLS[start : start + 3], **more}}
    if method == "tools/call":
        return {"result": call(params["name"], params.get("arguments"))}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            body = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
