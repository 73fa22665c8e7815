import functools
import sqlite3
from dataclasses import dataclass
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal, NotRequired, Optional, TypedDict

import pandas as pd
import pytest
from pydantic import BaseModel, Field

from notebook_tools import InjectedArg, NativePy, ToolError, tool
from notebook_tools.core.docstrings import parse_docstring


class Size(Enum):
    S = "s"
    L = "l"


class Box(BaseModel):
    title: str
    size: Size = Size.S


class Node(BaseModel):
    children: list["Node"] = []


class Seat(TypedDict):
    row: int
    beside: NotRequired[list["Seat"]]


@dataclass
class Ticket:
    seat: Seat


def test_schema_is_closed_ordered_inlined_and_untitled():
    @tool
    def ship(box: Box, on: date, count: Annotated[int, "How many", Field(ge=1)] = 1, note=None):
        """Ship boxes."""

    assert ship.description == "Ship boxes."
    assert ship.parameters == {
        "type": "object",
        "properties": {
            "box": {
                "type": "object",
                "properties": {
                    "title": {"type": "string"},
                    "size": {"type": "string", "enum": ["s", "l"], "default": "s"},
                },
                "required": ["title"],
                "additionalProperties": False,
            },
            "on": {"type": "string", "format": "date"},
            "count": {"type": "integer", "minimum": 1, "default": 1, "description": "How many"},
            "note": {"default": None},
        },
        "required": ["box", "on"],
        "additionalProperties": False,
    }


def test_changing_the_returned_schema_changes_no_tool():
    @tool
    def f(tags: list[str]): ...

    f.parameters["properties"]["tags"]["items"]["type"] = "integer"
    assert f.parameters["properties"]["tags"]["items"] == {"type": "string"}


def test_recursive_types_keep_references_only_while_they_are_visible():
    @tool
    def same(a: Node, b: Node | None = None):
        return a == b

    assert list(same.parameters["$defs"]) == ["Node"]
    assert same.invoke({"a": {"children": [{}]}, "b": {"children": [{}]}}).value is True
    same.updateNonLlmKwargs([InjectedArg("a", Node()), InjectedArg("b")])
    assert "$defs" not in same.parameters


def test_two_recursive_types_of_one_name_stay_apart():
    other = NativePy.createFromPySrc(
        "from pydantic import BaseModel\nclass Node(BaseModel):\n  n: int\n  up: 'Node | None' = None\ndef f(): ...",
        "f",
    ).origin.namespace["Node"]

    @tool
    def both(a: Node, b: other):
        return b.up.n

    assert len(both.parameters["$defs"]) == 2
    assert both.invoke({"a": {}, "b": {"n": 1, "up": {"n": "2"}}}).value == 2


def test_typed_dicts_of_the_standard_library_work_at_any_depth():
    @tool
    def rows(tickets: list[Ticket]):
        return [ticket.seat["beside"][0]["row"] for ticket in tickets]

    assert rows.invoke({"tickets": [{"seat": {"row": 1, "beside": [{"row": 2}]}}]}).value == [2]


def test_choices_keep_their_own_order_although_the_types_are_equal():
    @tool
    def f(a: Literal["x", "y"], b: Literal["y", "x"]): ...

    assert [part["enum"] for part in f.parameters["properties"].values()] == [["x", "y"], ["y", "x"]]


def test_field_as_a_default():
    @tool
    def page(
        q: str = Field(description="Query"),
        size: int = Field(5, le=9),
        seen: list[int] = Field(default_factory=list),  # noqa: B008
    ):
        return [q, size, seen]

    assert page.parameters["required"] == ["q"]
    assert page.parameters["properties"]["q"]["description"] == "Query"
    assert page.parameters["properties"]["size"] == {"type": "integer", "maximum": 9, "default": 5}
    assert page.invoke({"q": "a"}).value == page("a") == page.call(q="a") == ["a", 5, []]
    assert not page.invoke({"q": "a", "size": 10}).ok
    assert page.updateNonLlmKwargs([InjectedArg("size")]).invoke({"q": "a"}).value == ["a", 5, []]


def test_descriptions_survive_being_optional():
    @tool
    def f(a: Optional[Annotated[int, "First"]] = None, b: Annotated[int | None, "Second"] = None): ...  # noqa: UP045

    assert [part["description"] for part in f.parameters["properties"].values()] == ["First", "Second"]


def test_a_parameter_without_json_form_is_left_out_if_it_has_a_default():
    frame = pd.DataFrame({"a": [1]})

    @tool
    def f(where: Path, conn: sqlite3.Connection | None = None, data=frame):
        return [where.name, len(data)]

    assert list(f.parameters["properties"]) == ["where"]
    assert f.invoke({"where": "a/b"}).value == ["b", 1]
    assert f.call(where="b", data=[1, 2]) == ["b", 2]


def test_a_required_parameter_without_json_form_must_be_hidden_before_a_model_sees_the_tool():
    @tool
    def rows(sales: pd.DataFrame):
        return len(sales)

    for use in (lambda: rows.parameters, lambda: rows.invoke({})):
        with pytest.raises(ToolError, match=r"'sales'.*DataFrame.*--inject sales"):
            use()
    assert rows.call(sales=pd.DataFrame({"a": [1, 2]})) == 2
    assert rows.updateNonLlmKwargs([InjectedArg("sales", pd.DataFrame())]).invoke("").value == 0


def test_an_undefined_annotation_matters_only_while_it_is_visible():
    def f(n: "int", db: "Engine" = None):  # noqa: F821
        return n

    with pytest.raises(ToolError, match=r"'db'.*'Engine' is not defined"):
        tool(f)
    assert tool(f, nonLlmKwargs=[InjectedArg("db")]).invoke({"n": 1}).value == 1


def test_quoted_annotations_may_name_local_types():
    class Local(BaseModel):
        n: int

    @tool
    def f(item: "list[Local]"):
        return item[0].n

    assert f.invoke({"item": [{"n": 3}]}).value == 3


def test_partials_and_callable_objects():
    def scale(x: int, by: int):
        """Scale a number."""
        return x * by

    class Halve:
        def __call__(self, x: int):
            """Halve a number."""
            return x / 2

    double, halve = tool("double")(functools.partial(scale, by=2)), tool("halve")(Halve())
    assert (double.description, double.invoke({"x": 4}).value) == ("Scale a number.", 8)
    assert (halve.description, halve.invoke({"x": 4}).value) == ("Halve a number.", 2)


def test_all_problems_are_reported_together():
    def f(a: int, b: int): ...

    with pytest.raises(ToolError) as raised:
        hidden = [InjectedArg("aa", 1), InjectedArg("b")]
        tool("bad name", action="reed", timeout=0, nonLlmKwargs=hidden, examples=[{"a": "x"}])(f)
    for part in ("6 problems", "1 to 64", "'reed'", "timeout", "Did you mean 'a'", "noDefaults", "example 1"):
        assert part in str(raised.value)


def test_output_schema_comes_from_the_return_type():
    @tool
    def f() -> list[Box]:
        """List boxes.

        Returns:
            The boxes in stock.
        """

    schema = f.definition.output_schema
    assert (schema["type"], schema["description"], f.description) == ("array", "The boxes in stock.", "List boxes.")


@pytest.mark.parametrize(
    "listing",
    [
        "Args:\n    town (str, optional): Where to look,\n        like: Eastby.\n    key: Private.",
        "Arguments:\n  town: Where to look, like: Eastby.\n  key: Private.\n  and so is this"
        "\n\nRaises:\n  OSError: Private.",
        "Parameters:\n- town (str): Where to look, like: Eastby.\n- key (str): Private.",
        "Args: town: Where to look, like: Eastby.\n      key: Private.",
        "Args: town: Where to look,\n        like: Eastby.\n    key: Private.",
        "Args:\ntown: Where to look, like: Eastby.\nkey: Private.",
        "Parameters\n----------\ntown : str\n    Where to look,\n    like: Eastby."
        "\n\nkey : str\n    Private.\n\nReturns\n-------\nstr",
        ":param str town: Where to look,\n    like: Eastby.\n:param key: Private.\n:type key: str",
        "@param town Where to look, like: Eastby.\n@param key Private.",
    ],
)
def test_docstring_styles(listing):
    parsed = parse_docstring(f"Look up.\n\nReturns nothing at night.\n\n{listing}\n")
    assert parsed.prose == "Look up.\n\nReturns nothing at night."
    assert parsed.parameters["town"] == "Where to look, like: Eastby."
    assert parsed.parameters["key"].startswith("Private.")


def test_prose_after_the_parameters_is_kept():
    parsed = parse_docstring("Sum.\n\n    Args:\n        a: First.\n\n    Note:\n        Slow on Mondays.\n    ")
    assert parsed.prose == "Sum.\n\nNote:\n    Slow on Mondays."


def test_a_docstring_that_starts_with_its_parameters():
    parsed = parse_docstring("Args:\n        a: First.\n        b: Second.\n    ")
    assert parsed[:2] == ("", {"a": "First.", "b": "Second."})
