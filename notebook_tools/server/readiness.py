"""A server's start-up checks: which tools cannot be called, do not load, or cannot be replicated."""

import asyncio
from collections.abc import Callable, Iterator

from notebook_tools.core.definition import READING
from notebook_tools.core.errors import ToolError
from notebook_tools.server.calls import Calls
from notebook_tools.server.served_tools import ServedTools, ToolListing, logger
from notebook_tools.tools.tool import Tool, collector_of
from notebook_tools.workers.parallelism import CORES

_LONGEST_PAUSE = 60  # seconds before another try at a tool that did not load


def never_callable(offer: ToolListing, *, knows_callers: bool, remedy: str) -> Iterator[str]:
    """A warning for each tool whose every call would fail. `remedy` says how to make the server identify callers."""
    for name, tool in offer.tools.items():
        reasons = [] if knows_callers or not offer.rules_for(tool) else [f"[access] limits who may call it: {remedy}"]
        for argument in tool.definition.spec.nonLlmKwargs:
            if argument.noDefaults:
                reasons.append(
                    f"nothing gives its hidden `{argument.name}`: publish it with a value, --env or --caller"
                )
            elif argument.caller and not knows_callers:
                reasons.append(f"its `{argument.name}` is whoever is calling: {remedy}")
            elif argument.env and not collector_of(tool).environment()(argument.env):
                reasons.append(f"it needs the {argument.preview()}: set that, or put it in .env")
        if reasons:
            yield f"{name} cannot be called here, since {'; and '.join(reasons)}."


async def warm_up(served: ServedTools, calls: Calls, on_failure: Callable[[], None]) -> list[str]:
    """Load every tool, trying again until all have loaded. Gives the names of those that keep state in memory."""
    stateful, logged, pause = dict[str, bool](), set[str](), 2
    slots = asyncio.Semaphore(CORES)

    async def load(tool: Tool) -> None:
        try:
            async with slots:
                stateful[tool.name] = await calls.warm_up(tool)
        except ToolError as error:
            if str(error) not in logged:
                logger.error("%s did not load, so /healthz is not ready. %s", tool.name, error)
            logged.add(str(error))

    async def not_loaded() -> list[Tool]:
        offer = await served.current()
        return [offer.tools[entry["name"]] for entry in offer.listed if entry["name"] not in stateful]

    await asyncio.gather(*map(load, await not_loaded()))
    while await not_loaded():
        on_failure()
        await asyncio.sleep(pause := min(pause * 2, _LONGEST_PAUSE))
        await asyncio.gather(*map(load, await not_loaded()))
    return sorted(name for name, keeps_state in stateful.items() if keeps_state)


def about_replicas(offer: ToolListing, stateful: list[str]) -> list[str]:
    """Sentences that say which tools are safe to serve from several replicas."""
    others = [tool for name, tool in offer.tools.items() if name not in stateful]
    writing = [tool.name for tool in others if tool.action not in READING]
    groups = {
        "Safe to replicate": [tool.name for tool in others if tool.action in READING],
        "Safe to replicate only if their calls may overlap, since turns are taken within one server": writing,
        "Not safe to replicate, since each server would keep its own state in memory": stateful,
    }
    return [f"{text}: {_shortened_list(names)}." for text, names in groups.items() if names]


def _shortened_list(names: list[str]) -> str:
    shown = ", ".join(names[:50])
    return f"{shown} and {len(names) - 50} more" if len(names) > 50 else shown
