"""Tools and event loops: set-up runs where its value is used, and sync code finds the loop that it expects."""

import asyncio
import socket
import subprocess
from asyncio import create_task

import pytest

from notebook_tools import InjectedArg, tool
from notebook_tools.core import loops
from notebook_tools.workers.interpreters import find_interpreter

WAYS_IN = [
    lambda f: f.invoke().value,
    lambda f: asyncio.run(f.ainvoke()).value,
    lambda f: f.call(),
    lambda f: asyncio.run(f.acall()),
    lambda f: asyncio.run(f()),
]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("style", ["factory", "initFunction"])
def test_a_stream_that_set_up_opened_works_by_every_way_in(style, timeout):
    kept = {}

    async def connect():
        ours, theirs = socket.socketpair()
        kept["stream"] = theirs, *await asyncio.open_connection(sock=ours)
        return kept["stream"]

    async def echo(stream=None):
        theirs, reader, _ = stream or kept["stream"]
        asyncio.get_running_loop().call_soon(theirs.send, b"hello\n")
        return (await reader.readline()).decode()

    hidden = InjectedArg("stream", factory=connect) if style == "factory" else InjectedArg("stream")
    f = tool(echo, nonLlmKwargs=[hidden], initFunction=None if style == "factory" else connect, timeout=timeout)
    assert [way_in(f) for way_in in WAYS_IN] == ["hello\n"] * 5


def test_async_set_up_whose_value_needs_no_loop_runs_once():
    runs = []

    async def load():
        await asyncio.sleep(0.01)
        runs.append(1)
        return [7]

    @tool(nonLlmKwargs=[InjectedArg("rows", factory=load)])
    async def first(rows):
        return rows[0]

    async def together():
        return await asyncio.gather(*(first.acall() for _ in range(5)))

    assert asyncio.run(together()) == [way_in(first) for way_in in WAYS_IN] == [7] * 5 and runs == [1]


def test_a_sync_tool_may_use_the_running_loop():
    done = []

    async def note():
        done.append(asyncio.get_running_loop())

    def start():
        return create_task(note())

    later, which = tool("later")(lambda: bool(start())), tool("which")(lambda: id(asyncio.get_running_loop()))

    async def cell():
        loop = asyncio.get_running_loop()
        assert later() and later.call() and later.invoke().ok and (await later.ainvoke()).ok
        await asyncio.sleep(0)
        assert done == [loop] * 4 and which.call() == id(loop)

    asyncio.run(cell())
    assert which.invoke().ok


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"])
def test_a_loop_can_be_set_aside_on_each_python(version):
    if (python := find_interpreter(version)) is None:
        pytest.skip(f"Python {version} is not installed")
    program = f"""
import asyncio, runpy, types
loops = types.SimpleNamespace(**runpy.run_path({loops.__file__!r}))
async def cell():
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert loops.running_loop() is loop and loops.outside_loop(loops.running_loop) is None
    assert loops.outside_loop(asyncio.run, asyncio.sleep(0, 1)) == loops.run_sync(asyncio.sleep(0, 1)) == 1
    await asyncio.sleep(0)
    assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)
asyncio.run(cell())
"""
    subprocess.run([python, "-c", program], check=True)
