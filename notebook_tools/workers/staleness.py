"""Detecting changes to a tool's files, or to the notebook values that its code was sliced from."""

import os
from collections.abc import Collection, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

from notebook_tools.publishing.slicing.objects import is_code
from notebook_tools.store.project import REGISTRY_NAME
from notebook_tools.store.stamps import stamp
from notebook_tools.workers.snapshots import Snapshot

_FIXED = (str, bytes, int, float, bool, type(None))

Stamps = dict[Path, Hashable]


def stamps_of(files: Iterable[Path]) -> Stamps:
    """For each file, something that changes when it does; None if it is missing."""
    return {file: stamp(file) for file in files}


class Watch:
    """Detects changes to the project's manifest, and to the globals and the object that a tool was sliced from.

    What cannot be looked into, such as a connection, is taken to have changed whenever the notebook runs a cell.
    `root` is None if the manifest does not affect the tool.
    """

    def __init__(
        self, root: Path | None, home: Mapping[str, Any], names: Iterable[str], owner: Any, more: Collection[Any]
    ):
        self._manifest = None if root is None else os.fspath(root / REGISTRY_NAME)
        self._shell = getattr(home.get("get_ipython"), "__self__", None)
        self._home, self._names = home, [name for name in names if name in home]
        self._attributes: Mapping[str, Any] = getattr(owner, "__dict__", {})
        self._objects = self._current(more)  # kept alive, so that their ids are not reused
        plain = (value for value in self._current(()) if not (is_code(value) or type(value) in _FIXED))
        self._plain = [value for value in plain if Snapshot(value) == Snapshot(value)]  # only the picklable ones
        self._fingerprint = self._fingerprint_of(self._objects)

    def is_unchanged(self, more: Collection[Any]) -> bool:
        """Whether nothing has changed. `more` are further objects that the code depends on."""
        return self._fingerprint == self._fingerprint_of(self._current(more))

    def _current(self, more: Collection[Any]) -> list[Any]:
        objects = [*map(self._home.get, self._names), *more]
        if self._attributes:
            objects += [value for name, value in list(self._attributes.items()) if name != "call_path"]
        return objects

    def _fingerprint_of(self, objects: list[Any]) -> tuple[object, ...]:
        try:
            edited = self._manifest and os.stat(self._manifest).st_mtime_ns
        except OSError:
            edited = None
        return edited, self._shell and self._shell.execution_count, *map(id, objects), *map(Snapshot, self._plain)
