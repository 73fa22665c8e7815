"""Packages, wheels, a model server and a terminal for the tests. Nothing here needs a network or a key."""

import json
import os
import sys
import textwrap
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.model_server import model_server

COMMAND = [sys.executable, "-m", "notebook_tools"]


def write(folder, files):
    folder = Path(folder)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), encoding="utf-8")


def header(name, version="1.0"):
    return f'format = 1\n\n[package]\nname = "{name}"\nversion = "{version}"\n'


def wheel(folder, name, version):
    """A library whose one module says which version it is."""
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(Path(folder, f"{name}-{version}-py3-none-any.whl"), "w") as file:
        file.writestr(f"{name}.py", f"VERSION = {version!r}\n")
        file.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        file.writestr(f"{info}/RECORD", "")
    return f"{name} @ {Path(file.filename).absolute().as_uri()}"


def pdf(pages):
    """A valid PDF of blank pages."""
    kids = " ".join(f"{number + 3} 0 R" for number in range(pages))
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", f"<< /Type /Pages /Kids [{kids}] /Count {pages} >>"]
    objects += ["<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] >>"] * pages
    text, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n"
    return f"{text}xref\n0 {size}\n{table}{trailer}".encode()


@contextmanager
def terminal(typed):
    """Put stdin and stderr on a pty at which a line has been typed. Gives a function that reads what is shown."""
    ours, theirs = os.openpty()
    os.write(ours, f"{typed}\n".encode())
    with (
        open(ours, "rb", buffering=0) as screen,
        open(theirs) as keys,
        open(os.dup(theirs), "w", 1) as stderr,
        patch.multiple(sys, stdin=keys, stderr=stderr),
    ):
        yield lambda: _shown(screen, stderr)


def _shown(screen, stderr):
    print("\0", file=stderr)
    text = b""
    while b"\0" not in text:
        text += screen.read(65536)
    return text.decode()


def _chat_reply(server, request):
    """Makes the scripted calls, then answers with what the tools returned."""
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    message = {"role": "assistant", "content": f"The tools said: {' | '.join(results)}"}
    if server.calls and (not results or server.forever):
        calls = [
            {
                "id": f"c{len(results) + n}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args).replace("TURN", str(len(results)))},
            }
            for n, (name, args) in enumerate(server.calls)
        ]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
    return {"id": "r", "object": "chat.completion", "created": 1, "model": request["model"], "choices": [choice]}


@contextmanager
def chat_server():
    """An OpenAI-compatible endpoint on loopback. Set its `calls`, in which TURN is numbered; read its `requests`."""
    with model_server(lambda request: _chat_reply(server, request)) as server:
        server.calls, server.forever = [], False
        server.url += "/v1"
        yield server
