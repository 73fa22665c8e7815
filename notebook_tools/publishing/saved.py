"""Loading the values in `tools.data/`, and saying what is wrong with them."""

from __future__ import annotations

import hashlib
import io
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import IO, Any

from notebook_tools.core.errors import ToolError
from notebook_tools.core.extras import HOW_TO_INSTALL
from notebook_tools.core.sizes import size_text
from notebook_tools.store.entry import Entry, SavedValue
from notebook_tools.store.project import DATA_NAME, REGISTRY_NAME
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.store.staging import Stage

FILE_NAME = re.compile(r"[0-9a-f]{24}\.(?:pickle|arrow)")
_PICKLE_CAUTION = (
    "A saved pickle is code that runs when it is loaded, and cannot be reviewed. Trust it as you do its author."
)
_QUICKLY_HASHED = 200_000_000


class SavedValueError(ToolError):
    """A saved value is missing, altered, or was written by other versions of its libraries."""


class SavedValues:
    """The saved values of a project, as these entries describe them.

    Args:
        elsewhere: Files that are not in `tools.data/`, by name: their bytes, or their temporary path.
    """

    def __init__(
        self, root: Path, entries: Iterable[Entry], elsewhere: Mapping[str, bytes | str] | None = None
    ) -> None:
        self.root, self._elsewhere = root, elsewhere or {}
        self._records = {saved.file: (saved, entry) for entry in entries for saved in entry.saved}

    @classmethod
    def of_project(cls, root: Path) -> SavedValues:
        """A project's saved values, for code that the registry did not load: an export, or a `%tool_load` cell."""
        return cls(root, RegistryFile.read(root).entries.values())

    def record(self, file: str) -> SavedValue:
        """The registry's record of a file. For an unknown file, one made from its name, which starts its hash."""
        return self._records[file][0] if file in self._records else SavedValue(file, file, file.partition(".")[0])

    def load(self, file: str, namespace: Mapping[str, Any]) -> Any:
        """Check a file and read it. The author's classes and functions are taken from `namespace`."""
        with self.opened(file) as stream:
            if file.endswith(".arrow"):
                import polars

                return polars.read_ipc(stream)
            self._check_versions(self.record(file))
            return _SavedValueUnpickler(stream, namespace, self.root).load()

    def problems(self) -> Iterator[str]:
        """A message for each file that is missing or altered. Of a very large file only the size is checked."""
        for file in self._records:
            try:
                self.opened(file, is_thorough=False).close()
            except SavedValueError as error:
                yield str(error)

    def opened(self, file: str, *, is_thorough: bool = True) -> IO[bytes]:
        """Open a file, after checking its size and hash. Without `is_thorough`, a very large file is not hashed."""
        if not FILE_NAME.fullmatch(file):
            raise SavedValueError(f"{file[:80]!r} is not the name of a saved value. Publish the tool again.")
        place, record = self._elsewhere.get(file) or self._place_of(file), self.record(file)
        try:
            stream: IO[bytes] = io.BytesIO(place) if isinstance(place, bytes) else open(place, "rb")  # noqa: SIM115
        except OSError:
            raise self._error(file, "is missing") from None
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        is_whole = size == (record.size or size)
        if is_whole and (is_thorough or size < _QUICKLY_HASHED):
            digest = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
            is_whole = digest.startswith(record.sha256) and digest.startswith(file.partition(".")[0])
        if not is_whole:
            stream.close()
            raise self._error(file, "has been altered")
        stream.seek(0)
        return stream

    def _place_of(self, file: str) -> Path:
        """A file's path: in the stage of a headless run if it was saved there, and else in `tools.data/`."""
        stage = Stage.active()
        staged = stage and stage.saved_value(self.root / REGISTRY_NAME, file)
        return staged if staged and staged.exists() else self.root / DATA_NAME / file

    def _error(self, file: str, problem: str) -> SavedValueError:
        record, entry = self._records.get(file) or (None, None)
        holds = f", which holds `{record.name}`," if record else ""
        notebook = entry.notebook if entry and entry.notebook else "its notebook"
        return SavedValueError(
            f"{DATA_NAME}/{file}{holds} {problem}. Copy it from the checkout that published the tool, "
            f"or run {notebook} and publish the tool again."
        )

    def _check_versions(self, record: SavedValue) -> None:
        from importlib import metadata

        for name, _, written in (need.partition("==") for need in record.needs):
            try:
                here = "{}.{}".format(*sys.version_info) if name == "python" else metadata.version(name)
            except metadata.PackageNotFoundError:
                here = "none"
            minor = written.split(".")[:2]
            if written and here.split(".")[:2] != minor:
                advice = "" if name == "python" else f" {HOW_TO_INSTALL}"
                raise SavedValueError(
                    f"{DATA_NAME}/{record.file}, which holds `{record.name}`, was written with {name} {written}, and "
                    f"this environment has {here}. Install {name}=={'.'.join(minor)}.*, or publish the tool again here."
                    + advice
                )


class _SavedValueUnpickler(pickle.Unpickler):
    """Resolves the placeholders `authors` and `in_project`, whose names are stored in pickles."""

    def __init__(self, stream: IO[bytes], namespace: Mapping[str, Any], root: Path) -> None:
        super().__init__(stream)
        self._ours = {
            authors.__name__: lambda name: reduce(getattr, name.split(".")[1:], namespace[name.partition(".")[0]]),
            in_project.__name__: root.joinpath,
        }

    def find_class(self, module: str, name: str) -> Any:
        return self._ours[name] if module == __name__ else super().find_class(module, name)


def authors(name: str) -> Any:
    """In a pickle, stands for a class or function of the module that loads it."""
    raise SavedValueError("A saved value is read with notebook_tools.load_saved, not with pickle.")


def in_project(relative: str) -> Any:
    """In a pickle, stands for a path inside the project that loads it."""
    return authors(relative)


def file_hash(file: Path) -> str:
    """The short hash that an entry records for an input file; empty if the file cannot be read."""
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    except OSError:
        return ""


def warnings_about(entry: Entry, root: Path, *, snapshots_only: bool = False) -> list[str]:
    """A sentence for each saved value that cannot be loaded, and for each file that has changed since publishing."""
    return [*SavedValues(root, [entry]).problems(), *_changed_inputs(entry, root, snapshots_only)]


def _changed_inputs(entry: Entry, root: Path, snapshots_only: bool) -> Iterator[str]:
    for file in entry.files:
        if (file.snapshot or not snapshots_only) and (now := file_hash(root / file.name)) != file.sha256:
            names = ", ".join(f"`{saved.name}`" for saved in entry.saved)
            if file.snapshot and now:
                yield (
                    f"{file.name} has changed since {names} was saved from it. The tool answers from that snapshot "
                    f"until {entry.notebook or 'its notebook'} is run and the tool is published again."
                )
            elif not file.snapshot:
                yield f"{file.name} {'has changed' if now else 'is gone'} since the tool was published and checked."


def unused_files(registry: RegistryFile) -> list[Path]:
    """The saved values to which no registry of this folder refers."""
    texts = "".join(
        each.read_text(errors="replace") for each in {registry.path, *registry.root.glob("*.toml")} if each.exists()
    )
    files = sorted((registry.root / DATA_NAME).glob("*"))
    return [file for file in files if FILE_NAME.fullmatch(file.name) and file.name not in texts]


def described(values: Iterable[SavedValue]) -> Iterator[str]:
    """A line for each saved value, and a caution if any is a pickle."""
    files = {value.file: value for value in values}
    yield from (f"{each.name}: {DATA_NAME}/{file}, {size_text(each.size)}" for file, each in files.items())
    if any(file.endswith(".pickle") for file in files):
        yield _PICKLE_CAUTION
