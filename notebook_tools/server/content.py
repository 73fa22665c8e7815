"""Converting a tool's result to the body of an MCP response."""

from collections.abc import Callable
from typing import Any

from notebook_tools.core.arguments import refuse
from notebook_tools.core.definition import Definition, JsonSchema
from notebook_tools.core.repair import Problems
from notebook_tools.core.results import ToolResult
from notebook_tools.interop.mcp.listing import output_schema

_PLAIN = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,), "object": (dict,)}


class ResultFormatter:
    """Checks one tool's results against its output schema, and formats them for MCP.

    Nothing makes a function keep to its return annotation, and a client throws away a result that does not match the
    listed schema. Such a result is sent as an error that has the whole text, which is not checked.
    """

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self._schema, self._wrapped = output_schema(definition)
        self.is_structured = self._schema is not None
        self._plain = _plain_types(definition.output_schema or {})
        self._find_problems: Callable[[Any], Problems] | None = None

    def checked(self, result: ToolResult) -> ToolResult:
        """The result, or an `INVALID_RESULT` error if it does not match the output schema."""
        if result.error is not None or self._schema is None or type(result.value) in self._plain:
            return result
        if not (mismatch := self._schema_mismatch(self._structured(result))):
            return result
        message = f"The tool ran to its end, but its result does not fit its declared type: {mismatch}. It gave:"
        failed = ToolResult.failed("INVALID_RESULT", f"{message}\n{result.text}")
        return ToolResult(failed.text, None, result.images, failed.error)

    def _structured(self, result: ToolResult) -> Any:
        return {"result": result.value} if self._wrapped else result.value

    def present(self, result: ToolResult) -> dict[str, Any]:
        """The body of a `tools/call` response, for a result that has been checked."""
        structured = {"structuredContent": self._structured(result)} if result.ok and self.is_structured else {}
        content = [{"type": "text", "text": result.text}]
        content += [{"type": "image", "data": image.base64, "mimeType": image.mime_type} for image in result.images]
        return {"content": content, "isError": result.error is not None, "resultType": "complete", **structured}

    def _schema_mismatch(self, content: Any) -> str:
        from notebook_tools.core.checking import checker

        self._find_problems = self._find_problems or checker(self._schema or {})
        problems = self._find_problems(content)
        return refuse(problems).message.partition("\n")[0].removesuffix(".") if problems else ""


def _plain_types(schema: JsonSchema) -> tuple[type, ...]:
    """The Python types whose values always match the schema, so that common results need no validator."""
    says_more = schema.keys() - {"type", "description", "additionalProperties"}
    if says_more or schema.get("additionalProperties", True) is not True:
        return ()
    return _PLAIN.get(str(schema.get("type")), ())
