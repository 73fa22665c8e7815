"""Calls of a tool that holds state meet one worker, in order."""

import asyncio
import os
from pathlib import Path

from notebook_tools import Agent, C3Method, InjectedArg, Registry, ScriptedModel, Tool
from notebook_tools.core.context import Caller, calling_as
from notebook_tools.packages import describe
from notebook_tools.workers import pool
from tests.packages.support import edit, write
from tests.workers.support import made, pid_in


def results_of_one_turn(tools, calls):
    run = Agent(model=ScriptedModel([calls, "Done."]), tools=tools).run_sync("Go.")
    return [message["content"] for message in run.messages if message["role"] == "tool"]


class Till:
    def __init__(self):
        self.sum = 0

    def add(self, amount: int):
        import time

        before = self.sum
        time.sleep(0.05)
        self.sum = before + amount

    def total(self):
        return self.sum


def test_an_agents_parallel_calls_on_one_object_agree():
    till, spec = Till(), C3Method.Spec(actionRequirement="isolated")
    tools = [C3Method.createFromObjAndMethodName(till, name, spec) for name in ("add", "total")]
    calls = [("add", {"amount": 2}), ("total", {}), ("add", {"amount": 3}), ("total", {})]
    assert results_of_one_turn(tools, calls)[1::2] == ["2", "5"]


def test_set_up_runs_once_and_neither_it_nor_the_wait_for_a_turn_is_timed():
    source = """
        import time
        def prepare():
            time.sleep(0.6)
            with open("prepared", "a") as file:
                file.write("x")
        def f(a: int, b: int = 2, nap: float = 0):
            time.sleep(nap)
            return a + b
    """
    f = made(source, "f", initFunction="prepare", timeout=0.5)
    assert not Path("prepared").exists()
    assert results_of_one_turn([f], [("f", {"a": n, "nap": 0.1}) for n in range(7)]) == list("2345678")
    assert f.updateNonLlmKwargs([InjectedArg("b", 5)]).call(a=1) == 6
    assert f.removeNonLlmKwargs(["b"]).invoke({"a": 1, "b": 1}).value == 2
    assert Path("prepared").read_text() == "x"


def test_a_call_that_is_cancelled_in_the_line_never_runs_and_only_a_crash_loses_state(monkeypatch):
    source = """
        import os, time
        def note(text: str, notes: list):
            notes.append(text)
            if text == "crash":
                os._exit(1)
            with open("busy", "w") as file:
                file.write(str(os.getpid()))
            while not os.path.exists("go"):
                time.sleep(0.005)
            return notes
    """
    note = made(source, "note", nonLlmKwargs=[InjectedArg("notes", [])])

    async def main():
        first, second, third = (asyncio.create_task(note.acall(text=text)) for text in "abc")
        await asyncio.to_thread(pid_in, "busy")
        second.cancel()
        await asyncio.wait([second])
        Path("go").touch()
        assert note("d") == ["a", "c", "d"]  # which holds up the loop that the others wait on
        assert (await first, await third) == (["a"], ["a", "c"])

    asyncio.run(main())
    monkeypatch.setattr(pool, "MAX_IDLE", 1)
    made("def other(): ...", "other")
    assert note("e") == ["a", "c", "d", "e"]
    assert "in memory is lost" in note.invoke({"text": "crash"}).text
    assert note("f") == ["f"]


class Counter(Tool):
    name = "counter"
    actionRequirement = "isolated"
    count = 0

    def approval_reason(self, input):
        return "It is the third." if self.count == 2 else None

    def run(self, input):
        import time

        self.count += 1
        time.sleep(0.05)
        return [self.count, os.getpid()]


def test_a_subclass_keeps_its_attributes_and_its_gate_cannot_wait_for_it():
    counter, inner = Counter(), []

    async def main():
        return await asyncio.gather(counter.acall(), counter.acall())

    first, second = asyncio.run(main())
    assert (first[0], second) == (1, [2, first[1]])
    with calling_as(Caller(gate=lambda name, arguments: not inner.append(counter.invoke()))):
        assert counter.call()[0] == 3
    assert "waiting for this approval" in inner[0].text


def test_tools_of_two_modules_share_the_state_of_a_third(tmp_path):
    module = "from notebook_tools import tool\nfrom . import store\n@tool(actionRequirement='isolated')\n"
    files = {
        "tools.toml": "format = 1",
        "tools/store.py": "ITEMS = []",
        "tools/adding.py": module + "def add(item: str): store.ITEMS.append(item)",
        "tools/counting.py": module + "def count(): return len(store.ITEMS)",
    }
    describe(write(tmp_path, files))
    tools = Registry.open()
    assert results_of_one_turn(tools, [("add", {"item": "tea"}), ("count", {})])[1] == "1"
    edit("tools/store.py", "[]", "['a', 'b']")
    assert Registry.open()["count"].call() == 2
