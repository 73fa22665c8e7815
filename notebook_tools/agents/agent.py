"""A model with tools."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from notebook_tools.agents import live
from notebook_tools.agents.agent_tools import AgentTools, Overrides
from notebook_tools.agents.chat import Chat
from notebook_tools.agents.choosing import model_for
from notebook_tools.agents.loop import UNNAMED, Loop
from notebook_tools.agents.models import name_of
from notebook_tools.agents.resolve import resolve
from notebook_tools.agents.run import Message, Run
from notebook_tools.agents.trace import Watcher
from notebook_tools.core.errors import ToolError
from notebook_tools.core.loops import at_once
from notebook_tools.core.policy import Governor, PolicyHooks, ToolFilter, expect
from notebook_tools.store.project import project_root
from notebook_tools.store.traces import TraceFile
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset

Earlier = Iterable[Message] | Run | None


class Agent:
    """Gives a model a request, runs the tools that it calls, and goes on until it answers.

    Args:
        name: Labels the agent's traces and standing approvals, and its entry in the gallery.
        model: `"provider:name"`, a pydantic-ai model or a `ScriptedModel`. By default, `NOTEBOOK_TOOLS_MODEL` names it.
        tools: Tools, toolsets and names. A name is looked up again for each run.
        mission: The model's standing instructions: its system prompt.
        nonLlmToolKwargs: `{tool name: {hidden argument: value}}`, for this agent's calls alone.
        tool_filter: Limits which of the tools the model is shown and may call.
        hooks: The policy to run under: another filter, an approval gate and the redaction of personal data.
        is_super: If true, the stock tools run code without scanning it first. The sandbox still applies.
        max_steps: The most turns that the model may take in one run.
        root: The project's folder. By default, it is found from the working directory.

    Attributes:
        last_run: The latest run, even if it failed or was interrupted.
        instance: A random id that tells an unnamed agent's runs from those of other unnamed agents; else empty.
    """

    def __init__(
        self,
        name: str = UNNAMED,
        model: Any = None,
        tools: Iterable[Tool | Toolset | str] | Tool | str = (),
        mission: str = "",
        nonLlmToolKwargs: Overrides | None = None,
        tool_filter: ToolFilter | None = None,
        hooks: PolicyHooks | None = None,
        is_super: bool = False,
        *,
        max_steps: int = 50,
        root: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not isinstance(mission, str | None):
            raise ToolError('An agent\'s name and mission are text: Agent(name="analyst", mission="...").')
        if type(max_steps) is not int or max_steps < 1:
            raise ToolError(f"max_steps must be a whole number from 1 up, not {max_steps!r}.")
        expect("is_super", is_super, bool)
        self.name, self.model, self.mission = name, model, mission or ""
        self.tools = [tools] if isinstance(tools, Tool | Toolset | str) else list(tools or ())
        self.nonLlmToolKwargs = nonLlmToolKwargs or {}
        self.tool_filter, self.hooks, self.is_super, self.max_steps = tool_filter, hooks, is_super, max_steps
        self.root = Path(root).resolve() if root else project_root()
        self.instance = os.urandom(6).hex() if name == UNNAMED else ""
        self.unstored_consents: set[str] = set()
        self.last_run: Run | None = None
        self.trace_file = TraceFile(self.root, name)
        self._reach: AgentTools | None = None
        self._state: object = None
        self.reach()
        live.register(self)

    async def run(self, prompt: str | None = None, messages: Earlier = None, *, live: bool | Watcher = True) -> Run:
        """Run until the model answers, or raise an `AgentError` that holds the run so far.

        Args:
            prompt: The request. Leave it out to resume `messages` where they stopped.
            messages: An earlier run, or its `messages`, to continue from.
            live: In a notebook, show the timeline as it grows. Pass a `Watcher` to receive the events instead.
        """
        return await Loop(self, model_for(self.model, self.root), messages, live, blocking=False).run(prompt)

    def run_sync(self, prompt: str | None = None, messages: Earlier = None, *, live: bool | Watcher = True) -> Run:
        """The blocking form of `run`, with the same arguments. It also works under a running event loop."""
        return at_once(Loop(self, model_for(self.model, self.root), messages, live, blocking=True).run(prompt))

    def chat(self) -> Chat:
        """Start a conversation with this agent. As the last line of a cell, it shows a chat widget."""
        return Chat(self)

    @property
    def model_name(self) -> str:
        """The name of the model; empty if none is chosen."""
        return name_of(self.model, self.root)

    def reachable(self) -> dict[str, Tool]:
        """The tools that the model is shown and may call, by name."""
        return dict(self.reach().permitted)

    def reach(self) -> AgentTools:
        """The agent's current tools, with names resolved and filters applied. Cached until a tool or filter changes."""
        rules = self.tool_filter, getattr(self.hooks, "tool_filter", None)
        filters = rules != (None, None) and repr(rules)  # as text, since a filter can be edited in place
        reach = self._reach
        # A quick check, which only a list of plain tools can pass. Names and toolsets are resolved each time.
        if reach is None or self._state != (live.revision, filters, self.tools):
            state = (live.revision, filters, self._flattened())
            if reach is None or self._state != state:
                reach = AgentTools(state[2], Governor(self.hooks, self.tool_filter))
                self._reach, self._state = reach, state
        if self.nonLlmToolKwargs:
            reach.check(self.nonLlmToolKwargs)
        return reach

    def _flattened(self) -> list[Tool]:
        names = [item for item in self.tools if isinstance(item, str)]
        found = dict(zip(names, resolve(names, self.root), strict=True)) if names else {}
        tools: list[Tool] = []
        for item in self.tools:
            tools += item if isinstance(item, Toolset) else [found[item] if isinstance(item, str) else item]
        return tools

    def __repr__(self) -> str:
        return f"<Agent {self.name} ({self.model_name or 'no model'}), {len(self.reachable())} tools>"
