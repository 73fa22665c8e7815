"""The OpenAPI document of `POST /tools/NAME`, from the stored schemas."""

from collections.abc import Iterable
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from notebook_tools.core.definition import Definition, JsonSchema
from notebook_tools.core.extras import DISTRIBUTION
from notebook_tools.core.schema import map_subschemas
from notebook_tools.server.plain_http import PREFIX

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_IMAGE = {"type": "object", "properties": {"mime_type": _TEXT, "data": _TEXT | {"contentEncoding": "base64"}}}
_DETAILS = {"code": _TEXT, "message": _TEXT, "fields": {"type": "object", "additionalProperties": _TEXT}}
_ERROR = {"type": "object", "properties": {"error": {"type": "object", "properties": _DETAILS}}, "required": ["error"]}


def document(definitions: Iterable[Definition], *, needs_token: bool) -> Json:
    """The OpenAPI document for these tools. It is version 3.1, whose schemas are JSON Schema."""
    schemas: dict[str, JsonSchema] = {"error": _ERROR}
    paths = {PREFIX + each.name: {"post": _operation(each, schemas)} for each in definitions}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Notebook Tools", "version": version(DISTRIBUTION)},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if needs_token else [],
    }


def _operation(tool: Definition, schemas: dict[str, JsonSchema]) -> Json:
    result = _embedded(tool.output_schema or {}, f"{tool.name}.result", schemas)
    members = {"result": result, "images": {"type": "array", "items": _IMAGE}}
    answer = {"type": "object", "properties": members, "required": ["result"]}
    failure = _content({"$ref": f"{_SCHEMAS}error"})
    failures = {
        str(status): {"description": HTTPStatus(status).phrase, **failure}
        for status in (400, 401, 403, 404, 413, 422, 429, 500, 503, 504)
    }
    return {
        "operationId": tool.name,
        "description": tool.description,
        "requestBody": {
            "required": bool(tool.parameters.get("required")),
            **_content(_embedded(tool.parameters, f"{tool.name}.arguments", schemas)),
        },
        "responses": {"200": {"description": "The tool's answer", **_content(answer)}, **failures},
    }


def _content(schema: JsonSchema) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _embedded(schema: JsonSchema, name: str, schemas: dict[str, JsonSchema]) -> JsonSchema:
    """A schema as the document can use it.

    A schema with local references is added to `schemas` under `name`, with those references rewritten to point there.
    """

    def moved(node: JsonSchema) -> JsonSchema:
        node = map_subschemas(node, moved)
        is_local = str(node.get("$ref")).startswith("#")
        return node | {"$ref": _SCHEMAS + name + node["$ref"][1:]} if is_local else node

    if (placed := moved(schema)) == schema:
        return schema
    schemas[name] = placed
    return {"$ref": _SCHEMAS + name}
