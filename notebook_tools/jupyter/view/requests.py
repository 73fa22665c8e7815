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
from notebook_tools.jupyter.view import agents, snippets
from notebook_tools.jupyter.view.actions import action_review
from notebook_tools.jupyter.view.hints import hints
from notebook_tools.jupyter.view.sheets import secrets_of_entry
from notebook_tools.jupyter.view.shelf import Item, Shelf
from notebook_tools.publishing.status import entry_diff
from notebook_tools.store.drafts import update_drafts
from notebook_tools.store.entry import Entry
from notebook_tools.store.notebooks import OUTSIDE
from notebook_tools.store.traces import read_run
from notebook_tools.tools.tool import Tool

Data = dict[str, Any]

_BYTES_A_TOKEN = 4
_TYPED_SECRET = "A secret is typed into its source. It is masked here; move it out, and inject it with `--env ARG=VAR`."
_AS_IT_IS = ("name", "description", "action", "schema", "examples", "order", "injected", "unoffered", "facts")


class Requests:
    """Answers the view. Each name in `OPS` is a method."""

    OPS: ClassVar[tuple[str, ...]] = ("card", "model_view", "source", "cell", "discard", "agents", "timeline")

    def __init__(self, root: Path) -> None:
        self.root = root

    @property
    def shelf(self) -> Shelf:
        return Shelf(self.root)

    def answer(self, op: str, args: Mapping[str, Any]) -> Data:
        """The reply to a request: its `result`, or an `error` to show. Nothing is raised into a notebook's output."""
        if op not in self.OPS:
            return {"error": f"There is no request {op!r} here."}
        try:
            return {"result": getattr(self, op)(**args)}
        except ToolError as error:
            return {"error": str(error)}
        except Exception as error:
            return {"error": f"{type(error).__name__}: {error}"}

    def item(self, key: str) -> Item:
        return self.shelf.item(key)

    def live_tool(self, key: str) -> Tool | None:
        """The tool of this process that a key stands for, which can be edited."""
        return None

    def version(self) -> Hashable:
        return self.shelf.version()

    def revision(self) -> str:
        """A token that changes whenever the gallery, or a card in it, may have."""
        return hashlib.sha256(repr(self.version()).encode()).hexdigest()[:16]

    def gallery(self) -> Data:
        revision = self.revision()
        rows, problems = self.shelf.listing()
        return {"project": self.shelf.root.name, "rows": rows, "problems": problems, "revision": revision}

    def card(self, key: str) -> Data:
        item = self.item(key)
        sheet = item.sheet
        tool = self.live_tool(key)
        cautions, suggestion = ([], "") if item.status == "stock" else action_review(sheet, tool)
        return {
            **{name: getattr(sheet, name) for name in _AS_IT_IS},
            "key": key,
            "status": item.status,
            "live": tool is not None,
            "runnable": False,
            "editable": item.status == "published" or bool(sheet.recipe),
            "discardable": item.status in ("draft", "changed"),
            "sensitive": [name for name in sheet.schema.get("properties", ()) if is_credential_name(name)],
            "warnings": [*sheet.problems, *cautions, *([_TYPED_SECRET] if sheet.masked else [])],
            "suggestion": suggestion,
            "notebook": None if (sheet.notebook or "").startswith(OUTSIDE) else sheet.notebook,
        }

    def model_view(self, key: str, target: str, strict: bool) -> Data:
        """The tool as a provider gets it, and hints. With no `target`, only its size in the commonest format."""
        sheet = self.item(key).sheet
        definition = Definition(sheet.name, sheet.description, sheet.schema)
        advice = hints(sheet.description, sheet.schema)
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
        return {"source": item.sheet.source, "diff": _diff(item)}

    def cell(self, key: str, purpose: str) -> str:
        item = self.item(key)
        return snippets.for_editing(item) if purpose == "edit" else snippets.for_use(item)

    def discard(self, key: str) -> None:
        update_drafts(self.root, {key: None})

    def agents(self) -> Data:
        return agents.agents_of(self.root, [])

    def timeline(self, run: str) -> str:
        from notebook_tools.jupyter.timeline import timeline_html

        return timeline_html(read_run(self.root, run))


def _diff(item: Item) -> str:
    if item.status != "changed" or item.published is None:
        return ""
    if item.sheet.entry:
        diff = entry_diff(item.published, Entry.from_table(item.sheet.entry))
    else:
        old, new = (item.published.source or "").splitlines(), item.sheet.source.splitlines()
        diff = "\n".join(difflib.unified_diff(old, new, "published", "now", lineterm=""))
    return mask(diff, secrets_of_entry(item.published))
