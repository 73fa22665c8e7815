"""The inputs of a tool that is described by a hand-written JSON Schema."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from jsonschema_rs import ValidationError, meta
from pydantic_core import to_jsonable_python

from notebook_tools.core.arguments import Invalid
from notebook_tools.core.checking import checker
from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.inputs import Inputs, Kwargs, Parameter, Validators
from notebook_tools.core.schema import inline, map_subschemas
from notebook_tools.core.secrets import secrets_in
from notebook_tools.core.signature import SignatureInputs

_OWN_KEYWORDS = ("type", "properties", "required", "$schema", "$id")
_COMPOSED = ("allOf", "anyOf", "oneOf", "if", "patternProperties", "dependentSchemas", "unevaluatedProperties")


class SchemaInputs(Inputs):
    """The properties of `schema`, a whole JSON Schema or a map of properties, as the parameters of an executor."""

    def __init__(self, schema: Mapping[str, Any], executor: SignatureInputs) -> None:
        self._executor = executor
        whole = _checked(_as_whole(schema, executor))
        try:
            top, _ = inline(whole, whole, titles=True)
            rest, definitions = inline({k: v for k, v in top.items() if k not in _OWN_KEYWORDS}, whole, titles=True)
        except (LookupError, ValueError) as error:
            raise DefinitionError(f"input_schema has a $ref that it does not define: {error}.") from None
        closed = "properties" in top and not any(keyword in top for keyword in _COMPOSED)
        self.root = ({"additionalProperties": False} if closed else {}) | rest
        if definitions:
            self.root["$defs"] = definitions
        required = top.get("required", ())
        properties = whole.get("properties") or top.get("properties", {})
        self.parameters = {
            name: self._read(name, properties.get(name, {}), whole, name in required)
            for name in dict.fromkeys([*properties, *required])
        }
        self._match_executor()
        try:
            checker(self.schema(()))
        except ValidationError as error:  # such as a pattern that does not compile
            raise DefinitionError(f"input_schema is not valid JSON Schema: {error.message}.") from None

    def _read(self, name: str, part: Any, whole: JsonSchema, required: bool) -> Parameter:
        schema, definitions = inline(part, whole, titles=True) if isinstance(part, dict) else ({}, {})
        parameter = Parameter(name, required, schema, definitions)
        taken = self._executor.parameters.get(name)
        if taken is not None:
            parameter.annotation, parameter.default, parameter.fresh = taken.annotation, taken.default, taken.fresh
        if "default" in schema:
            parameter.default, parameter.fresh = schema["default"], partial(deepcopy, schema["default"])
            if secrets_in(name, schema["default"]):
                del schema["default"]
        elif taken is not None and taken.required:
            parameter.required = True
        return parameter

    def _match_executor(self) -> None:
        declared = self._executor.signature.parameters.values()
        strangers = [name for name in self.parameters if name not in self._executor.parameters]
        if strangers and not any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared):
            raise DefinitionError(
                f"input_schema has {', '.join(map(repr, strangers))}, which the executor does not take. "
                "It is called with each argument as a keyword, so give it those parameters."
            )
        for name, parameter in self._executor.parameters.items():
            if name not in self.parameters:
                self.parameters[name] = replace(parameter, schema=None, fault="", obstacle="it is not in input_schema")

    def validators(self, schema: JsonSchema) -> Validators:
        find_problems = checker(schema, formats=True)
        offered = schema["properties"]
        withheld = (self.parameters.keys() - offered.keys()) | set(self._executor.context)
        defaults = {name: fresh for name in offered if (fresh := self.parameters[name].fresh)}

        def check(data: Kwargs) -> Kwargs:
            # A schema that takes any name lets these come so far. To refuse them would show that they exist.
            data = {name: value for name, value in data.items() if name not in withheld}
            if problems := find_problems(data):
                raise Invalid(problems)
            return {name: fresh() for name, fresh in defaults.items() if name not in data} | data

        return Validators(None, check, lambda data: check(to_jsonable_python(data, fallback=str)))

    def adapt(self, function: Callable[..., Any], schema: JsonSchema) -> Callable[..., Any]:
        return self._executor.adapt(function, schema)


def _as_whole(schema: Mapping[str, Any], executor: SignatureInputs) -> JsonSchema:
    if not isinstance(schema, Mapping):
        raise DefinitionError("input_schema must be a dict: a JSON Schema, or a map of properties.")
    schema = deepcopy(dict(schema))
    inner = schema.get("properties")
    lists_properties = isinstance(inner, dict) and all(isinstance(part, dict | bool) for part in inner.values())
    if (
        schema.get("type") == "object"
        or "$ref" in schema
        or (lists_properties and "properties" not in executor.parameters)
    ):
        return modernised(schema)
    required = []
    for name, part in schema.items():
        if not isinstance(part, dict):
            raise DefinitionError(
                f'input_schema is neither a schema with "type": "object" nor a map of properties: {name!r} must '
                'be a schema, such as {"type": "string"}.'
            )
        taken = executor.parameters.get(name)
        usual = "default" not in part and (taken is None or taken.required)
        if part.pop("required") if isinstance(part.get("required"), bool) else usual:
            required.append(name)
    return modernised({"type": "object", "properties": schema, "required": required})


def modernised(schema: JsonSchema) -> JsonSchema:
    """Respell the tuples of older drafts, which many servers still send."""
    schema = map_subschemas(schema, modernised)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
    return schema


def _checked(schema: JsonSchema) -> JsonSchema:
    try:
        meta.validate({keyword: value for keyword, value in schema.items() if keyword != "$schema"})
    except ValidationError as error:
        place = ".".join(map(str, error.instance_path))
        raise DefinitionError(f"input_schema is not valid JSON Schema at {place}: {error.message}.") from None
    except ValueError as error:
        raise DefinitionError(f"input_schema must be JSON data: {error}.") from None
    return schema
