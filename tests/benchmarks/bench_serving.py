"""`serve --http` beside FastMCP and FastAPI, with the same functions, under clients that cost little."""

import asyncio
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil

from tests.benchmarks.harness import Row
from tests.server.servers import bare, eventually, over_http

TOOLS = '''
import os, time
import pandas as pd
sales = pd.read_csv("sales.csv")

@{tool}
def small(tag: str, a: int = 2) -> int:
    """Add."""
    return a + 3

@{tool}
def summary(tag: str) -> int:
    """Group the sales."""
    return len(sales.groupby(["shop", "day"])["sum"].agg(["mean", "std"]))

@{tool}
def report(tag: str) -> int:
    """Describe each shop's latest sales. Unlike one large `groupby`, this seldom lets go of the interpreter."""
    latest = sales.tail(2000)
    return len({{shop: rows["sum"].describe().round(2).to_dict() for shop, rows in latest.groupby("shop")}})

@{tool}
def wait(tag: str) -> int:
    """Wait, as for a web service."""
    time.sleep(0.1)
    return 1
'''
LARGE = '''
import os, time
import pandas as pd
frame = pd.read_parquet("large.parquet")

@{tool}
def total(tag: str) -> int:
    """Add up, slowly enough for the calls to overlap."""
    time.sleep(2)
    return os.getpid() if all(frame[name].to_numpy().sum() > 0 for name in frame) else 0
'''
ANSWERS = {"small": "5", "summary": "5000", "report": "50", "wait": "1"}
ROUNDS, SECONDS = 5, 1.5
MODERN = partial(bare, handshake=False)
tags = count()


@contextmanager
def ours(source, names):
    script = f"from notebook_tools import *\n{source.format(tool='''tool(action='read')''')}"
    Path("make.py").write_text(f"{script}\nToolset([{names}]).publish()")
    subprocess.run([sys.executable, "make.py"], check=True, capture_output=True)
    with over_http(Path.cwd()) as server:
        yield server


def fastmcp(source):
    """With JSON responses and no access log, which is its quickest."""
    options = "'http', host='127.0.0.1', port=PORT, json_response=True, show_banner=False, log_level='error'"
    script = f"from fastmcp import FastMCP\nserver = FastMCP('peer')\n{source.format(tool='server.tool')}"
    return peer_server(f"{script}\nserver.run({options})")


def fastapi(source):
    """A plain endpoint for each function, in one uvicorn process with uvloop, httptools and no access log."""
    script = "import fastapi, uvicorn\napp = fastapi.FastAPI()\nroute = lambda f: app.post(f'/tools/{f.__name__}')(f)\n"
    script += source.format(tool="route").replace("tag: str", "tag: str = fastapi.Body(embed=True)")
    return peer_server(f"{script}\nuvicorn.run(app, port=PORT, log_level='error')")


@asynccontextmanager
async def plain(url):
    """As `bare`, for `POST /tools/NAME`."""
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)

    async def call(name, arguments):
        body = json.dumps(arguments)
        headers = f"host: {address.netloc}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
        writer.write(f"POST /tools/{name} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
        answer = json.loads(await reader.readexactly(int(length)))
        return str(answer["result"] if isinstance(answer, dict) else answer)

    yield call
    writer.close()


@contextmanager
def peer_server(script):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    with subprocess.Popen([sys.executable, "-c", f"PORT = {port}\n{script}"], env=quiet) as server:
        try:
            eventually(lambda: any(each.status == "LISTEN" for each in psutil.Process(server.pid).net_connections()))
            server.url = f"http://127.0.0.1:{port}/mcp"
            yield server
        finally:
            server.kill()


async def latencies(url, names, client, pause=0):
    """Each client calls its tool again and again. Gives the seconds for each call, and the first client's waits."""
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(client(url)) for _ in names]
        start = time.perf_counter()

        async def keep_calling(call, name, pause):
            waits = []
            while (asked := time.perf_counter()) < start + SECONDS:
                assert (text := await call(name, {"tag": f"t{next(tags)}"})) == ANSWERS[name], text
                waits.append(time.perf_counter() - asked)
                await asyncio.sleep(pause)
            return waits

        waits = await asyncio.gather(*map(keep_calling, clients, names, [pause, *[0] * len(names)]))
        return (time.perf_counter() - start) / sum(map(len, waits)), statistics.median(waits[0])


def race(job, servers, names, ratio, *, client=MODERN, wait_of_first=False):
    samples = {name: [] for name in servers}
    for _ in range(ROUNDS + 1):
        for name, server in servers.items():
            measured = asyncio.run(latencies(server.url, names, client, 0.01 * wait_of_first))
            samples[name].append(measured[wait_of_first])
    seconds = {name: statistics.median(times[1:]) for name, times in samples.items()}
    return Row(job, seconds.pop("ours"), seconds, ratio)


async def together(urls):
    async def one(url):
        async with bare(url, False) as call:
            return int(await call("total", {"tag": f"t{next(tags)}"}))

    return await asyncio.gather(*map(one, urls))


def memory(servers):
    """Proportional set size, which counts a shared page once."""
    tops = [psutil.Process(server.pid) for server in servers]
    return sum(each.memory_full_info().pss for top in tops for each in [top, *top.children(recursive=True)])


def rows():
    rng, size = np.random.default_rng(0), 600_000
    sales = {"shop": rng.integers(50, size=size), "day": rng.integers(100, size=size), "sum": rng.random(size)}
    pd.DataFrame(sales).to_csv("sales.csv", index=False)
    with ours(TOOLS, "small, summary, report, wait") as server, fastmcp(TOOLS) as peer:
        servers = {"ours": server, "FastMCP": peer}
        yield race("HTTP, 8 clients, a small tool", servers, ["small"] * 8, 2.5)
        yield race("The same, handshake revision", servers, ["small"] * 8, 2.5, client=partial(bare, handshake=True))
        for name in ("report", "summary"):
            yield race(f"HTTP, 1 client, the pandas tool `{name}`", servers, [name], None)
            yield race(f"HTTP, 8 clients, `{name}`", servers, [name] * 8, 2)
            job = f"A small tool's wait beside four clients of `{name}`"
            yield race(job, servers, ["small", *[name] * 4], 10, wait_of_first=True)
        yield race("HTTP, 32 clients, a reading tool that waits 100 ms", servers, ["wait"] * 32, 1)
        with fastapi(TOOLS) as other:
            for clients, name in ((1, "small"), (8, "small"), (8, "report"), (8, "summary")):
                job = f"Plain HTTP, {clients} client{'s' * (clients > 1)}, `{name}`"
                yield race(job, {"ours": server, "FastAPI": other}, [name] * clients, 2, client=plain)
    if sys.platform == "linux":
        pd.DataFrame(rng.random((2**30 // 64, 8)), columns=list("abcdefgh")).to_parquet("large.parquet")
        with ours(LARGE, "total") as server, ExitStack() as stack:
            peers = [stack.enter_context(fastmcp(LARGE)) for _ in range(4)]
            for urls in ([server.url] * 4, [peer.url for peer in peers]):
                assert len(set(asyncio.run(together(urls))) - {0}) == 4
            used = {"four FastMCP processes": memory(peers)}
            yield Row("Memory of four workers over one 1 GB frame", memory([server]), used, 2, unit=gigabytes)


def gigabytes(size):
    return f"{size / 2**30:.2f} GB"
