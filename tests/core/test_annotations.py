"""Annotations and decorators beyond the common ones."""

import functools
import numbers
import pickle
import sys
from collections import deque
from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Generic, LiteralString, TypedDict, TypeVar

import numpy as np
import pandas as pd
import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveInt, model_validator

from notebook_tools import C3Method, Ctx, InjectedArg, NativePy, Tool, ToolError, tool

T = TypeVar("T")


def taking(annotation):
    """A tool with one argument of this type, and the values that it has received."""
    received = []

    def take(x):
        received.append(x)

    take.__annotations__["x"] = annotation
    return tool(take), received


class Span(Enum):
    WEEK = (1, 7)
    OPENING = date(2030, 1, 31)


class Slot(TypedDict, Generic[T]):
    item: T


@pytest.mark.parametrize(
    ("annotation", "sent", "expected", "refused"),
    [
        (Span, [1, 7], Span.WEEK, [1, 8]),
        (list[Span], ["2030-01-31"], [Span.OPENING], ["2030-02-01"]),
        (Slot[int], {"item": "2"}, {"item": 2}, {"item": "two"}),
        (Annotated[str, Field(pattern="^(?!tmp)")], "sales", "sales", "tmp_sales"),
        (LiteralString, "a", "a", 1),
        (Collection[int], [1], [1], ["a"]),
        (Iterable[int] | None, [1], [1], ["a"]),
        (numbers.Real, 1.5, 1.5, True),
        (np.float64, 1, np.float64(1), "one"),
        (list[np.int64], [2], [np.int64(2)], [2.5]),
        (np.integer, 2, 2, True),
        (pd.Timestamp | None, "2030-01-31", pd.Timestamp("2030-01-31"), "2030"),
        (pd.Timedelta, "PT1H", pd.Timedelta(hours=1), "soon"),
        (int, 1e30, 10**30, 1.5),
    ],
)
def test_the_function_gets_the_type_that_it_names(annotation, sent, expected, refused):
    take, received = taking(annotation)
    assert take.invoke({"x": sent}).ok
    assert take.invoke({"x": refused}).error.code == "INVALID_ARGUMENTS"
    assert repr(received) == repr([expected])


class FilterModel(BaseModel):
    max_price: Annotated[int, "In euros"] = 0


@dataclass
class FilterRecord:
    max_price: Annotated[int, "In euros"] = 0


class FilterDict(TypedDict, total=False):
    max_price: Annotated[int, "In euros"]


@pytest.mark.parametrize("kind", [FilterModel, FilterRecord, FilterDict])
def test_a_misspelt_field_is_refused_and_not_dropped(kind):
    take, received = taking(list[kind])
    assert take.parameters["properties"]["x"]["items"]["properties"]["max_price"]["description"] == "In euros"
    result = take.invoke('{"x": [{"max_prize": 5}]}')
    assert "x[0].max_prize: is not a known field. Did you mean 'max_price'?" in result.text
    assert take.invoke('{"x": [{"max_price": 5}]}').ok
    assert received == [[kind(max_price=5)]]
    assert not hasattr(FilterDict, "__get_pydantic_core_schema__")


class Ignoring(BaseModel):
    model_config = ConfigDict(extra="ignore")
    size: int = 2


class Aliased(BaseModel):
    size: int = Field(0, validation_alias=AliasChoices("size", "other"))


class Renaming(BaseModel):
    size: int

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"size": data["other"]}


@pytest.mark.parametrize("kind", [Ignoring, Aliased, Renaming])
def test_a_model_with_a_say_about_other_names_keeps_it(kind):
    take, received = taking(tuple[kind, FilterModel])
    assert take.invoke('{"x": [{"other": 2}, {}]}').ok
    assert received[0][0].size == 2


def test_a_model_that_collects_other_names_always_has_them():
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")

    class Anything(Tool):
        name, description = "anything", "Takes any arguments."

        def run(self, input):
            return input.model_extra

    take, received = taking(tuple[Open, FilterModel])
    assert take.invoke('{"x": [{}, {}]}').ok
    assert received[0][0].model_extra == Anything().invoke("{}").value == {}


@pytest.mark.parametrize(("item", "problem"), [("x", "must be a whole number"), (0, "should be greater than 0")])
def test_a_great_many_problems_give_a_short_answer(item, problem):
    text = taking(list[PositiveInt])[0].invoke({"x": [item] * 5000}).text
    assert f"x[0]: {problem}" in text
    assert text.endswith("There are more problems like these.")
    assert len(text.splitlines()) == 11


def test_a_byte_order_mark_before_the_arguments_is_ignored():
    take, received = taking(int)
    take.invoke('\ufeff{"x": 2}')
    assert received == [2]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_type_statements_and_type_parameters():
    source = (
        "from typing import Annotated\ntype Count = Annotated[int, 'How many']\n"
        "def first[T](items: 'list[T]', count: Count | None = None): return items[:count]"
    )
    first = NativePy.createFromPySrc(source, "first")
    assert first.parameters["properties"]["count"]["description"] == "How many"
    assert first.invoke({"items": [1, 2], "count": 1}).value == [1]


def test_only_a_context_itself_is_filled_in():
    @tool
    def kinds(one: Ctx | None = None, many: list[Ctx] = ()):
        return [type(one).__name__, many]

    assert kinds.invoke().value == ["Ctx", []]


def test_a_deque_as_default_is_fresh():
    @tool
    def push(queue: deque[int] = deque()):  # noqa: B006
        queue.append(1)
        return queue

    assert [push.invoke().value, push.invoke().value] == [[1], [1]]


def test_a_variable_that_holds_false_is_not_the_number_zero(monkeypatch):
    monkeypatch.setenv("RETRIES", "false")
    take = taking(int)[0].updateNonLlmKwargs([InjectedArg(name="x", env="RETRIES")])
    assert take.invoke().error.code == "MISSING_INJECTED"


def gathering(function):
    return functools.wraps(function)(lambda *args: function(*args))


def renaming(function):
    return functools.wraps(function)(lambda first, second: function(first, second))


def by_keyword(function):
    return functools.wraps(function)(lambda **kwargs: function(**kwargs))


@pytest.mark.parametrize("decorator", [gathering, renaming, by_keyword, functools.singledispatch])
def test_arguments_reach_a_function_the_way_its_decorator_takes_them(decorator):
    @tool
    @decorator
    def less(a: int, b: int = 1):
        return a - b

    assert [less.invoke({"a": 5}).value, less.invoke({"b": 2, "a": 5}).value] == [4, 3]


def test_a_decorator_that_hides_the_parameters_is_named():
    def logged(function):
        return lambda *args, **kwargs: function(*args, **kwargs)

    def double(n: int): ...

    with pytest.raises(ToolError, match=r"'double': a decorator hides its parameters.*functools\.wraps"):
        tool("double")(logged(double))


def test_what_a_partial_has_fixed_is_not_offered():
    notes = tool("notes")(functools.partial(lambda topic, tenant: [topic, tenant], tenant="north"))
    assert list(notes.parameters["properties"]) == ["topic"]
    assert notes.invoke({"topic": "rota"}).value == ["rota", "north"]
    assert not notes.invoke({"topic": "rota", "tenant": "south"}).ok


@tool(nonLlmKwargs=[InjectedArg(name="api_key", defaultValue="plum-jam")])
def lookup(api_key: str): ...


def test_a_decorated_function_is_pickled_and_copied_by_name():
    pickled = pickle.dumps(lookup)
    assert pickle.loads(pickled) is deepcopy(lookup) is lookup
    assert b"plum-jam" not in pickled


def test_a_property_is_not_evaluated_to_find_that_it_is_no_method():
    class Model:
        @property
        def weights(self):
            raise AssertionError

    with pytest.raises(ToolError, match="has no method 'weights'"):
        C3Method.createFromObjAndMethodName(Model(), "weights")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier versions evaluate annotations when they define")
def test_a_hidden_argument_may_have_a_type_that_is_imported_only_for_type_checkers():
    source = "def count(table: str, db: Connection) -> int:\n    return len(table) + db"
    count = NativePy.createFromPySrc(source, "count", spec=NativePy.Spec(nonLlmKwargs=[InjectedArg("db", 1)]))
    assert count.invoke({"table": "abc"}).value == 4
