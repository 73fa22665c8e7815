"""Real `serve` processes, and the official client for them."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

from notebook_tools.publishing.status import entry_for
from notebook_tools.store.registry_file import editing

SERVE = [sys.executable, "-m", "notebook_tools", "serve"]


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
def over_http(root, *options, env=None):
    """Gives the process, with its `url`, and the `log` file of its stderr."""
    log = root / "serve.log"
    with log.open("w") as errors:
        command = [*SERVE, "--http", "--port", "0", *options]
        process = subprocess.Popen(command, cwd=root, stdout=errors, stderr=errors, env=os.environ | (env or {}))
    try:
        eventually(lambda: "/mcp" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        process.url, process.log = re.search(r"http://\S+", log.read_text())[0], log
        yield process
    finally:
        process.terminate()
        process.wait(30)


class RawClient:
    """A handshake client of a stdio server. Anything on the wire that is not JSON fails the test."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        self.sent = 0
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

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self.process.stdout.close()
