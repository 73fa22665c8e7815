"""A function that keeps to its return type gives structured content that fits the listed schema."""

import datetime
import enum
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import PIL.Image
import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, computed_field

from notebook_tools import DomainError, tool
from notebook_tools.core.results import ToolResult
from notebook_tools.server.content import ResultFormatter


class Size(enum.Enum):
    SMALL = 1


@dataclass
class Box:
    size: Size
    inner: "list[Box]"


class Order(BaseModel):
    order_id: int = Field(alias="orderId")
    note: str | None = None

    @computed_field
    def twice(self) -> int:
        return 2 * self.order_id


def presented(annotation, value):
    def give():
        return value

    give.__annotations__ = {"return": annotation}
    made = tool(give)
    formatter = ResultFormatter(made.definition)
    return made.export("mcp")[0].get("outputSchema"), formatter.present(formatter.checked(made.invoke()))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, np.int64(0)),
        (float, 1),
        (bool, np.True_),
        (str, ""),
        (str | None, None),
        (bytes, b"\xff"),
        (Decimal, Decimal("1E+3")),
        (Annotated[str, Field(pattern=r"^\p{L}+$")], "Köln"),
        (datetime.datetime, datetime.datetime(2030, 1, 1)),
        (datetime.timedelta, datetime.timedelta(1)),
        (uuid.UUID, uuid.UUID(int=0)),
        (Path, Path("a")),
        (Literal["a", 1], 1),
        (tuple[int, str], (1, "a")),
        (set[int], {1}),
        (dict[int, float], {1: 2.5}),
        (dict[Size, int], {Size.SMALL: 2}),
        (dict[str, Any], {"a": float("nan")}),
        (Iterator[int], iter([1])),
        (Box, Box(Size.SMALL, [Box(Size.SMALL, [])])),
        (list[Box], [Box(Size.SMALL, [])]),
        (Order | None, Order(orderId=1)),
        (Order, Order(orderId=1)),
    ],
)
def test_an_honest_result_fits(annotation, value):
    schema, answer = presented(annotation, value)
    assert not answer["isError"], answer
    assert schema["type"] == "object"
    Draft202012Validator(schema).validate(answer["structuredContent"])


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(None, None), (Any, 1), (PIL.Image.Image, PIL.Image.new("L", (1, 1))), (ToolResult, ToolResult("a", "a"))],
)
def test_a_type_that_describes_no_value_has_no_schema(annotation, value):
    schema, answer = presented(annotation, value)
    assert schema is None and not answer["isError"] and "structuredContent" not in answer


@pytest.mark.parametrize(
    ("annotation", "value", "text"),
    [(int, True, "true"), (int, 1.5, "1.5"), (float, float("nan"), "null"), (dict, [1], "[1]"), (Order, {}, "{}")],
)
def test_a_misfit_is_an_error_that_keeps_the_text(annotation, value, text):
    _, answer = presented(annotation, value)
    assert answer["isError"] and "structuredContent" not in answer
    assert answer["content"][0]["text"].endswith(f"It gave:\n{text}")


def test_an_error_that_quotes_an_undecodable_name_can_be_sent():
    @tool
    def read():
        raise DomainError("NOT_FOUND", "No file caf\udce9.")

    assert ResultFormatter(read.definition).present(read.invoke())["content"][0]["text"] == "NOT_FOUND: No file caf?."
