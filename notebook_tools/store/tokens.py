"""The tokens that let people call a server which has no identity provider. Only their hashes are kept."""

import hashlib
import json
import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.store.atomic import locked, write_atomic
from notebook_tools.store.project import STATE_NAME


@dataclass(frozen=True)
class Token:
    """One token. Times are in seconds since the epoch."""

    person: str
    claims: dict[str, Any]
    sha256: str
    created: int
    expires: int | None = None

    @property
    def id(self) -> str:
        """A short id, by which this token alone can be revoked."""
        return self.sha256[:8]


def tokens_path(root: Path) -> Path:
    """A project's default tokens file, which git ignores."""
    return root / STATE_NAME / "tokens.json"


def hashed(token: str) -> str:
    """The SHA-256 of a token. A token is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()


def read_tokens(path: Path) -> list[Token]:
    """The tokens that have not been revoked; empty if there is no file."""
    try:
        return TypeAdapter(list[Token]).validate_json(path.read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValidationError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged"
        raise ToolError(
            f"Could not read {path}: {reason}. Restore it, or delete it and create the tokens again."
        ) from None


def create_token(path: Path, person: str, claims: Mapping[str, Any], days: float | None) -> str:
    """Add a token and return its text. Only the hash is stored, so the text cannot be recovered later."""
    if not person.strip() or not person.isprintable():
        raise ToolError("A token needs the name of a person, such as ada.")
    text, now = f"nbt_{secrets.token_urlsafe(32)}", int(time.time())
    token = Token(person.strip(), dict(claims), hashed(text), now, None if days is None else now + int(days * 86400))
    with locked(path):
        _write(path, [*read_tokens(path), token])
    return text


def revoke_tokens(path: Path, name: str) -> int:
    """Remove all the tokens of the person `name`, or the token with that id. Returns how many were removed."""
    with locked(path):
        tokens = read_tokens(path)
        kept = [token for token in tokens if name not in (token.person, token.id)]
        if len(kept) == len(tokens):
            hint = did_you_mean(name, [token.person for token in tokens])
            raise ToolError(f"There is no token of {name!r}.{hint} `notebook-tools token list` shows them.")
        _write(path, kept)
    return len(tokens) - len(kept)


def _write(path: Path, tokens: list[Token]) -> None:
    write_atomic(path, json.dumps([asdict(token) for token in tokens], indent=2) + "\n")
