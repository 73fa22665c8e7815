import json
import subprocess
import sys
from typing import Annotated, Any, Literal

import ollama
import pytest
from anthropic.types import ToolParam
from google.genai import types as gemini
from hypothesis import assume, given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from mcp_types.methods import serialize_server_result
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import NotRequired, TypedDict  # noqa: UP035

from notebook_tools import PolicyHooks, Tool, ToolError, ToolFilter, Toolset, tool
from notebook_tools.core.definition import Definition
from notebook_tools.core.schema import walk
from notebook_tools.interop.providers import (
    STRICT_TARGETS,
    TARGETS,
    ExportError,
    ExportWarning,
    export_definitions,
    strict_problems,
)
from notebook_tools.interop.strict import ANTHROPIC, OPENAI, strict_schema
from tests.interop.samples import CASES, KEY, fits, fits_bedrock, shop, tool_of

EMPTY = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}


def accepted_by_the_sdk(target, exported):
    """The schema of a lone tool, as the SDK would send it."""
    (entry,) = exported
    match target:
        case "openai":
            fits(ChatCompletionFunctionToolParam, entry)
            return entry["function"]["parameters"]
        case "openai-responses":
            fits(FunctionToolParam, entry)
            return entry["parameters"]
        case "anthropic":
            fits(ToolParam, entry)
            return entry["input_schema"]
        case "gemini":
            return gemini.Tool.model_validate(entry).function_declarations[0].parameters_json_schema
        case "bedrock":
            fits_bedrock(toolConfig={"tools": exported})
            return entry["toolSpec"]["inputSchema"]["json"]
        case "ollama":
            sent = ollama.Tool.model_validate(entry).model_dump(exclude_none=True, by_alias=True)
            return sent["function"]["parameters"]
        case "mcp":
            result = {"tools": exported, "ttlMs": 0, "cacheScope": "private", "resultType": "complete"}
            for revision in ("2025-06-18", "2026-07-28"):
                assert serialize_server_result("tools/list", revision, result)["tools"] == exported
            return entry["inputSchema"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_every_export_fits_the_sdk(case):
    made = tool_of(case)
    for target in TARGETS:
        schema = accepted_by_the_sdk(target, made.export(target))
        if target == "ollama":
            assert list(schema["properties"]) == list(made.parameters["properties"])
            assert all("type" in part for part in schema["properties"].values())
        else:
            assert schema == made.parameters
    for target in STRICT_TARGETS:
        if problems := strict_problems(made.definition, target):
            assert all(any(f"'{name}" in problem for name in made.parameters["properties"]) for problem in problems)
            continue
        schema = accepted_by_the_sdk(target, made.export(target, strict=True))
        Draft202012Validator.check_schema(schema)
        for node in walk(schema):
            if node.get("type") == "object":
                assert node["additionalProperties"] is False
                assert not target.startswith("openai") or node["required"] == list(node["properties"])


def taking(annotation, *default):
    def probe(value):
        return value

    probe.__annotations__, probe.__defaults__ = {"value": annotation}, default
    return tool(probe)


class Node(BaseModel):
    children: list["Node"] = []


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class Patch(TypedDict):
    note: NotRequired[str | None]


class Labelled(BaseModel):
    labels: dict[str, str]


@pytest.mark.parametrize(
    ("annotation", "place", "refused_by"),
    [
        (dict[str, int], "value", STRICT_TARGETS),
        (dict, "value", STRICT_TARGETS),
        (Any, "value", STRICT_TARGETS),
        (list, "value[]", STRICT_TARGETS),
        (tuple[int, str], "value", STRICT_TARGETS),
        (Open, "value", STRICT_TARGETS),
        (list[Labelled] | None, "value[].labels", STRICT_TARGETS),
        (Node, "value", ("anthropic", "bedrock")),
        (Patch, "value.note", ("openai", "openai-responses")),
        (Literal[tuple(range(1001))], "value", ("openai", "openai-responses")),
        (tuple[float, float], "", ()),
        (set[str], "", ()),
        (Literal["a", 1, None], "", ()),
    ],
)
def test_strict_refuses_what_it_cannot_express(annotation, place, refused_by):
    made = taking(annotation)
    for target in STRICT_TARGETS:
        if target in refused_by:
            with pytest.raises(ExportError) as refusal:
                made.export(target, strict=True)
            assert f"'probe' does not fit strict mode: parameter '{place}'" in str(refusal.value)
        else:
            accepted_by_the_sdk(target, made.export(target, strict=True))


def test_strict_counts_levels():
    def nested(levels):
        return {"type": "object", "properties": {"inner": nested(levels - 1) if levels > 1 else {"type": "integer"}}}

    assert strict_schema(nested(10), OPENAI)[1] == []
    assert "parameter 'inner' nests" in strict_schema(nested(11), OPENAI)[1][0]


def test_under_openai_strict_null_asks_for_the_default():
    made = taking(int, 7)
    schema = made.export("openai-responses", strict=True)[0]["parameters"]
    assert schema["properties"]["value"] == {
        "anyOf": [{"type": "integer"}, {"type": "null"}],
        "description": "default: 7",
    }
    assert made.invoke({"value": None}).value == 7


def test_a_bound_that_strict_lacks_is_told_and_still_holds():
    made = taking(Annotated[int, Field(ge=1, description="Nights")])
    schema = made.export("anthropic", strict=True)[0]["input_schema"]
    assert schema["properties"]["value"] == {"type": "integer", "description": "Nights (minimum: 1)"}
    assert not made.invoke({"value": 0}).ok


def _objects(inner):
    def build(fields):
        schema = {"type": "object", "properties": {name: part for name, ((part, _), _) in fields.items()}}
        schema["required"] = [name for name, (_, required) in fields.items() if required]
        return schema, {name: value for name, ((_, value), _) in fields.items()}

    return st.dictionaries(
        st.sampled_from(["type", "items", "default"]), st.tuples(inner, st.booleans()), min_size=1
    ).map(build)


SCHEMAS_WITH_A_VALUE = st.recursive(
    st.sampled_from(
        [
            ({"type": "integer", "minimum": 2}, 3),
            ({"type": "string", "minLength": 1, "default": "x"}, "y"),
            ({"enum": ["a", 1, None]}, None),
            ({"const": True}, True),
            ({"type": ["number", "null"]}, 1.5),
            ({"type": "object"}, {"any": 1}),
            ({}, [1]),
        ]
    ),
    lambda inner: st.one_of(
        _objects(inner),
        inner.map(lambda one: ({"type": "array", "items": one[0], "uniqueItems": True}, [one[1]])),
        st.tuples(inner, inner).map(lambda two: ({"anyOf": [two[0][0], two[1][0]]}, two[1][1])),
        st.tuples(inner, inner).map(
            lambda two: ({"type": "array", "prefixItems": [s for s, _ in two], "maxItems": 2}, [v for _, v in two])
        ),
    ),
    max_leaves=5,
)


@given(_objects(SCHEMAS_WITH_A_VALUE), st.sampled_from([OPENAI, ANTHROPIC]))
def test_strict_never_loses_a_valid_call_silently(sample, dialect):
    schema, value = sample
    before = json.dumps(schema)
    strict, problems = strict_schema(schema, dialect)
    assert Draft202012Validator(schema).is_valid(value)
    assert json.dumps(schema) == before
    assume(not problems)  # Hypothesis fails the test if nearly every schema is refused
    assert Draft202012Validator(strict).is_valid(value)


def test_ollama_is_told_what_its_client_drops():
    def sent(annotation):
        return accepted_by_the_sdk("ollama", taking(annotation).export("ollama"))["properties"]["value"]

    assert sent(int | str | None) == {"type": ["integer", "string", "null"]}
    assert sent(Literal["a", "b"] | None) == {"type": ["string", "null"], "enum": ["a", "b", None]}
    assert sent(Literal["only"]) == {"type": "string", "enum": ["only"]}
    assert "labels" in sent(Labelled | None)["description"]
    assert "children" in sent(Node)["description"]


def test_responses_is_always_told_whether_it_is_strict():
    assert [taking(int).export("openai-responses", strict)[0]["strict"] for strict in (False, True)] == [False, True]


@pytest.mark.parametrize(
    ("target", "strict", "most"), [("openai", False, 128), ("gemini", False, 512), ("anthropic", True, 256)]
)
@pytest.mark.filterwarnings("ignore::notebook_tools.interop.providers.ExportWarning")
def test_counts_are_limited(target, strict, most):
    definitions = [Definition(f"t{n}", "", EMPTY) for n in range(most + 1)]
    assert export_definitions(definitions[:most], target, strict)
    with pytest.raises(ExportError, match=f"{most + 1} tools.* takes {most}"):
        export_definitions(definitions, target, strict)


def test_limits_of_some_models_are_warnings():
    with pytest.warns(ExportWarning, match="21 strict tools"):
        export_definitions([Definition(f"t{n}", "", EMPTY) for n in range(21)], "anthropic", strict=True)
    with pytest.warns(ExportWarning, match="Azure.*'wordy'"):
        export_definitions([Definition("wordy", "x" * 1025, EMPTY)], "openai")


def test_names_are_checked_and_reported_together():
    odd = Tool("3d-plot", "", {"größe": {"type": "integer"}, "max-x": {"type": "integer"}}, lambda **_: 0)
    with pytest.raises(ExportError, match=r"(?s)'größe'.*'max-x'.*must start with a letter"):
        odd.export("gemini")
    with pytest.raises(ExportError, match="'größe'"):
        odd.export("anthropic")
    assert odd.export("openai")


def test_mistakes_name_the_fix():
    tools, _ = shop()
    with pytest.raises(ExportError, match="Did you mean 'anthropic'"):
        tools.export("antropic")
    with pytest.raises(ExportError, match="VALIDATED"):
        tools.export("gemini", strict=True)
    with pytest.raises(ExportError, match=r"respond\(\)"):
        tools.export("openai", injected={"user": "ada"})
    with pytest.raises(ToolError, match="Hide it"):
        taking(subprocess.Popen).export("openai")


@pytest.mark.parametrize("target", TARGETS)
def test_an_export_is_a_copy_without_what_is_hidden(target):
    tools, _ = shop()
    exported = tools.export(target, hooks=PolicyHooks(ToolFilter(denied_tools=["cancel"])))
    text = json.dumps(exported)
    assert "price" in text and not any(word in text for word in (KEY, "api_key", "cancel"))
    assert Toolset().export(target) == []
    (entry,) = tools["price"].export(target)
    if target != "ollama":
        accepted_by_the_sdk(target, [entry])["properties"]["item"].clear()
    assert tools["price"].parameters["properties"]["item"] == {"type": "string"}


def test_an_export_follows_an_edit():
    made = taking(int)
    for number in range(3):
        made.description = f"Version {number}."
        assert made.export("anthropic")[0]["description"] == f"Version {number}."


def test_anthropic_gets_the_examples():
    made = taking(int)
    made.examples = [{"value": 2}]
    assert made.export("anthropic")[0]["input_examples"] == [{"value": 2}]


def test_exporting_definitions_loads_no_heavy_library():
    code = (
        "import sys; from notebook_tools.interop.providers import *\n"
        f"for t in TARGETS: export_definitions([Definition('a', '', {EMPTY})], t, t in STRICT_TARGETS)\n"
        "assert not {'pydantic', 'pydantic_core', 'jsonschema', 'mcp', 'asyncio'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
