"""The requests that need no kernel and run no tool's code. extension/src/protocol.ts has their shapes."""

import difflib
import hashlib
import json
import warnings
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from notebook_tools.core.credentials import is_credential_name
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import mask
from notebook_tools.interop import providers
from notebook_tools.jupyter.display_data import secrets_of_entry
from notebook_tools.jupyter.gallery_index import GalleryIndex, Item, registry_of
from notebook_tools.jupyter.notebook_files import begin_editing
from notebook_tools.jupyter.recipes import why_not_portable
from notebook_tools.jupyter.timeline import timeline_html
from notebook_tools.jupyter.view import agents, snippets
from notebook_tools.jupyter.view.actions import action_review
from notebook_tools.jupyter.view.hints import hints
from notebook_tools.publishing.publish import unpublish
from notebook_tools.publishing.status import entry_diff
from notebook_tools.store.drafts import discard_draft
from notebook_tools.store.entry import Entry
from notebook_tools.store.traces import read_run
from notebook_tools.tools.tool import Tool

Data = dict[str, Any]

_BYTES_A_TOKEN = 4
_TYPED_SECRET = "A secret is typed into its source. It is masked here; move it out, and inject it with `--env ARG=VAR`."
_COPIED_FIELDS = ("name", "description", "action", "schema", "examples", "order", "injected", "unoffered", "facts")


class Requests:
    """Answers the front end's requests. Each name in `OPS` is a method."""

    OPS: ClassVar[tuple[str, ...]] = (
        *("card", "model_view", "source", "cell", "agents", "timeline"),
        *("discard", "unpublish", "begin_editing"),
    )

    def __init__(self, root: Path, notebook: str | None = None) -> None:
        self.root, self._notebook = root, notebook

    @property
    def index(self) -> GalleryIndex:
        return GalleryIndex(self.root, notebook=self._notebook)

    def answer(self, op: str, args: Mapping[str, Any]) -> Data:
        """The reply to a request: its `result`, or an `error` to show. Nothing is raised into a notebook's output."""
        if op not in self.OPS:
            return {"error": f"There is no request {op!r} here."}
        try:
            return {"result": getattr(self, op)(**args)}
        except Exception as error:
            return reply_for(error)

    def item(self, key: str) -> Item:
        return self.index.item(key)

    def live_tool(self, key: str) -> Tool | None:
        """The editable tool in this process that a key stands for; None if there is none."""
        return None

    def version(self) -> Hashable:
        return self.index.version()

    def revision(self) -> str:
        """A token that changes whenever the gallery, or a card in it, may have."""
        return hashlib.sha256(repr(self.version()).encode()).hexdigest()[:16]

    def gallery(self) -> Data:
        revision = self.revision()
        rows, problems = self.index.listing()
        return {"project": self.root.name, "rows": rows, "problems": problems, "revision": revision}

    def card(self, key: str) -> Data:
        item = self.item(key)
        details = item.details
        tool = self.live_tool(key)
        cautions, suggestion = ([], "") if item.status == "stock" else action_review(details, tool)
        return {
            **{name: getattr(details, name) for name in _COPIED_FIELDS},
            "key": key,
            "status": item.status,
            "live": tool is not None,
            "runnable": False,
            "usable": self._is_own(item) or not self._obstacle(item),
            "editable": self._entry_to_edit(item) is not None,
            "discardable": item.is_draft,
            "removable": item.published is not None and item.key == details.name,
            "note": self._note(item),
            "revision": hashlib.sha256(repr((details, item.published)).encode()).hexdigest()[:16],
            "unsaved": [],
            "chatted": False,
            "sensitive": [name for name in details.schema.get("properties", ()) if is_credential_name(name)],
            "warnings": [*details.problems, *cautions, *([_TYPED_SECRET] if details.masked else [])],
            "suggestion": suggestion,
            "notebook": details.notebook,
        }

    def _is_own(self, item: Item) -> bool:
        """Whether the item is a draft of the notebook that the person is working in."""
        return item.is_live or (
            item.is_draft and self._notebook is not None and item.details.notebook == self._notebook
        )

    def _obstacle(self, item: Item) -> str:
        """Why the tool cannot be used outside its own notebook, if it cannot."""
        is_stored = item.status in ("stock", "installed") or (item.published and item.key == item.details.name)
        return "" if is_stored else why_not_portable(item.details, item.root)

    def _entry_to_edit(self, item: Item) -> Entry | None:
        """The entry from which to write a cell for editing; None if it cannot be edited, or has a cell here already."""
        if item.status in ("stock", "installed") or (item.is_draft and self._is_own(item)) or self._obstacle(item):
            return None
        return (
            item.published
            if item.published and item.key == item.details.name
            else Entry.from_table(item.details.recipe or {})
        )

    def _note(self, item: Item) -> str:
        """A note for the card on which notebook or version the tool is from; empty if that is obvious."""
        place, entry = item.details.notebook or "another notebook", item.published
        if entry and (
            item.status == "superseded" or (item.is_draft and entry.notebook not in (None, item.details.notebook))
        ):
            origin = f" from {entry.notebook}" if entry.notebook else ""
            whose = "this notebook's own" if self._is_own(item) else f"the draft in {place}"
            return f"Version {entry.version}{origin} is what is published and runs elsewhere. This is {whose}."
        if not item.is_draft or self._is_own(item):
            return ""
        if entry and item.key == entry.name:
            return f"This change in {place} is not published. Other notebooks use version {entry.version}."
        if obstacle := self._obstacle(item):
            return f"A draft in {place}. Publish it there to use it elsewhere, since {obstacle}."
        return f"A draft in {place}."

    def model_view(self, key: str, target: str, strict: bool) -> Data:
        """The tool as a provider gets it, and hints. With no `target`, only its size in the commonest format."""
        details = self.item(key).details
        definition = Definition(details.name, details.description, details.schema)
        advice = hints(details.description, details.schema)
        strict = strict and target in providers.STRICT_TARGETS
        if not strict:
            advice += [f"Strict mode: {problem}" for problem in providers.strict_problems(definition)]
        view = {"targets": providers.TARGETS, "strictTargets": providers.STRICT_TARGETS, "json": "", "tokens": 0}
        try:
            with warnings.catch_warnings(record=True, action="always") as cautions:
                [exported] = providers.export_definitions([definition], target or "openai", strict)
        except ToolError as error:
            return {**view, "hints": [str(error), *advice]}
        size = len(json.dumps(exported, ensure_ascii=False, separators=(",", ":")).encode())
        return {
            **view,
            "json": json.dumps(exported, ensure_ascii=False, indent=2),
            "tokens": size // _BYTES_A_TOKEN,
            "hints": [*advice, *(str(caution.message) for caution in cautions)],
        }

    def source(self, key: str) -> Data:
        item = self.item(key)
        return {"source": item.details.source, "diff": _diff(item)}

    def cell(self, key: str, purpose: str) -> Data:
        """The code of a cell to insert, which edits the tool if `purpose` is "edit", and otherwise calls it."""
        item = self.item(key)
        if purpose == "edit" and (entry := self._entry_to_edit(item)):
            return snippets.for_editing(entry)
        if purpose == "edit" or (self._obstacle(item) and not self._is_own(item)):
            raise ToolError(f"`{item.details.name}` works only in {item.details.notebook or 'its notebook'}. Go there.")
        return {"code": snippets.for_use(item, is_own=self._is_own(item)), "warning": ""}

    def begin_editing(self, key: str) -> None:
        if entry := registry_of(self.root).entries.get(key):
            begin_editing(registry_of(self.root), entry, self.index.notebook)

    def discard(self, key: str, notebook: str | None) -> None:
        """Discard a draft. `notebook` says whose draft the person saw, since the key may now mean another's."""
        discard_draft(self.root, self.item(key).details.name, notebook)

    def unpublish(self, key: str) -> None:
        unpublish([key], self.root)

    def agents(self) -> Data:
        return agents.agents_of(self.root, [])

    def timeline(self, run: str) -> str:
        return timeline_html(read_run(self.root, run))


def reply_for(error: Exception) -> Data:
    """The reply to a request that has raised."""
    return {"error": str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"}


def _diff(item: Item) -> str:
    if item.status not in ("changed", "superseded") or item.published is None:
        return ""
    if item.details.entry:
        diff = entry_diff(item.published, Entry.from_table(item.details.entry))
    else:
        old, new = (item.published.source or "").splitlines(), item.details.source.splitlines()
        diff = "\n".join(difflib.unified_diff(old, new, "published", "now", lineterm=""))
    return mask(diff, secrets_of_entry(item.published))
