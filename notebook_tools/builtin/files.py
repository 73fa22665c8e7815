"""Reading and writing text files inside a root."""

import codecs
import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Annotated, TextIO

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from notebook_tools.builtin.base import RootedTool
from notebook_tools.builtin.protection import Kind, Protection, kind_by_content
from notebook_tools.core.definition import ToolPermission
from notebook_tools.core.errors import DomainError
from notebook_tools.core.results import MAX_TEXT

MAX_PAGE = 20_000
MAX_WRITE = 10_000_000

_NO_LINKS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _NO_LINKS


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not a text encoding. Use one such as utf-8, utf-16 or cp1252") from None
    return name


_Path = Annotated[
    str,
    Field(description="The file, relative to the working folder.", min_length=1, max_length=4096),
    BeforeValidator(lambda path: str(path) if isinstance(path, PurePath) else path),
]
_Encoding = Annotated[str, AfterValidator(_text_encoding), Field(description="The file's text encoding.")]


class FileReadInput(BaseModel):
    path: _Path
    encoding: _Encoding = "utf-8"
    offset: int = Field(0, ge=0, description="The characters to skip. For the next page, pass next_offset.")
    limit: int = Field(MAX_PAGE, ge=1, description=f"The most characters to return, up to {MAX_PAGE}.")


class FileReadOutput(BaseModel):
    content: str
    size: int = Field(description="The whole file's size in bytes.")
    next_offset: int | None = Field(description="Where the next page starts. Null at the end of the file.")


class FileWriteInput(BaseModel):
    path: _Path
    content: str = Field(description="All of the file's text.", max_length=MAX_WRITE)
    overwrite: bool = Field(False, description="Replace the file if it exists.")
    encoding: _Encoding = "utf-8"


class FileWriteOutput(BaseModel):
    path: str
    size: int = Field(description="The bytes written.")


class _FileTool(RootedTool):
    permissions = (ToolPermission.FILESYSTEM,)
    timeout = 30
    _refused: tuple[Kind, ...]

    def approval_reason(self, input: FileReadInput | FileWriteInput) -> str | None:
        """Refuses a protected file before anyone is asked."""
        return f"{input.path} {Kind.DATABASE.value}." if Kind.DATABASE in self._check(input.path)[1] else None

    def _check(self, given: str) -> tuple[Path, set[Kind]]:
        path, kinds = Protection(self.root).locate(given)
        kinds |= _kinds_by_content(self.root, path)
        for kind in self._refused:
            if kind in kinds:
                raise DomainError("BLOCKED", f"{self.name} may not touch {given}, which {kind.value}.")
        if os.path.exists(path) and not path.is_file():
            what = "a folder" if path.is_dir() else "not a regular file"
            raise DomainError("NOT_A_FILE", f"{given} is {what}. Give the path of a file.")
        return path, kinds


class FileReadTool(_FileTool):
    """Read a text file in the working folder, a page at a time. Keys and .env files cannot be read."""

    name = "read_file"
    action = "read_personal"
    input_model = FileReadInput
    output_model = FileReadOutput
    _refused = (Kind.SECRET,)

    def run(self, input: FileReadInput) -> FileReadOutput:
        path, _ = self._check(input.path)
        encoding = "utf-8-sig" if codecs.lookup(input.encoding).name == "utf-8" else input.encoding
        try:
            with _translating_os_errors(input.path), open(_open(self.root, path), encoding=encoding) as file:
                _skip(file, input.offset)
                text = file.read(min(input.limit, MAX_PAGE))
                content = _page(text)
                next_offset = input.offset + len(content) if content != text or file.read(1) else None
                return FileReadOutput(content=content, size=os.fstat(file.fileno()).st_size, next_offset=next_offset)
        except UnicodeError:
            advice = "If it is text, pass its encoding, such as cp1252 or utf-16."
            raise DomainError("WRONG_ENCODING", f"{input.path} is not {input.encoding} text. {advice}") from None


class FileWriteTool(_FileTool):
    """Write a text file in the working folder, making its folders. An existing file needs overwrite=true."""

    name = "write_file"
    action = "write_or_delete"
    input_model = FileWriteInput
    output_model = FileWriteOutput
    _refused = (Kind.SECRET, Kind.CONTROL)

    def run(self, input: FileWriteInput) -> FileWriteOutput:
        path, _ = self._check(input.path)
        if input.path.endswith("/"):
            raise DomainError("NOT_A_FILE", f"{input.path} names a folder. Give the path of a file.")
        try:
            content = input.content.encode(input.encoding)
        except UnicodeError as error:
            raise DomainError("WRONG_ENCODING", f"Nothing was written: {error}. Use utf-8.") from None
        with _translating_os_errors(input.path), _folder_of(self.root, path, create=True) as (folder, name):
            _write(folder, name, content, input.overwrite)
        return FileWriteOutput(path=path.relative_to(self.root).as_posix(), size=len(content))


def _kinds_by_content(root: Path, path: Path) -> set[Kind]:
    with suppress(OSError):
        if path.is_file():
            with open(_open(root, path), "rb") as file:
                kind = kind_by_content(file)
            return {kind} if kind else set()
    return set()


def _page(text: str) -> str:
    """Cut text until it reaches the model whole even when escaped for JSON, so that paging skips nothing."""
    while len(json.dumps(text, ensure_ascii=False)) > MAX_TEXT - 1000:
        text = text[: len(text) // 2]
    return text


def _skip(file: TextIO, characters: int) -> None:
    while characters and (skipped := file.read(min(characters, 2**20))):
        characters -= len(skipped)


@contextmanager
def _translating_os_errors(given: str) -> Iterator[None]:
    """Turn an `OSError` into an error for the model, with the path as the model gave it."""
    try:
        yield
    except FileNotFoundError:
        raise DomainError("NOT_FOUND", f"There is no file {given} in the working folder.") from None
    except FileExistsError:
        raise DomainError("FILE_EXISTS", f"{given} exists. To replace it, pass overwrite=true.") from None
    except OSError as error:
        raise DomainError("FILE_ERROR", f"{given}: {error.strerror}.") from None


@contextmanager
def _folder_of(root: Path, path: Path, create: bool = False) -> Iterator[tuple[int | None, str]]:
    """A handle on a file's folder, and its name there.

    It is reached step by step with links refused, so a command that runs meanwhile cannot swap one in after the check.
    """
    if os.open not in os.supports_dir_fd:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield None, str(path)
        return
    with ExitStack() as handles:
        folder = None
        for part in (str(root), *path.relative_to(root).parts[:-1]):
            if create and folder is not None:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            folder = os.open(part, os.O_DIRECTORY | _NO_LINKS, dir_fd=folder)
            handles.callback(os.close, folder)
        yield folder, path.name


def _open(root: Path, path: Path) -> int:
    with _folder_of(root, path) as (folder, name):
        return os.open(name, os.O_RDONLY | _NO_LINKS, dir_fd=folder)


def _write(folder: int | None, name: str, content: bytes, overwrite: bool) -> None:
    """Write the whole file atomically, or leave things as they are."""
    temporary = os.path.join(os.path.dirname(name), f".{os.urandom(8).hex()}.tmp")
    earlier = None
    with suppress(FileNotFoundError):
        earlier = os.stat(name, dir_fd=folder)
    if earlier and not overwrite:
        raise FileExistsError
    if earlier and not earlier.st_mode & stat.S_IWUSR:  # replacing it would need only the folder's permission
        raise PermissionError(errno.EACCES, "The file is read-only")
    try:
        with open(os.open(temporary, _NEW_FILE, 0o666, dir_fd=folder), "wb") as file:
            if earlier and folder is not None:
                os.fchmod(file.fileno(), earlier.st_mode & 0o777)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not overwrite:
            try:
                return os.link(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            except FileExistsError:  # another writer came first
                raise
            except OSError:  # this file system has no hard links
                pass
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=folder)
