"""Real `serve` processes, and the official client for them."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

from notebook_tools.publishing.status import entry_for
from notebook_tools.store.registry_file import editing

SERVE = [sys.executable, "-m", "notebook_tools", "serve"]
_UNFORKED = "from notebook_tools.workers import worker; worker.CAN_FORK = False"
WITHOUT_FORK = [sys.executable, "-c", f"{_UNFORKED}; from notebook_tools.cli import main; main()", "serve"]
"""As on macOS and Windows."""


def store(root, tools):
    """Publish, without the slow trial in a fresh process."""
    with editing(root / "tools.toml") as file:
        for made in tools:
            file.put(entry_for(made, root))


def eventually(condition, seconds=60):
    """The first true value of `condition()`, for what another process does in its own time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


@contextmanager
def over_http(root, *options, env=None, command=SERVE):
    """Gives the process, with its `url`, and the `log` file of its stderr."""
    log = root / "serve.log"
    with log.open("w") as errors:
        command = [*command, "--http", "--port", "0", *options]
        process = subprocess.Popen(command, cwd=root, stdout=errors, stderr=errors, env=os.environ | (env or {}))
    try:
        eventually(lambda: "/mcp" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        process.url, process.log = re.search(r"http://\S+", log.read_text())[0], log
        yield process
    finally:
        process.terminate()
        process.wait(30)


@asynccontextmanager
async def bare(url, handshake):
    """A client that costs far less than the server, so that the server is what is kept busy."""
    address, revision = urlsplit(url), "2025-11-25" if handshake else "2026-07-28"
    usual = {"host": address.netloc, "content-type": "application/json", "mcp-protocol-version": revision}
    usual["accept"] = "application/json, text/event-stream"
    meta = {"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {}}
    reader, writer = await asyncio.open_connection(address.hostname, address.port)

    async def post(message, more=()):
        body = json.dumps({"jsonrpc": "2.0", **message})
        lines = "".join(f"{k}: {v}\r\n" for k, v in (usual | {"content-length": len(body)} | dict(more)).items())
        writer.write(f"POST {address.path} HTTP/1.1\r\n{lines}\r\n{body}".encode())
        headers = dict(
            line.split(": ", 1) for line in (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[1:-1]
        )
        usual.update({key: value for key, value in headers.items() if key == "mcp-session-id"})
        return json.loads(await reader.readexactly(int(headers["content-length"])) or "{}")

    async def call(name, arguments):
        nonlocal reader, writer
        params = {"name": name, "arguments": arguments} | ({} if handshake else {"_meta": meta})
        request = {"id": arguments["tag"], "method": "tools/call", "params": params}
        try:
            answer = await post(request, {"mcp-method": "tools/call", "mcp-name": name})
        except asyncio.CancelledError:
            writer.close()
            reader, writer = await asyncio.open_connection(address.hostname, address.port)
            if handshake:
                await post({"method": "notifications/cancelled", "params": {"requestId": request["id"]}})
            raise
        assert answer["id"] == request["id"]
        return answer["result"]["content"][0]["text"]

    if handshake:
        hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}}
        await post({"id": 0, "method": "initialize", "params": hello})
        await post({"method": "notifications/initialized"})
    yield call
    writer.close()


class RawClient:
    """A handshake client of a stdio server. Anything on the wire that is not JSON fails the test."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        self.sent, self._answers = 0, {}
        client = {"name": "test", "version": "1"}
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self.write({"method": "notifications/initialized"})

    def write(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def request(self, method, **params):
        self.sent += 1
        self.write({"id": self.sent, "method": method, "params": params})
        while (message := self.read()).get("id") != self.sent:
            assert "id" not in message
        return message["result"]

    def start(self, name, /, **arguments):
        self.sent += 1
        self.write({"id": self.sent, "method": "tools/call", "params": {"name": name, "arguments": arguments}})
        return self.sent

    def value(self, number):
        """The structured content of a call that was started, or else its text."""
        while number not in self._answers:
            message = self.read()
            self._answers[message.get("id")] = message.get("result")
        result = self._answers.pop(number)
        return result["structuredContent"]["result"] if "structuredContent" in result else result["content"][0]["text"]

    def call(self, name, /, **arguments):
        return self.value(self.start(name, **arguments))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self.process.stdout.close()


def has_own_traceback(log):
    """Whether a server's log shows a fault of the server, as against a tool's."""
    return any(line.lstrip(" |+").startswith("Traceback") for line in log.splitlines())
