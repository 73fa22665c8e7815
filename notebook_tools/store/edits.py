"""A record of which published tools each notebook has loaded for editing, and so may publish over."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from notebook_tools.store.atomic import locked, write_atomic
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import STATE_NAME, state_dir


def edits_path(root: Path) -> Path:
    """The path of the record. It maps each notebook to the version that it has loaded of each tool."""
    return root / STATE_NAME / "edits.json"


def note_edit(root: Path, notebook: str, entry: Entry) -> None:
    """Remember that `notebook` now has this version of a tool."""
    state_dir(root)
    with locked(edits_path(root)):
        edits = _read(root)
        edits.setdefault(notebook, {})[entry.name] = _version(entry)
        write_atomic(edits_path(root), json.dumps(edits))


def is_edited_in(root: Path, notebook: str | None, entry: Entry) -> bool:
    """Whether `notebook` has loaded exactly this version of the tool for editing."""
    return _read(root).get(notebook or "", {}).get(entry.name) == _version(entry)


def rename_in_edits(root: Path, renamed: Callable[[str], str]) -> None:
    """Update the notebook names in the record. `renamed` maps an old name to the current one."""
    if any(renamed(notebook) != notebook for notebook in _read(root)):
        with locked(edits_path(root)):
            write_atomic(edits_path(root), json.dumps({renamed(name): tools for name, tools in _read(root).items()}))


def _version(entry: Entry) -> str:
    return f"{entry.version}:{entry.checksum}"


def _read(root: Path) -> dict[str, dict[str, str]]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(edits_path(root).read_bytes()))
    return {}
