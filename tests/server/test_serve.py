"""`notebook-tools serve`, through the official client: both transports, and both protocol generations."""

import asyncio
import inspect
import json
import os
import shutil
import signal
import subprocess
from contextlib import AsyncExitStack, chdir, contextmanager
from functools import partial

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client

from notebook_tools import InjectedArg, NativePy, Toolset
from notebook_tools.cli import main
from notebook_tools.core.modules import run_source
from notebook_tools.server.published import Published, ToolSelection
from tests.server.servers import SERVE, RawClient, eventually, has_own_traceback, over_http, store

WAIT = """
from pathlib import Path
import asyncio, time
{kind}def {name}(gate: str) -> str:
    Path(gate + ".started").touch()
    try:
        while not Path(gate).exists():
            {sleep}(0.01)
    finally:
        Path(gate + ".ended").touch()
    return gate
"""
SOURCES = {
    "add": 'def add(a: int, b: int = 2) -> int:\n    """Add."""\n    return a + b',
    "double": "async def double(n: int) -> int:\n    return 2 * n",
    "point": """
import datetime
from pydantic import BaseModel
class Point(BaseModel):
    at: datetime.datetime
    near: list["Point"] = []
    note: str | None = None
def point() -> Point:
    return Point(at=datetime.datetime(2030, 1, 2), near=[Point(at=datetime.datetime(2030, 1, 3))])
""",
    "fib": "def fib(value) -> list[int]:\n    return value",
    "pin": "def pin(code: int) -> int:\n    return code",
    "plot": "import PIL.Image\ndef plot():\n    return PIL.Image.new('RGB', (2, 2))",
    "noisy": """
import os, subprocess, sys
def noisy() -> str:
    print("from print")
    print("from the old stdout", file=sys.__stdout__, flush=True)
    os.write(1, b"from a C library")
    subprocess.run([sys.executable, "-c", "import sys; print('from a child' + sys.stdin.read())"])
    return input()
""",
    "rewrap": """
import io, sys
def rewrap():
    for _ in range(2):
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
    sys.stderr.close()
""",
    "leave": "def leave(how: str):\n    raise {'exit': SystemExit, 'interrupt': KeyboardInterrupt}[how]",
    "aleave": "async def aleave(how: str):\n    raise {'exit': SystemExit, 'interrupt': KeyboardInterrupt}[how]",
    "wait": WAIT.format(kind="", name="wait", sleep="time.sleep"),
    "await_": WAIT.format(kind="async ", name="await_", sleep="await asyncio.sleep"),
    "hog": WAIT.format(kind="async ", name="hog", sleep="time.sleep"),
    "late": "import asyncio\nasync def late():\n    await asyncio.Event().wait()",
    "count": """
import sqlite3, time
def connect():
    global db
    db = sqlite3.connect(":memory:")
    db.execute("create table calls (n)")
def count() -> int:
    time.sleep(0.005)
    return db.execute("insert into calls values (1)").lastrowid
""",
    "broken": "import os\ndef check():\n    os.stat('absent')\ndef broken():\n    return 1",
    "unloadable": "import colorsys\ndef unloadable():\n    return colorsys.ONE_THIRD",
}
SPECS = {
    "add": {"action": "read"},
    "double": {"action": "read_personal"},
    "leave": {"action": "write_or_delete"},
    "pin": {"nonLlmKwargs": [InjectedArg("code", env="PIN_CODE")]},
    "late": {"timeout": 0.05, "action": "read_personal"},
    **{name: {"action": "read_personal"} for name in ("wait", "await_", "hog")},
    "count": {"initFunction": "connect"},
    "broken": {"initFunction": "check"},
}


def made(name, source=None):
    return NativePy.createFromPySrc(source or SOURCES[name], name, spec=NativePy.Spec(**SPECS.get(name, {})))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    store(root, [*map(made, SOURCES), made("edited", "def edited(before: int): ...")])
    text = (root / "tools.toml").read_text().replace("(before: int)", "(after: int)")
    (root / "tools.toml").write_text(text)
    (root / ".env").write_text("PIN_CODE=80417263\n")
    (root / "colorsys.py").write_text("raise ImportError('not here')")
    return root


class Session:
    """The official client, for tests that are not async."""

    def __init__(self, portal, client, root, notices):
        self.portal, self.client, self.root, self.notices = portal, client, root, notices

    def start(self, name, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, name, arguments)

    def call(self, name, **arguments):
        return self.start(name, **arguments).result(60)

    def text(self, name, **arguments):
        return self.call(name, **arguments).content[0].text

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}


@contextmanager
def connected(server, mode, root):
    notices = []

    async def hold(task_status):
        async def heard(message):
            notices.append(message)

        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(server, mode=mode, message_handler=heard))
            if mode != "legacy":
                events = await stack.enter_async_context(client.listen(tools_list_changed=True))
            task_status.started(client)
            if mode != "legacy":
                async for event in events:
                    notices.append(event)
            await asyncio.Event().wait()

    with start_blocking_portal() as portal:
        holding, client = portal.start_task(hold)
        try:
            assert client.protocol_version == ("2025-11-25" if mode == "legacy" else "2026-07-28")
            yield Session(portal, client, root, notices)
        finally:
            holding.cancel()


@pytest.fixture(scope="module")
def http(project, tmp_path_factory):
    root = shutil.copytree(project, tmp_path_factory.mktemp("http"), dirs_exist_ok=True)
    with over_http(root) as process:
        process.root = root
        yield process
    assert not has_own_traceback(process.log.read_text())


@pytest.fixture(scope="module", params=["stdio-auto", "stdio-legacy", "http-auto", "http-legacy"])
def session(request, project, tmp_path_factory):
    transport, mode = request.param.split("-")
    if transport == "http":
        http = request.getfixturevalue("http")
        with connected(http.url, mode, http.root) as session:
            yield session
    else:
        root = shutil.copytree(project, tmp_path_factory.mktemp("stdio"), dirs_exist_ok=True)
        home = {"NOTEBOOK_TOOLS_HOME": os.environ["NOTEBOOK_TOOLS_HOME"]}
        launch = StdioServerParameters(command=SERVE[0], args=SERVE[1:], cwd=root, env=home)
        with (root / "serve.log").open("w") as log, connected(stdio_client(launch, log), mode, root) as session:
            yield session
        assert not has_own_traceback((root / "serve.log").read_text())


def test_listing(session):
    tools = session.tools()
    assert [name for name in tools if name in SOURCES] == sorted(SOURCES) and "edited" not in tools
    assert (tools["add"].description, tools["add"].input_schema) == ("Add.", made("add").parameters)
    assert [name for name, tool in tools.items() if tool.annotations.read_only_hint] == ["add"]
    assert (tools["leave"].annotations.destructive_hint, tools["double"].annotations.destructive_hint) == (True, False)
    assert tools["pin"].input_schema["properties"] == {}
    assert session.client.server_capabilities.tools.list_changed
    with pytest.raises(MCPError) as refusal:
        session.portal.call(partial(session.client.list_tools, cursor="2"))
    assert refusal.value.code == -32602


def test_results(session):
    assert (session.text("add", a=1), session.call("add", a=1).structured_content) == ("3", {"result": 3})
    assert session.call("double", n=4).structured_content == {"result": 8}
    point = session.call("point")
    assert point.structured_content == json.loads(point.content[0].text)
    assert point.structured_content["near"] == [{"at": "2030-01-03T00:00:00", "near": [], "note": None}]
    assert "format" not in session.tools()["point"].output_schema["properties"]["at"]
    assert session.call("plot").content[1].mime_type == "image/png"


def test_a_result_that_does_not_fit_its_schema_reaches_the_client(session):
    assert session.call("fib", value=[1, 1]).structured_content == {"result": [1, 1]}
    for value in ([1, "two"], None):
        result = session.call("fib", value=value)
        assert result.is_error and result.content[0].text.endswith(json.dumps(value, separators=(",", ":")))
    masked = session.call("pin")
    assert masked.is_error and "80417263" not in masked.model_dump_json()


def test_failures_are_results_and_stop_nothing(session):
    assert session.text("add", a="one").startswith("INVALID_ARGUMENTS: a:")
    assert session.text("late").startswith("TIMEOUT")
    assert "FileNotFoundError" in session.text("broken")
    assert "could not be loaded" in session.text("unloadable")
    assert "was edited" in session.text("edited")
    for name in ("leave", "aleave"):
        assert all(session.call(name, how=how).is_error for how in ("exit", "interrupt"))
    with pytest.raises(MCPError, match="Did you mean 'add'") as refusal:
        session.call("ad")
    assert refusal.value.code == -32602
    assert session.text("double", n=1) == "2"


def test_output_and_input_stay_off_the_protocol(session):
    assert "EOFError" in session.text("noisy")
    log = (session.root / "serve.log").read_text()
    assert all(f"from {place}" in log for place in ("print", "the old stdout", "a C library", "a child"))


@pytest.mark.parametrize("name", ["wait", "await_", "hog"])
def test_a_slow_tool_holds_up_no_other(session, name, tmp_path):
    slow = session.start(name, gate=str(tmp_path / "gate"))
    eventually((tmp_path / "gate.started").exists)
    assert (session.text("add", a=1), session.text("double", n=1), slow.done()) == ("3", "2", False)
    (tmp_path / "gate").touch()
    assert slow.result(60).structured_content == {"result": str(tmp_path / "gate")}


@pytest.mark.parametrize("name", ["wait", "await_"])
def test_cancelling_stops_the_tool(session, name, tmp_path):
    slow = session.start(name, gate=str(tmp_path / "gate"))
    eventually((tmp_path / "gate.started").exists)
    slow.cancel()
    eventually((tmp_path / "gate.ended").exists)
    assert session.text("add", a=1) == "3"


def test_a_kept_sqlite_connection_serves_calls_that_come_together(session):
    counts = sorted(int(call.result(60).content[0].text) for call in [session.start("count") for _ in range(8)])
    assert counts == list(range(counts[0], counts[0] + 8))


def test_a_changed_registry_is_reloaded_and_announced(session):
    name, before, heard = f"new_{len(session.tools())}", int(session.text("count")), len(session.notices)
    store(session.root, [made(name, f"def {name}(): return 'first'")])
    eventually(lambda: len(session.notices) > heard)
    assert name in session.tools() and session.text(name) == "first"
    store(session.root, [made(name, f"def {name}(): return 'second'")])
    assert session.text(name) == "second"

    registry = session.root / "tools.toml"
    good = registry.read_text()
    registry.write_text(good + "\n[[tools")
    assert session.text(name) == "second"
    registry.write_text(good)
    assert int(session.text("count")) == before + 1


HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
HELLO["params"] = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


def status(url, **headers):
    return httpx2.post(url, json=HELLO, headers=headers, trust_env=False).status_code


def test_http_checks_origin_and_host(http):
    assert http.url.startswith("http://127.0.0.1:")
    assert status(http.url) == status(http.url, origin="http://localhost:8888") == 200
    assert status(http.url, origin="https://pages.example") == status(http.url, origin="null") == 403
    assert status(http.url, host="pages.example") == 421


def test_http_with_a_token(tmp_path):
    (tmp_path / ".env").write_text("NOTEBOOK_TOOLS_TOKEN=a-token-for-this-test\n")
    with over_http(tmp_path, "--allow-origin", "https://app.example") as server:
        assert status(server.url) == status(server.url, authorization="Bearer other") == 401
        allowed = partial(status, server.url, authorization="Bearer a-token-for-this-test")
        assert allowed() == allowed(origin="https://app.example") == 200
        assert allowed(origin="https://pages.example") == 403
    assert "a-token" not in server.log.read_text()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--http", "--host", "0.0.0.0"], "needs a bearer token"),
        (["--http", "--host", "build-box"], "needs a bearer token"),
        (["--http", "--port", "70000"], "0 to 65535"),
        (["--port", "9000"], "Add --http"),
        (["--exclude", "leve"], "Did you mean 'leave'"),
        (["--registry", "absent.toml"], "no registry at"),
    ],
)
def test_mistakes_are_refused(project, monkeypatch, capsys, options, advice):
    monkeypatch.chdir(project)
    assert main(["serve", "--print-config", *options]) == 1
    assert advice in capsys.readouterr().err


@pytest.mark.parametrize(
    ("selection", "names"),
    [
        (ToolSelection(read_only=True), ["add"]),
        (ToolSelection(only=["*leave", "add"], exclude=["aleave"]), ["add", "leave"]),
        (ToolSelection(only=[]), []),
    ],
)
def test_narrowing(project, selection, names):
    assert [tool.name for tool in Published(project / "tools.toml", selection).tools()] == names


class Basket:
    def __init__(self):
        self.items = []

    def put(self, item: str):
        self.items.append(item)

    def count(self) -> int:
        return len(self.items)


def test_methods_of_one_object_share_it_after_a_reload(tmp_path):
    namespace = vars(run_source(inspect.getsource(Basket) + "basket = Basket()", "basket"))
    tools, source = Toolset.from_object(namespace["basket"]), Published(tmp_path / "tools.toml", ToolSelection())
    store(tmp_path, [tools["put"]])
    source.tools()[0].load()
    store(tmp_path, [tools["count"]])
    served = Toolset(source.tools())
    assert served.invoke("put", {"item": "tea"}).ok and served.invoke("count").value == 1


def test_the_printed_config_starts_the_same_server_from_anywhere(project, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(project)
    assert main(["serve", "--print-config", "--only", "add,noisy,rewrap", "double", "--exclude", "double"]) == 0
    (entry,) = json.loads(capsys.readouterr().out)["mcpServers"].values()
    with RawClient([entry["command"], *entry["args"]], cwd=tmp_path, env=os.environ | {"PATH": ""}) as client:
        assert [tool["name"] for tool in client.request("tools/list")["tools"]] == ["add", "noisy", "rewrap"]
        assert not client.request("tools/call", name="rewrap")["isError"]
        assert "EOFError" in client.request("tools/call", name="noisy")["content"][0]["text"]
        for line, code in ((b'{"jsonrpc": "2.0", "id": 7', -32700), (b"[{}]", -32600)):
            client.process.stdin.write(line + b"\n")
            client.process.stdin.flush()
            assert client.read()["error"]["code"] == code
        client.process.stdin.write(b'not json\n\xff\n{"jsonrpc": "2.0", "id": 77, "method": 5}\n')
        client.write({"id": 78, "method": "tools/call", "params": {"name": "double"}})
        client.write({"id": 79, "method": "tools/call", "params": {"name": "add", "arguments": {"a": 5}}})
        client.process.stdin.close()
        last = {message["id"]: message for message in map(json.loads, client.process.stdout)}
    assert (last[77]["error"]["code"], last[78]["error"]["code"]) == (-32600, -32602)
    assert last[79]["result"]["structuredContent"] == {"result": 7}
    assert client.process.returncode == 0


@pytest.mark.slow
def test_stdio_works_with_a_file_for_output(project, tmp_path):
    with (tmp_path / "out").open("w") as out:
        process = subprocess.Popen(SERVE, cwd=project, stdin=subprocess.PIPE, stdout=out, text=True)
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "noisy"}}
    with process:
        print(json.dumps(HELLO), json.dumps(call), sep="\n", file=process.stdin, flush=True)
        eventually(lambda: "EOFError" in (tmp_path / "out").read_text())
    assert [json.loads(line)["id"] for line in (tmp_path / "out").read_text().splitlines()] == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["closed", "interrupted"])
def test_a_tool_that_never_returns_does_not_keep_the_server_alive(project, tmp_path, ending):
    with RawClient(SERVE, cwd=project, stderr=subprocess.PIPE) as client:
        for name in ("wait", "hog"):
            params = {"name": name, "arguments": {"gate": str(tmp_path / name)}}
            client.write({"id": name, "method": "tools/call", "params": params})
            eventually((tmp_path / f"{name}.started").exists)
        if ending == "interrupted":
            client.process.send_signal(signal.SIGINT)
            client.process.wait(30)
    with client.process.stderr as log:
        assert b"Traceback" not in log.read()
    assert client.process.returncode == (0 if ending == "closed" else 130)


@pytest.mark.slow
def test_runtimes_and_installed_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTEBOOK_TOOLS_HOME", str(tmp_path / "home"))
    source = "import os\ndef fragile(crash: bool) -> int:\n    return os._exit(1) if crash else os.getpid()"
    store(tmp_path, [NativePy.createFromPySrc(source, "fragile", "isolated")])
    with RawClient(SERVE, cwd=tmp_path) as client:
        call = partial(client.request, "tools/call")
        assert call(name="fragile", arguments={"crash": True})["isError"]
        assert call(name="fragile", arguments={"crash": False})["structuredContent"]["result"] != client.process.pid

        package = tmp_path / "elsewhere"
        package.mkdir()
        (package / "tools.toml").write_text('format = 1\n[package]\nname = "sums"\nversion = "1.0"\n')
        store(package, [made("add")])
        with chdir(package):
            assert main(["build"]) == 0
        assert main(["install", str(*package.rglob("*.toolpack"))]) == 0
        assert client.read()["method"] == "notifications/tools/list_changed"
        assert call(name="add", arguments={"a": 1})["structuredContent"] == {"result": 3}
    only = Published(tmp_path / "tools.toml", ToolSelection(only=["pkg:sums/add"]), installed=True)
    assert [tool.name for tool in only.tools()] == ["add"]
