"""Validating the arguments of another server's tool, rejecting only what that server would surely reject."""

from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any

from jsonschema_rs import ValidationError, meta
from pydantic_core import to_jsonable_python

from notebook_tools.core.arguments import Invalid
from notebook_tools.core.checking import checker
from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.inputs import Kwargs, Validators
from notebook_tools.core.schema import map_subschemas, resolve
from notebook_tools.core.schema_inputs import SchemaInputs, modernised
from notebook_tools.core.signature import SignatureInputs
from notebook_tools.interop.strict import noted

_LEFT_TO_THE_SERVER = ("pattern", "format", "not", "if", "then", "else", "unevaluatedProperties", "multipleOf")
"""Keywords that are not checked here. Validators differ on `pattern`, `format` and `multipleOf`, and once those are
dropped, the other keywords could reject valid arguments."""


class RemoteInputs(SchemaInputs):
    """The inputs of a remote tool. No defaults are filled in, since the server applies its own."""

    def __init__(self, schema: object, executor: SignatureInputs) -> None:
        whole = usable(schema)
        super().__init__(whole, executor)
        if "additionalProperties" not in whole:
            self.root.pop("additionalProperties", None)
        for parameter in self.parameters.values():
            parameter.fresh = None

    def validators(self, schema: JsonSchema) -> Validators:
        find_problems = checker(_lenient(schema))
        hidden = self.parameters.keys() - schema["properties"].keys()

        def check(data: Kwargs) -> Kwargs:
            data = {name: value for name, value in data.items() if name not in hidden}
            if problems := find_problems(data):
                raise Invalid(problems)
            return data

        return Validators(None, check, lambda data: check(as_json(data)))


def as_json(arguments: Kwargs) -> Kwargs:
    """The arguments as the JSON data to send, with secret values unwrapped."""
    plain = {name: getattr(value, "get_secret_value", lambda v=value: v)() for name, value in arguments.items()}
    return to_jsonable_python(plain, fallback=str)  # type: ignore[no-any-return]


def usable(schema: object) -> JsonSchema:
    """A valid object schema made from a server's. Invalid parts are dropped, so it accepts at least as much."""
    whole = modernised(deepcopy(schema)) if isinstance(schema, dict) else {}
    whole = {key: value for key, value in _repaired(whole, whole).items() if key != "$schema"} | {"type": "object"}
    while True:
        try:
            meta.validate(whole)
            return whole
        except ValidationError as error:
            *path, last = error.instance_path
            holder: Any = reduce(getitem, path, whole)  # type: ignore[arg-type]
            if path[-1:] == ["properties"]:
                holder[last] = {}
            else:
                del holder[last]


def _repaired(node: JsonSchema, root: JsonSchema) -> JsonSchema:
    node = map_subschemas(node, lambda part: _repaired(part, root))
    if node.pop("nullable", None) is True and isinstance(node.get("type"), str):  # as OpenAPI writes it
        node["type"] = [node["type"], "null"]
        node |= {"enum": [*node["enum"], None]} if isinstance(node.get("enum"), list) else {}
    try:
        resolve(root, node.get("$ref", "#"))
    except (LookupError, ValueError, TypeError, AttributeError):
        del node["$ref"]
    for keyword in ("pattern", "patternProperties"):
        try:
            checker({keyword: node[keyword]} if keyword in node else {})
        except ValueError:  # a pattern in another dialect, which the model can still read
            node["description"] = noted(str(node.get("description") or ""), {keyword: node.pop(keyword)})
            node.pop("additionalProperties", None)
    return node


def _lenient(node: JsonSchema) -> JsonSchema:
    node = map_subschemas({key: value for key, value in node.items() if key not in _LEFT_TO_THE_SERVER}, _lenient)
    choices = node.pop("oneOf", None)
    return node if choices is None else {"anyOf": choices} | node
