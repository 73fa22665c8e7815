"""Every tool that a project can see, read without running any tool's code."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.errors import ToolError, UnknownToolError
from notebook_tools.core.masking import mask
from notebook_tools.jupyter.view.sheets import sheet_of, sheet_of_entry
from notebook_tools.store.drafts import Sheet, drafts_path, read_drafts
from notebook_tools.store.entry import Entry
from notebook_tools.store.installed import installed_packages, installed_stamp
from notebook_tools.store.project import REGISTRY_NAME, STATE_NAME
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.tools.tool import Tool

_LONGEST_SUMMARY = 200


@dataclass(frozen=True)
class Item:
    """One tool on the shelf.

    Attributes:
        key: Its name; for a stock or an installed tool, with a prefix that keeps it apart from the project's own.
        status: draft, changed, published, installed or stock.
        root: The folder that its entry's paths start from.
        published: Its entry in the registry, if it has one.
    """

    key: str
    status: str
    sheet: Sheet
    root: Path
    published: Entry | None = None

    @classmethod
    def of_draft(cls, sheet: Sheet, root: Path, published: Entry | None) -> "Item":
        return cls(sheet.name, status_of(sheet, published), sheet, root, published)


def status_of(sheet: Sheet, published: Entry | None) -> str:
    """How a draft stands to the registry's entry of its name."""
    if published is None:
        return "draft"
    return "published" if sheet.entry and Entry.from_table(sheet.entry).same_tool(published) else "changed"


def stamp(path: Path) -> Hashable:
    """A cheap value that changes when a file does."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def registry_of(root: Path) -> RegistryFile:
    """A project's registry, parsed again only if it has changed. It is shared, so do not edit it."""
    return _read_registry(root, stamp(root / REGISTRY_NAME))


@lru_cache(maxsize=4)
def _read_registry(root: Path, _version: Hashable) -> RegistryFile:
    return RegistryFile.read(root / REGISTRY_NAME)


@lru_cache(maxsize=4)
def _read_drafts(root: Path, _version: Hashable) -> dict[str, Sheet]:
    return read_drafts(root)


@dataclass
class Shelf:
    """A project's drafts, published tools, installed tools and stock tools.

    Attributes:
        live: The drafts of this kernel. They take the place of stored drafts of the same name.
    """

    root: Path
    live: Mapping[str, Sheet] = field(default_factory=dict)

    def version(self) -> Hashable:
        """Changes whenever anything on disk that the gallery shows does."""
        files = [self.root / REGISTRY_NAME, drafts_path(self.root), *(self.root / STATE_NAME).glob("traces/*.jsonl")]
        return self.root, tuple(map(stamp, files)), installed_stamp()

    def listing(self) -> tuple[list[dict[str, Any]], list[str]]:
        """A row for each tool, the project's own first, and why any part of the project could not be read."""
        problems: list[str] = []
        drafts, entries = self._own(problems.append)
        rows = [
            _row(name, status_of(drafts[name], entries.get(name)), drafts[name])
            if name in drafts
            else _row(name, "published", entries[name])
            for name in sorted(drafts.keys() | entries.keys(), key=lambda name: (name.lower(), name))
        ]
        rows += [_row(key, "installed", entry) for key, entry, _ in _installed()]
        rows += [_row(key, "stock", tool) for key, tool in stock().items()]
        return rows, problems

    def item(self, key: str) -> Item:
        """The tool with this key."""
        drafts, entries = self._own(lambda problem: None)
        if key in drafts:
            return Item.of_draft(drafts[key], self.root, entries.get(key))
        if key in entries:
            return Item(key, "published", sheet_of_entry(entries[key], self.root), self.root, entries[key])
        for installed_key, entry, root in _installed():
            if installed_key == key:
                return Item(key, "installed", sheet_of_entry(entry, root), root, entry)
        if key in stock():
            return Item(key, "stock", replace(sheet_of(stock()[key], self.root), notebook=None), self.root)
        raise UnknownToolError(f"The project has no tool {key!r}. It may have been discarded or unpublished.")

    def _own(self, report: Callable[[str], object]) -> tuple[Mapping[str, Sheet], Mapping[str, Entry]]:
        drafts, entries = self.live, {}
        try:
            drafts = {**_read_drafts(self.root, stamp(drafts_path(self.root))), **self.live}
        except ToolError as error:
            report(str(error))
        try:
            entries = registry_of(self.root).entries
        except ToolError as error:
            report(str(error))
        return drafts, entries


def _row(key: str, status: str, tool: Sheet | Entry | Tool) -> dict[str, Any]:
    opening = tool.description.partition("\n\n")[0]
    summary = " ".join(mask(opening, credentials_by_shape(opening)).split())
    if len(summary) > _LONGEST_SUMMARY:
        summary = summary[:_LONGEST_SUMMARY].rsplit(" ", 1)[0] + "…"
    return {"key": key, "name": tool.name, "summary": summary, "status": status, "action": tool.action}


def _installed() -> Iterator[tuple[str, Entry, Path]]:
    for package in installed_packages():
        for entry in package.entries.values():
            yield f"pkg:{package.name}/{entry.name}", entry, package.root


def stock() -> dict[str, Tool]:
    """The stock tools by key. They work in the folder that is current."""
    return _stock_in(Path.cwd())


@lru_cache(maxsize=1)
def _stock_in(_folder: Path) -> dict[str, Tool]:
    from notebook_tools.builtin import stock_tools

    return {f"stock:{tool.name}": tool for tool in stock_tools()}
