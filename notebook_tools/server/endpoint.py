"""The address and authentication settings of an HTTP server. This module does not need the MCP SDK."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from notebook_tools.core.addresses import is_loopback
from notebook_tools.core.errors import ToolError

PATH = "/mcp"
TOKEN_VARIABLE = "NOTEBOOK_TOOLS_TOKEN"

_is_token = re.compile(r"[!-~]+").fullmatch


@dataclass(frozen=True)
class Endpoint:
    """An address that is safe to listen on: a loopback address, or any address that requires a token.

    Attributes:
        port: 0 means any free port.
        token: A bearer token that all callers share.
        issuer: The OpenID provider whose tokens, made for `audience`, say who is calling.
        tokens: With no provider, the file of personal tokens, which need not exist yet.
    """

    host: str = "127.0.0.1"
    port: int = 0
    token: str | None = field(default=None, repr=False)
    issuer: str | None = None
    audience: str | None = None
    tokens: Path | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.port, int) or not 0 <= self.port <= 65535:
            raise ToolError(f"A port is a number from 0 to 65535, not {self.port!r}.")
        if self.token is not None and not (isinstance(self.token, str) and _is_token(self.token)):
            raise ToolError("A token is sent in a header, so it must be ASCII text without spaces. Choose another.")
        if bool(self.issuer) != bool(self.audience):
            raise ToolError("--issuer and --audience go together: without the audience, any service's token would do.")
        has_short_token = self.token is not None and len(self.token) < 16
        if not self.is_loopback and (not self.needs_token or has_short_token):
            raise ToolError(
                f"Other machines can reach {self.host!r}, so serving there needs a bearer token. Give --issuer, or run "
                f"`notebook-tools token create NAME`, or set {TOKEN_VARIABLE} to one of 16 characters or more."
            )

    @property
    def knows_callers(self) -> bool:
        """Whether tokens identify individual callers."""
        return bool(self.issuer or (self.tokens and self.tokens.exists()))

    @property
    def needs_token(self) -> bool:
        return self.knows_callers or self.token is not None

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def url(self) -> str:
        """The MCP URL. If the server listens on every interface, this is the URL for a client on the same machine."""
        host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "[::1]"}.get(self.host, self.url_host)
        return f"http://{host}:{self.port}{PATH}"
