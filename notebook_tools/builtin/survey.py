"""Finding a root's protected files before a sandboxed command, and undoing afterwards what mounts cannot prevent."""

import os
import stat
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path

from notebook_tools.builtin.protection import Kind, Protection, is_environment, kind_by_content, kind_by_name
from notebook_tools.core.errors import DomainError

MAX_FILES = 500_000
MAX_PROTECTED = 1_000
MAX_OPENED = 1_000  # files that are searched for a key under another name, nearest to the root first


class Survey:
    """The protected files under a root at one moment.

    Attributes:
        found: Each protected path. What is inside a protected folder is not listed.
        links: Where those that are symbolic links point.
        sealed: Sockets and pipes, which lead to processes outside, and folders that could not be searched.
        environments: Python environments. They are searched like any other folder.
    """

    def __init__(self, protection: Protection, earlier: "Survey | None" = None) -> None:
        """With `earlier`, this is the survey after a command, which must see everything whatever it did."""
        self._earlier = earlier
        self.root = protection.root
        self.found: dict[Path, Kind] = {}
        self.links: dict[Path, Path] = {}
        self.sealed: list[Path] = []
        self.environments: list[Path] = []
        self._places = {str(place) for place in protection.places}
        self._untouched = set(map(str, earlier.environments)) if earlier else set()  # the command could only read these
        self._to_open = 0 if earlier else MAX_OPENED
        folders, seen = deque([str(self.root)]), 0
        while folders:
            entries = self._list(folders.popleft())
            folders += [entry.path for entry in entries if self._note(entry) and entry.path not in self._untouched]
            seen += len(entries)
            if not earlier and (seen > MAX_FILES or len(self.found) + len(self.sealed) > MAX_PROTECTED):
                limits = f"{MAX_FILES:,} files, or {MAX_PROTECTED:,} protected ones"
                raise DomainError(
                    "BLOCKED", f"This tool's root holds over {limits}. Its author must give a smaller one."
                )

    def _list(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            if self._earlier and not os.access(folder, os.R_OK | os.X_OK) and Path(folder) not in self._earlier.sealed:
                _make_writable(Path(folder))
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
        kind = Kind.CONTROL if entry.path in self._places else kind_by_name("/".join(entry.path.rsplit("/", 2)[1:]))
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
        if entry.is_symlink():
            self.links[Path(entry)] = Path(entry).readlink()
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

    def folders_above(self, paths: list[Path]) -> list[Path]:
        """The folders between the root and these paths, or the protected links."""
        return sorted(
            {folder for path in [*paths, *self.links] for folder in path.parents if self.root in folder.parents}
        )

    def restore(self, protection: Protection) -> list[str]:
        """Set aside the protected names that have appeared since, put back links, and say what was done.

        A mount can protect only a file that exists. Nothing is deleted, since a person may have made it meanwhile.
        """
        now, notes = Survey(protection, earlier=self), []
        for path, kind in sorted(now.found.items(), reverse=True):
            is_new = path not in self.found or now.links.get(path) != self.links.get(path)
            if is_new and (kind is not Kind.DATABASE or path in self.links):
                aside = next(p for n in count() if not os.path.lexists(p := Path(f"{path}.blocked{n or ''}")))
                _make_writable(path.parent)
                path.rename(aside)
                notes.append(f"{path.relative_to(self.root)} is a protected name, so it is now {aside.name}.")
        for path, target in self.links.items():
            if not os.path.lexists(path):
                _make_writable(path.parent)
                path.symlink_to(target)
                notes.append(f"{path.relative_to(self.root)} is a protected link, so it was put back.")
        return notes


def _make_writable(folder: Path) -> None:
    """A command may take away the permissions that undoing its work needs."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
