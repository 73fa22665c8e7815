"""Rewriting a schema for a provider's strict mode, in which the model can write only what the schema allows.

No valid call may be lost. A constraint that strict mode lacks moves into the description, and each call is still
checked against it. A shape that strict mode lacks is a problem, reported by its parameter.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.schema import resolve, walk


@dataclass(frozen=True)
class Dialect:
    """One provider's strict mode.

    Attributes:
        keywords: The constraints that it enforces.
        all_required: Every property must be sent, so an optional one becomes nullable.
        sized: The limits in `_size_problems` apply.
    """

    keywords: frozenset[str]
    formats: frozenset[str]
    all_required: bool = False
    recursion: bool = False
    sized: bool = False


_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
OPENAI = Dialect(frozenset({"pattern", *_BOUNDS}), _FORMATS, all_required=True, recursion=True, sized=True)
ANTHROPIC = Dialect(frozenset({"pattern", "default"}), _FORMATS | {"uri"})

_SHAPE = {"type", "enum", "const", "description", "properties", "required", "additionalProperties", "items"}
_SHAPE |= {"prefixItems", "anyOf", "oneOf", "$ref", "$defs"}
_NOISE = {"title", "$schema", "$id", "$comment", "discriminator"}
_COMPOSED = ("allOf", "if", "dependentSchemas", "$dynamicRef")
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum", "const")
_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_is_advanced_pattern = re.compile(r"\(\?(?!:)|\\[1-9bB]").search


def strict_schema(schema: JsonSchema, dialect: Dialect) -> tuple[JsonSchema, list[str]]:
    """The schema in strict form, and what strict mode cannot express. With any such problem the schema is useless."""
    rewriter = _StrictRewriter(schema, dialect)
    if "anyOf" in schema or "oneOf" in schema:
        rewriter.refuse("", "are a choice between several forms. List them as optional parameters")
    strict = rewriter.rewrite({k: v for k, v in schema.items() if k not in ("anyOf", "oneOf")}, "")
    if rewriter.definitions:
        strict["$defs"] = rewriter.definitions
    return strict, rewriter.problems + (_size_problems(strict) if dialect.sized else [])


class _StrictRewriter:
    def __init__(self, root: JsonSchema, dialect: Dialect) -> None:
        self._root, self._dialect = root, dialect
        self.definitions: JsonSchema = {}
        self.problems: list[str] = []

    def refuse(self, path: str, reason: str) -> JsonSchema:
        self.problems.append(f"{f'parameter {path!r}' if path else 'the arguments'} {reason}.")
        return {}

    def rewrite(self, node: Any, path: str) -> JsonSchema:
        if not isinstance(node, dict) or not node.keys() & {"type", "enum", "const", "anyOf", "oneOf", "$ref", "allOf"}:
            return self.refuse(path, "takes any value. Give it a type")
        if keyword := next((keyword for keyword in _COMPOSED if keyword in node), None):
            return self.refuse(path, f"uses {keyword}. Describe it as one plain type")
        if "prefixItems" in node:
            node = self._as_list(node, path)
        strict = self._shape(node, path)
        loose = {key: value for key, value in node.items() if key not in _SHAPE and key not in _NOISE}
        strict |= {key: loose.pop(key) for key in list(loose) if self._enforces(key, loose[key])}
        if "default" in loose and loose["default"] is None:
            del loose["default"]  # null, which can always be sent, says the same
        if description := noted(node.get("description", ""), loose):
            strict["description"] = description
        if "$ref" in strict and len(strict) > 1:  # a reference may have nothing beside it
            strict["anyOf"] = [{"$ref": strict.pop("$ref")}]
        return strict

    def _enforces(self, keyword: str, value: Any) -> bool:
        if keyword == "format":
            return value in self._dialect.formats
        if keyword == "pattern" and _is_advanced_pattern(value):
            return False
        return keyword in self._dialect.keywords or (keyword == "minItems" and value <= 1)

    def _shape(self, node: JsonSchema, path: str) -> JsonSchema:
        if "$ref" in node:
            return self._reference(node["$ref"], path)
        if branches := node.get("anyOf") or node.get("oneOf"):
            if "properties" in node:
                return self.refuse(path, "mixes fields with a choice of forms. Describe it as one or the other")
            inherited = {"type": node["type"]} if "type" in node else {}
            return {"anyOf": [self.rewrite(inherited | b if isinstance(b, dict) else b, path) for b in branches]}
        if "enum" in node or "const" in node:
            return self._choices(node["enum"] if "enum" in node else [node["const"]], path)
        strict = {"type": node["type"]}
        if "object" in types_of(node):
            strict |= self._object(node, path)
        if "array" in types_of(node):
            strict["items"] = self.rewrite(node.get("items"), f"{path}[]")
        return strict

    def _reference(self, reference: str, path: str) -> JsonSchema:
        if not self._dialect.recursion:  # a definition has references only where its types are recursive
            return self.refuse(path, "is recursive. Give it a fixed depth")
        name = reference.rpartition("/")[2]
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = self.rewrite(resolve(self._root, reference), path)
        return {"$ref": f"#/$defs/{name}"}

    def _choices(self, choices: list[Any], path: str) -> JsonSchema:
        by_type: dict[str, list[Any]] = {}
        for choice in choices:
            if type(choice) not in _JSON_TYPES:
                return self.refuse(path, "has lists or objects among its choices. Give the choices names")
            by_type.setdefault(_JSON_TYPES[type(choice)], []).append(choice)
        branches = [
            {"type": kind} if kind == "null" else {"type": kind, "enum": some} for kind, some in by_type.items()
        ]
        return branches[0] if len(branches) == 1 else {"anyOf": branches}

    def _as_list(self, node: JsonSchema, path: str) -> JsonSchema:
        """Rewrite a tuple as a list of fixed length, which works only if its items all have one type."""
        node = dict(node)
        items = node.pop("prefixItems")
        rest = node.get("items", True)
        if rest is False:
            node["maxItems"] = len(items)
        elif node.get("maxItems", len(items) + 1) > len(items):
            items = [*items, rest]
        if any(item != items[0] for item in items):
            self.refuse(path, "is a tuple of different types. Use a model with a named field for each")
        return node | {"items": items[0] if items else {"type": "null"}}

    def _object(self, node: JsonSchema, path: str) -> JsonSchema:
        others = node.get("additionalProperties", None if node.get("properties") or not path else True)
        if others not in (None, False) or "patternProperties" in node:
            return self.refuse(path, "can have any keys. Use a model with named fields, or a list of such models")
        required = node.get("required", [])
        properties = {}
        for name, part in node.get("properties", {}).items():
            inner = f"{path}.{name}" if path else name
            properties[name] = self.rewrite(part, inner)
            if self._dialect.all_required and name not in required and properties[name]:
                properties[name] = self._omissible(properties[name], "default" in part, inner)
        required = list(properties) if self._dialect.all_required else required
        return {"properties": properties, "required": required, "additionalProperties": False}

    def _omissible(self, strict: JsonSchema, states_default: bool, path: str) -> JsonSchema:
        """Let null stand for leaving the property out, which is how a call reads it."""
        if any("null" in types_of(branch) for branch in strict.get("anyOf", [strict])):
            if not states_default:
                self.refuse(
                    path, "may be null or left out, and only null could be sent. Give it a default in JSON form"
                )
            return strict
        description = {"description": strict.pop("description")} if "description" in strict else {}
        branches = strict["anyOf"] if strict.keys() == {"anyOf"} else [strict]
        return {"anyOf": [*branches, {"type": "null"}], **description}


def with_plain_root(schema: JsonSchema) -> JsonSchema:
    """The schema without `anyOf` and the like at its root, which providers refuse.

    The fields of all the alternatives become properties, and the removed keywords go into the description.
    """
    if schema.keys().isdisjoint(_NOT_AT_THE_ROOT):
        return schema
    plain = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    own, required = schema.get("properties", {}), list(schema.get("required", ()))
    forms: dict[str, list[Any]] = {}
    for keyword in ("allOf", "anyOf", "oneOf"):
        for branch in (with_plain_root(each) for each in schema.get(keyword, ()) if isinstance(each, dict)):
            required += branch.get("required", ()) if keyword == "allOf" else ()
            for name, part in branch.get("properties", {}).items():
                forms[name] = [*(each for each in forms.get(name, ()) if each != part), part]
    merged = {name: parts[0] if len(parts) == 1 else {"anyOf": parts} for name, parts in forms.items()}
    rules = {key: value for key, value in schema.items() if key in _NOT_AT_THE_ROOT}
    plain |= {"properties": merged | {name: part for name, part in own.items() if part or name not in merged}}
    plain |= {"required": list(dict.fromkeys(required))} if required else {}
    return plain | {"description": noted(schema.get("description", "The arguments must also fit this."), rules)}


def types_of(schema: JsonSchema) -> list[str]:
    """The JSON types that a schema names itself, or that its choices have."""
    named = schema.get("type")
    if named is None:
        choices = schema.get("enum", [schema["const"]] if "const" in schema else [])
        return list(dict.fromkeys(_JSON_TYPES[type(choice)] for choice in choices if type(choice) in _JSON_TYPES))
    return [named] if isinstance(named, str) else list(named)


def noted(description: str, keywords: JsonSchema) -> str:
    """The description with `keywords` appended, to tell the model of constraints that its provider would drop."""
    if not keywords:
        return description
    notes = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keywords.items())
    return f"{description} ({notes})" if description else notes


def _size_problems(schema: JsonSchema) -> list[str]:
    text = str(schema)
    if len(text) < 3000 and text.count("properties") <= 10:  # too short to pass any limit
        return []
    parts = {f"parameter {name!r}": part for name, part in schema.get("properties", {}).items()}
    parts |= {f"type {name!r}": part for name, part in schema.get("$defs", {}).items()}
    problems = [
        f"{label} nests objects deeper than the limit of 10 levels. Flatten it."
        for label, part in parts.items()
        if _depth(part) >= 10
    ]
    sizes = {label: _sizes(walk(part)) for label, part in parts.items()}
    for index, (limit, unit) in enumerate([(5000, "properties"), (1000, "choices"), (120_000, "characters of names")]):
        if sum(size[index] for size in sizes.values()) > limit:
            largest = max(sizes, key=lambda label: sizes[label][index])
            problems.append(f"{largest} takes the schema past the limit of {limit:,} {unit}. Make it smaller.")
    return problems


def _sizes(nodes: Iterable[JsonSchema]) -> tuple[int, int, int]:
    names: list[Any] = []
    choices: list[Any] = []
    for node in nodes:
        names += node.get("properties", ())
        choices += node.get("enum", ())
    return 1 + len(names), len(choices), sum(len(str(item)) for item in names + choices)


def _depth(node: JsonSchema) -> int:
    inner = [*node.get("properties", {}).values(), *node.get("anyOf", ()), *filter(None, [node.get("items")])]
    return ("properties" in node) + max(map(_depth, inner), default=0)
