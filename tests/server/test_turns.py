"""Served calls that may change something take turns, and run to their end whatever their caller does."""

import asyncio
import random
import signal
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from notebook_tools import NativePy, Registry, ToolError, Toolset
from notebook_tools.core.errors import Refusal
from notebook_tools.server import turns
from notebook_tools.server.turns import TurnNeeds, Turns
from tests.server.servers import SERVE, RawClient, eventually, over_http, store

REWRITES = """
import asyncio, time
from pathlib import Path
{kind}def {name}(item: str, seconds: float = 0.002) -> int:
    rows = Path("rows").read_text().split()
    Path("rows").write_text("")
    {sleep}(seconds)
    Path("rows").write_text(" ".join([*rows, item]))
    return len(rows) + 1
"""


def made(name, source, **options):
    return NativePy.createFromPySrc(source, name, spec=NativePy.Spec(**options))


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "rows").write_text("first")
    plain, awaiting = {"kind": "", "sleep": "time.sleep"}, {"kind": "async ", "sleep": "await asyncio.sleep"}
    tools = [
        made("add", REWRITES.format(name="add", **plain), action="write_or_delete"),
        made("undeclared", REWRITES.format(name="undeclared", **awaiting)),
        made("hasty", REWRITES.format(name="hasty", **plain), timeout=0.1),
        made("hasty_async", REWRITES.format(name="hasty_async", **awaiting), timeout=0.1),
        made("count", "def count() -> int:\n    return len(open('rows').read().split())", action="read"),
    ]
    store(tmp_path, tools)
    return lambda: (tmp_path / "rows").read_text().split()


def send(client, number, name, **arguments):
    client.write({"id": number, "method": "tools/call", "params": {"name": name, "arguments": arguments}})


def test_two_tools_that_rewrite_one_file_lose_nothing_and_a_reader_never_sees_it_empty(rows, tmp_path):
    names = random.Random(0).choices(["add", "undeclared", "count"], k=150)
    with RawClient(SERVE, cwd=tmp_path) as client:
        for number, name in enumerate(names):
            send(client, f"n{number}", name, **({} if name == "count" else {"item": str(number)}))
        answers = [client.read()["result"]["structuredContent"]["result"] for _ in names]
    assert sorted(rows()) == sorted(["first", *(str(n) for n, name in enumerate(names) if name != "count")])
    assert 0 not in answers


@pytest.mark.parametrize("name", ["add", "undeclared"])
@pytest.mark.parametrize("ending", ["cancelled", "closed", "terminated", "interrupted"])
def test_a_write_that_has_begun_runs_to_its_end(rows, tmp_path, name, ending):
    with RawClient(SERVE, cwd=tmp_path) as client:
        send(client, "slow", name, item="kept", seconds=0.5)
        eventually(lambda: not rows())
        if ending == "cancelled":
            client.write({"method": "notifications/cancelled", "params": {"requestId": "slow"}})
            assert client.request("tools/call", name="count", arguments={})["structuredContent"] == {"result": 2}
        elif ending != "closed":
            client.process.send_signal(signal.SIGTERM if ending == "terminated" else signal.SIGINT)
            client.process.wait(30)
    assert rows() == ["first", "kept"]


def test_a_server_over_http_that_is_stopped_lets_a_write_end(rows, tmp_path):
    with over_http(tmp_path) as server, Toolset.from_mcp(server.url) as remote, ThreadPoolExecutor() as pool:
        pool.submit(remote.invoke, "add", {"item": "kept", "seconds": 2.5})
        eventually(lambda: not rows())
        server.terminate()
        server.wait(30)
    assert rows() == ["first", "kept"]


@pytest.mark.parametrize("name", ["hasty", "hasty_async"])
def test_a_write_that_timed_out_lands_before_the_next(rows, tmp_path, name):
    with RawClient(SERVE, cwd=tmp_path) as client:
        late = client.request("tools/call", name=name, arguments={"item": "late", "seconds": 0.6})
        assert "may yet finish" in late["content"][0]["text"]
        client.request("tools/call", name="add", arguments={"item": "next"})
    assert rows() == ["first", "late", "next"]


def test_concurrency_is_stored_and_lets_calls_overlap(tmp_path):
    source = "import threading\nboth = threading.Barrier(2)\ndef meet() -> bool:\n    return both.wait(20) < 2"
    store(tmp_path, [made("meet", source, concurrency=2)])
    assert Registry.open()["meet"].concurrency == 2
    with RawClient(SERVE, cwd=tmp_path) as client:
        send(client, "a", "meet")
        send(client, "b", "meet")
        assert [client.read()["result"]["isError"] for _ in "ab"] == [False, False]
    with pytest.raises(ToolError, match="whole number"):
        made("meet", source, concurrency=1.5)


def test_under_any_order_of_calls_and_cancellations_none_overlaps_what_it_must_not():
    claims = [TurnNeeds(f"{home}{n}", home, n < 2, 3 if n % 2 else None) for home in "ab" for n in range(4)]
    chance, running, done = random.Random(0), Counter(), []

    async def call(queue, claim):
        await queue.take(claim)
        running[claim] += 1
        try:
            writing = [each for each in +running if not each.is_reading]
            assert len(writing) <= 1 and running[claim] <= claim.most
            assert not any(each.is_reading and each.notebook == w.notebook for w in writing for each in +running)
            await asyncio.sleep(0)
            done.append(claim)
        finally:
            running[claim] -= 1
            queue.give_back(claim)

    async def main():
        queue, tasks = Turns(), []
        for _ in range(900):
            tasks.append(asyncio.create_task(call(queue, chance.choice(claims))))
            if chance.random() < 0.3:
                await asyncio.sleep(0)
                chance.choice(tasks).cancel()
        return await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 30)

    assert {type(outcome) for outcome in asyncio.run(main())} == {type(None), asyncio.CancelledError}
    assert len(done) > 600


def test_past_the_limit_a_caller_is_told_at_once(monkeypatch):
    monkeypatch.setattr(turns, "MAX_WAITING", 1)

    async def main():
        queue, claim = Turns(), TurnNeeds("add", None, False)
        await queue.take(claim)
        waiting = asyncio.create_task(queue.take(claim))
        await asyncio.sleep(0)
        with pytest.raises(Refusal, match="did not run"):
            await queue.take(claim)
        queue.give_back(claim)
        await waiting

    asyncio.run(main())


def test_a_call_that_never_ends_holds_up_the_others_only_until_the_last_limit(monkeypatch, caplog):
    monkeypatch.setattr("notebook_tools.server.calls.HARD_TIME_LIMIT", 0.3)
    stuck = made("stuck", "import time\ndef stuck():\n    while True:\n        time.sleep(0.01)")
    tools = Toolset([stuck, made("one", "def one(): return 1")])
    with tools.serve() as server, Toolset.from_mcp(server.url, token=server.token) as remote:
        assert "interrupted" in remote.invoke("stuck").text
        assert remote.invoke("one").text == "1"
    assert "stuck has not finished" in caplog.text


def test_a_stuck_reading_call_holds_up_only_the_writes_of_its_own_notebook():
    async def main():
        queue = Turns()
        await queue.take(TurnNeeds("stuck", "a", True))
        own = asyncio.create_task(queue.take(TurnNeeds("write", "a", False)))
        await asyncio.sleep(0)
        await asyncio.wait_for(queue.take(TurnNeeds("other", "b", False)), 10)
        assert not own.done()

    asyncio.run(main())


def test_the_server_names_a_tool_that_concurrency_would_speed_up(monkeypatch, caplog):
    monkeypatch.setattr("notebook_tools.server.calls._SLOW_LINE", 0.05)
    tools = Toolset([made("nap", "import time\ndef nap(): time.sleep(0.05)")])
    with (
        tools.serve() as server,
        Toolset.from_mcp(server.url, token=server.token) as remote,
        ThreadPoolExecutor() as pool,
    ):
        list(pool.map(remote.invoke, ["nap"] * 4))
    assert caplog.text.count("Calls of nap are waiting") == 1 and "concurrency=N" in caplog.text


def test_the_last_limit_ends_a_write_in_a_worker(tmp_path):
    deaf = "import time\ndef stuck():\n    while True:\n        try: time.sleep(9)\n        except BaseException: pass"
    store(tmp_path, [made("stuck", deaf), made("one", "def one() -> int: return 1")])
    start = "from notebook_tools import cli; from notebook_tools.server import calls\n"
    start += "calls.HARD_TIME_LIMIT = 1; cli.main()"
    with RawClient([sys.executable, "-c", start, "serve"], cwd=tmp_path) as client:
        stuck, one = client.start("stuck"), client.start("one")
        assert "interrupted" in client.value(stuck) and client.value(one) == 1
