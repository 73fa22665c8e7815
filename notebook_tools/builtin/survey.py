"""Finding a root's protected files, for the sandbox to hide them or keep them read-only."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from notebook_tools.builtin.protection import (
    CHECKPOINTS,
    Kind,
    Protection,
    is_environment,
    kind_by_content,
    kind_by_name,
)
from notebook_tools.core.errors import DomainError

MAX_FILES = 500_000
MAX_PROTECTED = 1_000
MAX_OPENED = 1_000  # files that are searched for a key under another name, nearest to the root first


class Survey:
    """The protected files under a root at one moment.

    Attributes:
        found: Each protected path. What is inside a protected folder is not listed.
        sealed: Sockets and pipes, which lead to processes outside, and folders that could not be searched.
        environments: Python environments. They are searched like any other folder.
        modules: The names of the Python modules outside those environments.
    """

    def __init__(self, protection: Protection) -> None:
        self.root = protection.root
        self.found: dict[Path, Kind] = {}
        self.sealed: list[Path] = []
        self.environments: list[Path] = []
        self.modules: set[str] = set()
        self._places = {str(place) for place in protection.places}
        self._to_open = MAX_OPENED
        folders, seen = deque([str(self.root)]), 0
        while folders:
            entries = self._list(folders.popleft())
            folders += [entry.path for entry in entries if self._note(entry)]
            seen += len(entries)
            if seen > MAX_FILES or len(self.found) + len(self.sealed) > MAX_PROTECTED:
                limits = f"{MAX_FILES:,} files, or {MAX_PROTECTED:,} protected ones"
                raise DomainError(
                    "BLOCKED", f"This tool's root holds over {limits}. Its author must give a smaller one."
                )

    def _list(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return list(entries)
        except FileNotFoundError:
            return []
        except OSError:
            self.sealed.append(Path(folder))
            return []

    def _note(self, entry: os.DirEntry[str]) -> bool:
        """Record an entry, and say whether to search inside it."""
        is_folder = entry.is_dir(follow_symlinks=False)
        ending = "/".join(entry.path.rsplit("/", 3 if CHECKPOINTS in entry.path else 2)[1:])
        kind = Kind.CONTROL if entry.path in self._places else kind_by_name(ending)
        if entry.name.endswith(".py") and "/site-packages/" not in entry.path:
            self.modules.add(ending.partition("/")[0] if entry.name == "__init__.py" else entry.name[:-3])
        if kind is Kind.SECRET and entry.name == ".env" and is_folder and is_environment(Path(entry)):
            kind = None
        if kind is None and self._holds_a_key(entry):
            kind = Kind.SECRET
        if kind is None or (is_folder and kind is Kind.DATABASE):
            if entry.name in ("pyvenv.cfg", "conda-meta") and Path(entry).parent != self.root:
                self.environments.append(Path(entry).parent)
            if not (is_folder or entry.is_symlink() or entry.is_file()):
                self.sealed.append(Path(entry))
            return is_folder
        self.found[Path(entry)] = kind
        return is_folder and entry.name == "plugins"  # which may hold keys of its own

    def _holds_a_key(self, entry: os.DirEntry[str]) -> bool:
        if self._to_open and os.path.splitext(entry.name)[1] in ("", ".json", ".txt", ".asc"):
            with suppress(OSError):
                if entry.is_file(follow_symlinks=False):
                    self._to_open -= 1
                    with open(entry, "rb") as file:
                        return kind_by_content(file) is Kind.SECRET
        return False

    def paths(self, kind: Kind) -> list[Path]:
        """The real files of a kind. A link stands for its target, if that is inside the root."""
        real = [Path(os.path.realpath(path)) for path, found in self.found.items() if found is kind]
        return [path for path in real if os.path.exists(path) and self.root in path.parents]
