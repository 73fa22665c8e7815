"""The changes that a sandboxed command would make to the root: finding which need approval, and applying them."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Literal, NamedTuple, Self

from notebook_tools.builtin.protection import Kind, kind_by_name
from notebook_tools.core.errors import DomainError

MAX_LISTED = 200

_is_loaded_implicitly = re.compile(
    r"""\..* | .*\.(pth|egg-link|dist-info|egg-info) | .*\.(db|db3|sqlite3?|duckdb|ddb)(-wal|-shm|-journal|\.wal)
    | (conftest|setup|noxfile|__init__|__main__|test_.*|.*_test|jupyter_.*config|ipython_.*config)\.py
    | jupyter_.*\.json
    | (pyproject|uv|ruff|pixi|pytest|mise)\.toml | (setup|pyvenv)\.cfg | (pytest|tox|mypy|pip)\.(ini|conf) | conda-meta
    | (gnu)?makefile | justfile | matplotlibrc | (agents|claude|gemini)\.md | package\.json | node_modules | plugins
    | (docker-)?compose(\.override)?\.ya?ml | (uv|poetry)\.lock""",
    re.VERBOSE | re.IGNORECASE,
).fullmatch
_MODULE = re.compile(r"(\w+)(\.pyc?|(\.[\w-]+)?\.(so|pyd))").fullmatch


class FileChange(NamedTuple):
    """A change to one path, relative to the root. `before` is the path's state then, to detect later edits."""

    path: Path
    action: Literal["create", "change", "remove"]
    before: tuple[object, ...]

    @classmethod
    def of(cls, root: Path, path: Path, action: Literal["create", "change", "remove"]) -> Self:
        """A change to the root as it is now."""
        return cls(path, action, () if action == "create" else _state(root / path))


def _state(real: Path) -> tuple[object, ...]:
    statuses = ((each, each.lstat()) for each in [real, *_inside(real)] if os.path.lexists(each))
    return tuple((each, status.st_ino, status.st_size, status.st_mtime_ns) for each, status in statuses)


def _inside(real: Path) -> list[Path]:
    walk = () if real.is_symlink() else os.walk(real)
    return sorted(Path(folder, name) for folder, folders, files in walk for name in (*folders, *files))


def needing_approval(changes: Sequence[FileChange], root: Path, written: Path, modules: Collection[str]) -> list[str]:
    """A line that describes each change which needs approval: all but the creation of harmless new files.

    Args:
        written: The folder that has the new files.
        modules: The names of the root's Python files.
    """
    new = {change.path for change in changes if change.action == "create"}
    lines = []
    for path, action, _ in changes:
        if action != "create":
            files = [each for each in _inside(root / path) if not each.is_dir()] or [root / path]
            lines += [f"{action} {each.relative_to(root)}" for each in files]
        elif reason := next(_reasons(path, new, root, written, modules), ""):
            lines.append(f"create {path}, which {reason}")
    more = len(lines) - MAX_LISTED
    folders = sorted({line.split(" ", 1)[1].partition("/")[0] for line in lines[MAX_LISTED:]})
    summary = [f"and {more:,} more, in {', '.join(folders[:MAX_LISTED])}"] if more > 0 else []
    return lines[:MAX_LISTED] + summary


def _reasons(path: Path, new: set[Path], root: Path, written: Path, modules: Collection[str]) -> Iterator[str]:
    """Why a new file would change what something else does."""
    is_in_new_folder = path.parent in new
    if kind_by_name(path.as_posix()) in (Kind.SECRET, Kind.CONTROL):
        yield "is a protected name"
    if _is_loaded_implicitly(path.name) and not (is_in_new_folder and path.name in ("__init__.py", "__main__.py")):
        yield "other programs run or obey unasked"
    if (written / path).is_symlink():
        target = Path(os.path.normpath(path.parent / (written / path).readlink()))
        if target not in new:
            yield f"is a link to {target}"
    found = _MODULE(path.name)
    is_package = not (written / path).is_symlink() and any((written / path).glob("__init__.*"))
    package_name = path.name if is_package else ""
    name = found[1] if found else package_name
    if name and not is_in_new_folder:
        is_installed = name in sys.stdlib_module_names or PathFinder.find_spec(name, [p for p in sys.path if p])
        if is_installed or name in modules or any((root / path.parent / name).glob("*.py")):
            yield f"would be imported in place of another `{name}`"


def apply(changes: Sequence[FileChange], root: Path, written: Path) -> None:
    """Carry the changes out, unless someone else has touched one of their paths meanwhile."""
    replaced = {change.path for change in changes if change.action == "change"}
    for path, _, before in changes:
        is_in_place = os.path.realpath(root / path.parent) == str(root / path.parent)
        if replaced.isdisjoint(path.parents) and (_state(root / path) != before or not is_in_place):
            raise DomainError(
                "EXECUTION_FAILED", f"{path} was changed meanwhile, so nothing was kept. Run the code again."
            )
    try:
        # Removals come last, so that a move which fails half-way loses nothing.
        for path, action, _ in sorted(changes, key=lambda change: change.action == "remove"):
            if action == "remove":
                _remove(root / path)
            else:
                _put(written / path, root / path)
    except OSError as error:
        problem = f"{path} could not be kept: {error.strerror}. Nothing after it was created or removed."
        raise DomainError("FILE_ERROR", problem) from None


def _remove(real: Path) -> None:
    if real.is_dir() and not real.is_symlink():
        shutil.rmtree(real)
    else:
        real.unlink(missing_ok=True)


def _put(new: Path, real: Path) -> None:
    """Copy a new file, link or folder into the root. A file is replaced atomically, unless it is a database."""
    status = new.lstat()
    if stat.S_ISDIR(status.st_mode):
        real.unlink(missing_ok=True)
        return real.mkdir()
    if stat.S_ISREG(status.st_mode) and kind_by_name(real.name) is Kind.DATABASE and not real.is_symlink():
        shutil.copyfile(new, real)  # in place, or a connection that has it open would go on with the old file
        return None
    temporary = real.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        if stat.S_ISLNK(status.st_mode):
            temporary.symlink_to(new.readlink())
        else:
            new.chmod(status.st_mode & 0o777 | stat.S_IRUSR)
            shutil.copy(new, temporary)
        if real.is_dir() and not real.is_symlink():
            _remove(real)
        temporary.replace(real)
    finally:
        with suppress(FileNotFoundError):
            temporary.unlink()
