"""LangChain tools. Inside a LangGraph graph, approval is an interrupt in the form of LangChain's own."""

import sys
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import StructuredTool, ToolException
from pydantic import Field

from notebook_tools.core.results import ToolResult
from notebook_tools.interop.frameworks import Exported


class ExportedTool(StructuredTool):
    """The base class would take arguments named `config`, `run_manager` or `callbacks` for its own."""

    exported: Exported = Field(exclude=True, repr=False)

    def _run(self, /, **arguments: Any) -> Any:  # type: ignore[override]
        return _content(self.exported.invoke(arguments, self._approved(arguments), *_contexts()))

    async def _arun(self, /, **arguments: Any) -> Any:  # type: ignore[override]
        return _content(await self.exported.ainvoke(arguments, self._approved(arguments), *_contexts()))

    def _approved(self, arguments: dict[str, Any]) -> bool:
        """Ask for approval through a graph interrupt. Outside a graph, return False, so that the call path asks."""
        if not self.exported.asks or _graph_runtime() is None:
            return False
        from langgraph.types import interrupt

        request = {"name": self.name, "args": arguments, "description": f"Tool {self.name} needs approval."}
        review = {"action_name": self.name, "allowed_decisions": ["approve", "reject"]}
        match interrupt({"action_requests": [request], "review_configs": [review]}):
            case True | {"type": "approve"} | {"decisions": [{"type": "approve"}]}:
                return True
            case {"message": str(reason)} | {"decisions": [{"message": str(reason)}]}:
                raise ToolException(ToolResult.failed("DENIED", f"The call was not approved: {reason}").text)
        raise ToolException(ToolResult.failed("DENIED", "The call was not approved.").text)


def _graph_runtime() -> Any:
    try:
        return sys.modules["langgraph.runtime"].get_runtime()
    except (RuntimeError, KeyError):
        return None


def _contexts() -> list[Any]:
    return [getattr(_graph_runtime(), "context", None), ensure_config().get("configurable")]


def _content(result: ToolResult) -> Any:
    if not result.ok:
        raise ToolException(result.text)
    images = [{"type": "image", "base64": image.base64, "mime_type": image.mime_type} for image in result.images]
    return [{"type": "text", "text": result.text}, *images] if images else result.text


def native(tool: Exported) -> StructuredTool:
    """The LangChain tool for an exported tool."""

    async def coroutine(**arguments: Any) -> Any:
        return await made._arun(**arguments)

    made: ExportedTool = ExportedTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.schema,
        func=lambda **arguments: made._run(**arguments),
        coroutine=coroutine,
        handle_tool_error=True,
        exported=tool,
    )
    return made
