"""Every tool that a project can see, read without running any tool's code."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError, UnknownToolError
from notebook_tools.core.plain_text import opening
from notebook_tools.jupyter.display_data import details_of, details_of_entry
from notebook_tools.store.drafts import ToolDetails, drafts_path, read_drafts
from notebook_tools.store.entry import Entry
from notebook_tools.store.installed import installed_packages, installed_stamp
from notebook_tools.store.project import REGISTRY_NAME, STATE_NAME
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.store.stamps import stamp
from notebook_tools.tools.tool import Tool

_LONGEST_SUMMARY = 200


@dataclass(frozen=True)
class Item:
    """One tool of the gallery.

    Attributes:
        key: The tool's name, with a prefix such as `stock:` where that is needed to tell it from others.
        status: draft, changed, published, installed or stock; for a card, also superseded or unknown.
        root: The folder to which the paths in its entry are relative.
        published: The registry's entry of the same name, if there is one.
        is_live: Whether it is a draft of this kernel.
    """

    key: str
    status: str
    details: ToolDetails
    root: Path
    published: Entry | None = None
    is_live: bool = False

    @property
    def is_draft(self) -> bool:
        return self.status in ("draft", "changed")


def draft_key(details: ToolDetails) -> str:
    """The key of one notebook's draft, which no other tool of that name shares."""
    return f"draft:{details.notebook or ''}/{details.name}"


def status_of(details: ToolDetails, published: Entry | None) -> str:
    """A draft's status: "draft" with no published entry, "published" if it equals the entry, else "changed"."""
    if published is None:
        return "draft"
    return "published" if details.entry and Entry.from_table(details.entry).same_tool(published) else "changed"


def registry_of(root: Path) -> RegistryFile:
    """A project's registry, parsed again only if it has changed. It is shared, so do not edit it."""
    return _read_registry(root, stamp(root / REGISTRY_NAME))


@lru_cache(maxsize=4)
def _read_registry(root: Path, _version: Hashable) -> RegistryFile:
    return RegistryFile.read(root / REGISTRY_NAME)


def stored_drafts(root: Path) -> list[ToolDetails]:
    """A project's stored drafts, read again only if they have changed."""
    return _read_drafts(root, stamp(drafts_path(root)))


@lru_cache(maxsize=4)
def _read_drafts(root: Path, _version: Hashable) -> list[ToolDetails]:
    return read_drafts(root)


@dataclass
class GalleryIndex:
    """A project's drafts, published tools, installed tools and stock tools.

    A name stands for the published tool, or for its own notebook's change to it. With none published, it stands for
    this notebook's draft, or else the only one. Every other draft is listed apart.

    Attributes:
        live: This kernel's drafts, which replace the stored drafts of its notebook. None hides a stored draft.
        notebook: The notebook that the person is working in.
    """

    root: Path
    live: Mapping[str, ToolDetails | None] = field(default_factory=dict)
    notebook: str | None = None
    kernel: str | None = None

    def version(self) -> Hashable:
        """A value that changes whenever a file that the gallery shows does."""
        files = [self.root / REGISTRY_NAME, drafts_path(self.root), *(self.root / STATE_NAME).glob("traces/*.jsonl")]
        return self.root, self.notebook, tuple(map(stamp, files)), installed_stamp()

    def listing(self) -> tuple[list[dict[str, Any]], list[str]]:
        """A row for each tool, the project's own first, and why any part of the project could not be read."""
        problems: list[str] = []
        drafts, entries = self._drafts_and_entries(problems.append)
        rows = []
        for name in sorted(drafts.keys() | (entries or {}).keys(), key=lambda name: (name.lower(), name)):
            entry = (entries or {}).get(name)
            for key, details in self._rows_for_name(drafts.get(name, []), entry).items():
                if details is None and entry is not None:
                    rows.append(_row(key, "published", entry))
                elif details is not None:
                    rows.append(_row(key, "unknown" if entries is None else status_of(details, entry), details))
        rows += [_row(key, "installed", entry) for key, entry, _ in _installed()]
        rows += [_row(key, "stock", tool) for key, tool in stock().items()]
        return rows, problems

    def item(self, key: str) -> Item:
        """The tool with this key."""
        drafts, entries = self._drafts_and_entries(lambda problem: None)
        name = key.rpartition("/")[2] if key.startswith("draft:") else key
        entry, candidates = (entries or {}).get(name), drafts.get(name, [])
        found = {draft_key(details): details for details in candidates} | self._rows_for_name(candidates, entry)
        if details := found.get(key):
            status = "unknown" if entries is None else status_of(details, entry)
            return Item(key, status, details, self.root, entry, self._is_live(details))
        if key == name and entry is not None:
            return Item(key, "published", details_of_entry(entry, self.root), self.root, entry)
        if key == name and candidates:
            keys = ", ".join(repr(draft_key(details)) for details in candidates)
            raise UnknownToolError(f"Several notebooks have a draft {name!r}. Publish one, or name it: {keys}.")
        for installed_key, entry, root in _installed():
            if installed_key == key:
                return Item(key, "installed", details_of_entry(entry, root), root, entry)
        if key in stock():
            return Item(key, "stock", replace(details_of(stock()[key], self.root), notebook=None), self.root)
        raise UnknownToolError(f"The project has no tool {key!r}. It may have been discarded or unpublished.")

    def _is_live(self, details: ToolDetails) -> bool:
        return self.live.get(details.name) is details

    def _rows_for_name(self, candidates: list[ToolDetails], entry: Entry | None) -> dict[str, ToolDetails | None]:
        """The gallery's rows for one tool name, by key. A value of None stands for the published entry."""
        candidates = [each for each in candidates if self._is_live(each) or not _is_obsolete(each, entry)]
        live = [each for each in candidates if self._is_live(each)]
        own = live or [each for each in candidates if each.notebook == self.notebook]
        if entry is None:
            first = candidates if len(candidates) == 1 else own
        else:
            first = [each for each in own if entry.notebook is None or status_of(each, entry) == "published"]
            first += [each for each in candidates if each.notebook == entry.notebook]
        rows: dict[str, ToolDetails | None] = {}
        if first:
            rows[first[0].name] = first[0]
        elif entry:
            rows[entry.name] = None
        return rows | {draft_key(each): each for each in candidates if not first or each is not first[0]}

    def _drafts_and_entries(
        self, report: Callable[[str], object]
    ) -> tuple[dict[str, list[ToolDetails]], Mapping[str, Entry] | None]:
        """The project's drafts by name, and its published entries, which are None if the registry cannot be read."""
        drafts = {name: [details] for name, details in self.live.items() if details}
        try:
            for details in stored_drafts(self.root):
                is_replaced = details.name in self.live and details.notebook == self.notebook
                if not (details.is_discarded or is_replaced or (self.kernel and details.kernel == self.kernel)):
                    drafts.setdefault(details.name, []).append(details)
        except ToolError as error:
            report(str(error))
        try:
            return drafts, registry_of(self.root).entries
        except ToolError as error:
            report(str(error))
            return drafts, None


def _is_obsolete(details: ToolDetails, entry: Entry | None) -> bool:
    """Whether a stored draft equals what is published, or its notebook has since published from another kernel."""
    if entry is None:
        return False
    if status_of(details, entry) == "published":
        return True
    is_older = details.published_version is not None and details.published_version < entry.version
    return is_older and details.notebook is not None and details.notebook == entry.notebook


def _row(key: str, status: str, tool: ToolDetails | Entry | Tool) -> dict[str, Any]:
    summary = opening(tool.description, _LONGEST_SUMMARY, "…")
    row = {"key": key, "name": tool.name, "summary": summary, "status": status, "action": tool.action}
    return row | {"notebook": tool.notebook} if isinstance(tool, ToolDetails) and status != "published" else row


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
