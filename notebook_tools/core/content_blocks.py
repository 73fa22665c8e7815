"""MCP's content blocks and results, as a server sends them and as a tool that was written for its SDK returns them."""

import base64
import json
from typing import Any

from notebook_tools.core.images import Image

_SDKS = ("mcp", "mcp_types", "fastmcp")
_BLOCKS = ("TextContent", "ImageContent", "AudioContent", "ResourceLink", "EmbeddedResource", "Image", "Audio", "File")
_RESULTS = ("CallToolResult", "ToolResult")


def is_block(kind: Any) -> bool:
    """Whether this is the class of a content block, or of a helper that makes one."""
    return _is_the_sdks(kind) and kind.__name__ in _BLOCKS


def is_result(kind: Any) -> bool:
    """Whether this is the class of a whole result."""
    return _is_the_sdks(kind) and kind.__name__ in _RESULTS


def _is_the_sdks(kind: Any) -> bool:
    return isinstance(kind, type) and kind.__module__.partition(".")[0] in _SDKS


def block_text(block: Any, images: list[Image]) -> str | None:
    """What a model reads for a block. A picture is added to `images`. None for sound and other binary data."""
    block = block.to_image_content() if hasattr(block, "to_image_content") else block
    match getattr(block, "type", None):
        case "text":
            return str(block.text)
        case "image":
            images.append(Image(base64.b64decode(block.data), block.mime_type))
            return f"[image {len(images)}]"
        case "resource_link":
            return f"[resource {json.dumps(block.name, ensure_ascii=False)}: {block.uri}]"
        case "resource":
            return getattr(block.resource, "text", None)
    return None
