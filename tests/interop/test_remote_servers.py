"""`from_mcp` against servers that are odd, old, forgetful or locked."""

import os
import socket
import stat
import subprocess
import sys
import threading
import urllib.request

import pytest

from notebook_tools import ToolError, Toolset
from notebook_tools.interop.mcp.sign_in import file_for
from tests.interop.remote import listed, remote_server
from tests.server.servers import eventually


@pytest.fixture
def server():
    with remote_server() as server:
        yield server


def test_only_what_the_model_gave_is_sent(server):
    owner = {"type": ["string", "null"], "default": "nobody"}
    code = {"type": "string", "pattern": r"^[\w-.]+$", "format": "email"}
    server.pages[None]["tools"] = [listed("update", owner=owner, size={"default": 1}, code=code)]
    given = [{}, {"owner": None}, {"code": "no address", "unlisted": 1}]
    with Toolset.from_mcp(server.url) as tools:
        assert all(tools.invoke("update", arguments).ok for arguments in given)
    assert [arguments or {} for arguments in server.calls] == given


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (
            {"content": [{"type": "text", "text": "2 rows"}], "structuredContent": {"ids": [4, 5]}},
            '2 rows\n{"ids":[4,5]}',
        ),
        ({"content": [{"type": "text", "text": '{"a": 1}'}], "structuredContent": {"a": 1}}, '{"a": 1}'),
        ({"content": [], "isError": True, "structuredContent": {"why": "quota"}}, 'EXECUTION_FAILED: {"why":"quota"}'),
        ({"content": [{"type": "hologram"}, {"type": "text", "text": "hi"}]}, "[hologram, not shown]\nhi"),
    ],
)
def test_the_model_sees_all_of_an_answer_once(server, result, text):
    server.answer = lambda: {"result": result}
    with Toolset.from_mcp(server.url) as tools:
        assert tools.invoke("ask").text == text


def test_odd_entries_lose_no_other_tool(server):
    odd = [
        {"name": "bare"},
        {"inputSchema": {}},
        listed("lost", a={"$ref": "#/nowhere"}),
        listed("typo", a={"type": "text"}),
    ]
    server.pages = {None: {"tools": odd, "nextCursor": ""}, "": {"tools": [listed("last")]}}
    with pytest.warns(UserWarning, match="no name"), Toolset.from_mcp(server.url) as tools:
        assert [each.name for each in tools] == ["bare", "lost", "typo", "last"]
        assert tools["bare"].action == "send_external" and tools.invoke("typo", {"a": 1}).ok


def test_an_answer_that_is_malformed_or_never_comes_costs_one_call(server):
    released, usual = threading.Event(), server.answer
    with Toolset.from_mcp(server.url, call_timeout=0.5) as tools:
        server.answer = lambda: {"error": "out of order"}
        assert "out of order" in tools.invoke("ask").text
        server.answer = lambda: released.wait(30) and usual()
        assert tools.invoke("ask").error.code == "TIMEOUT"
        released.set()
        assert tools.invoke("ask").text == "fine"


@pytest.mark.parametrize("status", [400, 404])
def test_a_lost_session_is_opened_again_and_the_call_runs_once(server, status):
    server.forgotten = status
    with Toolset.from_mcp(server.url) as tools:
        server.sessions.clear()
        assert (tools.invoke("ask").text, len(server.calls)) == ("fine", 1)


def test_a_token_that_expires_is_named(server):
    server.token = "first-token"
    with Toolset.from_mcp(server.url, token=server.token) as tools:
        server.token = "second-token"
        assert "HTTP 401, since its token is missing, wrong or has expired" in tools.invoke("ask").text


def test_signing_in_is_asked_for_once(server, monkeypatch):
    server.token, server.signs_in, opened = "issued-token-71", True, []
    monkeypatch.setattr("webbrowser.open", lambda page: (opened.append(page), urllib.request.urlopen(page).close()))
    server.answer = lambda: {"result": {"content": [{"type": "text", "text": f"You sent {server.token}"}]}}
    for _ in range(2):
        with Toolset.from_mcp(server.url) as tools:
            assert tools.invoke("ask").text == "You sent ***"
    assert len(opened) == 1 and stat.S_IMODE(file_for(server.url).stat().st_mode) == 0o600
    server.token = "renewed-token-72"
    with Toolset.from_mcp(server.url) as tools:
        assert tools.invoke("ask").text == "You sent ***"


def test_a_401_with_no_way_to_sign_in_asks_for_a_token(server):
    server.token = "wanted"
    with pytest.raises(ToolError, match=r"HTTP 401.*token="):
        Toolset.from_mcp(server.url)


def test_the_older_sse_transport():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    code = "from mcp.server.mcpserver import MCPServer\ns = MCPServer('old')\n@s.tool()\ndef twice(n: int) -> int:\n"
    code += f"    return 2 * n\ns.run('sse', host='127.0.0.1', port={port})"

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(is_listening)
            with Toolset.from_mcp(f"http://127.0.0.1:{port}/sse") as tools:
                assert tools["twice"].call(n=2) == 4
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "name", "arguments", "expected"),
    [
        (
            ["mcp-server-time"],
            "convert_time",
            {"source_timezone": "UTC", "time": "09:00", "target_timezone": "Asia/Tokyo"},
            "18:00",
        ),
        (["mcp-server-git"], "git_status", {"repo_path": "."}, "notes.json"),
        (["mcp-server-sqlite", "--db-path", "a.db"], "read_query", {"query": "SELECT 6 * 7 AS n"}, "42"),
    ],
)
def test_the_official_servers(tmp_path, command, name, arguments, expected):
    subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / "notes.json").touch()
    with Toolset.from_mcp(["uv", "tool", "run", "--with", "mcp<2", *command], env=dict(os.environ)) as tools:
        assert expected in tools[name].call(**arguments)
        assert len(tools.export("openai")) == len(tools) > 1
