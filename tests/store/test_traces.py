"""Traces on disk."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from notebook_tools import Agent, ScriptedModel, tool
from notebook_tools.store import traces
from notebook_tools.store.project import state_dir
from notebook_tools.store.traces import read_run, recent_runs


def talk(name, prompt="go"):
    return Agent(name, ScriptedModel(["done"])).run_sync(prompt)


def files(root):
    return list((root / ".notebook-tools" / "traces").glob("*.jsonl"))


def test_runs_are_read_back_by_agent_and_by_id_and_stay_out_of_git(tmp_path):
    runs = [talk("a", f'prompt {number}\n,{{"run":"é') for number in range(4)]
    talk("../B/b")
    recent = recent_runs(tmp_path, limit=3)
    assert [run.prompt[:8] for run in recent["a"]] == ["prompt 3", "prompt 2", "prompt 1"]
    assert recent["../B/b"][0].ok and len(files(tmp_path)) == 2
    assert read_run(tmp_path, recent["a"][0].id) == runs[-1].trace and read_run(tmp_path, "gone") == []
    assert (tmp_path / ".notebook-tools" / ".gitignore").read_text() == "*\n"
    assert os.name == "nt" or files(tmp_path)[0].stat().st_mode & 0o077 == 0


def test_retention_is_bounded_and_keeps_the_latest(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "MAX_FILE", 2000)
    monkeypatch.setattr(traces, "MAX_FILES", 5)
    for number in range(50):
        talk("busy", str(number))
        assert recent_runs(tmp_path, 1)["busy"][0].prompt == str(number)
    assert sum(file.stat().st_size for file in files(tmp_path)) < 5000
    for number in range(20):
        talk(f"agent {number}")
    assert len(files(tmp_path)) == 5 and "agent 19" in recent_runs(tmp_path)


def test_concurrent_runs_do_not_cut_into_each_other(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: talk("a", f"{number} " * 2000), range(64)))
    events = [json.loads(line) for line in files(tmp_path)[0].read_bytes().splitlines()]
    assert [event["event"] for event in events] == ["run_start", "model_turn", "run_end"] * 64


def test_huge_and_ill_formed_values_are_stored_in_short(tmp_path):
    model = ScriptedModel([[("size", {"text": "x" * 3_000_000})], "half \ud800"])
    Agent("a", model, [tool("size")(lambda text: len(text))]).run_sync("go")
    events = read_run(tmp_path, recent_runs(tmp_path)["a"][0].id)
    assert "[cut after" in events[2]["arguments"] and events[3]["result"] == "3000000"
    assert files(tmp_path)[0].stat().st_size < 50_000 and events[-1]["output"] == "half ?"


def test_a_torn_line_or_a_deleted_folder_loses_no_later_run(tmp_path):
    agent = Agent("a", ScriptedModel(["."] * 3))
    agent.run_sync("one")
    shutil.rmtree(tmp_path / ".notebook-tools")
    agent.run_sync("two")
    with files(tmp_path)[0].open("a") as file:
        file.write('{"run":"x","event":"run_st')
    agent.run_sync("three")
    assert [run.prompt for run in recent_runs(tmp_path)["a"]] == ["three", "two"]


def test_a_trace_that_cannot_be_stored_does_not_cost_the_answer(tmp_path):
    (tmp_path / ".notebook-tools").write_text("in the way")
    with pytest.warns(UserWarning, match="could not be stored"):
        assert talk("a").output == "done"


def test_an_ignore_file_that_a_full_disk_left_empty_is_written_again(tmp_path):
    (state_dir(tmp_path) / ".gitignore").write_text("")
    assert (state_dir(tmp_path) / ".gitignore").read_text() == "*\n"
