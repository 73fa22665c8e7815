"""Drafts in the project's local state, so that other views can show them. Each belongs to its notebook."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.store.atomic import locked, write_atomic, write_failure
from notebook_tools.store.project import STATE_NAME, state_dir


@dataclass(frozen=True)
class ToolDetails:
    """What a card shows of a tool, as JSON data with no secret and no live object.

    A draft is stored as these details, so that other notebooks can show it. Nothing is ever run from them: the two
    fields that stand for runnable code, `recipe` and `entry`, each hold an `Entry` as a table.

    Attributes:
        order: The names of all parameters, hidden or not.
        injected: For each hidden argument: `name`, `shown`, and the `kind` and `text` that its editor starts with.
        unoffered: For each parameter that has no JSON form and is not hidden: `name`, `type` and `required`.
        facts: Short notes on the tool's options, such as its runtime.
        problems: Why the tool cannot be used or published as it stands.
        source: The tool's own code, without what it uses from other cells.
        first_line: The line of the cell on which `source` starts.
        masked: Whether a secret was taken out of the source, which then does not work as it stands.
        recipe: For a function, the table of an entry with this source, from which the tool's cell can be rewritten.
        entry: The table that publishing would write, kept only to compare with an earlier publication.
        variable: The notebook variable that holds the tool.
        kernel: The id of the kernel that stored the draft. It stays the same if the notebook is renamed.
        published_version: The version published under this name when the draft was stored; 0 if there was none.
        is_discarded: The draft was discarded, and this record remains only so that its kernel finds out.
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
    variable: str | None = None
    kernel: str | None = None
    published_version: int | None = None
    is_discarded: bool = False


def drafts_path(root: Path) -> Path:
    """The file of a project's drafts, one to a line."""
    return root / STATE_NAME / "drafts.jsonl"


def read_drafts(root: Path) -> list[ToolDetails]:
    """The stored drafts. A damaged line is skipped; running the draft's cell stores it again."""
    try:
        lines = drafts_path(root).read_bytes().splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ToolError(f"Could not read {drafts_path(root)}: {error.strerror}.") from None
    drafts = []
    for line in lines:
        with suppress(ValueError, TypeError):
            details = ToolDetails(**json.loads(line))
            if isinstance(details.name, str) and isinstance(details.description, str):  # all that a listing needs
                drafts.append(details)
    return drafts


def update_drafts(
    root: Path, changes: Mapping[str, ToolDetails | None], notebook: str | None = None, kernel: str | None = None
) -> None:
    """Store these drafts of one notebook, and drop those given as None. Other notebooks' drafts are kept."""

    def updated(stored: list[ToolDetails]) -> list[ToolDetails]:
        own = [each for each in stored if each.notebook == notebook or (kernel and each.kernel == kernel)]
        if {each.name: each for each in own if each.name in changes} == {k: v for k, v in changes.items() if v}:
            return stored
        replaced = {id(each) for each in own if each.name in changes}
        return [*(each for each in stored if id(each) not in replaced), *filter(None, changes.values())]

    if drafts_path(root).exists() or any(changes.values()):
        _rewrite(root, updated)


def discard_draft(root: Path, name: str, notebook: str | None) -> None:
    """Replace one notebook's draft with an `is_discarded` marker, from which its kernel learns of the discard."""

    def discarded(details: ToolDetails) -> ToolDetails:
        if (details.name, details.notebook) != (name, notebook):
            return details
        return ToolDetails(name, "", {}, notebook=notebook, kernel=details.kernel, is_discarded=True)

    if drafts_path(root).exists():
        _rewrite(root, lambda stored: list(map(discarded, stored)))


def rename_in_drafts(root: Path, renamed: Callable[[str], str]) -> None:
    """Update the notebook names in the stored drafts. `renamed` maps an old name to the current one."""
    if drafts_path(root).exists():
        _rewrite(root, lambda stored: [replace(s, notebook=s.notebook and renamed(s.notebook)) for s in stored])


def _rewrite(root: Path, change: Callable[[list[ToolDetails]], list[ToolDetails]]) -> None:
    path = drafts_path(root)
    try:
        state_dir(root)
    except OSError as error:
        raise write_failure(path, error) from None
    with locked(path):
        stored = read_drafts(root)
        if (changed := change(stored)) != stored:
            write_atomic(path, "".join(json.dumps(vars(details)) + "\n" for details in changed))
