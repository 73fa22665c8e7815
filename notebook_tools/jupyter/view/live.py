"""The requests that only a kernel can answer: trying, editing and publishing live tools."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from pathlib import Path

from notebook_tools.agents.evaluation.kept import case_of_call
from notebook_tools.agents.live import live_agents
from notebook_tools.core.arguments import parse
from notebook_tools.core.errors import ToolError
from notebook_tools.core.identity import Claims
from notebook_tools.core.results import ToolResult
from notebook_tools.jupyter import session
from notebook_tools.jupyter.display_data import details_of, details_of_entry
from notebook_tools.jupyter.gallery_index import GalleryIndex, Item, registry_of, status_of, stock
from notebook_tools.jupyter.view import agents, injecting
from notebook_tools.jupyter.view.chat_requests import ChatRequests
from notebook_tools.jupyter.view.requests import Data
from notebook_tools.jupyter.view.trying import caught_output, try_tool
from notebook_tools.publishing.publish import publish
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import project_root
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool
from notebook_tools.workers.installed import InstalledTool, find_installed


class LiveRequests(ChatRequests):
    """Answers the requests of a gallery that runs in a kernel."""

    OPS = (
        *ChatRequests.OPS,
        *ChatRequests.AT_ONCE,
        "refresh",
        "invoke",
        "case_of_call",
        "inject",
        "reveal",
        "lasting_code",
        "publish",
    )

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.session = session.start()
        self._loaded: dict[str, PublishedTool] = {}
        self._last_calls: dict[str, tuple[str, ToolResult, Claims]] = {}

    @property
    def index(self) -> GalleryIndex:
        if self.root != project_root():
            return GalleryIndex(self.root)
        return GalleryIndex(self.root, self.session.listed_drafts(), self.session.notebook, self.session.kernel)

    def live_tool(self, key: str) -> Tool | None:
        item = self.item(key)
        return catalogue.find(item.details.name) if item.is_live else None

    def tool(self, key: str) -> Tool:
        """The tool to call for a key. A stored tool is cached, so that its set-up runs once.

        Another notebook's draft runs in a module of its own, so it neither sees nor changes anything in this one.
        """
        item = self.item(key)
        if tool := self.live_tool(key):
            return tool
        if item.status == "stock":
            return stock()[key]
        if obstacle := self._obstacle(item):
            place = item.details.notebook or "its notebook"
            raise ToolError(
                f"The draft {item.details.name!r} works only in {place}, since {obstacle}. Publish it there."
            )
        entry = item.published if item.published and not key.startswith("draft:") else None
        stored = entry or Entry.from_table(item.details.recipe or {})
        if key not in self._loaded or self._loaded[key].entry != stored:
            installed = find_installed(key) if item.status == "installed" else None
            self._loaded[key] = installed or PublishedTool(stored, item.root)
        return self._loaded[key] if entry else self._loaded[key].load()

    def version(self) -> Hashable:
        return super().version(), self.session.revision, agents.live_version()

    def gallery(self) -> Data:
        data = super().gallery()
        return {**data, "problems": [*data["problems"], *filter(None, [self.session.problem])]}

    def card(self, key: str) -> Data:
        card, tool = super().card(key), self.live_tool(key)
        blocked = any(parameter["required"] for parameter in card["unoffered"])
        is_what_runs = card["usable"] and not (card["discardable"] and card["removable"])
        card["runnable"] = not blocked and (card["live"] or is_what_runs)
        card["chatted"] = self.has_chat(key)
        if tool is not None:
            card |= {"unsaved": list(injecting.unsaved_edits(tool)), "revision": self.session.revisions[tool.name]}
        return card

    def agents(self) -> Data:
        return agents.agents_of(self.root, live_agents())

    def refresh(self) -> None:
        self.session.look_again()

    def invoke(self, key: str, arguments: str, approved: Collection[str] = (), claims: Data | None = None) -> Data:
        outcome, result, person = try_tool(self.tool(key), arguments, approved, claims or {})
        self._last_calls[key] = arguments, result, person
        return outcome

    def case_of_call(self, key: str) -> Data:
        (arguments, result, person), tool = self._last_calls[key], self.tool(key)
        return self._proposed(case_of_call(tool, parse(arguments), result, person), [tool])

    def inject(self, key: str, name: str, kind: str, text: str) -> None:
        injecting.inject(self.tool(key), name, kind, text, session.notebook_namespace())
        self.session.sync()

    def reveal(self, key: str, name: str) -> None:
        injecting.reveal(self.tool(key), name)
        self.session.sync()

    def lasting_code(self, key: str) -> Data:
        return injecting.lasting_code(self.tool(key), session.notebook_namespace())

    def publish(self, key: str, replace: bool) -> str:
        """Publish, and give the report that a cell would have shown."""
        with caught_output():
            report = publish([self.tool(key)], replace=replace)
        self.session.sync()
        return report

    def discard(self, key: str, notebook: str | None) -> None:
        if tool := self.live_tool(key):
            catalogue.discard(tool.name)
        else:
            super().discard(key, notebook)
        self.session.sync()

    def unpublish(self, key: str) -> None:
        super().unpublish(key)
        self.session.sync()


class CardRequests(LiveRequests):
    """Answers the requests of one tool's card. The tool need not belong to the project."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(project_root())
        self.subject = tool

    def item(self, key: str) -> Item:
        tool, root = self.subject, project_root()
        if isinstance(tool, PublishedTool) and not tool.edited:
            status = "installed" if isinstance(tool, InstalledTool) else "published"
            return Item(key, status, details_of_entry(tool.entry, tool.root), tool.root, tool.entry)
        if type(tool).__module__.startswith("notebook_tools.builtin."):
            return Item(key, "stock", details_of(tool, root), root)
        known = self.session.described.get(key) if tool is catalogue.find(key) else None
        details = known or session.describe(tool, root)
        try:
            entry = registry_of(root).entries.get(key)
        except ToolError as error:
            return Item(key, "unknown", replace(details, problems=[str(error)]), root, is_live=True)
        status = "superseded" if known and key in self.session.superseded else status_of(details, entry)
        return Item(key, status, details, root, entry, is_live=True)

    def live_tool(self, key: str) -> Tool | None:
        as_stored = isinstance(self.subject, PublishedTool) and not self.subject.edited
        return None if as_stored else self.subject

    def tool(self, key: str) -> Tool:
        return self.subject

    def refresh(self) -> None:
        self.session.look_again(self.subject.name)
