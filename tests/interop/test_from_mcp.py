import asyncio
import gc
import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest
from pydantic import SecretStr

from notebook_tools import InjectedArg, ToolError, Toolset, tool
from notebook_tools.interop.mcp.client import split_command
from tests.interop.other_server import TOOLS
from tests.interop.samples import KEY, shop
from tests.server.servers import eventually

COMMAND = [sys.executable, str(Path(__file__).with_name("other_server.py"))]


@pytest.fixture
def other():
    with Toolset.from_mcp(COMMAND, env={"SERVICE_TOKEN": KEY}) as tools:
        yield tools


def test_all_pages_are_read_and_names_made_portable(other):
    assert [t.remote_name for t in other] == [listed["name"] for listed in TOOLS]
    assert [t.action for t in other][:3] == ["read", "write_or_delete", "send_external"]
    assert len(other.export("openai")) == 8
    for remote in list(other)[1:3]:
        assert json.loads(remote.call()) == [remote.remote_name, {}]


@pytest.mark.parametrize("key", [KEY, SecretStr(KEY)])
def test_an_argument_can_be_hidden(other, key):
    search = next(iter(other)).updateNonLlmKwargs([InjectedArg("api_key", key)])
    assert list(search.parameters["properties"]) == ["query", "folder"]
    assert json.loads(search.invoke({"query": "tea"}).text) == ["files.search", {"query": "tea", "api_key": "***"}]
    assert search.invoke({"query": 1}).error.code == "INVALID_ARGUMENTS"
    assert "mine" not in search.invoke({"query": "tea", "api_key": "mine"}).text


def test_errors_and_other_content(other):
    assert other.invoke("fail").text == "EXECUTION_FAILED: Bad key ***."
    mixed = asyncio.run(other.ainvoke("mixed"))
    assert (mixed.text, mixed.images[0].data) == ("[image 1]\nA note.", b"\0\1\2")


def test_publishing_points_to_the_manifest(other):
    for holder in (other, other["pid"]):
        with pytest.raises(ToolError, match="mcp_servers"):
            holder.publish()


def test_a_server_that_dies_is_started_again(other):
    first = other["pid"].call()
    assert "may or may not have run" in other.invoke("die").text
    second = other["pid"].call()
    psutil.Process(int(second)).kill()
    eventually(lambda: not psutil.pid_exists(int(second)))
    assert len({first, second, eventually(lambda: other.invoke("pid").value)}) == 3


def test_closing_or_dropping_the_tools_stops_the_server(other):
    pid = int(other["pid"].call())
    other.close()
    assert not psutil.pid_exists(pid) and "was closed" in other.invoke("pid").text

    kept = Toolset.from_mcp(shlex.join(COMMAND), prefix="other_")["other_pid"]
    gc.collect()
    pid = int(kept.call())
    del kept
    eventually(lambda: gc.collect() is not None and not psutil.pid_exists(pid))


@pytest.mark.parametrize(
    ("server", "options", "advice"),
    [
        (["no-such-program"], {}, "Check its command"),
        ([sys.executable, "-c", "import absent"], {}, "No module named 'absent'"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], {"connect_timeout": 0.2}, "did not answer within"),
        ([sys.executable, "-c", "import sys; sys.exit(sys.argv[2])", "--api-key", KEY], {}, r"It said:\n\*\*\*"),
        (COMMAND, {"token": "t"}, "with a URL"),
        ("", {}, "needs a URL"),
    ],
)
def test_failures_name_the_cause(server, options, advice):
    with pytest.raises(ToolError, match=advice):
        Toolset.from_mcp(server, **options)


def test_over_http_values_codes_and_cancellation_carry_over():
    stopped = []

    @tool(action="read")
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    with Toolset([shop()[0], hang]).serve() as server, Toolset.from_mcp(server.url, token=server.token) as remote:
        assert remote["price"].call(item="tea") == "3 EUR"
        assert remote["price"].definition.output_schema == {"type": "string"}
        assert remote.invoke("price", {"item": "unicorn"}).error.code == "NOT_SOLD"
        assert [t.action for t in remote] == ["read", "send_external", "read", "send_external", "read"]
        remote["hang"].timeout = 0.3
        eventually(lambda: remote.invoke("hang").error.code == "TIMEOUT" and stopped)


def test_pages_that_never_end_lose_only_what_was_not_reached():
    with pytest.warns(UserWarning, match="never end"), Toolset.from_mcp([*COMMAND, "--endless"]) as tools:
        assert len(tools) == 3


def test_a_quoted_windows_command_keeps_its_backslashes():
    line = r'''"C:\Program Files\node.exe" C:\srv\it's.js --root "D:\my data"'''
    assert split_command(line, is_windows=True) == [
        *(r"C:\Program Files\node.exe", r"C:\srv\it's.js", "--root", r"D:\my data")
    ]
