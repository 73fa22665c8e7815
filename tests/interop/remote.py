"""An MCP server over HTTP with sessions, whose every answer a test can choose. It can ask for OAuth."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=None, **headers):
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content_type": "application/json", "content_length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        site, target = self.server.site, urlsplit(self.path)
        query = dict(parse_qsl(target.query))
        if "oauth-protected-resource" in target.path and self.server.signs_in:
            self.reply(200, {"resource": self.server.url, "authorization_servers": [site]})
        elif "oauth-authorization-server" in target.path and self.server.signs_in:
            places = {f"{name}_endpoint": f"{site}/{name}" for name in ("authorization", "token", "registration")}
            self.reply(200, {"issuer": site, "code_challenge_methods_supported": ["S256"], **places})
        elif target.path == "/authorization":
            self.reply(302, location=f"{query['redirect_uri']}?{urlencode({'code': 'c', 'state': query['state']})}")
        else:
            self.reply(405 if target.path == "/mcp" else 404)

    def do_DELETE(self):
        self.reply(200)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/registration":
            self.reply(201, json.loads(body) | {"client_id": "registered"})
        elif self.path == "/token":
            self.reply(200, {"access_token": server.token, "token_type": "Bearer", "refresh_token": "refresh-me-93"})
        elif server.token and self.headers["authorization"] != f"Bearer {server.token}":
            self.reply(401, www_authenticate="Bearer")
        else:
            self.answer(json.loads(body))

    def answer(self, message):
        server, method, params = self.server, message.get("method"), message.get("params", {})
        envelope, session = {"jsonrpc": "2.0", "id": message.get("id")}, self.headers["mcp-session-id"]
        if method == "initialize":
            server.sessions.add(session := uuid.uuid4().hex)
            hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            hello["serverInfo"] = {"name": "remote", "version": "1"}
            self.reply(200, envelope | {"result": hello}, mcp_session_id=session)
        elif session not in server.sessions:
            self.reply(server.forgotten if session else 400)
        elif method == "tools/list":
            self.reply(200, envelope | {"result": server.pages[params.get("cursor")]})
        elif method == "tools/call":
            server.calls.append(params.get("arguments"))
            self.reply(200, envelope | server.answer())
        else:
            self.reply(202)

    def log_message(self, *_):
        pass


def listed(name, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": True}}


@contextmanager
def remote_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.site = f"http://127.0.0.1:{server.server_port}"
        server.url, server.pages = f"{server.site}/mcp", {None: {"tools": [listed("ask")]}}
        server.sessions, server.calls, server.forgotten = set(), [], 404
        server.token, server.signs_in = None, False
        server.answer = lambda: {"result": {"content": [{"type": "text", "text": "fine"}]}}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
