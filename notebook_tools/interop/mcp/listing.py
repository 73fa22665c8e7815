"""A tool as MCP lists it. Nothing here needs the SDK."""

from typing import Any

from notebook_tools.core.definition import Definition, JsonSchema, ToolPermission
from notebook_tools.core.schema import map_subschemas, resolve
from notebook_tools.interop.strict import noted

# Clients do not ask before calling a read-only tool, so a tool that reads personal data is not marked as one.
_HINTS: dict[str | None, dict[str, bool]] = {
    "read": {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True},
    "read_personal": {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": True},
    "write_or_delete": {"readOnlyHint": False, "destructiveHint": True},
    "send_external": {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True},
    "execute_code": {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True},
    None: {},  # the protocol then assumes the worst
}


def listing(definition: Definition) -> dict[str, Any]:
    """The tool's entry in `tools/list`. It shares the definition's schemas."""
    spec = definition.spec
    hints = _HINTS[spec.action]
    if spec.permissions:
        hints = {"openWorldHint": ToolPermission.NETWORK in spec.permissions} | hints
    entry: dict[str, Any] = {
        "name": definition.name,
        "description": definition.description,
        "inputSchema": definition.parameters,
        "annotations": hints,
    }
    if schema := output_schema(definition)[0]:
        entry["outputSchema"] = schema
    return entry


def output_schema(definition: Definition) -> tuple[JsonSchema | None, bool]:
    """The schema of the tool's structured content, and whether that is the value wrapped as `{"result": value}`.

    The handshake revisions allow only objects. Wrapping in every revision gives all clients the same list.
    """
    schema = definition.output_schema
    if not schema or schema.get("type") == "null":
        return None, False
    schema = _loosened(schema)
    if "$ref" in schema:
        schema = resolve(schema, schema.pop("$ref")) | schema
    if schema.get("type") == "object":
        return schema, False
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {"type": "object", "properties": {"result": schema}, "required": ["result"], **definitions}, True


def _loosened(schema: JsonSchema) -> JsonSchema:
    """The schema without formats and patterns, on which clients differ: some reject a datetime with no time zone."""
    schema = map_subschemas(schema, _loosened)
    schema.pop("pattern", None)
    schema.pop("propertyNames", None)  # it describes keys as they were before they became text
    if "format" in schema:
        schema["description"] = noted(schema.get("description", ""), {"format": schema.pop("format")})
    return schema
