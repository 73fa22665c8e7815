"""The folder that a sandboxed command works in. It looks like the root, but what is written there stays apart."""

import filecmp
import os
import shutil
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from notebook_tools.builtin.changes import FileChange
from notebook_tools.core.errors import DomainError
from notebook_tools.safety import sandbox

MAX_COPIED = 200_000_000  # bytes; the larger files of a root are shown read-only instead
MAX_MOUNTS = 1_500
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis")


class Workspace(ABC):
    """One command's view of `root`.

    Attributes:
        scratch: Holds all that the command writes.
        files: The part of it that stands for the root.
        mounts: bubblewrap's options that put it in the root's place.
        read_only: What must be mounted over it from the root.
        size: The bytes that were in `scratch` before the command.
    """

    mounts: list[str]

    def __init__(self, root: Path, scratch: Path, read_only: Collection[Path]) -> None:
        self.root, self.scratch, self.files = root, scratch, scratch / "files"
        self.read_only, self.size = list(read_only), 0
        self.files.mkdir()

    def changes(self) -> list[FileChange]:
        """The changes that would make the root look as the command left it. Caches are ignored."""
        return sorted(self._changes_in(Path(), is_replaced=False))

    def _changes_in(self, folder: Path, *, is_replaced: bool) -> Iterator[FileChange]:
        _restore_access(self.files / folder)
        entries = {entry.name: entry.stat(follow_symlinks=False) for entry in os.scandir(self.files / folder)}
        is_replaced = is_replaced or self._is_replaced(folder)
        for name in self._removed(folder, entries, is_replaced=is_replaced):
            if name not in _CACHES and os.path.lexists(self.root / folder / name):
                yield FileChange.of(self.root, folder / name, "remove")
        for name, status in entries.items():
            path, mode = folder / name, status.st_mode
            if name in _CACHES or not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                continue
            real = self.root / path
            is_there = os.path.lexists(real) and os.path.realpath(real.parent) == str(real.parent)
            if stat.S_ISDIR(mode):
                is_same_folder = is_there and real.is_dir() and not real.is_symlink()
                if not is_same_folder and not self._is_as_it_was(path, status):
                    yield FileChange.of(self.root, path, "change" if is_there else "create")
                yield from self._changes_in(path, is_replaced=is_replaced)
            elif not self._is_as_it_was(path, status) and not (is_there and _is_same(self.files / path, real)):
                yield FileChange.of(self.root, path, "change" if is_there else "create")

    @abstractmethod
    def _removed(self, folder: Path, entries: dict[str, os.stat_result], *, is_replaced: bool) -> Collection[str]:
        """The names that the command has taken out of a folder."""

    def _is_replaced(self, folder: Path) -> bool:
        return False

    def _is_as_it_was(self, path: Path, status: os.stat_result) -> bool:
        return False


class Overlay(Workspace):
    """A workspace that is an overlay mount on the root. `files` receives only what the command writes."""

    def __init__(self, root: Path, scratch: Path, read_only: Collection[Path]) -> None:
        super().__init__(root, scratch, read_only)
        (scratch / "work").mkdir()
        self.mounts = ["--overlay-src", str(root), "--overlay", str(self.files), str(scratch / "work"), str(root)]

    def _is_replaced(self, folder: Path) -> bool:
        with suppress(OSError):
            return os.getxattr(self.files / folder, "user.overlay.opaque") == b"y"
        return False

    def _removed(self, folder: Path, entries: dict[str, os.stat_result], *, is_replaced: bool) -> Collection[str]:
        real = self.root / folder
        if os.path.realpath(real) != str(real) or not real.is_dir():
            return ()
        marked = {name for name, status in entries.items() if stat.S_ISCHR(status.st_mode)}
        return marked | (set(os.listdir(real)) - entries.keys() if is_replaced else set())


class Copy(Workspace):
    """A workspace that is a copy of the root, for systems without overlays.

    A path that will be mounted over gets only an empty placeholder.
    """

    def __init__(self, root: Path, scratch: Path, read_only: Collection[Path], hidden: Collection[Path]) -> None:
        super().__init__(root, scratch, read_only)
        self.mounts = ["--bind", str(self.files), str(root)]
        self._names: dict[Path, list[str]] = {}
        self._copied: dict[Path, tuple[int, ...]] = {}
        files = sorted(self._lay_out(Path(), {*read_only, *hidden, scratch}))
        for size, path in files:
            if self.size + size <= MAX_COPIED:
                self.size += size + sandbox.BYTES_OF_AN_ENTRY
                with suppress(OSError):  # it is gone, or cannot be read
                    shutil.copy2(root / path, self.files / path, follow_symlinks=False)
            else:
                self.read_only.append(root / path)
            if not os.path.lexists(self.files / path):
                (self.files / path).touch()
            self._copied[path] = _signature((self.files / path).lstat())
        if len(self.read_only) > MAX_MOUNTS:
            problem = (
                f"This machine's sandbox works on a copy of the tool's root, and {MAX_COPIED // 10**6} MB is the most"
            )
            raise DomainError("BLOCKED", f"{problem}. Its author must give a smaller root, or install bubblewrap 0.11.")

    def _lay_out(self, folder: Path, covered: set[Path]) -> Iterator[tuple[int, Path]]:
        """Make the folders and the mount points, and give the files to copy with their sizes."""
        entries = [entry for entry in os.scandir(self.root / folder) if entry.name not in _CACHES]
        self._names[folder] = [entry.name for entry in entries]
        for entry in entries:
            path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
            if is_folder or Path(entry) in covered:
                if is_folder:
                    (self.files / path).mkdir()
                else:
                    (self.files / path).touch()
                self._copied[path] = _signature((self.files / path).lstat())
                self.size += sandbox.BYTES_OF_AN_ENTRY
            if Path(entry) in covered:
                continue
            if is_folder:
                yield from self._lay_out(path, covered)
            else:
                yield entry.stat(follow_symlinks=False).st_size, path

    def _removed(self, folder: Path, entries: dict[str, os.stat_result], *, is_replaced: bool) -> Collection[str]:
        return set(self._names.get(folder, ())) - entries.keys()

    def _is_as_it_was(self, path: Path, status: os.stat_result) -> bool:
        return self._copied.get(path) == _signature(status)


@contextmanager
def workspace_for(root: Path, read_only: Collection[Path], hidden: Collection[Path]) -> Iterator[Workspace]:
    """A temporary workspace for the root: an overlay if that works here, and otherwise a copy."""
    with tempfile.TemporaryDirectory(prefix="notebook-tools-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        yield (
            Overlay(root, scratch, read_only) if sandbox.has_overlays(root) else Copy(root, scratch, read_only, hidden)
        )


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return (stat.S_IFDIR,)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode


def _is_same(written: Path, real: Path) -> bool:
    """Whether two files have the same content and mode, as after a mere `touch` or an open for writing."""
    if written.is_symlink() or real.is_symlink():
        return written.is_symlink() and real.is_symlink() and written.readlink() == real.readlink()
    with suppress(OSError):
        filecmp.clear_cache()
        return written.stat().st_mode == real.stat().st_mode and filecmp.cmp(written, real, shallow=False)
    return False


def _restore_access(folder: Path) -> None:
    """Give the owner full access to a folder again, since the command may have removed it."""
    if folder.stat().st_mode & stat.S_IRWXU != stat.S_IRWXU:
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
