"""Results keep their content, and numbers their digits; or the call says that they cannot."""

import sqlite3
from collections import deque
from decimal import Decimal
from types import SimpleNamespace

import attrs
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic.v1
import pytest
import requests
import scipy.sparse
from mcp import types
from mcp.server.mcpserver import Audio, Context, Image
from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai import RunContext
from sklearn.ensemble import RandomForestClassifier
from sqlalchemy import ForeignKey, create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from notebook_tools import Agent, InjectedArg, ScriptedModel, ToolError, tool

ROWS = [{"n": n, "note": "long " * 20 + "END", "tags": [n, None]} for n in range(60)]


def result_of(value):
    return tool("f")(lambda: value).invoke()


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        pa.Table.from_pylist,
        pa.RecordBatch.from_pylist,
        lambda rows: duckdb.from_arrow(pa.Table.from_pylist(rows)),
    ],
)
def test_a_table_of_any_library_is_the_same_answer(make):
    result = result_of(make(ROWS))
    assert result.value == result_of({"rows": make(ROWS)}).value["rows"] == ROWS
    assert result.text.startswith(f'n,note,tags\n0,{ROWS[0]["note"]},"[0,null]"\n')
    assert result.text.endswith("[50 of 60 rows shown; 10 left out]")


@attrs.define
class Point:
    x: int


class Older(pydantic.v1.BaseModel):
    n: int = 1


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pl.Series(range(99)), list(range(99))),
        (pa.chunked_array([[1], [None]]), [1, None]),
        (pa.scalar(3), 3),
        (scipy.sparse.eye(2, format="csr"), [[1, 0], [0, 1]]),
        (pd.Index(range(500)), list(range(500))),
        ({"when": pd.Period("2024-01"), "span": pd.Interval(0, 1)}, {"when": "2024-01", "span": "(0, 1]"}),
        ([Point(1), SimpleNamespace(a=np.int8(2)), Older(), deque([3])], [{"x": 1}, {"a": 2}, {"n": 1}, [3]]),
        (ValueError("no such city"), "no such city"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_data_has_its_true_form(value, expected):
    assert result_of(value).value == expected


class Base(DeclarativeBase): ...


class Shop(Base):
    __tablename__ = "shop"
    id: Mapped[int] = mapped_column(primary_key=True)
    items: Mapped[list["Item"]] = relationship(back_populates="shop")


class Item(Base):
    __tablename__ = "item"
    name: Mapped[str] = mapped_column(primary_key=True)
    shop_id: Mapped[int] = mapped_column(ForeignKey("shop.id"))
    shop: Mapped[Shop] = relationship(back_populates="items")


def test_rows_and_objects_of_a_database_keep_their_names():
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    assert result_of(db.execute("select 1 as a, 2 as a, 'x' as b")).value == [{"a": 1, "a.1": 2, "b": "x"}]
    db.close()
    Base.metadata.create_all(engine := create_engine("sqlite://"))
    with Session(engine) as session:
        session.add(shop := Shop(id=1, items=[Item(name="tea")]))
        session.flush()
        assert result_of(shop).value == {"id": 1, "items": [{"name": "tea", "shop_id": 1}]}
        assert result_of(session.execute(text("select * from item")).all()).value == [{"name": "tea", "shop_id": 1}]
        assert result_of(session.execute(select(Item.name))).value == [{"name": "tea"}]
    engine.dispose()


class Plain:
    def __repr__(self):
        return "Plain(1 of 3 fields)"


@pytest.mark.parametrize("value", [object(), Plain(), requests.Response(), RandomForestClassifier(), len])
def test_a_result_that_would_lose_its_content_fails_with_advice(value):
    for result in (result_of(value), result_of({"a": [value]})):
        assert (result.error.code, type(value).__name__ in result.text) == ("INVALID_RESULT", True)
        assert "Return what the model needs" in result.advice


def test_results_of_the_mcp_sdk_are_text_images_and_failures():
    said = types.TextContent(type="text", text="a map")
    result = result_of([said, Image(data=b"PNG", format="png")])
    assert (result.text, [image.data for image in result.images]) == ("a map\n[image 1]", [b"PNG"])
    assert result_of(types.CallToolResult(content=[said], structured_content={"n": 1})).value == {"n": 1}
    assert result_of(types.CallToolResult(content=[said], is_error=True)).text == "EXECUTION_FAILED: a map"
    assert result_of(Audio(data=b"WAV")).error.code == "INVALID_RESULT"

    @tool
    def ported() -> types.CallToolResult: ...

    assert ported.definition.output_schema is None


def test_a_model_is_written_by_its_own_settings():
    class Named(BaseModel):
        model_config = ConfigDict(serialize_by_alias=False, ser_json_bytes="hex")
        user_id: int = Field(1, alias="userId")
        raw: bytes = b"\xff"

    @tool
    def listed() -> list[Named]:
        return [Named()]

    assert listed.invoke().text == f"[{Named().model_dump_json()}]"
    assert list(listed.definition.output_schema["items"]["properties"]) == ["user_id", "raw"]


@pytest.mark.parametrize(("kind", "named"), [(Context, "Ctx"), (RunContext[int] | None, "Ctx"), (list[Older], "Older")])
def test_a_parameter_that_only_another_library_can_take_is_named(kind, named):
    def ported(given: kind = None): ...

    with pytest.raises(ToolError, match=f"'given' takes .*{named}"):
        tool(ported)


class Counted(BaseModel):
    n: int

    def __init__(self, **fields):
        super().__init__(**fields)


def numbers(whole: int = 0, amounts: list[Decimal] = (), real: float = 0, counted: Counted | None = None) -> str:
    return str(whole or real or counted or amounts[0])


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ('{"whole": 9007199254740993.0}', "9007199254740993"),
        ('{"whole": "9007199254740993.0"}', "9007199254740993"),
        ('{"whole": 1e30}', str(10**30)),
        ('{"whole": 1.0000000000000000001}', None),
        ({"whole": 9007199254740993.0}, None),
        ('{"amounts": [1.000000000000000001]}', "1.000000000000000001"),
        ('{"amounts": [12345678901234567.89]}', "12345678901234567.89"),
        ('{"amounts": [0.1]}', "0.1"),
        ({"amounts": [12345678901234567.89]}, None),
        ('{"real": 0.30000000000000004}', "0.30000000000000004"),
        ('{"counted": {"n": true}}', None),
        ('{"counted": {"n": 2}}', "n=2"),
    ],
)
def test_a_number_is_exact_or_refused(arguments, answer):
    made = tool(numbers)
    run = Agent("counter", ScriptedModel([[("numbers", arguments)], "Done."]), [made]).run_sync("Go.")
    for said in (made.invoke(arguments).text, run.messages[2]["content"]):
        assert said == answer if answer else said.startswith("INVALID_ARGUMENTS")


def test_prose_under_a_heading_reaches_the_model_and_a_hidden_argument_s_entry_does_not():
    @tool(nonLlmKwargs=[InjectedArg("key", "k")])
    def weather(city: str, key: str):
        """The weather.

        Input:
            A city in Europe, in English.
            Format: name, country

        Args:
            Give one city at a time.
            city: Where.
            key is from the vault
        """

    assert weather.description == (
        "The weather.\n\nInput:\n    A city in Europe, in English.\n    Format: name, country\n\n"
        "Args:\n    Give one city at a time."
    )
    assert weather.parameters["properties"] == {"city": {"type": "string", "description": "Where."}}
