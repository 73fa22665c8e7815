"""Pydantic AI tools. A call that needs approval ends the run with `DeferredToolRequests`."""

from typing import Any

from pydantic_ai import BinaryContent, ModelRetry, RunContext, Tool
from pydantic_ai.exceptions import ToolFailed

from notebook_tools.interop.frameworks import Exported


def native(tool: Exported) -> Tool[Any]:
    """The Pydantic AI tool for an exported tool."""

    async def run(context: RunContext[Any], /, **arguments: Any) -> Any:
        result = await tool.ainvoke(arguments, context.tool_call_approved, context.deps)
        if result.error is not None:
            raise (ModelRetry if result.error.code == "INVALID_ARGUMENTS" else ToolFailed)(result.text)
        images = [BinaryContent(image.data, media_type=image.mime_type) for image in result.images]
        return [result.text, *images] if images else result.text

    # Left unset, `strict` is guessed, and the guess is wrong for tuples and untyped values.
    return Tool.from_schema(
        run, tool.name, tool.description, tool.schema, takes_ctx=True, strict=tool.strict, requires_approval=tool.asks
    )
