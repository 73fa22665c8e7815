"""Properties of tools with generated signatures."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from notebook_tools import InjectedArg, NativePy, ToolError

PRELUDE = """
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import *
from uuid import UUID
from pydantic import BaseModel, Field
class Colour(Enum):
    RED = "red"
    BLUE = "blue"
class Gear(IntEnum):
    PARK = 0
    DRIVE = 1
class Tree(BaseModel):
    size: int
    twigs: list["Tree"] = []
@dataclass
class Spot:
    x: float
    label: str | None = None
class Seat(TypedDict):
    row: int
    side: NotRequired[Colour]
"""
LEAVES = ["int", "float", "str", "bool", "Any", "date", "datetime", "Path", "UUID", "Colour", "Gear", "Tree", "Spot"]
LEAVES += [
    "Seat",
    "Literal['a', 1, None]",
    "Literal[Colour.RED]",
    "Annotated[int, Field(ge=1, le=5)]",
    "dict",
    "list",
    "Decimal",
]
annotations = st.recursive(
    st.sampled_from([*LEAVES, "set[int]", "dict[int, str]", "Annotated[str, 'Some text']"]),
    lambda inner: (
        st.builds(str.format, st.sampled_from(["list[{}]", "Optional[{}]", "dict[str, {}]", "tuple[{}, ...]"]), inner)
        | st.builds(str.format, st.sampled_from(["Union[{}, {}]", "tuple[{}, {}]"]), inner, inner)
    ),
    max_leaves=3,
)
names = st.sampled_from(["a", "type", "title", "self", "model_config", "_x", "größe", "properties", "json", "required"])
signatures = st.dictionaries(names, st.tuples(annotations, st.booleans()), max_size=4)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
FORMATS = {
    "date": st.dates().map(str),
    "date-time": st.datetimes().map(lambda moment: moment.isoformat() + "Z"),
    "uuid": st.uuids().map(str),
}


def admitted(schema, root, depth=0):
    """Values that the schema admits, drawn from the schema alone."""

    def inner(part):
        return st.deferred(lambda: admitted(part if isinstance(part, dict) else {}, root, depth + 1))

    if "$ref" in schema:
        return inner(root["$defs"][schema["$ref"].rpartition("/")[2]])
    if "enum" in schema or "const" in schema:
        return st.sampled_from(schema.get("enum") or [schema["const"]])
    if "anyOf" in schema:
        return st.one_of(*map(inner, schema["anyOf"]))
    whole = st.integers(schema.get("minimum", -(2**53)), schema.get("maximum", 2**53))
    match schema.get("type"):
        case "integer":
            return whole | whole.map(float)
        case "number":
            return whole | st.floats(allow_nan=False, allow_infinity=False)
        case "string" if "pattern" in schema:
            return st.from_regex(schema["pattern"], fullmatch=True)
        case "string":
            return FORMATS.get(schema.get("format"), st.text(max_size=5) | st.sampled_from(["1", "[]", "null"]))
        case "boolean":
            return st.booleans()
        case "null":
            return st.none()
        case "array" if "prefixItems" in schema:
            return st.tuples(*map(inner, schema["prefixItems"])).map(list)
        case "array":
            unique = (lambda item: item) if schema.get("uniqueItems") else None
            return st.lists(inner(schema.get("items")), max_size=2 if depth < 6 else 0, unique_by=unique)
        case "object" if "properties" in schema:
            parts = {name: inner(part) for name, part in schema["properties"].items()}
            required = {name: parts.pop(name) for name in schema.get("required", ())}
            return st.fixed_dictionaries(required, optional=parts)
        case "object":
            pattern = schema.get("propertyNames", {}).get("pattern")
            keys = st.from_regex(re.compile(pattern), fullmatch=True) if pattern else st.text(max_size=3)
            return st.dictionaries(keys, inner(schema.get("additionalProperties")), max_size=2)
    return any_json


def make(signature, extra="", body="return 1"):
    parameters = [f"{name}: {kind}{' = None' * optional}" for name, (kind, optional) in signature.items()]
    return NativePy.createFromPySrc(f"{PRELUDE}\ndef f(*, {extra}{', '.join(parameters) or 'z=0'}):\n    {body}\n", "f")


@given(signatures, st.data())
def test_whatever_the_schema_admits_is_accepted(signature, data):
    tool = make(signature)
    schema = tool.parameters
    Draft202012Validator.check_schema(schema)
    for _ in range(3):
        arguments = data.draw(admitted(schema, schema))
        Draft202012Validator(schema).validate(arguments)
        assert tool.invoke(json.dumps(arguments)).text == "1"
        parsed = tool.invoke(arguments).text  # whoever parsed it may have rounded a long number
        assert parsed == "1" or "arrive exactly" in parsed or "without a point" in parsed


@settings(max_examples=max(60, settings.default.max_examples // 2))
@given(
    signatures,
    st.text("QXZ\"\\'/ é", min_size=1).map(lambda text: f"QXZ{text}QXZ"),
    st.sampled_from(["return tucked_away", "return {tucked_away: [repr(tucked_away)]}", "raise KeyError(tucked_away)"]),
    st.data(),
)
def test_no_hidden_name_or_secret_is_ever_shown(signature, secret, body, data):
    docstring = '"""Do it.\n\n    Args:\n        tucked_away: The tucked_away one.\n    """\n    '
    tool = make(signature, "tucked_away: str, ", docstring + body)
    argument = InjectedArg("tucked_away", secret, secret=True)
    schema = tool.updateNonLlmKwargs([argument]).parameters
    shown = [schema, tool.description, tool, tool.definition]
    wrong = data.draw(st.dictionaries(names | st.just("tucked_awa"), any_json, max_size=3))
    for arguments in (data.draw(admitted(schema, schema)), wrong, json.dumps(wrong)[:-1]):
        result = tool.invoke(arguments)
        shown += [result, result.text, result.value, result.error]
    try:
        tool.call(**wrong)
    except (ToolError, KeyError) as error:
        shown.append(error)
    assert "tucked_away" not in repr(shown)
    assert "QXZ" not in repr([shown, argument, tool.nonLlmKwargs, tool.definition.spec])
