import io
import itertools
import json
import pickle
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydantic import BaseModel

from notebook_tools import DomainError, InjectedArg, tool
from notebook_tools.core.results import MAX_TEXT


@dataclass
class Point:
    x: float


class Reading(BaseModel):
    level: float


class Thing:
    def __str__(self):
        return "a thing"


def result_of(value):
    return tool("f")(lambda: value).invoke()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"é": [1.5, None, True]}, {"é": [1.5, None, True]}),
        (2**80, 2**80),
        ([Point(1.0), Reading(level=float("nan")), float("inf")], [{"x": 1.0}, {"level": None}, None]),
        ([Decimal("1.10"), date(2030, 1, 2), Thing()], ["1.10", "2030-01-02", "a thing"]),
        ([np.int64(1), np.float32(0.5), np.bool_(True), np.array([[1, np.nan]])], [1, 0.5, True, [[1, None]]]),
        (np.array(["2030-01-02"], dtype="datetime64[ns]"), ["2030-01-02T00:00:00"]),
        ([pd.NA, pd.NaT, pd.Timestamp("2030-01-02")], [None, None, "2030-01-02T00:00:00"]),
        (pd.NaT, None),
        (pd.Series([1, 2]), [1, 2]),
        (pd.Series([3, 3, 9]).value_counts(), {"3": 2, "9": 1}),
        ({np.int64(1): range(2), "k": {"a": 1}.keys()}, {"1": [0, 1], "k": ["a"]}),
        ({"rows": pd.DataFrame({"a": [1.0, None]})}, {"rows": [{"a": 1.0}, {"a": None}]}),
        ([b"text", b"\xff", "\ud800"], ["text", "/w==", "?"]),
        ({"lazy": map(str, [1])}, {"lazy": ["1"]}),
    ],
)
def test_values_become_compact_json(value, expected):
    result = result_of(value)
    assert result.value == expected
    assert json.loads(result.text) == expected
    assert result.text == json.dumps(result.value, separators=(",", ":"), ensure_ascii=False)


@pytest.mark.parametrize(("value", "text"), [('Köln "a"\n', 'Köln "a"\n'), ("", ""), (Thing(), "a thing")])
def test_text_passes_as_it_is(value, text):
    assert (result_of(value).text, result_of(value).value) == (text, text)


def test_long_text_is_cut_and_the_value_is_not():
    result = result_of(list(range(50_000)))
    assert len(result.text) <= MAX_TEXT
    assert "truncated" in result.text[-100:]
    assert result.value == list(range(50_000))


def test_a_frame_is_a_table_that_says_what_was_left_out():
    frame = pd.DataFrame({"n": range(1000), "name": ["a,b", None] * 500})
    result = result_of(frame)
    frame.loc[0, "n"] = -1
    assert result.text.startswith('n,name\n0,"a,b"\n1,\n')
    assert result.text.endswith("[50 of 1000 rows shown; 950 left out]")
    assert (len(result.value), result.value[:2]) == (1000, [{"n": 0, "name": "a,b"}, {"n": 1, "name": None}])


def test_a_frame_keeps_its_group_labels():
    sales = pd.DataFrame({"region": ["n", "n", "s"], "amount": [1, 2, 4]})
    assert result_of(sales.groupby("region").agg(["sum", "max"])).text == "region,amount sum,amount max\nn,3,2\ns,4,4"
    assert result_of(sales[:0]).text == "region,amount\n[no rows]"


def test_figures_and_pictures_become_images():
    import matplotlib.pyplot as plt

    _, axes = plt.subplots()
    axes.plot([1, 2])
    result = result_of({"chart": axes, "photo": Image.new("CMYK", (3, 2))})
    assert result.value == {"chart": "[image 1]", "photo": "[image 2]"}
    assert [Image.open(io.BytesIO(image.data)).format for image in result.images] == ["PNG", "PNG"]
    assert not plt.get_fignums()
    assert len(result_of(plt.figure()).images) == 1


def test_results_that_cannot_be_written_fail():
    loop = {}
    loop["self"] = loop
    assert result_of(loop).error.code == result_of(itertools.count()).error.code == "INVALID_RESULT"


def test_async_generators_are_collected():
    @tool
    async def count(n: int):
        for i in range(n):
            yield i

    assert count.invoke({"n": 2}).value == [0, 1]


def test_failures_carry_a_code_and_no_traceback():
    @tool
    def f(known: bool):
        raise DomainError("NOT_FOUND", "No such town.") if known else KeyError("town")

    assert f.invoke({"known": True}).text == "NOT_FOUND: No such town."
    assert f.invoke({"known": False}).text == "EXECUTION_FAILED: KeyError: 'town'"
    with pytest.raises(KeyError):
        f.call(known=False)


def test_a_failed_inner_call_is_not_blamed_on_the_outer_arguments():
    inner = tool("inner", nonLlmKwargs=[InjectedArg("tenant_db", noDefaults=True)])(lambda tenant_db: 1)
    result = tool("outer")(lambda: inner.call()).invoke()
    assert result.error.code == "EXECUTION_FAILED"
    assert "tenant_db" not in result.text


def test_results_pickle():
    result = result_of(pd.DataFrame({"a": [1]}))
    assert pickle.loads(pickle.dumps(result)) == result


def returning(value):
    return tool("returning")(lambda: value).invoke()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array([3_600 * 10**9], dtype="m8[ns]"), ["PT1H"]),
        (np.datetime64("2030-01-31"), "2030-01-31"),
        (np.array([pd.NaT, 1], dtype=object), [None, 1]),
        (pd.DataFrame({"sales": [5]}, index=[2030]), [{"index": 2030, "sales": 5}]),
        (
            pd.DataFrame({"a": ["x,y"], "b": ["z"], "n": [1]}).groupby(["a", "b"]).n.sum(),
            [{"a": "x,y", "b": "z", "n": 1}],
        ),
    ],
)
def test_units_and_labels_survive(value, expected):
    assert returning(value).value == expected


def test_a_number_too_long_for_python_to_read_is_text():
    assert returning([10**5000, 1]).value == ["1" + "0" * 5000, 1]


def test_a_range_has_the_limit_of_a_generator():
    assert returning(range(10**12)).error.code == "INVALID_RESULT"


def test_the_parts_of_one_figure_are_one_image():
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1, 1))
    result = returning([figure, figure.subplots().bar([1, 2], [3, 4])])
    assert (result.value, len(result.images)) == (["[image 1]", ["[image 1]", "[image 1]"]], 1)


def test_a_domain_error_keeps_its_code_through_a_task_group():
    @tool
    def fetch():
        raise ExceptionGroup("tasks", [DomainError("GONE", "It was deleted.")])

    assert fetch.invoke().text == "GONE: It was deleted."
