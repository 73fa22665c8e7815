"""The user's "always" approvals of tool calls. They are kept outside any project, so a clone cannot bring any."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from notebook_tools.core.errors import ToolError
from notebook_tools.store.atomic import locked, write_atomic, write_failure
from notebook_tools.store.project import user_dir


@dataclass(frozen=True)
class StoredConsent:
    """An "always" approval of one tool, for one agent in one project.

    Attributes:
        code: The tool's fingerprint. The approval lapses when that changes.
        given: When it was approved, in ISO 8601.
    """

    project: str
    agent: str
    tool: str
    code: str
    given: str


def consents() -> list[StoredConsent]:
    """The stored consents of every project."""
    try:
        return [StoredConsent(**item) for item in json.loads(_path().read_bytes())]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, TypeError) as error:
        raise ToolError(f"{_path()} cannot be read ({error}). Delete it: you will then be asked again.") from None


def has_consent(root: Path, agent: str, tool: str, code: str) -> bool:
    """Whether the tool is approved with the fingerprint `code`. A file that cannot be read approves nothing."""
    try:
        return any((c.project, c.agent, c.tool, c.code) == (str(root), agent, tool, code) for c in consents())
    except ToolError:
        return False


def give_consent(root: Path, agent: str, tool: str, code: str) -> None:
    """Store a consent, replacing any for an earlier version of the tool."""
    with _editing() as stored:
        stored[:] = [c for c in stored if (c.project, c.agent, c.tool) != (str(root), agent, tool)]
        stored.append(StoredConsent(str(root), agent, tool, code, datetime.now(UTC).isoformat(timespec="seconds")))


def revoke_consents(chosen: Callable[[StoredConsent], bool]) -> list[StoredConsent]:
    """Remove the chosen consents, and return them."""
    with _editing() as stored:
        revoked = [consent for consent in stored if chosen(consent)]
        stored[:] = [consent for consent in stored if consent not in revoked]
    return revoked


@contextmanager
def _editing() -> Iterator[list[StoredConsent]]:
    path = _path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_failure(path, error) from None
    with locked(path):
        stored = consents()
        yield stored
        write_atomic(path, json.dumps([asdict(consent) for consent in stored], indent=2) + "\n")


def _path() -> Path:
    return user_dir() / "consents.json"
