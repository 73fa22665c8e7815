"""Verifying the signed tokens of an OpenID provider."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt
from mcp.server.auth.provider import AccessToken

from notebook_tools.core.addresses import is_loopback
from notebook_tools.core.errors import ToolError
from notebook_tools.core.identity import values_of
from notebook_tools.server.served_tools import logger

KEYS_LAST = 300
"""The seconds for which the provider's keys are trusted without asking it again."""

_PAUSE = 1.0  # seconds between two requests for the keys, however many unknown key ids clients send
_TIMEOUT, _CLOCK_SKEW, _MAX_REMEMBERED = 5, 30, 1000
_ALGORITHMS = {  # Never "none", and never a shared secret, for which a public key could be passed off.
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
    "OKP": ["EdDSA"],
}


class ProviderUnavailable(ConnectionError):
    """The provider's keys could not be fetched, so a token can be neither accepted nor refused."""


class OpenIdVerifier:
    """Checks a token's signature, issuer, audience and expiry."""

    def __init__(self, issuer: str, audience: str) -> None:
        if not _is_secure_url(issuer):
            raise ToolError("--issuer takes your provider's https:// URL, exactly as its tokens give it under `iss`.")
        self.issuer, self.audience = issuer, audience
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._fetching = asyncio.Lock()
        self._verified: dict[str, AccessToken] = {}

    async def verify_token(self, token: str) -> AccessToken | None:
        """The verified token, or None if it is invalid. The SDK checks the expiry of a cached token."""
        if time.monotonic() - self._fetched < KEYS_LAST and token in self._verified:
            return self._verified[token]
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
        except jwt.PyJWTError:
            return None
        if time.monotonic() - self._fetched >= KEYS_LAST or not self._keys_for(key_id):
            await self.fetch_keys()
        for key in self._keys_for(key_id):
            with suppress(jwt.PyJWTError):
                return self._accepted(token, key)
        return None

    def _keys_for(self, key_id: object) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key_id in (None, key.key_id)]

    def _accepted(self, token: str, key: jwt.PyJWK) -> AccessToken:
        checks: dict[str, Any] = {"audience": self.audience, "issuer": self.issuer, "leeway": _CLOCK_SKEW}
        algorithms = _ALGORITHMS[key.key_type or ""]
        claims = jwt.decode(token, key.key, algorithms, options={"require": ["exp", "iss", "aud", "sub"]}, **checks)
        if len(self._verified) >= _MAX_REMEMBERED:
            self._verified.clear()
        accepted = self._verified[token] = AccessToken(
            token=token,
            client_id=str(claims.get("client_id") or claims.get("azp") or ""),
            scopes=values_of(claims, "scope"),
            expires_at=int(claims["exp"]),
            subject=claims["sub"],
            claims=claims,
        )
        return accepted

    async def fetch_keys(self) -> None:
        """Fetch the signing keys, or raise `ProviderUnavailable`. Concurrent callers share one request."""
        asked = time.monotonic()
        async with self._fetching:
            if self._tried < asked:
                await asyncio.sleep(max(0, self._tried + _PAUSE - time.monotonic()))
                try:
                    self._keys, self._verified, self._fetched = await self._discover(), {}, time.monotonic()
                except (httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError, jwt.PyJWTError) as error:
                    logger.error("Cannot get the keys of %s: %s", self.issuer, str(error) or type(error).__name__)
                self._tried = time.monotonic()
        if self._fetched < asked:
            raise ProviderUnavailable

    async def _discover(self) -> list[jwt.PyJWK]:
        async with httpx2.AsyncClient(timeout=_TIMEOUT) as client:
            reply = await client.get(f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
            settings = reply.raise_for_status().json()
            if settings["issuer"].rstrip("/") != self.issuer.rstrip("/") or not _is_secure_url(settings["jwks_uri"]):
                raise ValueError(f"it calls itself {settings['issuer']}, or does not serve its keys over https")
            self.issuer = settings["issuer"]
            keys = jwt.PyJWKSet.from_dict((await client.get(settings["jwks_uri"])).raise_for_status().json())
        return [key for key in keys.keys if key.key_type in _ALGORITHMS and key.public_key_use in (None, "sig")]


def _is_secure_url(url: str) -> bool:
    parts = urlsplit(url)
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
    )
