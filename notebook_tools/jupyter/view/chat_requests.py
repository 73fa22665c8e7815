"""The requests of a chat, and of keeping a case as a test."""

import json
from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.agents import Agent
from notebook_tools.agents.chat import Chat
from notebook_tools.agents.evaluation.kept import case_of_question, file_for, keep, masked_case
from notebook_tools.agents.live import live_agents
from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import MASK
from notebook_tools.jupyter import session
from notebook_tools.jupyter.view.requests import Data, Requests
from notebook_tools.packages.running import declared_agent
from notebook_tools.tools.tool import Tool

if TYPE_CHECKING:
    from notebook_tools.jupyter.view.chat_view import Chats, ChatView


class ChatRequests(Requests, ABC):
    """The requests of a view that can chat with a model.

    Attributes:
        hears_beside_cells: Whether the front end's messages arrive on their own thread, even while a cell runs.
    """

    OPS = (*Requests.OPS, "models", "chat", "chat_ask", "chat_clear", "chat_text", "case_of_chat", "keep_case")
    AT_ONCE = ("chat_stop", "chat_decide")
    """The requests that are answered at once, without waiting for the kernel's main thread."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.hears_beside_cells = False
        self.send_to_views: Any = lambda message: None
        self._servers = ExitStack()
        self._tools_of_case: list[Tool] = []

    @abstractmethod
    def tool(self, key: str) -> Tool: ...

    @cached_property
    def chats(self) -> "Chats":
        from notebook_tools.jupyter.view.chat_view import Chats

        return Chats(lambda message: self.send_to_views(message))

    def has_chat(self, key: str) -> bool:
        view = "chats" in vars(self) and self.chats.find({"tools": [key]})
        return bool(view and view.chat.questions)

    def _view(self, subject: Data) -> "ChatView":
        view = self.chats.find(subject) or self.chats.add(subject, Chat(self._agent(subject)))
        if "tools" in subject:
            view.chat.agent.tools = list(map(self.tool, subject["tools"]))  # a cell may have made one anew
        return view

    def _agent(self, subject: Data) -> Agent:
        if "tools" in subject:
            return Agent("chat", root=self.root)
        live = {agent.instance or agent.name: agent for agent in live_agents()}
        return live.get(subject["agent"]) or self._servers.enter_context(
            declared_agent(subject["agent"], None, self.root)
        )

    def models(self) -> Data:
        """The models that the chat can offer, the one to preselect, and advice if there is none."""
        from notebook_tools.agents.available import HOW_TO_GET_ONE, available_models, free_choice

        groups = available_models(self.root)
        return {"groups": groups, "first": free_choice(groups), "advice": "" if groups else HOW_TO_GET_ONE}

    def chat(self, subject: Data) -> Data:
        return self._view(subject).state()

    async def chat_ask(self, subject: Data, model: str, prompt: str, again: int | None) -> None:
        await self._view(subject).ask(model, prompt, again, hears_beside_cells=self.hears_beside_cells)

    def chat_stop(self, subject: Data) -> None:
        if view := self.chats.find(subject):
            view.stop()

    def chat_decide(self, subject: Data, answer: str) -> None:
        """Give the person's answer to a pending request for approval."""
        if view := self.chats.find(subject):
            view.decide(answer)

    def chat_clear(self, subject: Data) -> Data:
        (view := self._view(subject)).chat.questions.clear()
        return view.state()

    def chat_text(self, subject: Data) -> str:
        return self._view(subject).chat.transcript()

    def case_of_chat(self, subject: Data, index: int) -> Data:
        """Propose a test case from the chat's question at `index`."""
        chat = self._view(subject).chat
        return self._proposed(case_of_question(chat, chat.questions[index]), list(chat.agent.reachable().values()))

    def _proposed(self, row: Data, tools: list[Tool]) -> Data:
        """A case as it would be stored, with what the person should know before it is."""
        row, self._tools_of_case = masked_case(row, tools), tools
        published, live = session.published_in(self.root), session.start().described
        notes = [
            f"Publish `{each.name}`, or the test will not find it."
            for each in tools
            if each.name in live.keys() - published.keys()
        ]
        if MASK in json.dumps([row.get("input"), row.get("prompt")]):
            notes.append(f"A secret in it became {MASK}. Put another value there, or it may not give the same result.")
        if "tool" in row and tools[0].action not in ("read", "read_personal"):
            notes.append("Each run of the test calls the tool for real.")
        file = file_for(self.root, row).relative_to(self.root).as_posix()
        return {"text": json.dumps(row, indent=2, ensure_ascii=False), "file": file, "notes": notes}

    def keep_case(self, text: str) -> str:
        """Store a proposed case, which the person may have edited. Returns its file, relative to the project."""
        try:
            row = dict(json.loads(text))
        except (ValueError, TypeError) as error:
            raise ToolError(f"That is not a JSON object: {error}. Correct it.") from None
        return keep(self.root, masked_case(row, self._tools_of_case)).relative_to(self.root).as_posix()
