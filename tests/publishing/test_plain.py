"""Plain data comes back from its stored text with its type."""

import collections
import datetime as dt
import fractions
import types
import zoneinfo
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools import c3, project_path
from notebook_tools.publishing.plain import NotPlain, decode, encode, imports_for

ZONES = st.sampled_from([None, dt.UTC, dt.timezone(dt.timedelta(hours=2), "X"), zoneinfo.ZoneInfo("Europe/Oslo")])
KEYS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary(), st.uuids()),
    *(st.dates(), st.datetimes(timezones=ZONES), st.times(), st.timedeltas(), st.decimals(allow_nan=False)),
    st.complex_numbers(allow_nan=False),
)
VALUES = st.recursive(
    KEYS,
    lambda inner: st.one_of(
        st.lists(inner), st.lists(inner).map(tuple), st.dictionaries(KEYS, inner), st.sets(KEYS), st.frozensets(KEYS)
    ),
    max_leaves=8,
)


@given(VALUES)
def test_any_plain_value_comes_back_equal_by_decoding_and_as_python(tmp_path, value):
    text = encode(value, tmp_path)
    namespace = {}
    exec("\n".join(imports_for(text)), namespace)
    for back in (decode(text, tmp_path), eval(text, namespace)):
        assert (type(back), back) == (type(value), value)
        assert encode(back, tmp_path) == text


@pytest.mark.parametrize(
    "value",
    [
        collections.OrderedDict(b=1, a=2),
        collections.Counter("aab"),
        collections.defaultdict(list, a=[1]),
        collections.deque([1], maxlen=3),
        types.SimpleNamespace(**{"a": 1, "class": 2}),
        fractions.Fraction(1, 3),
        range(1, 9, 2),
        bytearray(b"a"),
        PureWindowsPath("C:/a"),
        np.float32(1.5),
        np.bool_(True),
        "\ud800 '\" \\",
        pytest.param(10**5000, id="huge"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_rarer_types(tmp_path, value):
    back = decode(encode(value, tmp_path), tmp_path)
    assert type(back) is type(value)
    assert back == value


def test_a_path_in_the_project_means_the_same_file_in_any_checkout_and_folder(tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    text = encode([Path("../data/a.csv"), c3.File(url="b.txt"), tmp_path.parent / "c"], tmp_path)
    monkeypatch.chdir(tmp_path.parent)
    moved = tmp_path.parent / "moved"
    assert decode(text, moved) == [moved / "data/a.csv", c3.File(moved / "notebooks/b.txt"), tmp_path.parent / "c"]


def test_project_path_finds_the_project_of_the_code_that_calls_it(tmp_path):
    (tmp_path / "a" / ".git").mkdir(parents=True)
    namespace = {"project_path": project_path, "__file__": str(tmp_path / "a" / "b" / "module.py")}
    assert eval("project_path('x')", namespace) == tmp_path / "a" / "x"


def test_what_is_not_plain_is_refused_by_its_type(tmp_path):
    loop = []
    loop.append(loop)
    for value, words in [({"a": pd.DataFrame()}, "a DataFrame"), (loop, "itself"), ([0] * 10**6, "50,000 items")]:
        with pytest.raises(NotPlain, match=words):
            encode(value, tmp_path)


@pytest.mark.parametrize("text", ["open('made', 'w')", "Path('made').touch()", "list(range(10**3))", "[1", "x", ""])
def test_decoding_runs_nothing(tmp_path, text):
    with pytest.raises(NotPlain):
        decode(text, tmp_path)
    assert not (tmp_path / "made").exists()
