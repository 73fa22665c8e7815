"""Drafts in the project's local state, so that they outlive their kernel and other notebooks see them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.store.project import STATE_NAME, state_dir


@dataclass(frozen=True)
class Sheet:
    """All that is shown of a tool, as JSON data with no secret and no live object. A draft is stored as its sheet.

    Attributes:
        order: The names of all parameters, hidden or not.
        injected: For each hidden argument: `name`, `shown`, and the `kind` and `text` that its editor starts with.
        unoffered: For each parameter that has no JSON form and is not hidden: `name`, `type` and `required`.
        facts: Short notes on its options, such as its runtime.
        problems: Why it cannot be used or published as it stands.
        source: The tool's own code, without what it uses from other cells.
        first_line: The line of its cell on which that starts.
        masked: Whether a secret was taken out of the source, which then does not work as it stands.
        recipe: For a function, the table of an entry with this source, from which its cell is written again.
        entry: The table that publishing would write, kept only to compare with an earlier publication.
    """

    name: str
    description: str
    schema: dict[str, Any]
    action: str | None = None
    examples: list[dict[str, Any]] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    injected: list[dict[str, str]] = field(default_factory=list)
    unoffered: list[dict[str, Any]] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    source: str = ""
    first_line: int = 1
    masked: bool = False
    recipe: dict[str, Any] | None = None
    notebook: str | None = None
    entry: dict[str, Any] | None = None


def drafts_path(root: Path) -> Path:
    """The file of a project's drafts, one to a line."""
    return root / STATE_NAME / "drafts.jsonl"


def read_drafts(root: Path) -> dict[str, Sheet]:
    """The stored drafts by name. A damaged line costs only its own draft, which its cell makes again."""
    try:
        lines = drafts_path(root).read_bytes().splitlines()
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ToolError(f"Could not read {drafts_path(root)}: {error.strerror}.") from None
    drafts = {}
    for line in lines:
        with suppress(ValueError, TypeError):
            sheet = Sheet(**json.loads(line))
            if isinstance(sheet.name, str) and isinstance(sheet.description, str):  # all that a listing needs
                drafts[sheet.name] = sheet
    return drafts


def update_drafts(root: Path, changes: Mapping[str, Sheet | None]) -> None:
    """Store these drafts, and drop those given as None. What other kernels have stored is kept."""
    from notebook_tools.store.atomic import locked, write_atomic, write_failure

    path = drafts_path(root)
    if not path.exists() and not any(changes.values()):
        return
    try:
        state_dir(root)
    except OSError as error:
        raise write_failure(path, error) from None
    with locked(path):
        stored = read_drafts(root)
        if any(stored.get(name) != sheet for name, sheet in changes.items()):
            kept = filter(None, {**stored, **changes}.values())
            write_atomic(path, "".join(json.dumps(vars(sheet)) + "\n" for sheet in kept))
