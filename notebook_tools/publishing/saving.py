"""Writing saved values. They stay in a temporary folder, and move to `tools.data/` when the tool is published."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType
from typing import IO, Any

import cloudpickle  # type: ignore[import-untyped]

from notebook_tools.core.errors import ToolError
from notebook_tools.publishing import databases
from notebook_tools.publishing.literals import inside, kind_of
from notebook_tools.publishing.modules import is_importable, is_library, project_file, requirements
from notebook_tools.publishing.saved import SavedValues, authors, in_project
from notebook_tools.publishing.slicing import objects
from notebook_tools.store.atomic import write_failure
from notebook_tools.store.entry import Entry, SavedValue
from notebook_tools.store.project import data_dir, state_dir

_PIECE = 1 << 22
_SHORTEST_SECRET = 6


class Unsaveable(ToolError):
    """A value cannot be saved. The message ends the sentence "it cannot be saved, because ..."."""


@dataclass(frozen=True)
class SavedFile:
    """A saved value, with the author's names and the project's modules that it needs in order to load."""

    record: SavedValue
    names: frozenset[str]
    modules: frozenset[str]


class Saver:
    """Saves values for one publication.

    Args:
        entries: The registry's entries. A value that one of them has saved already is not stored twice.
        in_memory: Write no file. The values are for another process, and are not kept.

    Attributes:
        files: What has been written, by name: the bytes, or the temporary path.
    """

    def __init__(self, root: Path, entries: Iterable[Entry] = (), *, in_memory: bool = False) -> None:
        self.root, self._in_memory = root, in_memory
        self.files: dict[str, bytes | str] = {}
        self._earlier = {saved.content: (saved, entry) for entry in entries for saved in entry.saved}
        self._written: dict[str, SavedFile] = {}
        self._folder: Path | None = None

    def save(
        self, values: Mapping[str, Any], home: Mapping[str, Any], content: str = "", secrets: Collection[str] = ()
    ) -> SavedFile:
        """Write one value, or several that share objects. `content` is their fingerprint, or empty."""
        name = ", ".join(values)
        if content not in self._written or not content:
            value = next(iter(values.values())) if len(values) == 1 else tuple(values.values())
            self._written[content] = self._reused(self._write(value, home, content, secrets))
        written = self._written[content]
        return replace(written, record=replace(written.record, name=name))

    def _write(self, value: Any, home: Mapping[str, Any], content: str, secrets: Collection[str]) -> SavedFile:
        stream = io.BytesIO() if self._in_memory else self._new_file()
        with stream:
            sink = _CheckedStream(stream, secrets)
            pickler = _SavedValuePickler(sink, home, self.root)
            is_arrow = objects.library_name(value) == "polars" and type(value).__name__ == "DataFrame"
            try:
                if is_arrow:  # pickling a polars frame would copy it in memory
                    value.write_ipc(sink)
                else:
                    pickler.dump(value)
            except Exception as error:
                raise sink.problem or (error if isinstance(error, ToolError) else _cannot_pickle(error)) from None
            digest = sink.hash.hexdigest()
            file = f"{digest[:24]}.{'arrow' if is_arrow else 'pickle'}"
            self.files[file] = stream.getvalue() if isinstance(stream, io.BytesIO) else stream.name
        modules = {"polars"} if is_arrow else pickler.modules
        needs = requirements("".join(f"import {each}\n" for each in modules if is_library(each)), self.root)
        if pickler.has_code:
            needs += ("python=={}.{}".format(*sys.version_info),)
        own = frozenset(each for each in modules if project_file(each, self.root))
        return SavedFile(SavedValue("", file, digest, sink.size, content, needs), frozenset(pickler.names), own)

    def _reused(self, written: SavedFile) -> SavedFile:
        """Use the registry's file for an equal value, if it has one.

        Equal values can pickle to different bytes, which would make a new version of an unchanged tool.
        """
        record, entry = self._earlier.get(written.record.content, (None, None))
        if record is None or entry is None or record.needs != written.record.needs:
            return written
        is_there = not any(SavedValues(self.root, [replace(entry, saved=(record,))]).problems())
        return replace(written, record=record) if is_there else written

    def _new_file(self) -> IO[bytes]:
        try:
            self._folder = self._folder or state_dir(self.root) / f"saving-{os.urandom(4).hex()}"
            self._folder.mkdir(exist_ok=True)
            return (self._folder / os.urandom(4).hex()).open("wb")
        except OSError as error:
            raise write_failure(self.root, error) from None

    def borrow(self, entry: Entry, root: Path) -> None:
        """Copy the values of a tool that comes from another project."""
        for saved in entry.saved:
            with self._new_file() as copy, SavedValues(root, [entry]).opened(saved.file) as original:
                shutil.copyfileobj(original, copy)
            self.files[saved.file] = copy.name

    def keep(self, entries: Iterable[Entry], root: Path) -> None:
        """Move the values that these entries use into the `tools.data/` of `root`."""
        for file in {saved.file for entry in entries for saved in entry.saved} & self.files.keys():
            try:
                shutil.move(str(self.files[file]), data_dir(root) / file)
            except OSError as error:
                raise write_failure(root / file, error) from None

    def close(self) -> None:
        """Remove all that was not kept."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


def _cannot_pickle(error: Exception) -> Unsaveable:
    is_plain = isinstance(error, TypeError | pickle.PicklingError)
    detail = f" ({str(error)[:80]})" if is_plain else ""
    return Unsaveable(f"pickling it raised {type(error).__name__}{detail}")


class _CheckedStream(io.RawIOBase):
    """A stream that hashes what is written, and refuses secrets. A large buffer is not copied whole."""

    def __init__(self, stream: IO[bytes], secrets: Collection[str]) -> None:
        self.hash, self.size = hashlib.sha256(), 0
        self.problem: ToolError | None = None
        self._stream, self._tail = stream, b""
        texts = [text for text in secrets if len(text) >= _SHORTEST_SECRET]
        self._secrets = [text.encode(code, "replace") for text in texts for code in ("utf-8", "utf-32-le")]

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data).cast("B")
        for start in range(0, len(view), _PIECE):
            piece = view[start : start + _PIECE]
            if self._secrets:
                searched = self._tail + bytes(piece)
                self._tail = searched[-max(map(len, self._secrets)) :]
                if any(secret in searched for secret in self._secrets):
                    self.problem = Unsaveable("it holds a secret")
                    raise self.problem
            self.hash.update(piece)
            try:
                self._stream.write(piece)
            except OSError as error:
                self.problem = write_failure(Path(self._stream.name), error)
                raise
        self.size += len(view)
        return len(view)


class _SavedValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the author's functions and classes by name, as the tool's module defines them, and lambdas as code."""

    def __init__(self, sink: _CheckedStream, home: Mapping[str, Any], root: Path) -> None:
        super().__init__(sink, protocol=5)
        self.names: set[str] = set()
        self.modules: set[str] = set()
        self.has_code = False
        self._home, self._root = home, root

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            return self._code(value)
        if (
            objects.is_client(value)
            or objects.is_tool(value)
            or (isinstance(value, io.IOBase) and hasattr(value, "name"))
        ):
            raise Unsaveable(f"it is or holds {kind_of(type(value))}")
        if databases.connection_of(value) is value:
            self.modules.add(objects.library_name(value).lstrip("_"))
            return databases.reduced(value)
        if isinstance(value, Path) and (value.is_absolute() or value.exists()):
            relative = inside(value, self._root)
            return NotImplemented if relative is None else (in_project, (relative,))
        return super().reducer_override(value)

    def _code(self, code: Any) -> Any:
        if not objects.is_from(code, self._home):
            module = code.__module__ or "builtins"
            self.modules.update([module] if is_importable(module, self._root) else [])
        elif "<" not in code.__qualname__ and objects.is_code(self._home.get(name := code.__qualname__.split(".")[0])):
            self.names.add(name)
            return authors, (code.__qualname__,)
        reduced = super().reducer_override(code)
        self.has_code |= reduced is not NotImplemented
        return reduced
