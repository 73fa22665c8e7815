"""Authentication of HTTP requests by bearer token."""

import hmac
from pathlib import Path
from typing import TYPE_CHECKING

from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.auth.provider import AccessToken
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from notebook_tools.core.errors import ToolError
from notebook_tools.core.identity import Claims
from notebook_tools.server.endpoint import PATH, Endpoint
from notebook_tools.server.plain_http import error_response
from notebook_tools.server.served_tools import logger
from notebook_tools.store.stamps import stamp
from notebook_tools.store.tokens import Token, hashed, read_tokens

if TYPE_CHECKING:
    from notebook_tools.server.openid import OpenIdVerifier

METADATA_PATH = "/.well-known/oauth-protected-resource"


class PersonalTokens:
    """The personal tokens in a file, which is read again when it changes.

    Once the file has existed, requests need a token even if it is deleted.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._stamp = path, stamp(path)
        self._tokens = {token.sha256: token for token in read_tokens(path)}
        self._was_seen = self._stamp is not None

    def are_in_use(self) -> bool:
        """Reload the file if it changed, and return whether it has ever existed. Call this before each `find`."""
        if (now := stamp(self._path)) != self._stamp:
            self._stamp, self._tokens, self._was_seen = now, {}, True
            try:
                self._tokens = {token.sha256: token for token in read_tokens(self._path)}
            except ToolError as error:
                logger.error("No personal token is accepted for now. %s", error)
        return self._was_seen

    def find(self, text: str) -> Token | None:
        return self._tokens.get(hashed(text))


class Authenticator:
    """Checks the bearer token of each request.

    It accepts the shared token, which identifies nobody. It also accepts the OpenID provider's tokens or, if there is
    no provider, personal tokens.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.provider: OpenIdVerifier | None = None
        if endpoint.issuer and endpoint.audience:
            from notebook_tools.server import openid

            self.provider = openid.OpenIdVerifier(endpoint.issuer, endpoint.audience)
        self._personal = PersonalTokens(endpoint.tokens) if endpoint.tokens and not self.provider else None
        self._backend = BearerAuthBackend(self)

    async def identify(self, request: Request) -> Claims | Response:
        """The caller's claims, or the error response to send if the caller cannot be authenticated."""
        has_personal = self._personal is not None and self._personal.are_in_use()
        if not (has_personal or self.provider or self._endpoint.token):
            return {}
        try:
            found = await self._backend.authenticate(request)
        except ConnectionError:
            return error_response("BUSY", "The identity provider cannot be reached, so no token can be checked.")
        if found is not None:
            return found[1].access_token.claims or {}
        details = []
        if "authorization" in request.headers:
            details.append('error="invalid_token"')
        if self.provider:
            details.append(f'resource_metadata="{self._base_url(request)}{METADATA_PATH}{PATH}"')
        response = error_response("UNAUTHENTICATED", "Send a valid token, as `Authorization: Bearer TOKEN`.")
        response.headers["WWW-Authenticate"] = f"Bearer {', '.join(details)}".strip()
        return response

    async def verify_token(self, token: str) -> AccessToken | None:
        """The access token that a bearer token stands for, or None. The MCP SDK's backend calls this."""
        if self._endpoint.token and hmac.compare_digest(token.strip().encode(), self._endpoint.token.encode()):
            return AccessToken(token=token, client_id="", scopes=[])
        if self.provider is not None:
            return await self.provider.verify_token(token.strip())
        if self._personal is None or (found := self._personal.find(token.strip())) is None:
            return None
        claims = {**found.claims, "sub": found.person}
        return AccessToken(token=token, client_id="", scopes=[], expires_at=found.expires, claims=claims)

    def metadata(self, request: Request) -> Response:
        """Tells an MCP client where to sign in (RFC 9728)."""
        if self.provider is None:
            return error_response("NOT_FOUND", "This server has no identity provider.")
        body = {"resource": f"{self._base_url(request)}{PATH}", "authorization_servers": [self.provider.issuer]}
        return JSONResponse(body | {"bearer_methods_supported": ["header"]})

    @staticmethod
    def _base_url(request: Request) -> str:
        """The base URL that the client used, even through a proxy. It is only ever sent back to that client."""
        is_secure = request.headers.get("x-forwarded-proto", "").startswith("https")
        return f"{'https' if is_secure else 'http'}://{request.url.netloc}"
