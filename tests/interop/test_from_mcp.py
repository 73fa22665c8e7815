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
from tests.interop.samples import KEY, shop
from tests.server.servers import eventually

COMMAND = [sys.executable, str(Path(__file__).with_name("other_server.py"))]

pytestmark = pytest.mark.filterwarnings("ignore:A tool of the MCP server")


@pytest.fixture
def other():
    with pytest.warns(UserWarning, match="'invalid'"):
        tools = Toolset.from_mcp(COMMAND, env={"SERVICE_TOKEN": KEY})
    with tools:
        yield tools


def test_all_pages_are_read_and_names_made_portable(other):
    assert [t.remote_name for t in other] == ["files.search", "files_search", "x" * 100, "pid", "die", "fail", "mixed"]
    assert [t.action for t in other][:3] == ["read", "write_or_delete", None]
    assert len(other.export("openai")) == 7
    for remote in list(other)[1:3]:
        assert json.loads(remote.call()) == [remote.remote_name, {}]


@pytest.mark.parametrize("key", [KEY, SecretStr(KEY)])
def test_an_argument_can_be_hidden(other, key):
    search = next(iter(other)).updateNonLlmKwargs([InjectedArg("api_key", key)])
    assert list(search.parameters["properties"]) == ["query", "folder"]
    assert json.loads(search.invoke({"query": "tea"}).text) == ["files.search", {"query": "tea", "api_key": "***"}]
    for wrong in ({"query": 1}, {"query": "tea", "api_key": "mine"}):
        assert search.invoke(wrong).error.code == "INVALID_ARGUMENTS"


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
        ([*COMMAND, "--endless"], {}, "never end"),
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
        assert [t.action for t in remote] == ["read", "write_or_delete", "read", None, "read"]
        remote["hang"].timeout = 0.3
        eventually(lambda: remote.invoke("hang").error.code == "TIMEOUT" and stopped)
