"""A write that timed out never lands after the next one."""

import asyncio
import threading
import time

import pytest

from notebook_tools import Agent, ApprovalGate, PolicyHooks, ScriptedModel, tool
from notebook_tools.core import unfinished

HOOKS = PolicyHooks(approval_gate=ApprovalGate(lambda name, arguments: True))
RUNS = {"run_sync": lambda agent: agent.run_sync("Go."), "run": lambda agent: asyncio.run(agent.run("Go."))}


def results(run):
    return [message["content"] for message in run.messages if message["role"] == "tool"]


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
@pytest.mark.parametrize(("is_async", "action"), [(False, "write_or_delete"), (True, "send_external"), (False, None)])
def test_the_next_call_waits_for_it_and_so_does_the_end_of_the_run(run, is_async, action):
    rows = []

    def slowly(row: str):
        time.sleep(0.25)
        rows.append(row)

    async def slowly_async(row: str):
        await asyncio.sleep(0.25)
        rows.append(row)

    slow = tool("slow", action=action, timeout=0.02)(slowly_async if is_async else slowly)
    quick = tool("quick", action=action)(lambda row: rows.append(row))
    turns = [[("slow", {"row": "late"})], [("quick", {"row": "next"})], [("slow", {"row": "last"})], "Done."]
    said = results(run(Agent(model=ScriptedModel(turns), tools=[slow, quick], hooks=HOOKS)))
    assert "may still be running" in said[0] and rows == ["late", "next", "last"][: 3 if action else 2]


def test_one_that_never_ends_makes_the_next_busy_until_its_cell_is_run_again(monkeypatch):
    monkeypatch.setattr(unfinished, "PATIENCE", 0.05)
    release = threading.Event()
    stuck, look = tool("stuck", timeout=0.01)(lambda: release.wait(60)), tool("look", action="read")(lambda: 1)

    def said(*names):
        model = ScriptedModel([*([(name, {})] for name in names), "Done."])
        return [text.partition(":")[0] for text in results(Agent(model=model, tools=[stuck, look]).run_sync("Go."))]

    assert said("stuck", "stuck", "look") == ["TIMEOUT", "BUSY", "1"]
    stuck = tool("stuck", timeout=5)(lambda: 2)
    assert said("stuck") == ["2"]
    release.set()
