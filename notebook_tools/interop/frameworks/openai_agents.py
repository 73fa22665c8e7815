"""OpenAI Agents tools. A call that needs approval becomes one of the run's `interruptions`."""

from typing import Any

from agents import FunctionTool, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from notebook_tools.interop.frameworks import Exported


def native(tool: Exported) -> FunctionTool:
    """The OpenAI Agents tool for an exported tool."""

    async def run(context: object, arguments: str) -> Any:
        approved = isinstance(context, ToolContext) and context.is_tool_approved(tool.name, context.tool_call_id)
        result = await tool.ainvoke(arguments, bool(approved), getattr(context, "context", None))
        images = [ToolOutputImage(image_url=image.data_url) for image in result.images]
        return [ToolOutputText(text=result.text), *images] if images else result.text

    return FunctionTool(
        tool.name, tool.description, tool.schema, run, strict_json_schema=tool.strict, needs_approval=tool.asks
    )
