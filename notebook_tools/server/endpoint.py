"""Where an HTTP server listens. Nothing here needs the SDK."""

import ipaddress
import re
from dataclasses import dataclass, field

from notebook_tools.core.errors import ToolError

PATH = "/mcp"
TOKEN_VARIABLE = "NOTEBOOK_TOOLS_TOKEN"

_is_token = re.compile(r"[!-~]+").fullmatch


@dataclass(frozen=True)
class Endpoint:
    """An address that is safe to listen on: a loopback one, or any with a token. Port 0 stands for any free port."""

    host: str = "127.0.0.1"
    port: int = 0
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.port, int) or not 0 <= self.port <= 65535:
            raise ToolError(f"A port is a number from 0 to 65535, not {self.port!r}.")
        if self.token is not None and not (isinstance(self.token, str) and _is_token(self.token)):
            raise ToolError("A token is sent in a header, so it must be ASCII text without spaces. Choose another.")
        if not self.is_loopback and len(self.token or "") < 16:
            raise ToolError(
                f"Other machines can reach {self.host!r}, so serving there needs a bearer token of 16 characters or "
                f'more. Set {TOKEN_VARIABLE} to one, made by: python -c "import secrets; print(secrets.token_hex())"'
            )

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def url(self) -> str:
        """With every interface served, this is the URL for a client on the same machine."""
        host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "[::1]"}.get(self.host, self.url_host)
        return f"http://{host}:{self.port}{PATH}"
