"""A project for a team, a stand-in for its OpenID provider, and a plain HTTP client."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

TOOLS = """
import time
from pydantic import BaseModel
from notebook_tools import *

ROWS = {"ada": [1, 2], "bo": [3]}

class Part(BaseModel):
    name: str
    parts: list["Part"] = []

@tool(action="read", nonLlmKwargs=[InjectedArg("user", caller="sub")])
def mine(user: str = "ada", tag: str = "") -> list[int]:
    time.sleep(0.002)
    return ROWS.get(user, [])

@tool(action="read", nonLlmKwargs=[InjectedArg("user", caller="email")])
async def address(user: str) -> str:
    return user

@tool(action="read")
def salaries() -> int:
    return 7

@tool(action="read", nonLlmKwargs=[InjectedArg("key", env="SHOP_KEY")])
def divide(a: int, b: int, key: str, note: str = "") -> float:
    if a < 0:
        raise DomainError("NEGATIVE", "No debts.")
    if a == 13:
        raise ValueError(f"unlucky with {key}")
    return a / b

@tool(action="read")
def tree(part: Part):
    return part

@tool(action="read")
def slow(seconds: float, steps: int, ctx: Ctx) -> str:
    for step in range(steps):
        ctx.progress(step + 1, steps, f"step {step + 1}")
    time.sleep(seconds)
    return "done"

@tool(action="read", nonLlmKwargs=[InjectedArg("db", noDefaults=True)])
def orphan(db): ...

Toolset([mine, address, salaries, divide, tree, slow, orphan]).publish(verify=False)
"""
KEY = "plum-orchard-7Xq2"


def make_project(root):
    (root / "tools.toml").write_text('format = 1\n\n[access]\n"sal*" = { groups = ["hr", "board"] }\n')
    (root / ".env").write_text(f"SHOP_KEY={KEY}\n")
    (root / "shop.py").write_text(TOOLS)
    subprocess.run([sys.executable, "shop.py"], cwd=root, check=True, capture_output=True)
    return root


class Client:
    """Speaks plain HTTP to the server at an MCP URL."""

    def __init__(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx2.Client(base_url=url.removesuffix("/mcp"), headers=headers, timeout=60, trust_env=False)

    def post(self, name, /, **arguments):
        return self.http.post(f"/tools/{name}", json=arguments)

    def is_ready(self):
        try:
            return self.http.get("/healthz").status_code == 200
        except httpx2.TransportError:
            return False


def logged(server):
    return [json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{")]


class Provider(ThreadingHTTPServer):
    def rotate(self, kind="RS256"):
        self.algorithm, self.key_id = kind, str(time.monotonic_ns())
        self.key = rsa.generate_private_key(65537, 2048) if kind == "RS256" else ec.generate_private_key(ec.SECP256R1())

    def token(self, sub, /, **claims):
        claims = {"sub": sub, "iss": self.url, "aud": "tools", "exp": time.time() + 600} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, self.key, self.algorithm, {"kid": self.key_id})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        public = jwt.get_algorithm_by_name(provider.algorithm).to_jwk(provider.key.public_key(), as_dict=True)
        keys = {"keys": [public | {"kid": provider.key_id}]}
        settings = {"issuer": provider.url, "jwks_uri": f"{provider.url}/keys"}
        self.send_response(503 if provider.is_down else 200)
        self.end_headers()
        self.wfile.write(json.dumps(keys if self.path == "/keys" else settings).encode())

    def log_message(self, *_):
        pass


@contextmanager
def provider():
    with Provider(("127.0.0.1", 0), _Handler) as server:
        server.url, server.is_down = f"http://127.0.0.1:{server.server_port}", False
        server.rotate()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
