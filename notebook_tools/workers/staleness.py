"""Telling whether a tool's files have changed, or slicing for it again might give other code."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_tools.publishing.slicing.objects import is_code
from notebook_tools.store.project import REGISTRY_NAME
from notebook_tools.workers.snapshots import Snapshot

_FIXED = (str, bytes, int, float, bool, type(None))

Stamps = dict[Path, tuple[int, int, int] | None]


def stamps_of(files: Iterable[Path]) -> Stamps:
    """For each file, something that changes when it does; None if it is missing."""
    stamps: Stamps = dict.fromkeys(files)
    for file in stamps:
        with suppress(OSError):
            status = os.stat(file)
            stamps[file] = status.st_mtime_ns, status.st_size, status.st_ino
    return stamps


class Watch:
    """How things stand now: the project's manifest, and the globals and the object that the code was sliced from.

    What cannot be looked into, such as a connection, is taken to have changed whenever the notebook runs a cell.
    `root` is None where the manifest has no say.
    """

    def __init__(
        self, root: Path | None, home: Mapping[str, Any], names: Iterable[str], owner: Any, more: Collection[Any]
    ):
        self._manifest = None if root is None else os.fspath(root / REGISTRY_NAME)
        self._shell = getattr(home.get("get_ipython"), "__self__", None)
        self._home, self._names = home, [name for name in names if name in home]
        self._attributes: Mapping[str, Any] = getattr(owner, "__dict__", {})
        self._objects = self._current(more)  # kept, so that their addresses stay theirs
        plain = (value for value in self._current(()) if not (is_code(value) or type(value) in _FIXED))
        self._plain = [value for value in plain if Snapshot(value) == Snapshot(value)]  # not one that cannot be read
        self._signs = self._signs_of(self._objects)

    def holds(self, more: Collection[Any]) -> bool:
        """Whether all is as it was. `more` are further objects that the code depends on."""
        return self._signs == self._signs_of(self._current(more))

    def _current(self, more: Collection[Any]) -> list[Any]:
        objects = [*map(self._home.get, self._names), *more]
        if self._attributes:
            objects += [value for name, value in list(self._attributes.items()) if name != "call_path"]
        return objects

    def _signs_of(self, objects: list[Any]) -> tuple[object, ...]:
        try:
            edited = self._manifest and os.stat(self._manifest).st_mtime_ns
        except OSError:
            edited = None
        return edited, self._shell and self._shell.execution_count, *map(id, objects), *map(Snapshot, self._plain)
