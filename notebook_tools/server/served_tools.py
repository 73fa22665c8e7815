"""The tools that a server offers, kept up to date with where they come from."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from notebook_tools.core.errors import ToolError
from notebook_tools.core.identity import current_identity, values_of
from notebook_tools.core.policy import is_named
from notebook_tools.core.threads import in_thread
from notebook_tools.interop.mcp.listing import listing
from notebook_tools.store.manifest import Rule
from notebook_tools.tools.tool import Tool

logger = logging.getLogger("notebook_tools.mcp")


class Source(Protocol):
    """Where a server's tools come from. An optional `access` attribute has the rules for the latest `tools()`."""

    def stamp(self) -> object:
        """A value that is cheap to get, and changes whenever the tools may have."""

    def tools(self) -> Iterable[Tool]:
        """The current tools. An unchanged tool is the same object as before."""


@dataclass(frozen=True)
class ToolListing:
    """A snapshot of a server's tools. A broken tool is not `listed`, and a call to it says why.

    A tool that `access` keeps from the current caller does not exist for them.
    """

    tools: Mapping[str, Tool] = field(default_factory=dict)
    listed: list[dict[str, Any]] = field(default_factory=list)
    access: Mapping[str, Rule] = field(default_factory=dict)

    def rules_for(self, tool: Tool) -> list[Rule]:
        """The access rules that apply to a tool. A caller must satisfy all of them."""
        return [rule for pattern, rule in self.access.items() if is_named(tool, [pattern])]

    def find(self, name: str) -> Tool | None:
        """The tool with this name, or None if there is none or the current caller may not use it."""
        tool, claims = self.tools.get(name), current_identity()
        needs = [need for rule in self.rules_for(tool) for need in rule.items()] if tool and self.access else []
        return None if any(set(values).isdisjoint(values_of(claims, claim)) for claim, values in needs) else tool

    def permitted(self) -> Mapping[str, Tool]:
        return {name: tool for name, tool in self.tools.items() if self.find(name)} if self.access else self.tools

    def listed_for_caller(self) -> list[dict[str, Any]]:
        return [entry for entry in self.listed if self.find(entry["name"])] if self.access else self.listed


class ServedTools:
    """Holds the current offer. If the source cannot be read, the last good offer stays."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stamp = source.stamp()
        self._reading = asyncio.Lock()
        self.offer = self._read()
        self.listeners: list[Callable[[ToolListing], object]] = []
        """Callbacks that are given the previous offer each time the source is read again."""

    async def current(self) -> ToolListing:
        """The offer, read again first if the source has changed."""
        if self._source.stamp() != self._stamp:
            await asyncio.shield(self._reload())
        return self.offer

    async def _reload(self) -> None:
        async with self._reading:
            stamp, earlier = self._source.stamp(), self.offer
            if stamp == self._stamp:
                return
            try:
                self.offer = await in_thread(self._read)
            except (ToolError, OSError) as error:
                logger.warning("Still serving the tools as they were. %s", error)
            self._stamp = stamp
            for listener in self.listeners:
                listener(earlier)

    def _read(self) -> ToolListing:
        tools = {tool.name: tool for tool in self._source.tools()}
        listed = [entry for tool in tools.values() if (entry := _list_entry(tool))]
        return ToolListing(tools, listed, getattr(self._source, "access", {}))


def _list_entry(tool: Tool) -> dict[str, Any] | None:
    """A tool's entry in `tools/list`, or None if it is malformed, as a schema edited by hand can be.

    A client drops the whole list if one entry is malformed.
    """
    try:
        entry = listing(tool.definition.offered())
        if all(_is_object_schema(entry[key]) for key in ("inputSchema", "outputSchema") if key in entry):
            return entry
    except ToolError as error:
        logger.warning("Not listed: %s", error)
        return None
    except (AttributeError, LookupError, TypeError):
        pass
    logger.warning("Not listed: the schemas of %r are malformed. Publish it again.", tool.name)
    return None


def _is_object_schema(schema: dict[str, Any]) -> bool:
    required = schema.get("required", [])
    return (
        schema.get("type") == "object"
        and all(isinstance(part, dict) for part in schema.get("properties", {}).values())
        and isinstance(required, list)
        and all(isinstance(name, str) for name in required)
    )
