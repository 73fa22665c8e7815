"""`Toolset.serve`, in this process and in a real kernel."""

import asyncio
import json
import sqlite3
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest

from notebook_tools import InjectedArg, Tool, ToolError, Toolset, tool
from notebook_tools.cli import main
from tests.interop.samples import KEY, shop
from tests.kernels import kernel_in
from tests.server.servers import RawClient, eventually


def test_live_tools_are_served_behind_a_token():
    tools, done = shop()
    with tools.serve(injected={"user": "ada"}) as server, Toolset.from_mcp(server.url, token=server.token) as remote:
        assert remote.invoke("price", {"item": "tea"}).value == "3 EUR"
        assert remote.invoke("cancel", {"order": 1}).ok
        assert remote.invoke("whoami").value == "ada"
        assert KEY not in remote.invoke("price", {"item": "unicorn"}).text
        assert done == [("price", "tea"), ("cancel", 1), ("price", "unicorn")]
        with pytest.raises(ToolError, match="HTTP 401"):
            Toolset.from_mcp(server.url, token="another")
        assert json.loads(server.config_file.read_text()) == server.config
        assert stat.S_IMODE(server.config_file.stat().st_mode) == 0o600
    assert not server.running and not server.config_file.exists() and "stopped" in repr(server)
    with pytest.raises(ToolError, match="Cannot connect"):
        Toolset.from_mcp(server.url, token=server.token)


def test_stopping_ends_the_calls_in_flight(caplog):
    started, ended = threading.Event(), threading.Event()

    @tool(action="read")
    async def spin():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    server = Toolset([spin]).serve()
    with Toolset.from_mcp(server.url, token=server.token) as remote, ThreadPoolExecutor() as pool:
        call = pool.submit(remote.invoke, "spin")
        assert started.wait(60)
        server.stop()
        assert ended.wait(60) and not call.result(60).ok and not server.running
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_serving_on_the_same_port_takes_over():
    tools, _ = shop()
    with tools.serve() as first:
        port = int(first.url.split(":")[2].removesuffix("/mcp"))
        with (
            Toolset([tools["photo"]]).serve(port=port) as second,
            Toolset.from_mcp(first.url, token=first.token) as remote,
        ):
            assert (first.running, second.running, [t.name for t in remote]) == (False, True, ["photo"])


def test_a_tool_that_asks_for_approval_never_prompts(monkeypatch):
    class Guarded(Tool):
        name = "guarded"

        def approval_reason(self, input):
            return "It is risky."

        def run(self, input):
            return "ran"

    monkeypatch.setattr("builtins.input", lambda *_: "y")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    with Toolset([Guarded()]).serve() as server, Toolset.from_mcp(server.url, token=server.token) as remote:
        assert remote.invoke("guarded").error.code == "DENIED"


def test_a_tool_that_is_not_ready_is_refused():
    @tool
    def rows(db: sqlite3.Connection): ...

    with pytest.raises(ToolError, match="Hide it"):
        Toolset([rows]).serve()


def test_a_connection_from_a_factory_stays_on_one_thread():
    def connect():
        return sqlite3.connect(":memory:")

    @tool(nonLlmKwargs=[InjectedArg("db", factory=connect)])
    def seven(db: sqlite3.Connection) -> int:
        return db.execute("select 7").fetchone()[0]

    pool = ThreadPoolExecutor(8)
    with Toolset([seven]).serve() as server, Toolset.from_mcp(server.url, token=server.token) as remote, pool:
        assert [result.value for result in pool.map(remote.invoke, ["seven"] * 16)] == [7] * 16


def test_in_a_notebook(tmp_path):
    def run_as_cell(source):
        """As JupyterLab sends it, with the cell's id."""
        client = kernel.client.kc
        content = {"code": source, "silent": False, "user_expressions": {}, "allow_stdin": False}
        client.shell_channel.send(client.session.msg("execute_request", content, metadata={"cellId": "one"}))
        kernel.run("pass")

    with kernel_in(tmp_path) as kernel:
        kernel.run(
            "%load_ext notebook_tools\nimport pathlib, sqlite3, time\nfrom notebook_tools import Toolset\n"
            "seen, db = [], sqlite3.connect(':memory:')"
        )
        kernel.run("%%tool --inject seen\ndef note(text: str, seen: list) -> int:\n    seen.append(text)\n    return 1")
        kernel.run(
            "%%tool --inject db\ndef query(db: sqlite3.Connection):\n    return db.execute('select 7').fetchone()"
        )
        run_as_cell("server = Toolset([note, query]).serve()")
        shown = kernel.run("display(server, server.token, server.config, vars(server))")
        (settings,) = (tmp_path / ".notebook-tools").glob("mcp-*.json")
        entry = json.loads(settings.read_text())["mcpServers"]["notebook"]
        assert entry["url"] in shown and settings.name in shown
        connect = lambda: Toolset.from_mcp(entry["url"], headers=entry["headers"])  # noqa: E731

        with connect() as remote, ThreadPoolExecutor() as pool:
            assert remote.invoke("query").value == "[7]"

            def call_when_busy():
                eventually((tmp_path / "busy").exists)
                return remote.invoke("note", {"text": "while busy"})

            call = pool.submit(call_when_busy)
            assert "while busy" in kernel.run("pathlib.Path('busy').touch()\nwhile not seen: pass\nseen")
            assert call.result().value == 1

        kernel.run("%%tool\ndef note(text: str, times: int) -> str:\n    return text * times")
        with connect() as remote:
            assert remote.invoke("note", {"text": "a", "times": 2}).value == "aa"
        own = "Toolset.from_mcp(server.url, token=server.token)['note'].call(text='b', times=2)"
        assert kernel.run(own) == "'bb'"

        run_as_cell("server = Toolset([note]).serve()")
        with connect() as remote:
            assert [tool.name for tool in remote] == ["note"]
        assert "stopped" in kernel.run("server.stop()\nserver")
        token = entry["headers"]["Authorization"].removeprefix("Bearer ")
        assert len(token) > 40 and token not in nbformat.writes(kernel.client.nb)


def test_live_tools_take_turns_on_one_thread_and_a_write_that_timed_out_lands_first():
    rows, threads = [], set()

    def add(row: int, nap: float = 0.002):
        before = list(rows)
        threads.add(threading.get_ident())
        time.sleep(nap)
        rows[:] = [*before, row]

    tools = Toolset([tool("hasty", timeout=0.2)(add), tool("said_to_read", action="read")(add)])
    with tools.serve() as server, Toolset.from_mcp(server.url, token=server.token) as remote:
        assert "may yet finish" in remote.invoke("hasty", {"row": -1, "nap": 0.4}).text
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: remote.invoke(["hasty", "said_to_read"][n % 2], {"row": n}), range(20)))
    assert (rows[0], sorted(rows), len(threads)) == (-1, list(range(-1, 20)), 1)


@pytest.mark.parametrize(
    ("client", "key"), [("claude-code", "mcpServers"), ("cursor", "mcpServers"), ("vscode", "servers")]
)
def test_each_clients_settings_reach_the_live_server(client, key, capsys):
    with Toolset([tool("hi", action="read")(lambda: "hello")]).serve() as server:
        assert main(["serve", "--live", "--print-config", client]) == 0
        printed = json.loads(capsys.readouterr().out)
        entry = printed[key]["notebook"]
        assert printed == server.config_for(client) and ("type" in entry) == (client != "cursor")
        with Toolset.from_mcp(entry["url"], headers=entry["headers"]) as remote:
            assert remote.invoke("hi").text == "hello"


def test_claude_desktop_gets_a_command_that_follows_the_notebook_through_a_restart(tmp_path_factory):
    with Toolset([tool("hi", action="read")(lambda: "hello")]).serve() as server:
        entry = server.config_for("claude-desktop")["mcpServers"]["notebook"]
        assert server.token not in json.dumps(entry)
        client = RawClient([entry["command"], *entry["args"]], cwd=tmp_path_factory.mktemp("elsewhere"))
        assert client.call("hi") == "hello"
    with client, Toolset([tool("bye", action="read")(lambda: "goodbye")]).serve():
        eventually(lambda: [each["name"] for each in client.request("tools/list")["tools"]] == ["bye"])
        assert client.call("bye") == "goodbye"
