"""The person on whose behalf a call is made, as the claims that a server has verified."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from notebook_tools.core.errors import ToolError

Claims = Mapping[str, Any]
"""`sub` names the person. With no claims, nobody is known."""

call_identity: ContextVar[Claims | None] = ContextVar("identity", default=None)
"""A server sets this for every request, so the author's own `act_as` never stands in for a client."""
_authors: Claims = {}


def current_identity() -> Claims:
    """The claims of whoever is calling."""
    claims = call_identity.get()
    return _authors if claims is None else claims


def act_as(sub: str | None, **claims: Any) -> None:
    """Make this notebook's or script's own calls on behalf of someone from now on; with None, of nobody.

    Args:
        sub: Who it is, as your provider's tokens or `notebook-tools token create` name them.
        claims: Any others that your tools take, such as `email="ada@example.com"`.
    """
    global _authors
    _authors = _claims(sub, claims)


@contextmanager
def acting_as(sub: str | None, **claims: Any) -> Iterator[None]:
    """As `act_as`, for the calls in a `with` block alone. Other threads and tasks are not affected."""
    token = call_identity.set(_claims(sub, claims))
    try:
        yield
    finally:
        call_identity.reset(token)


def _claims(sub: object, others: dict[str, Any]) -> Claims:
    if sub is not None and not (isinstance(sub, str) and sub.strip()):
        raise ToolError('Say whom to act as in text: act_as("ada").')
    return others if sub is None else {"sub": sub, **others}


def claim_of(claims: Claims, name: str) -> Any:
    """A claim's value; None if it is missing or empty, or is an address that the provider has not verified."""
    is_unverified = name == "email" and claims.get("email_verified") in (False, "false")
    return None if is_unverified or claims.get(name) == "" else claims.get(name)


def values_of(claims: Claims, name: str) -> list[str]:
    """A claim's values as a list of texts. Scopes may come as one text with spaces, or under `scp`."""
    value = claim_of(claims, name) or (claims.get("scp") if name == "scope" else None)
    if name == "scope" and isinstance(value, str):
        return value.split()
    return [str(each) for each in (value if isinstance(value, list | tuple) else [value]) if each is not None]
