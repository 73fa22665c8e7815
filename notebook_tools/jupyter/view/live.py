"""The requests that only a kernel can answer: trying, editing and publishing live tools."""

from collections.abc import Collection, Hashable
from pathlib import Path

from IPython.utils.capture import capture_output

from notebook_tools.core.errors import ToolError
from notebook_tools.core.moments import running_shell
from notebook_tools.jupyter import session
from notebook_tools.jupyter.cells import run_tool_cell
from notebook_tools.jupyter.view import agents, injecting, snippets
from notebook_tools.jupyter.view.requests import Data, Requests
from notebook_tools.jupyter.view.sheets import sheet_of, sheet_of_entry
from notebook_tools.jupyter.view.shelf import Item, Shelf, stock
from notebook_tools.jupyter.view.trying import try_tool
from notebook_tools.publishing.publish import publish
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.store.project import project_root
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool
from notebook_tools.workers.installed import InstalledTool, find_installed


class LiveRequests(Requests):
    """Answers a gallery in a kernel."""

    OPS = (*Requests.OPS, "refresh", "invoke", "inject", "reveal", "publish")

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.session = session.start()
        self._loaded: dict[str, PublishedTool] = {}

    @property
    def shelf(self) -> Shelf:
        return Shelf(self.root, self.session.sheets if self.root == project_root() else {})

    def live_tool(self, key: str) -> Tool | None:
        return catalogue.find(key) if key in self.shelf.live else None

    def tool(self, key: str) -> Tool:
        """The tool to call. A stored one is kept, so that its set-up runs once."""
        item = self.item(key)
        if tool := self.live_tool(key):
            return tool
        if item.status == "stock":
            return stock()[key]
        if item.published is None or item.status == "changed":
            place = f" in {item.sheet.notebook}" if item.sheet.notebook else ""
            raise ToolError(f"{key!r} is a draft of another kernel. Run its cell{place}, and publish it.")
        if key not in self._loaded or self._loaded[key].entry != item.published:
            installed = find_installed(key) if item.status == "installed" else None
            self._loaded[key] = installed or PublishedTool(item.published, item.root)
        return self._loaded[key]

    def adopt(self, key: str) -> Tool:
        """As `tool`, but another kernel's draft is made here first, by running its stored cell."""
        item, shell = self.item(key), running_shell()
        is_stored = item.status in ("draft", "changed") and not self.live_tool(key)
        if not (is_stored and shell and item.sheet.recipe) or item.sheet.masked:
            return self.tool(key)
        cell = snippets.for_editing(item)
        if cell.startswith("%%tool"):
            return run_tool_cell(shell, *cell.removeprefix("%%tool").split("\n", 1))
        shell.ex(cell)
        return catalogue.drafts()[key]

    def version(self) -> Hashable:
        return super().version(), self.session.revision, tuple(map(id, agents.live_agents()))

    def gallery(self) -> Data:
        data = super().gallery()
        return {**data, "problems": [*data["problems"], *filter(None, [self.session.problem])]}

    def card(self, key: str) -> Data:
        card = super().card(key)
        blocked = any(parameter["required"] for parameter in card["unoffered"])
        return {**card, "runnable": not blocked and (card["live"] or not card["discardable"])}

    def agents(self) -> Data:
        return agents.agents_of(self.root, agents.live_agents())

    def refresh(self) -> None:
        self.session.sync()

    def invoke(self, key: str, arguments: str, approved: Collection[str] = ()) -> Data:
        return try_tool(self.tool(key), arguments, approved)

    def inject(self, key: str, name: str, kind: str, text: str) -> str:
        code = injecting.inject(self.tool(key), name, kind, text, session.notebook_namespace())
        self.session.sync()
        return code

    def reveal(self, key: str, name: str) -> str:
        code = injecting.reveal(self.tool(key), name, session.notebook_namespace())
        self.session.sync()
        return code

    def publish(self, key: str, replace: bool) -> str:
        """Publish, and give the report that a cell would have shown."""
        with capture_output():
            report = publish([self.tool(key)], replace=replace)
        self.session.sync()
        return report

    def discard(self, key: str) -> None:
        if self.live_tool(key):
            catalogue.discard(key)
        super().discard(key)
        self.session.sync()


class CardRequests(LiveRequests):
    """Answers the card of one tool, which need not be in the project at all."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(project_root())
        self.subject = tool

    def item(self, key: str) -> Item:
        tool, root = self.subject, project_root()
        if isinstance(tool, PublishedTool) and not tool.edited:
            status = "installed" if isinstance(tool, InstalledTool) else "published"
            return Item(key, status, sheet_of_entry(tool.entry, tool.root), tool.root, tool.entry)
        if type(tool).__module__.startswith("notebook_tools.builtin."):
            return Item(key, "stock", sheet_of(tool, root), root)
        known = self.session.sheets.get(key) if tool is catalogue.find(key) else None
        return Item.of_draft(known or session.describe(tool, root), root, session.published_in(root).get(key))

    def live_tool(self, key: str) -> Tool | None:
        as_stored = isinstance(self.subject, PublishedTool) and not self.subject.edited
        return None if as_stored else self.subject

    def tool(self, key: str) -> Tool:
        return self.subject

    def refresh(self) -> None:
        self.session.look_again(self.subject.name)
