"""A stdio server's launch and its calls, from one raw client, beside the SDK's MCPServer and fastmcp."""

import os
import py_compile
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from notebook_tools import NativePy
from tests.benchmarks.harness import race
from tests.server.servers import SERVE, RawClient, store

TOOLS = 1000
FUNCTION = 'def add_{n}(a: int, b: int = {n}) -> int:\n    """Add two numbers."""\n    return a + b\n'
PEERS = {
    "SDK MCPServer": ("from mcp.server import MCPServer\nserver = MCPServer('peer')\n", "server.run()"),
    "fastmcp": ("from fastmcp import FastMCP\nserver = FastMCP('peer')\n", "server.run(show_banner=False)"),
}
QUIET = {"env": os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}, "stderr": subprocess.DEVNULL}


def commands(count):
    """How to start each contender with the same tools. The peers' modules are compiled beforehand."""
    functions = [FUNCTION.format(n=n) for n in range(count)]
    root = Path(f"ours_{count}").absolute()
    root.mkdir()
    store(root, [NativePy.createFromPySrc(source, f"add_{n}") for n, source in enumerate(functions)])
    found = {"ours": [*SERVE, "--registry", str(root), "--installed"]}
    for number, (name, (start, end)) in enumerate(PEERS.items()):
        module = f"peer_{number}_{count}"
        Path(f"{module}.py").write_text(start + "".join(f"@server.tool()\n{f}" for f in functions) + end)
        py_compile.compile(f"{module}.py")
        found[name] = [sys.executable, "-m", module]
    return found


def launch(command):
    client = RawClient(command, **QUIET)
    page = client.request("tools/list")
    tools = page["tools"]
    while page.get("nextCursor"):
        page = client.request("tools/list", cursor=page["nextCursor"])
        tools += page["tools"]
    return client, tools


def listed_all(outcome):
    client, tools = outcome
    with client:  # outside the timing
        client.process.kill()
    return len(tools) == TOOLS and all(tool["outputSchema"] for tool in tools)


def rows():
    launches = {name: partial(launch, command) for name, command in commands(TOOLS).items()}
    job = f"MCP stdio, launch to full list, {TOOLS:,} tools"
    yield race(job, launches.pop("ours"), launches, check=listed_all, ratio=2.5, rounds=5)

    with ExitStack() as stack:
        clients = {name: stack.enter_context(RawClient(command, **QUIET)) for name, command in commands(1).items()}
        calls = {
            name: partial(client.request, "tools/call", name="add_0", arguments={"a": 2, "b": 3})
            for name, client in clients.items()
        }
        yield race(
            "MCP stdio call, raw client, sync tool",
            calls.pop("ours"),
            calls,
            check=lambda result: result["structuredContent"] == {"result": 5},
            ratio=2,
            rounds=25,
            calls=100,
        )
