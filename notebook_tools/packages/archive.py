"""The `.toolpack` file: a zip of a package's files, with a list of their SHA-256 sums.

Its bytes depend on the names and contents of the files alone. That is why it is not compressed: two builds of zlib
need not compress alike.
"""

import hashlib
import io
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

from notebook_tools.core.errors import ToolError
from notebook_tools.core.sizes import size_text
from notebook_tools.store.project import REGISTRY_NAME

SUFFIX = ".toolpack"
SUMS = ".toolpack.sha256"
MAX_FILES = 20_000
MAX_BYTES = 500_000_000

Files = Mapping[str, bytes]
"""Contents by path, which is relative and has forward slashes."""

_OVERHEAD = 25_000_000  # the most bytes that the zip headers and the checksums may add
_UNPORTABLE = re.compile(
    r"""[\x00-\x1f\x7f<>:"\\|?*\ud800-\udfff] | [ .](?:/|$) | [^/]{256}
      | (?:^|/) (?:con|prn|aux|nul|com\d|lpt\d) (?:[./]|$)""",
    re.VERBOSE | re.IGNORECASE,
)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


class ArchiveError(ToolError):
    """An archive cannot be installed as it is."""


def pack(files: Files) -> bytes:
    """The archive of these files."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in [(SUMS, sums_of(files)), *sorted(files.items())]:
            member = zipfile.ZipInfo(name)  # dated 1980
            member.create_system = 3  # Unix, wherever it is built
            member.external_attr = (stat.S_IFREG | mode_of(content)) << 16
            archive.writestr(member, content)
    return buffer.getvalue()


def unpack(path: Path) -> tuple[Files, str]:
    """Read and verify an archive. Returns its files and a digest of them, and writes nothing to disk."""
    if not path.is_file():
        advice = f" Make its archive with `notebook-tools build {path}`." if path.is_dir() else " Check the path."
        raise ArchiveError(f"{path} is {'a folder' if path.is_dir() else 'not there'}.{advice}")
    if path.stat().st_size > MAX_BYTES + _OVERHEAD:
        raise _refusal(path, f"it is larger than {size_text(MAX_BYTES)}, the most that a package may be.")
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if problem := _member_problem(members):
                raise _refusal(path, problem)
            files = {member.filename: _content(archive, member) for member in members}
    except PermissionError as error:
        raise ArchiveError(f"Could not read {path}: {error.strerror}.") from None
    except _DAMAGE as error:
        raise _refusal(path, f"it is damaged, or is not a package ({error}).") from None
    sums = files.pop(SUMS)
    if sums != sums_of(files):
        raise _refusal(path, "it is damaged: its files are not those that were packed.")
    return files, hashlib.sha256(sums).hexdigest()


def sums_of(files: Files) -> bytes:
    """The files' checksums, in the format that `sha256sum --check` reads."""
    return "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)).encode()


def mode_of(content: bytes) -> int:
    """The mode of a packed file: executable if it starts with `#!`. Not every system keeps a mode on disk."""
    return 0o755 if content.startswith(b"#!") else 0o644


def size_problem(count: int, total: int) -> str | None:
    """Why `count` files of `total` bytes exceed a package's limits; None if they do not."""
    if count > MAX_FILES:
        return f"it has {count:,} files, and a package may have {MAX_FILES:,}."
    if total > MAX_BYTES:
        return f"its files take {size_text(total)}, and a package may take {size_text(MAX_BYTES)}."
    return None


def name_problems(names: Collection[str]) -> list[str]:
    """Why these paths cannot be unpacked side by side, inside one folder, on every system."""
    problems = []
    seen: dict[str, str] = {}
    for name in names:
        if leads_outside(name):
            problems.append(f"the path {name!r} leads outside the package.")
        elif _UNPORTABLE.search(name) or "" in name.split("/"):
            problems.append(f"{name!r} is not a file name that every system allows.")
        elif (folded := _folded(name)) in seen:
            problems.append(f"{name!r} and {seen[folded]!r} are the same file on some systems.")
        else:
            seen[folded] = name
    folders = {folded[: slash.start()] for folded in seen for slash in re.finditer("/", folded)}
    return problems + [f"{seen[folded]!r} is both a file and a folder." for folded in sorted(folders & seen.keys())]


def leads_outside(path: str) -> bool:
    """Whether a path, as any system reads it, may leave the folder that it is joined to."""
    return bool(re.search(r"^[/\\]|^[A-Za-z]:|(?:^|[/\\])\.\.(?:[/\\]|$)", path))


def _member_problem(members: list[zipfile.ZipInfo]) -> str | None:
    packed = [member for member in members if member.filename != SUMS]
    if problem := size_problem(len(packed), sum(member.file_size for member in packed)):
        return problem
    names = [member.filename for member in members]
    if problems := name_problems(names):
        return problems[0]
    for member in members:
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
            return f"{member.filename!r} is a link or a device, which may lead outside the package."
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return f"it is damaged: {member.filename!r} is stored in an unknown way."
        if member.filename == SUMS and member.file_size > _OVERHEAD:
            return "it is damaged: its list of files is too long."
    if SUMS not in names or REGISTRY_NAME not in names:
        return "it is a zip file, but `notebook-tools build` did not make it."
    return None


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)  # with a size, no more than that is ever inflated


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _refusal(path: Path, reason: str) -> ArchiveError:
    return ArchiveError(f"{path} is refused: {reason} Nothing was installed. Ask its author for a new archive.")
