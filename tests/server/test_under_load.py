"""Fifty clients, with cancellations, timeouts, crashes and republishing, get what one client gets call by call."""

import asyncio
import http.server
import json
import random
import sqlite3
import subprocess
import sys
import threading
from collections import Counter

import duckdb
import pandas as pd
import pytest

from tests.server.servers import SERVE, WITHOUT_FORK, bare, has_own_traceback, over_http

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

READERS = ("by_pandas", "by_polars", "by_duckdb", "by_sqlite", "by_session")
SCRIPT = """
import os, sqlite3, time
import duckdb, pandas as pd, polars as pl, requests
from notebook_tools import InjectedArg, Toolset, project_path, tool

frame = pd.read_csv(project_path("sales.csv"))
table = pl.read_csv(project_path("sales.csv"))
table = table.group_by("shop", "day").agg(pl.col("sum").sum())

def open_duckdb():
    return duckdb.connect(project_path("sales.duckdb"))

def open_sqlite():
    return sqlite3.connect(project_path("sales.db"))

def open_session():
    session = requests.Session()
    session.trust_env = False
    session.get("{url}/warm")
    return session

@tool(action="read")
def by_pandas(tag: str, n: int) -> int:
    return int(frame.groupby("shop")["sum"].sum()[n]) + 0 * {version}

@tool(action="read")
def by_polars(tag: str, n: int) -> int:
    return table.group_by("shop").agg(pl.col("sum").sum()).filter(pl.col("shop") == n)["sum"][0]

@tool(action="read", nonLlmKwargs=[InjectedArg("db", factory=open_duckdb)])
def by_duckdb(tag: str, n: int, db) -> int:
    return db.execute("select sum(sum) from sales where shop = ?", [n]).fetchone()[0] + 0 * {version}

@tool(action="read", timeout=30, nonLlmKwargs=[InjectedArg("db", factory=open_sqlite)])
def by_sqlite(tag: str, n: int, db) -> int:
    return db.execute("select sum(sum) from sales where shop = ?", [n]).fetchone()[0]

@tool(action="read", nonLlmKwargs=[InjectedArg("web", factory=open_session)])
def by_session(tag: str, n: int, web) -> str:
    return web.get(f"{url}/{{n}}").text

@tool(action="write_or_delete")
def add_by_pandas(tag: str, n: int) -> int:
    rows = pd.read_csv(project_path("orders.csv"))
    rows.loc[len(rows)] = [tag]
    rows.to_csv(project_path("orders.csv"), index=False)
    return {version}

@tool(timeout=0.02)
def add_by_hand(tag: str, n: int) -> int:
    rows = project_path("orders.csv").read_text()
    with open(project_path("orders.csv"), "w") as file:
        time.sleep(0.03 * (n == 0))
        file.write(f"{{rows}}{{tag}}\\n")
    return 0

@tool(action="read", timeout=0.05)
def spin(tag: str, n: int) -> int:
    while True:
        pass

@tool(action="read")
def crash(tag: str, n: int) -> int:
    os._exit(3)

names = [by_pandas, by_polars, by_duckdb, by_sqlite, by_session, add_by_pandas, add_by_hand, spin, crash]
Toolset(names).publish(verify=False)
"""
SHARES = {**dict.fromkeys(READERS, 15), "add_by_pandas": 6, "add_by_hand": 6, "spin": 1, "crash": 1}


class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(self.path)}\r\n\r\n{self.path}".encode())


@pytest.fixture
def echo():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.handle_error = lambda *_: None  # a worker that is stopped drops its connection
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("command", [SERVE, WITHOUT_FORK], ids=["default", "without fork"])
def test_answers_are_those_of_calls_made_one_at_a_time_and_no_write_is_lost(tmp_path, echo, command):
    sales = pd.DataFrame({"shop": [n % 10 for n in range(20_000)], "day": range(20_000), "sum": range(20_000)})
    sales.to_csv("sales.csv", index=False)
    sales.to_sql("sales", sqlite3.connect("sales.db"))
    duckdb.connect("sales.duckdb").execute("create table sales as from 'sales.csv'").close()
    (tmp_path / "orders.csv").write_text("tag\n")

    def publish(version):
        (tmp_path / "make.py").write_text(SCRIPT.format(url=echo, version=version))
        subprocess.run([sys.executable, "make.py"], check=True, stdout=subprocess.DEVNULL)

    acknowledged, outcomes, versions = [], Counter(), set()

    async def client(number, alone, republishing):
        chance, turn = random.Random(number), 0
        async with bare(server.url, handshake=number % 2) as call:
            while (turn := turn + 1) <= 40 or not republishing.done():
                name, n, tag = (
                    chance.choices(list(SHARES), list(SHARES.values()))[0],
                    chance.randrange(10),
                    f"c{number}t{turn}",
                )
                patience = chance.random() / 20 if chance.random() < 0.05 else 120
                try:
                    text = await asyncio.wait_for(call(name, {"tag": tag, "n": n}), patience)
                except TimeoutError:
                    assert patience < 120
                    outcomes["cancelled"] += 1
                    continue
                outcomes[name] += 1
                if name.startswith("add"):
                    assert text.isdigit() or "may yet finish" in text, text
                    acknowledged.append(tag)
                    versions.update([text] if name == "add_by_pandas" else [])
                else:
                    assert text == alone[name, n], (name, text)

    async def main():
        async with bare(server.url, handshake=False) as call:
            asked = [(name, n) for name in (*READERS, "spin", "crash") for n in range(10)]
            alone = {(name, n): await call(name, {"tag": f"{name}{n}", "n": n}) for name, n in asked}
        assert {alone[name, 3] for name in READERS[:4]} == {str(sales["sum"][sales.shop == 3].sum())}
        assert alone["by_session", 3] == "/3"
        republishing = asyncio.create_task(asyncio.to_thread(lambda: [publish(version) for version in (2, 3, 4)]))
        await asyncio.gather(*(client(number, alone, republishing) for number in range(50)), republishing)

    publish(1)
    with over_http(tmp_path, command=command) as server:
        asyncio.run(main())
    print(json.dumps(outcomes), versions)
    kept = Counter((tmp_path / "orders.csv").read_text().split())
    assert set(acknowledged) <= kept.keys() and max(kept.values()) == 1
    assert outcomes.keys() == {*SHARES, "cancelled"} and len(versions) > 2
    assert not has_own_traceback(server.log.read_text())
