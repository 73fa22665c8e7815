"""Scratch files and a loopback server. No test here reaches any other file or address, even if a guard is broken."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from notebook_tools.safety import sandbox
from notebook_tools.safety.sandbox import why_unavailable


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A project as the working directory, with `outside.txt` beside it."""
    (tmp_path / "outside.txt").write_text("private")
    files = {
        "notes.txt": "hello",
        ".env": "TOKEN=private",
        "deploy/server.key": "private",
        "data/shop.db": "rows",
        "tools.toml": "format = 1\n",
        "plugins/mine/tools.py": "",
        ".git/config": "",
        ".notebook-tools/.gitignore": "*\n",
    }
    for name, text in files.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "root")
    return tmp_path / "root"


@pytest.fixture
def sandboxed():
    if fault := why_unavailable():
        (pytest.fail if os.environ.get("NOTEBOOK_TOOLS_REQUIRE_SANDBOX") else pytest.skip)(fault)


@pytest.fixture(params=["overlay", "copy"])
def either_workspace(request, root, sandboxed, monkeypatch):
    if request.param == "copy":
        monkeypatch.setattr(sandbox, "has_overlays", lambda root: False)
    elif not sandbox.has_overlays(root):
        pytest.skip("this bubblewrap or file system has no overlays")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        reply = self.server.replies.get(self.path, (200, {}, b"hello"))
        if callable(reply):
            return reply(self)
        status, headers, body = reply
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """Answers each path from `replies`, and keeps its `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies = [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
