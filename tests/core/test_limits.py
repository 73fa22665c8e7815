import asyncio
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from notebook_tools import InjectedArg, ToolError, tool


def code_of(function):
    try:
        function()
    except ToolError as error:
        return str(error)


async def in_a_cell(function):
    return function()


WAYS_IN = {
    "invoke": lambda f: f.invoke().text,
    "ainvoke": lambda f: asyncio.run(f.ainvoke()).text,
    "invoke in a cell": lambda f: asyncio.run(in_a_cell(f.invoke)).text,
    "call": lambda f: code_of(f.call),
    "acall": lambda f: code_of(lambda: asyncio.run(f.acall())),
}


@pytest.mark.parametrize("way_in", WAYS_IN.values(), ids=WAYS_IN)
def test_a_sync_tool_is_left_at_its_deadline(way_in):
    release = threading.Event()
    text = way_in(tool("f", timeout=0.05)(lambda: release.wait(60)))
    release.set()
    assert text.startswith("TIMEOUT") and "may still be running" in text


@pytest.mark.parametrize("way_in", WAYS_IN.values(), ids=WAYS_IN)
def test_an_async_tool_is_cancelled(way_in):
    cancelled = threading.Event()

    @tool(timeout=0.05)
    async def f():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    assert way_in(f).startswith("TIMEOUT")
    assert cancelled.wait(30)


def test_the_deadline_holds_for_blocking_async_tools_generators_and_set_up():
    release = threading.Event()

    async def blocks():
        release.wait(60)

    def yields():
        yield release.wait(60)

    tools = [tool(blocks, timeout=0.02), tool(yields, timeout=0.02)]
    tools.append(tool("f", timeout=0.02, initFunction=lambda: release.wait(60))(lambda: 1))
    assert [f.invoke().error.code for f in tools] == ["TIMEOUT"] * 3
    release.set()


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("error", [TimeoutError("its own"), SystemExit(3), asyncio.CancelledError()])
def test_a_tools_own_failure_is_not_taken_for_ours(timeout, error):
    async def later():
        raise error

    def now():
        raise error

    for f in (tool(later, timeout=timeout), tool(now, timeout=timeout)):
        assert f.invoke().error.code == asyncio.run(f.ainvoke()).error.code == "EXECUTION_FAILED"


def test_a_stuck_tool_does_not_keep_the_process_alive():
    script = "import time, notebook_tools as n; print(n.tool('f', timeout=.01)(lambda: time.sleep(999)).invoke().ok)"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=90).stdout == "False\n"
    )


@pytest.mark.parametrize("timeout", [None, 60])
def test_cancelling_the_caller_cancels_the_tool(timeout):
    async def scenario():
        started, ended = asyncio.Event(), asyncio.Event()

        @tool(timeout=timeout)
        async def f():
            started.set()
            try:
                await asyncio.sleep(60)
            finally:
                ended.set()

        task = asyncio.create_task(f.ainvoke())
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        await asyncio.wait_for(ended.wait(), 30)
        return task.cancelled()

    assert asyncio.run(scenario())


def test_one_rate_limit_holds_across_threads_and_tasks():
    f = tool("f", rate_limit=100)(lambda: time.monotonic())

    async def tasks():
        return await asyncio.gather(*(f.acall() for _ in range(6)))

    start = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        threads = [pool.submit(f.call) for _ in range(6)]
        times = sorted([*asyncio.run(tasks()), *(future.result() for future in threads)])
    slack = 0.002 + time.get_clock_info("monotonic").resolution  # 16 ms on Windows
    assert all(moment - start >= turn * 0.0099 - slack for turn, moment in enumerate(times))


def test_a_wait_past_the_timeout_is_refused_and_bad_arguments_take_no_turn():
    f = tool("f", rate_limit=0.001, timeout=60)(lambda x=0: 1)
    assert f.invoke({"y": 1}).error.code == "INVALID_ARGUMENTS"
    assert f.invoke().ok
    assert f.updateNonLlmKwargs([InjectedArg("x")]).invoke().error.code == "RATE_LIMITED"


def test_under_a_running_loop_tools_stay_on_the_callers_thread():
    connection = sqlite3.connect(":memory:")

    @tool
    async def ask():
        await asyncio.sleep(0)
        return connection.execute("select 1").fetchone()[0]

    @tool
    def own_loop():
        return asyncio.run(ask.acall()) + ask.call()

    async def cell():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        values = [ask.call(), own_loop.call(), (await own_loop.ainvoke()).value]
        await asyncio.sleep(0)
        return values, asyncio.get_running_loop() is loop and asyncio.current_task() is task

    assert asyncio.run(cell()) == ([1, 2, 2], True)


def test_an_async_tool_keeps_its_loop_between_sync_calls():
    @tool
    async def loop():
        return asyncio.get_running_loop()

    assert loop.call() is loop.call()


def test_an_async_tool_that_blocks_past_its_deadline_has_timed_out():
    @tool(timeout=0.01)
    async def blocking():
        time.sleep(0.15)

    assert asyncio.run(blocking.ainvoke()).error.code == "TIMEOUT"


def test_the_plain_function_may_start_its_own_loop_in_a_cell():
    @tool
    def starts_a_loop():
        return asyncio.run(asyncio.sleep(0, "done"))

    assert asyncio.run(in_a_cell(starts_a_loop)) == "done"
