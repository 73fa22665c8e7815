"""Published tools are served from workers: on the main thread, in groups, and apart from each other's faults."""

import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from notebook_tools import NativePy
from notebook_tools.safety import sandbox
from tests.server.servers import SERVE, WITHOUT_FORK, RawClient, eventually, has_own_traceback, store
from tests.workers.support import has_ended

pytestmark = pytest.mark.long

ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
MEETS = """
import os, threading, time
from pathlib import Path
{set_up}
def meet(mine: str, other: str) -> list:
    Path(mine).touch()
    while not Path(other).exists():
        time.sleep(0.005)
    return [os.getpid(), threading.current_thread() is threading.main_thread(), {value}]
"""


def made(name, source, **options):
    return NativePy.createFromPySrc(source, name, spec=NativePy.Spec(**options))


def publish(root, script):
    (root / "make.py").write_text("from notebook_tools import *\n" + script)
    subprocess.run([sys.executable, "make.py"], cwd=root, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def serving(root, command=SERVE):
    with (root / "serve.log").open("w") as log, RawClient(command, cwd=root, stderr=log) as client:
        client.log = (root / "serve.log").read_text
        yield client
    assert not has_own_traceback(client.log()) or "Fatal Python error" in client.log()


def meeting(client):
    calls = [client.start("meet", mine=mine, other=other) for mine, other in ("ab", "ba")]
    return [client.value(call) for call in calls]


@pytest.mark.parametrize("command", [SERVE, WITHOUT_FORK], ids=["default", "without fork"])
def test_faults_cost_only_their_own_group(tmp_path, command):
    counts = "import os\nn = 0\ndef {0}(crash: bool = False) -> int:\n    global n\n    n += 1\n"
    counts += "    return os._exit(3) if crash else n"
    spin = "import re\ndef spin(deaf: bool):\n    while True:\n        try: re.match('(a*)*b', 'a' * 99)\n"
    spin += "        except KeyboardInterrupt:\n            if not deaf: raise"
    tools = [made(name, counts.format(name)) for name in ("count", "fragile")]
    tools += [made("spin", spin, action="read", timeout=0.1), made("greedy", "def greedy(): bytearray(2**60)")]
    store(tmp_path, [*tools, made("meet", MEETS.format(set_up="", value=0), action="read")])
    with serving(tmp_path, command) as client:
        assert [client.call("count"), client.call("fragile"), client.call("fragile")] == [1, 1, 2]
        assert "status 3. What it had kept in memory is lost" in client.call("fragile", crash=True)
        assert "MemoryError" in client.call("greedy")
        assert all("It was stopped" in client.call("spin", deaf=deaf) for deaf in (False, True))
        (one, on_main, _), (other, on_main_too, _) = meeting(client)
        assert len({one, other, client.process.pid}) == 3 and on_main and on_main_too
        assert [client.call("count"), client.call("fragile")] == [2, 1]
        workers = psutil.Process(client.process.pid).children(recursive=True)
        client.process.kill()
        eventually(lambda: all(has_ended(each.pid) for each in workers), 20)


@ON_LINUX
@pytest.mark.parametrize(
    ("set_up", "is_shared"),
    [
        ("import numpy as np\ndata = np.ones(9)", True),
        ("import sqlite3\ndata = sqlite3.connect('kept.db')", False),
        ("import polars as pl\ndata = pl.DataFrame({'a': [1, 2] * 999}).group_by('a').len()", False),
        ("data = [[1]]\nthreading.Thread(target=time.sleep, args=(99,), daemon=True).start()", False),
    ],
    ids=["array", "connection", "thread pool", "thread"],
)
def test_workers_share_what_was_loaded_unless_something_is_open(tmp_path, set_up, is_shared):
    set_up = "def load():\n    global data, loader; import numpy; loader = os.getpid(); " + set_up.replace("\n", "; ")
    value = "loader, __import__('numpy').random.random(), data is None"
    store(tmp_path, [made("meet", MEETS.format(set_up=set_up, value=value), action="read", initFunction="load")])
    with serving(tmp_path) as client:
        one, other = meeting(client)
    assert one[0] != other[0] and (one[2] == other[2]) == is_shared and one[3] != other[3]


def test_calls_of_a_group_with_state_overlap_only_by_their_authors_word_and_then_share_it(tmp_path):
    source = MEETS.format(set_up="seen = []", value="seen.append(1) or len(seen)")
    store(tmp_path, [made("meet", source, action="read", concurrency=2)])
    with serving(tmp_path) as client:
        one, other = meeting(client)
    assert one[0] == other[0] and {one[2], other[2]} == {1, 2}


def test_a_reading_call_runs_on_if_stopping_it_would_cost_state(tmp_path):
    source = "import time\nseen = []\ndef look(nap: float) -> int:\n    time.sleep(nap)\n    seen.append(1)\n"
    store(tmp_path, [made("look", source + "    return len(seen)", action="read", timeout=0.1)])
    with serving(tmp_path) as client:
        assert "may yet finish" in client.call("look", nap=0.3)
        assert client.call("look", nap=0) == 2


def test_async_reading_calls_overlap_on_the_loop_of_their_set_up(tmp_path):
    source = """
import asyncio, os
async def connect():
    return asyncio.get_running_loop().is_running() and id(asyncio.get_running_loop())
async def wait(gate: str, loop: int) -> list:
    open(gate + ".begun", "w").close()
    while not os.path.exists(gate):
        await asyncio.sleep(0.005)
    return [os.getpid(), loop == id(asyncio.get_running_loop())]
"""
    hidden = "nonLlmKwargs=[InjectedArg('loop', factory=connect)]"
    publish(tmp_path, f"{source}\ntool(action='read', {hidden})(wait).publish(verify=False)")
    with serving(tmp_path) as client:
        calls = [client.start("wait", gate=f"gate{n}") for n in range(40)]
        eventually(lambda: len(list(tmp_path.glob("*.begun"))) == 40)
        client.write({"method": "notifications/cancelled", "params": {"requestId": calls.pop()}})
        for n in range(39):
            (tmp_path / f"gate{n}").touch()
        answers = [client.value(call) for call in calls]
    assert all(is_same for _, is_same in answers) and len({pid for pid, _ in answers}) <= 4


def test_tools_that_share_an_object_keep_it_while_another_is_republished(tmp_path):
    script = """
basket = []
@tool
def put(item: str) -> int:
    basket.append(item)
    return len(basket)
@tool(action="read")
def listed() -> list:
    return basket
@tool
def version() -> int:
    import helper
    return {} + helper.more()
Toolset([put, listed, version]).publish(verify=False)
"""
    (tmp_path / "helper.py").write_text("def more(): return 10")
    publish(tmp_path, script.format(1))
    with serving(tmp_path) as client:
        assert [client.call("put", item="tea"), client.call("listed"), client.call("version")] == [1, ["tea"], 11]
        publish(tmp_path, script.format(2))
        assert client.call("version") == 12
        (tmp_path / "helper.py").write_text("def more(): return 200")
        assert [client.call("version"), client.call("listed")] == [202, ["tea"]]


def test_changed_data_is_read_again_unless_that_fails_or_would_lose_state(tmp_path):
    script = """
import json
prices = json.loads(project_path("prices.json").read_text())
@tool
def price() -> int:
    return prices["tea"]
asked = [json.loads(project_path("prices.json").read_text())["tea"]]
@tool
def ask() -> list:
    asked.append(0)
    return asked
Toolset([price, ask]).publish()
"""
    (prices := tmp_path / "prices.json").write_text('{"tea": 3}')
    publish(tmp_path, script)
    with serving(tmp_path) as client:
        assert [client.call("price"), client.call("ask")] == [3, [3, 0]]
        prices.write_text('{"tea": ')
        eventually(lambda: "prices.json has changed, but price did not load again" in client.log())
        assert client.call("price") == 3
        prices.write_text('{"tea": 4}')
        eventually(lambda: client.call("price") == 4)
        assert client.call("ask") == [3, 0, 0]


def test_tools_that_open_one_duckdb_file_have_one_worker(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    duckdb.connect(tmp_path / "shop.duckdb").execute("create table t as select 7 n").close()
    kept = "import duckdb\ndef load():\n    global db\n    db = duckdb.connect('shop.duckdb')\n"
    kept += "def kept() -> int: return db.execute('select n + {} from t').fetchone()[0]"
    each = "import duckdb\ndef each() -> int:\n    with duckdb.connect('shop.duckdb') as db:\n"
    each += "        return db.execute('select n from t').fetchone()[0]"
    store(
        tmp_path, [made("kept", kept.format(0), action="read", initFunction="load"), made("each", each, action="read")]
    )
    with serving(tmp_path) as client:
        assert [client.value(call) for call in [client.start(name) for name in ["kept", "each"] * 10]] == [7] * 20
        store(tmp_path, [made("kept", kept.format(1), action="read", initFunction="load")])
        assert [client.call("kept"), client.call("each")] == [8, 7]


@ON_LINUX
def test_many_tools_do_not_mean_many_processes(tmp_path):
    count = 60
    store(tmp_path, [made(f"t{n}", f"def t{n}() -> int: return {n}") for n in range(count)])
    with serving(tmp_path) as client:
        server = psutil.Process(client.process.pid)
        assert len(client.request("tools/list")["tools"]) == count and not server.children()
        assert [client.call(f"t{n}") for n in range(count)] == list(range(count))
        eventually(lambda: len(server.children(recursive=True)) <= 26, 10)


def test_a_huge_result_is_not_sent_whole(tmp_path):
    body = ": return ['x' * 100] * 200_000"
    store(tmp_path, [made("typed", f"def typed() -> list[str]{body}"), made("plain", f"def plain(){body}")])
    with serving(tmp_path) as client:
        typed, plain = (client.request("tools/call", name=name) for name in ("typed", "plain"))
    assert typed["isError"] and "20 MB, and the limit is 16 MB" in typed["content"][0]["text"]
    assert not plain["isError"] and "truncated" in plain["content"][0]["text"]
    assert max(len(str(typed)), len(str(plain))) < 60_000


def test_a_worker_has_the_servers_environment_and_masks_every_tools_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIN_SETTING", "given")
    (tmp_path / "vault").write_text("Zq81xvTT0pLm44Qa")
    script = """
def fetch():
    return project_path("vault").read_text()
@tool(nonLlmKwargs=[InjectedArg("code", factory=fetch, secret=True)])
def sign(code: str) -> int:
    return len(code)
@tool
def peek() -> str:
    import os
    print(text := open("vault").read())
    return f"{os.environ['PLAIN' + '_SETTING']} {text}"
Toolset([sign, peek]).publish(verify=False)
"""
    publish(tmp_path, script)
    with serving(tmp_path) as client:
        assert [client.call("sign"), client.call("peek")] == [16, "given ***"]
    assert "Zq81" not in client.log()


def test_a_file_that_set_up_opened_is_flushed_when_the_server_stops(tmp_path):
    source = "def start():\n    global log\n    log = open('kept.log', 'a')\ndef note(): log.write('kept')"
    store(tmp_path, [made("note", source, initFunction="start")])
    with serving(tmp_path) as client:
        client.call("note")
    assert (tmp_path / "kept.log").read_text() == "kept"


def test_a_sync_tool_may_use_the_running_loop_as_it_did_in_its_cell(tmp_path):
    source = (
        "import asyncio, pathlib\ndef later():\n    asyncio.get_running_loop().call_later(0, pathlib.Path('x').touch)"
    )
    store(tmp_path, [made("later", source)])
    with serving(tmp_path) as client:
        assert client.call("later") == "null"
        eventually((tmp_path / "x").exists)


@pytest.mark.skipif(sandbox.why_unavailable() is not None, reason="a command would need approval")
def test_a_stock_tool_keeps_its_cancellation(tmp_path):
    publish(tmp_path, "from notebook_tools.builtin import *\nBashTool().publish(verify=False)")
    with serving(tmp_path) as client:

        def sleeping():
            named = {each.pid for each in psutil.process_iter(["name"]) if each.info["name"] == "sleep"}
            return named & {each.pid for each in psutil.Process(client.process.pid).children(recursive=True)}

        call = client.start("bash", command="sleep 300")
        eventually(sleeping)
        client.write({"method": "notifications/cancelled", "params": {"requestId": call}})
        assert "next" in str(client.request("tools/call", name="bash", arguments={"command": "echo next"}))
        eventually(lambda: not sleeping())
