"""Tools by name."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from notebook_tools import delegates
from notebook_tools.core.arguments import Arguments
from notebook_tools.core.errors import DefinitionError, ToolError, UnknownToolError, did_you_mean
from notebook_tools.core.results import ToolResult
from notebook_tools.tools.method import C3Method, public_methods
from notebook_tools.tools.tool import Tool

if TYPE_CHECKING:
    from notebook_tools.core.policy import PolicyHooks
    from notebook_tools.interop.mcp.client import McpToolset
    from notebook_tools.server.live import LiveServer

_MAX_LISTED = 30


class McpOptions(TypedDict, total=False):
    """The keywords of `Toolset.from_mcp`."""

    env: Mapping[str, str] | None
    """Variables for a command. Of this process's own, it gets only `PATH`, `HOME` and the like."""
    cwd: str | os.PathLike[str] | None
    """The folder in which to start a command."""
    token: str | None
    """A bearer token for a URL. Without one, a server that wants OAuth has you sign in with a browser."""
    headers: Mapping[str, str] | None
    """More headers for a URL."""
    prefix: str
    """Goes before each tool's name, to keep two servers' tools apart."""
    connect_timeout: float
    """The seconds that connecting may take, and then listing."""
    call_timeout: float
    """The seconds that a call may take, unless its tool is given a longer `timeout`."""


class ServeOptions(TypedDict, total=False):
    """The keywords of `Toolset.serve`."""

    host: str
    """The address to listen on. By default, only this machine can connect."""
    port: int
    """By default, any free port."""
    token: str | None
    """By default, a new random token."""
    origins: Sequence[str]
    """Web origins that may call, beside this machine's own."""
    injected: Mapping[str, Any] | None
    """Values for hidden arguments."""


class Toolset:
    """A set of tools with distinct names. Iterating gives the tools, in order."""

    def __init__(self, tools: "Iterable[Tool | Toolset]" = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for item in [tools] if isinstance(tools, Tool) else tools:
            for tool in item if isinstance(item, Toolset) else [item]:
                if not isinstance(tool, Tool):
                    advice = "Make an instance of it." if isinstance(tool, type) else "Put a function under @tool."
                    kind = "class" if isinstance(tool, type) else type(tool).__name__
                    raise DefinitionError(f"A Toolset holds tools, and a {kind} is not one. {advice}")
                if self._tools.setdefault(tool.name, tool) is not tool:
                    raise DefinitionError(f"Two tools are named {tool.name!r}. Rename one, or leave it out.")

    @staticmethod
    def from_object(obj: Any) -> "Toolset":
        """A tool for each public method of `obj`. They share its state."""
        names = public_methods(obj)
        if not names:
            raise DefinitionError("That has no public methods to make tools of. If it is a class, pass an instance.")
        return Toolset(C3Method.createFromObjAndMethodName(obj, name) for name in names)

    @staticmethod
    def from_mcp(server: str | Sequence[str | os.PathLike[str]], **options: Unpack[McpOptions]) -> "McpToolset":
        """The tools of an MCP server. `close()` disconnects, as does the end of a `with` block.

        Args:
            server: An HTTP URL, or the command that starts the server: a list of words, or a line to split into them.
            **options: Those of `McpOptions`.
        """
        return delegates.from_mcp(server, **options)

    def __getitem__(self, name: str) -> Tool:
        if name not in self._tools:
            raise UnknownToolError(no_such_tool(name, self._tools))
        return self._tools[name]

    def __contains__(self, item: object) -> bool:
        return self._tools.get(item.name) is item if isinstance(item, Tool) else item in self._tools

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)}: {_listed(self._tools)}>"

    def invoke(self, name: str, arguments: Arguments = None, injected: Mapping[str, Any] | None = None) -> ToolResult:
        """Invoke a tool by name. Of `injected`, it takes what is not meant for the other tools here."""
        tool = self._tools.get(name)
        if tool is None:
            return self._unknown(name)
        return tool.invoke(arguments, injected and self._meant_for(tool, injected))

    async def ainvoke(
        self, name: str, arguments: Arguments = None, injected: Mapping[str, Any] | None = None
    ) -> ToolResult:
        """As `invoke`."""
        tool = self._tools.get(name)
        if tool is None:
            return self._unknown(name)
        return await tool.ainvoke(arguments, injected and self._meant_for(tool, injected))

    def _unknown(self, name: str) -> ToolResult:
        return ToolResult.failed("UNKNOWN_TOOL", no_such_tool(name, self._tools))

    def _meant_for(self, tool: Tool, injected: Mapping[str, Any]) -> Mapping[str, Any]:
        """The injected values for this tool. One that no tool hides is passed on, so that the tool reports it."""
        return {
            name: value
            for name, value in injected.items()
            if _hides(tool, name) or not any(_hides(other, name) for other in self)
        }

    def check_injected(self, injected: Mapping[str, Any] | None) -> None:
        """Refuse values that no tool here would take, before a model is involved."""
        for name in injected or ():
            if not any(_hides(tool, name) for tool in self):
                hidden = {argument.name for tool in self for argument in tool.definition.spec.nonLlmKwargs}
                raise ToolError(
                    f"{name!r} was injected, but no tool here hides it.{did_you_mean(name, hidden)} "
                    f"Hide it first, with InjectedArg(name={name!r}, noDefaults=True)."
                )

    def export(
        self,
        target: str,
        strict: bool = False,
        *,
        injected: Mapping[str, Any] | None = None,
        hooks: "PolicyHooks | None" = None,
    ) -> list[Any]:
        """The list that a provider's API or a framework takes as its tools.

        Providers: openai, openai-responses, anthropic, gemini, bedrock, ollama, mcp. Frameworks: langchain,
        pydantic-ai, openai-agents; `injected` is for their calls. Tools that `hooks` filter out are left out.
        """
        return delegates.export_tools(self, target, strict, injected, hooks)

    def respond(
        self, reply: Any, hooks: "PolicyHooks | None" = None, *, injected: Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """Run the calls in a provider's reply, and give the messages that answer them; none if it has no calls.

        A reply that was cut off runs nothing. A sensitive call asks the gate of `hooks`, or else the person.
        """
        return delegates.respond(self, reply, hooks, injected)

    async def arespond(
        self, reply: Any, hooks: "PolicyHooks | None" = None, *, injected: Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """As `respond`. Async tools run side by side."""
        return await delegates.arespond(self, reply, hooks, injected)

    def serve(self, **options: Unpack[ServeOptions]) -> "LiveServer":
        """Serve the live tools over MCP, on loopback and behind a new token. Returns at once; `stop()` ends it.

        Args:
            **options: Those of `ServeOptions`.
        """
        return delegates.serve(self, **options)

    def publish(
        self,
        registry: str | os.PathLike[str] | None = None,
        replace: bool = False,
        *,
        freeze: Iterable[str] | None = None,
        recompute: Iterable[str] | None = None,
        verify: bool = True,
    ) -> Self:
        """Publish all the tools in one write, or none of them. The options are those of `Tool.publish`."""
        delegates.publish(list(self), registry, replace, freeze=freeze, recompute=recompute, verify=verify)
        return self


def no_such_tool(name: object, known: Mapping[str, object]) -> str:
    """Say that there is no tool of this name, and which there are."""
    shown = str(name)[:80]
    return f"There is no tool {shown!r}.{did_you_mean(shown, known)} The tools are: {_listed(known)}."


def hidden_by(tool: Tool, injected: Mapping[str, Any] | None) -> dict[str, Any]:
    """The values in `injected` whose names this tool hides."""
    return {name: value for name, value in injected.items() if _hides(tool, name)} if injected else {}


def _listed(names: Mapping[str, object]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(list(names)[:_MAX_LISTED]) + more or "none"


def _hides(tool: Tool, name: str) -> bool:
    return any(argument.name == name for argument in tool.definition.spec.nonLlmKwargs)
