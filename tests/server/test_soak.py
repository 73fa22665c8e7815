"""Fifty clients and 100,000 calls on one server, among them failing, slow, cancelled and crashing ones."""

import asyncio
import random
import time
from collections import Counter
from contextlib import asynccontextmanager

import psutil
import pytest
from mcp import Client

from notebook_tools import NativePy
from tests.server.servers import bare, has_own_traceback, over_http, store

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

CLIENTS, CALLS = 50, 100_000

# Each tool's share of the calls, its body, its options, and how its answer starts.
TOOLS = {
    "echo": (600, "return tag", {}, "{tag}"),
    "async_echo": (250, "await asyncio.sleep(0); return tag", {}, "{tag}"),
    "large": (20, "return tag + 'x' * 200_000", {}, "{tag}x"),
    "slow": (20, "time.sleep(0.3); return tag", {}, "{tag}"),
    "fail": (60, "raise ValueError(tag)", {}, "EXECUTION_FAILED: ValueError: {tag}"),
    "leave": (20, "raise SystemExit(tag)", {}, "EXECUTION_FAILED: The tool called exit('{tag}')"),
    "late": (10, "time.sleep(5); return tag", {"timeout": 0.05}, "TIMEOUT"),
    "async_abandoned": (10, "await asyncio.Event().wait()", {}, None),
    "isolated": (9, "return tag", {"actionRequirement": "isolated"}, "{tag}"),
    "crash": (1, "os._exit(3)", {"actionRequirement": "isolated"}, "EXECUTION_FAILED"),
}


def made(name):
    _, body, options, _ = TOOLS[name]
    source = f"import asyncio, os, time\n{'async ' * name.startswith('async')}def {name}(tag: str) -> str:\n    {body}"
    return NativePy.createFromPySrc(source, name, spec=NativePy.Spec(action="read", **options))


@asynccontextmanager
async def official(url, handshake):
    async with Client(url, mode="legacy" if handshake else "auto") as client:

        async def call(name, arguments):
            return (await client.call_tool(name, arguments)).content[0].text

        yield call


def test_no_answer_is_lost_or_crossed_and_memory_stays_flat(tmp_path):
    store(tmp_path, map(made, TOOLS))
    counts, memory = Counter(), []

    async def client(number):
        names = random.Random(number).choices(list(TOOLS), [spec[0] for spec in TOOLS.values()], k=CALLS // CLIENTS)
        async with (official if number < 4 else bare)(server.url, handshake=number % 2) as call_tool:
            for turn, name in enumerate(names):
                tag, expected = f"<{number}.{turn}>", TOOLS[name][3]
                call = call_tool(name, {"tag": tag})
                if expected is None:
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(call, 0.5)
                else:
                    text = await asyncio.wait_for(call, 120)
                    assert text.startswith(expected.format(tag=tag)), (name, tag, text[:300])
                counts[name] += 1
                if counts.total() % (CALLS // 10) == 0:
                    memory.append(round(process.memory_info().rss / 2**20))

    async def soak():
        await asyncio.gather(*map(client, range(CLIENTS)))

    with over_http(tmp_path) as server:
        process, start = psutil.Process(server.pid), time.monotonic()
        asyncio.run(soak())
        print(f"{time.monotonic() - start:.0f} s; MB: {memory}; threads: {process.num_threads()}; {dict(counts)}")
    assert counts.total() == CALLS and counts.keys() == TOOLS.keys()
    assert max(memory[2:]) - memory[1] < 15, memory
    assert not has_own_traceback(server.log.read_text())
