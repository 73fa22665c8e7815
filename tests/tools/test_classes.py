from dataclasses import dataclass
from datetime import date

import pandas as pd
import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

from notebook_tools import Ctx, InjectedArg, Tool, ToolError, ToolPermission
from notebook_tools.tools import catalogue


class Query(BaseModel):
    words: str = Field(description="What to look for")
    limit: int = Field(2, ge=1, le=20)
    api_key: str = "none"

    @field_validator("words")
    @classmethod
    def exclaimed(cls, words):
        return words + "!"


class Hits(BaseModel):
    titles: list[str]


class Search(Tool):
    name = "search"
    description = "Search the library"
    input_model = Query
    output_model = Hits
    permissions = [ToolPermission.NETWORK]  # noqa: RUF012
    redact_fields = ["api_key"]  # noqa: RUF012
    timeout = 60
    rate_limit = 1000

    async def run(self, input: BaseModel) -> BaseModel:
        return {"titles": [input.words] * input.limit if input.words != "wrong!" else 3}


def test_a_subclass_takes_its_options_from_class_attributes():
    search = Search()
    spec = search.definition.spec
    assert (spec.permissions, spec.redact_fields, spec.timeout, spec.rate_limit) == (["network"], ["api_key"], 60, 1000)
    assert search.parameters["properties"]["words"] == {"type": "string", "description": "What to look for"}
    assert catalogue.find("search") is search
    assert Search(timeout=5).definition.spec.timeout == 5


def test_input_and_output_are_validated():
    search = Search()
    assert search.invoke('{"words": "a", "limit": "1"}').value == {"titles": ["a!"]}
    assert search.call(words="a") == Hits(titles=["a!", "a!"])
    for wrong in ({"words": "a", "limit": 0}, {"words": "a", "limit": True}, {"words": "a", "other": 1}, {}):
        assert search.invoke(wrong).error.code == "INVALID_ARGUMENTS"
    assert search.invoke({"words": "wrong"}).error.code == "INVALID_RESULT"


def test_fields_of_the_model_can_be_hidden():
    search = Search().updateNonLlmKwargs([InjectedArg("limit", 1)])
    assert list(search.parameters["properties"]) == ["words", "api_key"]
    assert search.invoke({"words": "a"}).value == {"titles": ["a!"]}
    assert search.invoke({"words": "a", "limit": 3}).error.code == search.invoke({}).error.code == "INVALID_ARGUMENTS"
    misfit = search.invoke({"words": "a"}, {"limit": 99})
    assert "limit" in misfit.error.advice and "limit" not in misfit.text
    assert Search().nonLlmKwargs == []


def test_the_model_comes_from_the_annotation_of_run():
    class Sales(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        since: date
        frame: pd.DataFrame

    @dataclass
    class Count(Tool):
        """Count sales."""

        extra: int
        name = "count"

        def run(self, input: Sales, ctx: Ctx):
            return [len(input.frame) + self.extra, input.since.year, ctx.llm]

    count, frame = Count(10), pd.DataFrame({"a": [1]})
    with pytest.raises(ToolError, match="'frame'"):
        count.invoke({})
    count.updateNonLlmKwargs([InjectedArg("frame", frame)])
    assert count.description == "Count sales."
    assert count.invoke({"since": "2030-01-02"}).value == [11, 2030, None]
    assert count(since=date(2030, 1, 2)) == count(Sales(since=date(2030, 1, 2), frame=frame)) == [11, 2030, None]
    assert list(count.invoke({}).error.fields) == ["since"]


def test_without_a_model_any_arguments_are_accepted():
    class Echo(Tool):
        def __init__(self, prefix):
            self.name, self._path = f"{prefix}_echo", prefix

        def run(self, input):
            return [self._path, input.word, input.model_dump()]

    echo = Echo("my")
    assert (echo.name, echo.parameters["additionalProperties"]) == ("my_echo", True)
    assert echo.invoke({"word": "[1]"}).value == ["my", "[1]", {"word": "[1]"}]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"name": "t"}, r"run\(self, input\)"),
        ({"run": lambda self, input: 1}, "no name"),
        ({"name": "t", "run": lambda self, a, b: 1}, "use @tool"),
        ({"name": "t", "run": lambda self, input: 1, "input_model": dict}, "BaseModel"),
        ({"name": "t", "run": lambda self, input: 1, "permissions": ["wifi"]}, "ToolPermission"),
    ],
)
def test_a_faulty_subclass_names_the_fix(members, words):
    with pytest.raises(ToolError, match=words):
        type("Faulty", (Tool,), members)()


def shout(input: str, times=1):
    return input.upper() * times


def test_a_map_of_properties_is_enforced():
    schema = {"input": {"type": "string", "description": "The text"}, "times": {"type": "integer", "maximum": 3}}
    made = Tool(name="shout", description="Shout", input_schema=schema, executor=shout)
    assert made.parameters == {
        "type": "object",
        "properties": schema,
        "required": ["input"],
        "additionalProperties": False,
    }
    assert made.invoke({"input": "a", "times": 2.0}).text == made.call(input="a", times=2) == made("a", 2) == "AA"
    for wrong in ({}, {"input": 1}, {"input": "a", "times": 4}, {"input": "a", "times": True}, {"input": "a", "x": 1}):
        assert made.invoke(wrong).error.code == "INVALID_ARGUMENTS"
    assert made.updateNonLlmKwargs([InjectedArg("times", 3)]).invoke({"input": "a"}).text == "AAA"


def test_properties_may_have_the_names_of_keywords():
    schema = {
        "type": {"type": "string"},
        "properties": {"type": "array"},
        "required": {"type": "boolean", "default": True},
    }
    made = Tool(name="t", description="", input_schema=schema, executor=lambda **given: given)
    assert made.invoke({"type": "a", "properties": []}).value == {"type": "a", "properties": [], "required": True}


def test_a_whole_schema_is_enforced_with_its_references():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"at": {"$ref": "#/definitions/Pair"}, "tree": {"$ref": "#/definitions/Tree"}},
        "required": ["at"],
        "definitions": {
            "Pair": {"type": "array", "items": [{"type": "integer"}, {"type": "string", "format": "date"}]},
            "Tree": {"type": "object", "properties": {"n": {"type": "integer"}, "up": {"$ref": "#/definitions/Tree"}}},
        },
    }
    made = Tool(name="t", description="", input_schema=schema, executor=lambda at, tree=None: [at, tree])
    assert list(made.parameters["$defs"]) == ["Tree"]
    assert made.invoke({"at": '[1, "2030-01-02"]', "tree": {"up": {"n": "1"}}}).value == [
        [1, "2030-01-02"],
        {"up": {"n": 1}},
    ]
    assert list(made.invoke({"at": [1, "2030-13-02"], "tree": {"up": {"n": "x"}}}).error.fields) == [
        "tree.up.n",
        "at[1]",
    ]
    assert "$defs" not in made.updateNonLlmKwargs([InjectedArg("tree")]).parameters


def test_an_open_schema_does_not_let_a_model_set_a_hidden_argument():
    made = Tool(
        name="t",
        input_schema={"type": "object", "additionalProperties": True},
        executor=lambda tenant, **rest: [tenant, rest],
        nonLlmKwargs=[InjectedArg("tenant", "north")],
    )
    assert made.invoke({"a": 1}).value == ["north", {"a": 1}]
    assert made.invoke({"tenant": "south"}).value == ["north", {}]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"input": "string"}, "must be a schema"),
        ({"input": {"type": "text"}}, "not valid JSON Schema"),
        ({"input": {"pattern": "("}}, "not valid JSON Schema"),
        ({"input": {"type": str}}, "must be JSON data"),
        ({"input": {"$ref": "other.json"}}, "does not define"),
        ({"text": {"type": "string"}}, "executor does not take"),
    ],
)
def test_a_faulty_schema_names_the_fix(schema, words):
    with pytest.raises(ToolError, match=words):
        Tool(name="t", description="", input_schema=schema, executor=shout)
