"""The quick look that spares a long text the full search misses nothing."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_tools.core import credentials

PADDING = "\nplain words" * 50
# The same shapes, without the conditions on their surroundings, which a generator can only hit by luck.
LOOSE = re.sub(r"\(\?<?[=!](?:[^()]|\([^()]*\))*\)|\\b", "", credentials._SHAPES)
SHAPES = re.split(r"\s\|\s", LOOSE.replace("(?P<issued>", "").replace("\n    )\n", "\n"))


@pytest.mark.parametrize("shape", SHAPES, ids=str.strip)
@settings(max_examples=8)
@given(data=st.data())
def test_every_shape_holds_a_mark(shape, data):
    text = data.draw(st.from_regex(re.compile(shape, re.VERBOSE | re.ASCII), fullmatch=True))
    assert any(mark in text for mark in credentials._MARKS)


def test_a_key_is_found_in_a_long_text():
    key = "ghp_" + "a1" * 18
    assert credentials.credentials_by_shape(f"{PADDING} {key}{PADDING}") == [key]
    assert credentials.credentials_by_shape(PADDING) == []
