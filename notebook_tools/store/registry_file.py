"""Reading and editing `tools.toml`.

The `[[tools]]` and `[[setup]]` tables are generated; every other byte stays as people wrote it.
"""

import copy
import dataclasses
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from notebook_tools.store.atomic import locked, write_atomic, write_failure
from notebook_tools.store.entry import Entry, RegistryError
from notebook_tools.store.project import REGISTRY_NAME, project_root, state_dir
from notebook_tools.store.setups import Setup
from notebook_tools.store.staging import Stage
from notebook_tools.store.toml_text import MERGE_MARKER, Span, line_at, spell, syntax_fault, table_spans

FORMAT = 2
_BOM = "\ufeff"

RegistryPath = str | os.PathLike[str] | None


def registry_path(path: RegistryPath = None) -> Path:
    """The absolute path of a registry given as a file, as its folder, or as None for the project's own."""
    if path is None:
        stage = Stage.active()
        return Path(stage.setting("registry")) if stage else project_root() / REGISTRY_NAME
    found = Path(path).expanduser().absolute()
    is_folder = found.is_dir() or (not found.exists() and not found.suffix)
    return found.resolve() / REGISTRY_NAME if is_folder else found.parent.resolve() / found.name


class RegistryFile:
    """The contents of a registry. `put`, `remove` and `replace_all` change it in memory; `editing` saves them."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._text = text.removeprefix(_BOM)
        self.tables: dict[str, Any] = self._parse()
        """The hand-written tables: `package`, `pip`, `runtimes`, `mcp_servers`, `agents` and anything else."""
        self._keys = set(self.tables)
        self._format = self.tables.pop("format", 1)
        self._check_format(self._format)
        self._setups = self._read_setups(self.tables.pop("setup", []) if self._format > 1 else [])
        self._written: dict[str, Entry] = {}
        """The entries as the file has them, with references to the steps of their set-up."""
        self._stored = self._read_entries(self.tables.pop("tools", []))
        self.entries: dict[str, Entry] = dict(self._stored)
        """The tools by name, in the file's order."""

    @classmethod
    def read(cls, path: RegistryPath = None) -> "RegistryFile":
        """Read a registry; one that does not exist yet is empty. Text that was read before is not parsed again."""
        found = registry_path(path)
        file = copy.copy(_parsed(found, _current_text(found)))
        file.entries, file.tables = dict(file.entries), copy.deepcopy(file.tables)
        return file

    @property
    def root(self) -> Path:
        """The folder against which modules, paths and `.env` are resolved."""
        return self.path.parent

    @property
    def changed(self) -> bool:
        """Whether there is anything to save."""
        return self.entries != self._stored

    def versioned(self, entry: Entry) -> Entry:
        """`entry` as it would be stored: with the version in the file, raised by one if the tool differs."""
        old = self._stored.get(entry.name)
        if old is None:
            return dataclasses.replace(entry, version=1)
        return dataclasses.replace(entry, version=old.version + (not entry.same_tool(old)))

    def put(self, entry: Entry) -> Entry:
        """Add or replace an entry, and return it with its version."""
        self.entries[entry.name] = stored = self.versioned(entry)
        return stored

    def remove(self, name: str) -> None:
        """Drop an entry."""
        del self.entries[name]

    def replace_all(self, entries: Iterable[Entry]) -> None:
        """Make these the only entries. Existing entries keep their place in the file, and their text if unchanged."""
        self.entries = {entry.name: self.versioned(entry) for entry in entries}

    def render(self) -> str:
        """The file's text with the changes made."""
        if not self.changed:
            return self._bom + self._text
        needed = max([self._format, *(entry.format for entry in self.entries.values())])
        if needed > 1 and "setup" in self.tables:
            raise self._error(self._line_of_key("setup"), "`setup` is a name that the registry needs. Rename yours.")
        if len(self._spans) != len(self._stored) or ("tools" in self._keys and not self._stored):
            raise self._error(self._line_of_key("tools"), "write each tool as a `[[tools]]` table, not inline.")
        newline = "\r\n" if self._text.partition("\n")[0].endswith("\r") else "\n"
        text = _edited(
            self._text if self._text.endswith("\n") or not self._text else self._text + newline, self._edits(), newline
        )
        if "format" not in self._keys:
            return f"{self._bom}format = {needed}{newline}" + (newline + text.lstrip("\r\n") if text.strip() else "")
        if needed != self._format:
            text = re.sub(r"""(?m)^([ \t"']*format[ \t"']*=[ \t]*)\w+""", rf"\g<1>{needed}", text, count=1)
        return self._bom + text

    def _edits(self) -> Iterator[tuple[Span, str]]:
        """Each span to replace, with its new text. A new tool goes in name order, a new set-up above its first tool."""
        setups, written = self._split()
        spans = dict(zip(self._stored, self._spans, strict=True))
        setup_spans = table_spans(self._text, "setup") if self._setups else []
        first_spans = {}
        for span in setup_spans:
            name = tomllib.loads(self._text[span.start : span.end])["setup"][0]["name"]
            if name in first_spans or name not in setups:
                yield span, ""
            elif setups[name].steps != self._setups[name].steps or len(setup_spans) > len(self._setups):
                yield span, table_text("setup", setups[name].to_table(), span.comments)
            first_spans[name] = span
        yield from ((span, "") for name, span in spans.items() if name not in written)
        for name in sorted(written):
            entry = written[name]
            if entry == self._written.get(name):
                continue
            text = table_text("tools", entry.to_table(), spans[name].comments if name in spans else ())
            if entry.setup and entry.setup in setups and entry.setup not in first_spans:
                text = table_text("setup", setups[entry.setup].to_table()) + "\n" + text
                first_spans[entry.setup] = Span(0, 0)
            yield (spans[name], text) if name in spans else (self._place_for(name, spans, setup_spans), "\n" + text)

    def _split(self) -> tuple[dict[str, Setup], dict[str, Entry]]:
        """The set-ups, with only the steps that are still used, and the entries that refer to them."""
        setups, written = copy.deepcopy(self._setups), {}
        for name, entry in self.entries.items():
            if entry == self._stored.get(name):
                entry = self._written[name]
            elif entry.setup and entry.source:
                setup = setups.setdefault(entry.setup, Setup(entry.setup))
                entry = dataclasses.replace(entry, source=setup.take_from(entry.source, entry.attribute))
            written[name] = entry
        sources: dict[str | None, list[str]] = {}
        for entry in written.values():
            sources.setdefault(entry.setup, []).append(entry.source or "")
        for name, setup in setups.items():
            setup.keep_used(sources.get(name, []))
        return {name: setup for name, setup in setups.items() if setup.steps}, written

    def _place_for(self, name: str, spans: dict[str, Span], setup_spans: list[Span]) -> Span:
        """Where to insert a new tool: after its predecessor by name, or else before all tools and their comments."""
        if earlier := [other for other in spans if other < name]:
            place = spans[max(earlier)].end
        else:
            first = min((span.start for span in [*spans.values(), *setup_spans]), default=None)
            above = re.sub(r"(?m)(^[ \t]*\r?\n)?(^[ \t]*#.*\n)*\Z", "", self._text[:first])
            place = len(self._text) + 2 if first is None else len(above)  # past the end, and any line end to add
        return Span(place, place)

    @cached_property
    def _spans(self) -> list[Span]:
        return table_spans(self._text, "tools")

    def _parse(self) -> dict[str, Any]:
        if marker := MERGE_MARKER.search(self._text):
            raise self._error(line_at(self._text, marker.start()), "this is a merge marker. Resolve the conflict.")
        try:
            return tomllib.loads(self._text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise self._error(*syntax_fault(self._text, str(error))) from None

    def _check_format(self, number: object) -> None:
        if type(number) is not int or number < 1:
            raise self._error(self._line_of_key("format"), f"`format` must be a number from 1 to {FORMAT}.")
        if number > FORMAT:
            advice = f"format {number} is newer than this release reads ({FORMAT}). Upgrade notebook-agent-tools."
            raise self._error(self._line_of_key("format"), advice)

    def _read_setups(self, tables: object) -> dict[str, Setup]:
        setups: dict[str, Setup] = {}
        for table in tables if isinstance(tables, list) else [{}]:
            match table:
                case {"name": str(name), "source": str(source)} if len(table) == 2:
                    setups.setdefault(name, Setup(name)).read(source)  # a merge in git can leave two of one name
                case _:
                    raise self._error(self._line_of_key("setup"), "each `[[setup]]` has a `name` and a `source`.")
        return setups

    def _read_entries(self, tables: object) -> dict[str, Entry]:
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise self._error(self._line_of_key("tools"), "write each tool as a `[[tools]]` table.")
        entries: dict[str, Entry] = {}
        for index, table in enumerate(tables):
            try:
                entry = Entry.from_table(table)
                self._written[entry.name] = entry
                if entry.setup and entry.source:
                    setup = self._setups.get(entry.setup) or Setup(entry.setup)
                    entry = dataclasses.replace(entry, source=setup.expanded(entry.source))
            except RegistryError as error:
                problem = f"in the tool {table.get('name', '')!r}, {error} Correct the entry, or delete it."
                raise self._error(self._line_of_index(index), problem) from None
            if entry.name in entries:
                first = self._line_of_index(list(entries).index(entry.name))
                problem = f"duplicate tool name {entry.name!r}, first used on line {first}. Delete or rename one."
                raise self._error(self._line_of_index(index), problem)
            entries[entry.name] = entry
        return entries

    def _line_of_index(self, index: int) -> int:
        return line_at(self._text, self._spans[index].start) if self._spans else self._line_of_key("tools")

    def _line_of_key(self, key: str) -> int:
        found = re.search(rf"""^[ \t\["']*{key}\b""", self._text, re.MULTILINE)
        return line_at(self._text, found.start()) if found else 1

    def _error(self, line: int, problem: str) -> RegistryError:
        return RegistryError(f"{self.path}, line {line}: {problem}")


_parsed = lru_cache(maxsize=4)(RegistryFile)


def table_text(name: str, table: dict[str, Any], comments: Iterable[str] = ()) -> str:
    """The TOML text of a `[[tools]]` or `[[setup]]` table."""
    return "\n".join([f"[[{name}]]", *comments, *(f"{key} = {spell(value)}" for key, value in table.items()), ""])


def _edited(text: str, edits: Iterable[tuple[Span, str]], newline: str) -> str:
    pieces, done = [], 0
    for span, new in sorted(edits, key=lambda edit: (edit[0].start, edit[0].end)):
        before = text[done : span.start]
        if not new:  # the blank line above it goes too
            before = re.sub(r"(?:\A|(?<=\n))\r?\n\Z", "", before)
        pieces += [before, new.replace("\n", newline)]
        done = span.end
    return "".join(pieces) + text[done:]


def read_text(path: Path) -> str:
    """A registry's text with its line ends as they are; empty if there is no such file."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise RegistryError(f"Could not read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RegistryError(f"{path}, line {line}: not UTF-8 text, which TOML requires. Save it as UTF-8.") from None


def _current_text(path: Path) -> str:
    stage = Stage.active()
    return (stage and read_text(stage.place(path) / "after")) or read_text(path)


@contextmanager
def editing(path: RegistryPath = None) -> Iterator[RegistryFile]:
    """Lock a registry, read it, and save it in one step if the block changed it and did not fail."""
    found = registry_path(path)
    stage = Stage.active()
    try:
        target = stage.begin(found, read_text(found)) if stage else found.resolve()
        scratch = state_dir(target.parent)
    except OSError as error:
        raise write_failure(found, error) from None
    with locked(target, scratch):
        file = RegistryFile.read(found)
        yield file
        if file.changed:
            write_atomic(target, file.render(), scratch)
