"""Working on JSON Schemas: visiting their parts, following references, and making them easy for a model to read."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.masking import mask_answer

_ONE = frozenset(
    {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else", "contentSchema"}
    | {"unevaluatedItems", "unevaluatedProperties", "additionalItems"}
)
_MANY = frozenset({"anyOf", "oneOf", "allOf", "prefixItems", "items"})
_NAMED = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_WRITTEN = ("default", "description", "examples", "enum", "const")


def copy_json(data: Any) -> Any:
    """A deep copy of JSON data, made five times sooner than by `deepcopy`."""
    if type(data) is dict:
        data = data.copy()
        for key, item in data.items():
            if type(item) is not str:
                data[key] = copy_json(item)
        return data
    return list(map(copy_json, data)) if type(data) is list else data


def map_subschemas(schema: JsonSchema, change: Callable[[JsonSchema], JsonSchema]) -> JsonSchema:
    """A copy with `change` applied to each direct subschema. Data, such as a default, is not mistaken for one."""

    def apply(part: Any) -> Any:
        return change(part) if isinstance(part, dict) else part

    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _MANY and isinstance(value, list):
            changed[keyword] = [apply(part) for part in value]
        elif keyword in _ONE:
            changed[keyword] = apply(value)
        elif keyword in _NAMED and isinstance(value, dict):
            changed[keyword] = {name: apply(part) for name, part in value.items()}
    return changed


def masked_schema(schema: JsonSchema, secrets: Collection[str]) -> JsonSchema:
    """The schema with secrets masked in what the author wrote, at any depth. Its own keywords are left alone."""
    if not secrets:
        return schema
    written = {keyword: mask_answer(schema[keyword], secrets) for keyword in _WRITTEN if keyword in schema}
    return map_subschemas(schema, lambda part: masked_schema(part, secrets)) | written


def walk(schema: JsonSchema) -> Iterator[JsonSchema]:
    """The schema and every schema within it."""
    pending = [schema]

    def visit(part: JsonSchema) -> JsonSchema:
        pending.append(part)
        return part

    while pending:
        yield (current := pending.pop())
        map_subschemas(current, visit)


def resolve(root: JsonSchema, reference: str) -> Any:
    """What a local `$ref` points at. Raises LookupError for any other."""
    if reference != "#" and not reference.startswith("#/"):
        raise LookupError(reference)
    target: Any = root
    for step in reference.split("/")[1:]:
        target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    return target


def inline(schema: JsonSchema, root: JsonSchema, *, titles: bool = False) -> tuple[JsonSchema, dict[str, JsonSchema]]:
    """Replace the references of `schema`, a part of `root`, by their targets.

    Also gives the `$defs` that must stay because they are recursive.
    """
    kept: dict[str, JsonSchema] = {}
    recursive: dict[str, bool] = {}

    def expand(node: JsonSchema) -> JsonSchema:
        dropped = ("$defs", "definitions", "discriminator", *(() if titles else ("title",)))
        node = map_subschemas({k: v for k, v in node.items() if k not in dropped}, expand)
        reference = node.pop("$ref", None)
        if reference is None:
            return node
        target = resolve(root, reference)
        if not isinstance(target, dict):
            return node if target else {"not": {}}
        if reference not in recursive:
            recursive[reference] = _reaches(root, reference)
        if not recursive[reference]:
            return expand(target) | node
        name = reference.rpartition("/")[2].replace("#", "Root")
        if name not in kept:
            kept[name] = {}
            kept[name] = expand(target)
        return {"$ref": f"#/$defs/{name}", **node}

    return expand(schema), kept


def _reaches(root: JsonSchema, start: str) -> bool:
    """Whether following references from `start` leads back to it."""
    pending, seen = [start], set()
    while pending:
        target = resolve(root, pending.pop())
        for node in walk(target) if isinstance(target, dict) else ():
            reference = node.get("$ref")
            if reference == start:
                return True
            if reference is not None and reference not in seen:
                seen.add(reference)
                pending.append(reference)
    return False


def merge_definitions(into: dict[str, JsonSchema], schema: JsonSchema, more: dict[str, JsonSchema]) -> JsonSchema:
    """Add `more`, the `$defs` of `schema`, to `into`. If a name is taken by another type, all are renamed."""
    suffix = f"_{len(into)}" if any(into.get(name, part) != part for name, part in more.items()) else ""

    def rename(node: JsonSchema) -> JsonSchema:
        return map_subschemas(node, rename) | ({"$ref": node["$ref"] + suffix} if "$ref" in node else {})

    into.update({name + suffix: rename(part) for name, part in more.items()})
    return rename(schema)
