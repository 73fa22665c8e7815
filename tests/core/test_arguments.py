from datetime import date, datetime
from enum import IntEnum
from typing import Any, Literal

import numpy as np
import pytest
from pydantic import BaseModel, model_validator

from notebook_tools import InjectedArg, ToolError, tool
from notebook_tools.core.arguments import MAX_SIZE
from notebook_tools.core.repair import Repairer


class Level(IntEnum):
    LOW = 0
    HIGH = 1


class Cat(BaseModel):
    kind: Literal["cat"]
    tag: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tag: str


class Trip(BaseModel):
    day: date
    stops: tuple[int, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def unchanged(cls, data):
        return data


def taking(annotation):
    def f(x):
        return repr(x)

    f.__annotations__["x"] = annotation
    return tool(f)


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (int, "2", 2),
        (int, "2.0", 2),
        (float, "2.5", 2.5),
        (float, 2, 2.0),
        (bool, "true", True),
        (list[int], ["1", 2.0], [1, 2]),
        (list[list[int]], ["[1]"], [[1]]),
        (dict[str, int], '{"a": "1"}', {"a": 1}),
        (int | str, "2", "2"),
        (list[int] | str, "[1]", "[1]"),
        (Any, "[1]", "[1]"),
        (dict, {"a": "[1]", "b": None}, {"a": "[1]", "b": None}),
        (Level, "1", Level.HIGH),
        (set[int], [1], {1}),
        (tuple[int, str], ["1", "1"], (1, "1")),
        (datetime, "2030-01-02", datetime(2030, 1, 2)),
        (Cat | Dog, {"kind": "dog", "tag": "7"}, Dog(kind="dog", tag="7")),
        (Cat | Dog, {"kind": "cat", "tag": "7"}, Cat(kind="cat", tag=7)),
        (Trip, {"day": "2030-01-02", "stops": None}, Trip(day=date(2030, 1, 2))),
        (list[float], np.array([1.5]), [1.5]),
    ],
)
def test_what_has_one_reading_is_repaired(annotation, sent, received):
    assert taking(annotation).invoke({"x": sent}).text == repr(received)


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (int, True),
        (int, "2.5"),
        (int, "true"),
        (float, False),
        (float, "nan"),
        (float, float("inf")),
        (bool, 1),
        (bool, "yes"),
        (str, 420),
        (str, ["a"]),
        (list[int], [1, True]),
        (list[str], "a"),
        (Level, True),
        (Literal[1, 2], True),
        (datetime, "2024"),
        (date, 86400),
        (Cat, {"kind": "cat", "tag": True}),
        (Any, object()),
    ],
)
def test_what_has_none_is_refused(annotation, sent):
    assert taking(annotation).invoke({"x": sent}).error.code == "INVALID_ARGUMENTS"


@pytest.mark.parametrize("empty", ["", " \n", "{}", "null", b"", None, {}])
def test_empty_text_is_no_arguments(empty):
    assert tool("f")(lambda n=1: n).invoke(empty).value == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"x": "/data/tm', "cut off"),
        ("{'x': 1}", "not valid JSON"),
        ('{"x": 1} {"x": 2}', "not valid JSON"),
        ('{"x": "\ud800"}', "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ('{"x": ' + "[" * 100_000, "deeper than the limit of 200"),
        ('{"x": "' + "a" * MAX_SIZE + '"}', "larger than the limit of 32 MB"),
    ],
    ids=lambda value: value[:12].encode(errors="replace").decode(),
)
def test_unreadable_text_is_refused_with_the_reason(text, words):
    assert words in taking(Any).invoke(text).error.message


def test_a_dict_that_nests_too_deep_or_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    assert "deeper than" in taking(Any).invoke({"x": loop}).text


def test_ten_megabytes_pass():
    assert tool("size")(lambda text: len(text)).invoke({"text": "a" * 10**7}).value == 10**7


def test_the_message_names_each_problem_beside_its_field():
    @tool
    def f(pets: list[Cat], level: Level, keep_days: int = 0): ...

    error = f.invoke({"pets": [{"kind": "cat", "tag": "x"}], "keepdays": 1}).error
    assert error.fields == {
        "pets[0].tag": "must be a whole number, not this text.",
        "keepdays": "is not a known argument. Did you mean 'keep_days'? Use only: pets, level, keep_days.",
        "level": "is required.",
    }


def test_a_hidden_name_gets_the_answer_of_any_unknown_name():
    @tool(nonLlmKwargs=[InjectedArg("tenant", "north")])
    def f(q: str, tenant: str): ...

    hidden, unknown = (f.invoke({"q": "", name: "south"}).text.replace(name, "") for name in ("tenant", "nonsense"))
    assert hidden == unknown == "INVALID_ARGUMENTS: : is not a known argument. Use only: q."


def test_call_validates_and_takes_real_objects():
    assert taking(date).call(x=date(2030, 1, 2)) == taking(date).call(x="2030-01-02")
    assert taking(int).call(x=np.int64(3)) == "3"
    for arguments in ({"x": True}, {"x": 1, "y": 2}, {}):
        with pytest.raises(ToolError, match="INVALID_ARGUMENTS"):
            taking(int).call(**arguments)


def test_any_legal_name_works():
    @tool
    def f(self: int, _hidden: int, größe: int, arguments: int, injected: int):
        return self + _hidden + größe + arguments + injected

    ones = dict.fromkeys(f.parameters["properties"], 1)
    assert f.invoke(ones).value == f.call(**ones) == f(**ones) == 5


def test_nested_unions_are_repaired_without_trying_every_path():
    link = {"anyOf": [{"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B"}]}
    node = {"type": "object", "properties": {"n": {"type": "integer"}, "next": link}}
    repairer = Repairer({"properties": {"next": link}, "$defs": {"A": node, "B": dict(node)}})
    sent, wanted = {"n": "1"}, {"n": 1}
    for _ in range(60):
        sent, wanted = {"next": sent}, {"next": wanted}
    assert repairer.repair(sent) == (wanted, {})
