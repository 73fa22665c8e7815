"""Which notebook was given which version of a published tool to edit, and so may publish over it."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from notebook_tools.store.atomic import locked, write_atomic
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import STATE_NAME, state_dir


def edits_path(root: Path) -> Path:
    """The file, in local state. It maps a notebook to the version that it has of each tool."""
    return root / STATE_NAME / "edits.json"


def note_edit(root: Path, notebook: str, entry: Entry) -> None:
    """Remember that `notebook` now has this version of a tool."""
    state_dir(root)
    with locked(edits_path(root)):
        edits = _read(root)
        edits.setdefault(notebook, {})[entry.name] = _version(entry)
        write_atomic(edits_path(root), json.dumps(edits))


def is_edited_in(root: Path, notebook: str | None, entry: Entry) -> bool:
    """Whether `notebook` was given this very version."""
    return _read(root).get(notebook or "", {}).get(entry.name) == _version(entry)


def rename_in_edits(root: Path, renamed: Callable[[str], str]) -> None:
    """Give each notebook the name that it has now."""
    if any(renamed(notebook) != notebook for notebook in _read(root)):
        with locked(edits_path(root)):
            write_atomic(edits_path(root), json.dumps({renamed(name): tools for name, tools in _read(root).items()}))


def _version(entry: Entry) -> str:
    return f"{entry.version}:{entry.checksum}"


def _read(root: Path) -> dict[str, dict[str, str]]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(edits_path(root).read_bytes()))
    return {}
