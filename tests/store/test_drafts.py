from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools import ToolError
from notebook_tools.store.drafts import ToolDetails, drafts_path, read_drafts, update_drafts


def details(name, description=""):
    return ToolDetails(name, description, {"type": "object", "properties": {}})


@given(st.text(st.characters()))
def test_any_text_comes_back(tmp_path, text):
    update_drafts(tmp_path, {"a": details("a", text), "b": details("b")})
    assert read_drafts(tmp_path) == [details("a", text), details("b")]


def test_writers_keep_each_others_drafts(tmp_path):
    names = [f"tool_{number}" for number in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: update_drafts(tmp_path, {name: details(name)}), names))
    update_drafts(tmp_path, {"tool_0": None})
    assert {each.name for each in read_drafts(tmp_path)} == set(names[1:])


def test_a_damaged_line_costs_only_its_own_draft(tmp_path):
    update_drafts(tmp_path, {"a": details("a"), "b": details("b")})
    first, second = drafts_path(tmp_path).read_bytes().splitlines()
    wrong_type = second.replace(b'"b"', b'"c"').replace(b'"description": ""', b'"description": 5')
    drafts_path(tmp_path).write_bytes(b"\r\n".join([first[:20], b"\xff", b"[1]", b'{"name": "x"}', wrong_type, second]))
    assert read_drafts(tmp_path) == [details("b")]


def test_nothing_is_written_without_a_change(tmp_path):
    update_drafts(tmp_path, {"a": None})
    assert list(tmp_path.iterdir()) == []
    update_drafts(tmp_path, {"a": details("a")})
    before = drafts_path(tmp_path).stat()
    update_drafts(tmp_path, {"a": details("a"), "b": None})
    assert drafts_path(tmp_path).stat().st_ino == before.st_ino


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / ".notebook-tools").write_text("in the way")
    with pytest.raises(ToolError, match=r"Could not write .*drafts\.jsonl"):
        update_drafts(tmp_path, {"a": details("a")})
