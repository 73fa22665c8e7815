"""Signing in to a server that wants OAuth. The SDK runs the flow; this is the browser's part, and the storage."""

import asyncio
import hashlib
import json
import socket
import sys
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientInformationFull, OAuthClientMetadata, OAuthToken

from notebook_tools.core.errors import ToolError
from notebook_tools.core.threads import in_thread
from notebook_tools.store.atomic import write_atomic
from notebook_tools.store.project import user_dir

PATIENCE = 300
"""The seconds that a person has to sign in."""

_PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nYou can close this page.\n"


def file_for(url: str) -> Path:
    """Where this user's sign-in to a server is kept."""
    return user_dir() / "sign-ins" / f"{hashlib.sha256(url.encode()).hexdigest()[:20]}.json"


class SignIn:
    """One user's tokens for one server.

    Args:
        secrets: A list to which each token is added, so that it is masked.
        wait_longer: Extends the connection's timeout to the given seconds, while a person signs in.
        attended: Whether there is a person to ask.
    """

    def __init__(self, url: str, secrets: list[str], wait_longer: Callable[[float], None], *, attended: bool) -> None:
        self._url, self._secrets, self._wait_longer, self._attended = url, secrets, wait_longer, attended
        self._file = file_for(url)
        self._stored: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self._stored = dict(json.loads(self._file.read_text("utf-8")))
        self._port = self._choose_port()
        self._page = ""

    def _choose_port(self) -> int:
        """The callback port: the registered one if there are tokens, else a free one for a new registration."""
        if "port" in self._stored and "tokens" in self._stored:
            return int(self._stored["port"])
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._stored = {"port": free.getsockname()[1]}
        return int(self._stored["port"])

    def provider(self) -> OAuthClientProvider:
        """What an HTTP client takes as its `auth`."""
        settings = {"redirect_uris": [f"http://127.0.0.1:{self._port}/callback"], "token_endpoint_auth_method": "none"}
        metadata = OAuthClientMetadata.model_validate({"client_name": "Notebook Tools", **settings})
        return OAuthClientProvider(self._url, metadata, self, self._remember_page, self._ask_person)

    async def get_tokens(self) -> OAuthToken | None:
        tokens = self._stored.get("tokens")
        self._secrets += filter(None, map(tokens.get, ("access_token", "refresh_token"))) if tokens else ()
        return OAuthToken.model_validate(tokens) if tokens else None

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self._secrets += filter(None, (tokens.access_token, tokens.refresh_token))
        self._stored["tokens"] = tokens.model_dump(mode="json")
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file.touch(0o600)
        write_atomic(self._file, json.dumps(self._stored))

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        client = self._stored.get("client")
        return OAuthClientInformationFull.model_validate(client) if client else None

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self._stored["client"] = client_info.model_dump(mode="json")

    async def _remember_page(self, url: str) -> None:
        if not self._attended or urlsplit(url).scheme not in ("http", "https"):
            raise ToolError("it wants a sign-in, and nobody can be asked here. Call from_mcp once in a notebook")
        self._page = url

    async def _ask_person(self) -> AuthorizationCodeResult:
        query: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

        async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with suppress(OSError, EOFError, IndexError, asyncio.LimitOverrunError):
                target = urlsplit((await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split()[1])
                writer.write(_PAGE)
                if target.path == "/callback" and not query.done():
                    query.set_result(dict(parse_qsl(target.query)))
            writer.close()

        self._wait_longer(PATIENCE + 30)
        try:
            server = await asyncio.start_server(answer, "127.0.0.1", self._port)
        except OSError:
            self._file.unlink(missing_ok=True)
            raise ToolError(f"the port for signing in, {self._port}, is taken. Connect again to use another") from None
        try:
            print(f"Sign in to {urlsplit(self._url).hostname} in your browser: {self._page}", file=sys.stderr)
            opening = asyncio.create_task(in_thread(webbrowser.open, self._page))
            await asyncio.wait([query], timeout=PATIENCE)
            opening.cancel()
        finally:
            server.close()
        given = query.result() if query.done() else {"error": f"nobody signed in within {PATIENCE} s"}
        if "code" not in given:
            raise ToolError(f"the sign-in failed ({given.get('error_description') or given.get('error')})")
        return AuthorizationCodeResult(code=given["code"], state=given.get("state"), iss=given.get("iss"))
