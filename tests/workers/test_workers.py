"""The life of workers: limits, crashes, concurrency, interrupts, and their end."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from notebook_tools import InjectedArg, ToolError
from notebook_tools.workers import call, pool
from tests.workers.support import eventually, has_ended, made, pid_in

POSIX = pytest.mark.skipif(os.name != "posix", reason="it sends signals, or forks")
SOURCE = """
import ctypes, os, re, subprocess, sys, time
from pathlib import Path

def work(how: str = "", mark: str = "") -> int:
    pid = os.getpid()
    if how == "child":
        pid = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"]).pid
    if mark:
        Path(mark).write_text(str(pid))
    if how in ("wait", "child"):
        while not os.path.exists("go"):
            time.sleep(0.005)
    if how == "in C":
        re.match("(a*)*b", "a" * 100)
    if how == "deaf":
        while True:
            try:
                time.sleep(300)
            except KeyboardInterrupt:
                pass
    if how == "exit":
        print("last words")
        os._exit(3)
    if how == "segfault":
        ctypes.string_at(0)
    return os.getpid()
"""


def test_a_timeout_kills_the_work_and_what_it_started():
    work = made(SOURCE, "work", timeout=1)
    first = work.call()
    result = work.invoke({"how": "child", "mark": "child"})
    assert result.error.code == "TIMEOUT" and "killed" in result.text
    assert has_ended(first) and eventually(lambda: has_ended(pid_in("child")))
    work.timeout = 0.1  # less than a new worker takes to start, which does not count
    with pytest.raises(ToolError, match="TIMEOUT"):
        work.call(how="in C")


@POSIX
def test_a_crash_fails_that_call_alone(capsys):
    work = made(SOURCE, "work")
    with ThreadPoolExecutor() as threads:
        bystander = threads.submit(work.call, how="wait", mark="bystander")
        pid = pid_in("bystander")
        assert work.invoke({"how": "exit"}).text.startswith("EXECUTION_FAILED: The tool's process exited with status 3")
        with pytest.raises(ToolError, match="Segmentation fault"):
            work.call(how="segfault")
        Path("go").touch()
        assert bystander.result() == pid
    shown = capsys.readouterr()
    assert shown.out == "last words\n" and " in work" in shown.err
    os.kill(pid, signal.SIGKILL)  # while idle, so no call is to blame
    eventually(lambda: has_ended(pid))
    assert work.call() != pid


def test_a_crash_while_loading_is_a_definition_error():
    with pytest.raises(ToolError, match=r"did not load.*exited with status 4"):
        made("import os\nos._exit(4)\ndef f(): ...", "f")


def test_calls_run_side_by_side_and_a_timeout_fails_only_its_own():
    work = made(SOURCE, "work", timeout=60)

    async def main():
        waiting = [asyncio.create_task(work.acall(how="wait", mark=f"call{n}")) for n in range(3)]
        pids = [await asyncio.to_thread(pid_in, f"call{n}") for n in range(3)]
        work.timeout = 0.1
        assert (await work.ainvoke({"how": "wait"})).error.code == "TIMEOUT"
        Path("go").touch()
        assert await asyncio.gather(*waiting) == pids and len(set(pids)) == 3

    asyncio.run(main())


def test_a_burst_of_calls_gets_its_own_answers_from_few_workers(monkeypatch):
    monkeypatch.setattr(call, "MAX_WORKERS", 2)
    hidden = [InjectedArg("tag", noDefaults=True)]
    echo = made("import os\ndef echo(n: int, tag): return [n, tag, os.getpid()]", "echo", nonLlmKwargs=hidden)
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda n: echo.invoke({"n": n}, {"tag": [n]}).value, range(200)))
    assert [answer[:2] for answer in answers] == [[n, [n]] for n in range(200)]
    assert len({answer[2] for answer in answers}) <= 2


def test_cancelling_stops_the_work_and_keeps_the_worker(monkeypatch):
    monkeypatch.setattr(call, "MAX_WORKERS", 1)
    work = made(SOURCE, "work")

    async def main():
        task = asyncio.create_task(work.ainvoke({"how": "wait", "mark": "busy"}))
        pid = await asyncio.to_thread(pid_in, "busy")
        task.cancel()
        assert await work.acall() == pid and task.cancelled()

    asyncio.run(main())


@POSIX
def test_work_that_ignores_an_interrupt_is_killed():
    work = made(SOURCE, "work")
    threading.Thread(target=lambda: pid_in("busy") and os.kill(os.getpid(), signal.SIGINT)).start()
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        work.invoke({"how": "deaf", "mark": "busy"})
    signal.signal(signal.SIGINT, earlier)
    assert has_ended(pid_in("busy")) and work.call() != pid_in("busy")


def test_a_rate_limit_holds():
    work = made(SOURCE, "work", rate_limit=20)
    work.call()
    start = time.monotonic()
    work.invoke(), asyncio.run(work.acall()), work.call()
    assert time.monotonic() - start >= 0.1
    work.rate_limit, work.timeout = 0.001, 30
    assert work.invoke().ok and work.invoke().error.code == "RATE_LIMITED"


def host(program):
    prelude = f"from notebook_tools import *\nwork = NativePy.createFromPySrc({SOURCE!r}, 'work', 'isolated')\n"
    return subprocess.Popen([sys.executable, "-c", prelude + program])


@pytest.mark.parametrize("how", ["child", "in C", pytest.param("idle", marks=pytest.mark.slow)])
def test_workers_end_when_their_host_is_killed(how):
    with host(f"work.call(how={how!r}, mark='pid')\nimport time; time.sleep(300)") as process:
        try:
            pid = pid_in("pid")
            assert not has_ended(pid)
        finally:
            process.kill()
    eventually(lambda: has_ended(pid), 20)


@POSIX
def test_a_forked_host_has_workers_of_its_own_and_files_are_flushed_at_exit():
    keeper = "log = open('log', 'a')\ndef keep(): log.write('kept')"
    program = f"""
import os, sys
pid = work.call()
if os.fork() == 0:
    sys.exit(work.call() == pid)
assert os.wait()[1] == 0 and work.call() == pid
NativePy.createFromPySrc({keeper!r}, "keep", "isolated").call()
"""
    assert host(program).wait() == 0
    assert Path("log").read_text() == "kept"


def test_workers_of_tools_that_are_gone_or_never_called_end(monkeypatch):
    monkeypatch.setattr(pool, "MAX_UNUSED", 1)
    source = "import os\nopen('loaded', 'w').write(str(os.getpid()))\ndef f(): return os.getpid()"
    first, unused = made(source, "f"), pid_in("loaded")
    replaced = made(source, "f").call()
    eventually(lambda: has_ended(unused))
    made("def f(): ...", "f", None)
    gc.collect()
    eventually(lambda: has_ended(replaced))
    assert first.call() not in (unused, replaced)
