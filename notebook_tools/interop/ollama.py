"""Schemas for Ollama, whose client keeps only the type, items, choices and description of each parameter."""

from typing import Any

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.schema import resolve
from notebook_tools.interop.strict import noted, types_of

_KEPT = ("type", "items", "enum", "description", "title")


def ollama_schema(schema: JsonSchema) -> JsonSchema:
    """The same schema, with each parameter's types in one list, and what would be dropped told in its description."""
    return schema | {"properties": {name: _parameter(part, schema) for name, part in schema["properties"].items()}}


def _parameter(part: JsonSchema, root: JsonSchema) -> JsonSchema:
    part = _dereferenced(part, root)
    union = "anyOf" if "anyOf" in part else "oneOf"
    if union in part and "type" not in part:
        part = _merged([_dereferenced(branch, root) for branch in part.pop(union)]) | part
    if kinds := types_of(part):
        part["type"] = kinds[0] if len(kinds) == 1 else kinds
    dropped = {key: value for key, value in part.items() if key not in _KEPT and value is not None}
    return part | ({"description": noted(part.get("description", ""), dropped)} if dropped else {})


def _dereferenced(part: Any, root: JsonSchema) -> JsonSchema:
    """A copy of the schema with its `$ref` resolved, and `const` rewritten as an `enum` of one value."""
    part = dict(part) if isinstance(part, dict) else {}
    if "$ref" in part:
        part = resolve(root, part.pop("$ref")) | part
    if "const" in part:
        part["enum"] = [part.pop("const")]
    return part  # type: ignore[no-any-return]


def _merged(branches: list[JsonSchema]) -> JsonSchema:
    """A union as one schema with a list of types."""
    if not all(map(types_of, branches)):
        return {"anyOf": branches}
    kinds = list(dict.fromkeys(kind for branch in branches for kind in types_of(branch)))
    values = [branch for branch in branches if branch.get("type") != "null"]
    if len(values) != 1:
        return {"type": kinds} | ({} if all(branch.keys() == {"type"} for branch in values) else {"anyOf": branches})
    merged = values[0] | {"type": kinds}
    return merged | ({"enum": [*merged["enum"], None]} if "enum" in merged and len(branches) > 1 else {})
