"""The first line of a `%%tool` cell, as people type it."""

import pytest

from notebook_tools import ToolError
from notebook_tools.jupyter.options import parse_options


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--inject limit = 3 --action read", "--inject limit=3 --action read"),
        ("cost --inject ids= [1, 2]", "cost --inject ids=[1, 2]"),
        ("--inject step = -1", "--inject step=-1"),
        ("--env key=$API_KEY", "--env key=API_KEY"),
        ("--env key=${API_KEY}", "--env key=API_KEY"),
        ("--env key='API_KEY'", "--env key=API_KEY"),
        ("\u2014inject sales", "--inject sales"),
    ],
)
def test_a_line_with_one_reading_is_read(typed, meant):
    assert parse_options(typed) == parse_options(meant)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("--inject a,b", "Repeat it for each"),
        ("--inject a \\", "from one line"),
        ("--inject a= --action read", "write it as --inject"),
        ("--help", "The options are"),
    ],
)
def test_any_other_gets_its_own_advice(typed, advice):
    with pytest.raises(ToolError, match=advice):
        parse_options(typed)
