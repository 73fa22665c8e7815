"""Fetching a URL without reaching anything private.

It uses `http.client`, since it must connect to the very address that it checked, and close the socket at a deadline.
The timeouts of httpx and urllib3 start again with each byte, so a server that drips its headers outlasts them.
"""

import http.client
import socket
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from pydantic import BaseModel, Field

from notebook_tools.builtin.addresses import hosts, is_allowed, is_public
from notebook_tools.builtin.base import Checks, StockTool, positive
from notebook_tools.core.credentials import is_credential_name
from notebook_tools.core.definition import ToolPermission
from notebook_tools.core.errors import DomainError
from notebook_tools.core.masking import MASK

MAX_REDIRECTS = 10

Resolver = Callable[[str, int], Sequence[tuple[str, int]]]
"""Gives the IP addresses and ports at which a host and port can be reached."""

_CREDENTIALS = ("authorization", "proxy-authorization", "cookie", "set-cookie", "x-api-key")
_SENT_ON = ("accept", "accept-language", "user-agent", "range")  # the only headers that follow to another host
_OURS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding", "upgrade")


class HttpGetInput(BaseModel):
    url: str = Field(description="The http or https URL to fetch.", max_length=8192)
    headers: dict[str, str] = Field(default_factory=dict, description="Request headers.")


class HttpGetOutput(BaseModel):
    status_code: int
    headers: dict[str, str]
    body: str


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int


def system_resolver(host: str, port: int) -> list[tuple[str, int]]:
    """Look a host up as the system does."""
    return [(str(found[4][0]), port) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def _resolver(given: object) -> object:
    if given is not None and not callable(given):
        raise ValueError("must be a function from a host and a port to a list of (address, port)")
    return given


class HttpGetTool(StockTool):
    """Fetch a public URL with a GET request, following redirects, and return the status code, headers and body."""

    name = "http_get"
    action = "send_external"
    permissions = (ToolPermission.NETWORK,)
    redact_fields = _CREDENTIALS
    timeout = 30
    input_model = HttpGetInput
    output_model = HttpGetOutput

    allowed_hosts: Sequence[str] = ()
    """These may be fetched although they are not public."""
    max_bytes = 1_000_000
    """The most of a body to read."""
    resolver: Resolver | None = None
    _checks: ClassVar[Checks] = {"allowed_hosts": hosts, "max_bytes": positive, "resolver": _resolver}

    def __init__(self, allowed_hosts: Sequence[str] | None = None, **options: Any) -> None:
        super().__init__(allowed_hosts=allowed_hosts, **options)

    def run(self, input: HttpGetInput) -> HttpGetOutput:
        deadline, url = self._deadline(), input.url.strip()
        headers = {name.lower(): value for name, value in input.headers.items() if name.lower() not in _OURS}
        origin, target = _split(url)
        for _ in range(MAX_REDIRECTS + 1):
            with self._request(origin, target, headers, deadline) as response:
                location = response.getheader("location")
                if response.status not in (301, 302, 303, 307, 308) or not location:
                    body = _body(response, self.max_bytes)
                    return HttpGetOutput(status_code=response.status, headers=_headers(response), body=body)
                url = urljoin(url, quote(location, safe="%/:?#[]@!$&'()*+,;=", encoding="latin-1"))
            previous, (origin, target) = origin, _split(url)
            if origin != previous:
                headers = {name: value for name, value in headers.items() if name in _SENT_ON}
        raise DomainError("REQUEST_FAILED", f"The URL redirects more than {MAX_REDIRECTS} times.")

    @contextmanager
    def _request(
        self, origin: _Origin, target: str, headers: Mapping[str, str], deadline: float
    ) -> Iterator[http.client.HTTPResponse]:
        try:
            with self._connect(origin, deadline) as plain, _cut_off_at(deadline, plain):
                with closing(http.client.HTTPConnection(origin.host, origin.port)) as connection:
                    connection.sock = plain
                    if origin.scheme == "https":
                        connection.default_port = 443
                        connection.sock = ssl.create_default_context().wrap_socket(plain, server_hostname=origin.host)
                    connection.request("GET", target, headers={"user-agent": "notebook-tools", **headers})
                    with connection.getresponse() as response:
                        yield response
                if time.monotonic() >= deadline:  # a body that was cut off looks like one that ended
                    raise TimeoutError
        except (OSError, http.client.HTTPException, ValueError, zlib.error) as error:
            if time.monotonic() >= deadline:
                raise DomainError("TIMEOUT", f"{origin.host} did not answer within {self.timeout} s.") from None
            raise DomainError("REQUEST_FAILED", f"The request to {origin.host} failed: {error}") from None

    def _connect(self, origin: _Origin, deadline: float) -> socket.socket:
        """Look the host up once, and connect to an address that was checked, so that no second answer can differ."""
        addresses = (self.resolver or system_resolver)(origin.host, origin.port)
        if not is_allowed(origin.host, origin.port, self.allowed_hosts) and not all(
            is_public(ip) for ip, _ in addresses
        ):
            advice = "Only the tool's author can allow it, with allowed_hosts."
            raise DomainError("BLOCKED", f"{origin.host} is not a public address. {advice}")
        failure = OSError("it has no address")
        for number, address in enumerate(addresses):
            patience = min(max(deadline - time.monotonic(), 0.001), 3600)
            try:
                connected = socket.create_connection(address, patience / min(len(addresses) - number, 3))
            except OSError as error:
                failure = error
            else:
                connected.settimeout(None)
                return connected
        raise failure


def _split(url: str) -> tuple[_Origin, str]:
    """Where to connect, and what to ask for there."""
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError as error:
        raise DomainError("INVALID_ARGUMENTS", f"The URL is not valid: {error}") from None
    if parts.scheme not in ("", "http", "https") and not parts.path[:1].isdigit():  # as in "example.com:8080"
        raise DomainError("BLOCKED", f"Only http and https URLs can be fetched, not {parts.scheme}.")
    if not parts.scheme or not host:
        raise DomainError("INVALID_ARGUMENTS", "Give a whole URL, such as https://example.com/page.")
    if parts.username is not None:
        raise DomainError("BLOCKED", "A URL may not hold a user name or password. Use an Authorization header.")
    target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/:?[]@!$&'()*+,;=")
    return _Origin(parts.scheme, host, port or (443 if parts.scheme == "https" else 80)), target


@contextmanager
def _cut_off_at(deadline: float, connection: socket.socket) -> Iterator[None]:
    """A socket's own timeout starts again with each byte, so a server that drips them would never meet it."""

    def cut() -> None:
        with suppress(OSError):
            twin.shutdown(socket.SHUT_RDWR)

    with connection.dup() as twin:  # TLS takes the original over
        timer = threading.Timer(min(deadline - time.monotonic(), threading.TIMEOUT_MAX), cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def _headers(response: http.client.HTTPResponse) -> dict[str, str]:
    names = dict.fromkeys(name.lower() for name in response.headers)
    return {n: MASK if n in _CREDENTIALS or is_credential_name(n) else response.getheader(n, "") for n in names}


def _body(response: http.client.HTTPResponse, limit: int) -> str:
    raw = response.read(limit + 1)
    if len(raw) <= limit and response.length:
        raise http.client.IncompleteRead(raw, response.length)
    is_cut = len(raw) > limit
    if response.getheader("content-encoding") == "gzip":  # some servers send it unasked
        raw = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(raw, limit + 1)
    charset = response.headers.get_content_charset()
    if not charset and (b"\0" in raw[:1024] or response.headers.get_content_type() == "application/pdf"):
        return f"[The body is not text. Its type is {response.getheader('content-type', 'not given')}.]"
    from w3lib.encoding import html_to_unicode

    text = html_to_unicode(response.getheader("content-type"), raw[:limit])[1]
    return text + (f"\n[Cut at {limit:,} bytes.]" if is_cut or len(raw) > limit else "")
