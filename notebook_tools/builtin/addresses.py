"""Which network addresses a model may have a request sent to."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# The standard library counts these as global, or did in some releases. The last is a cloud's own host agent.
_NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "168.63.129.16/32")))


def is_public(text: str) -> bool:
    """Whether an IP address is on the open internet. An IPv6 address that wraps an IPv4 address is judged as that."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            address = IPv4Address(int(address) & 0xFFFFFFFF)
        elif address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _NOT_PUBLIC)


def _host_and_port(entry: str) -> tuple[str, int | None]:
    """Read one of an author's allowed hosts: `name`, `*.name`, `name:port`, an IP address, or a URL of one."""
    bare_ipv6 = entry.count(":") > 1 and "[" not in entry and "/" not in entry
    netloc = f"[{entry}]" if bare_ipv6 else entry
    parts = urlsplit(entry if "://" in entry else f"//{netloc}")
    if not parts.hostname or parts.path.strip("/") or "," in entry or " " in entry:
        raise ValueError(entry)
    return parts.hostname.rstrip("."), parts.port


def hosts(given: Any) -> list[str]:
    """Validate an author's allowed hosts, and return them as a list."""
    entries = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for entry in entries:
        try:
            _host_and_port(entry)
        except (ValueError, TypeError, AttributeError):
            example = ["wiki.example.com", "*.example.com", "localhost:8000"]
            raise ValueError(f"has {entry!r}, which is not a host. Give a list such as {example}") from None
    return entries


def is_allowed(host: str, port: int, allowed: Iterable[str]) -> bool:
    """Whether the author has allowed this host, whatever its address."""
    return any(
        fnmatchcase(host.rstrip("."), name) and only in (None, port) for name, only in map(_host_and_port, allowed)
    )
