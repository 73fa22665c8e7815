"""`Toolset.respond`: run the calls in a provider's reply, and give the messages to send back."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from notebook_tools.core.policy import Admitted, Governor, PolicyHooks, keeps_its_place
from notebook_tools.core.results import ToolResult
from notebook_tools.interop.replies import Json, RequestedCall, RequestedCalls, read_reply
from notebook_tools.tools.toolset import Toolset, hidden_by, no_such_tool

Injected = Mapping[str, Any] | None


def respond(tools: Toolset, reply: Any, hooks: PolicyHooks | None, injected: Injected) -> list[Json]:
    """The calls run one after another."""
    turn, governor = read_reply(reply), Governor(hooks, beside=tools)
    tools.check_injected(injected)

    def run(call: RequestedCall) -> ToolResult:
        if refusal := _refusal(tools, turn, call, governor):
            return refusal
        tool = tools[call.name]
        return governor.invoke(tool, call.arguments, hidden_by(tool, injected))

    return turn.write([(call, run(call)) for call in turn.calls]) if turn.calls else []


async def arespond(tools: Toolset, reply: Any, hooks: PolicyHooks | None, injected: Injected) -> list[Json]:
    """Approvals are sought one at a time. Async tools run side by side, but for those that keep their place."""
    import asyncio

    turn, governor = read_reply(reply), Governor(hooks, beside=tools)
    tools.check_injected(injected)

    async def admit(call: RequestedCall) -> Admitted | ToolResult:
        if refusal := _refusal(tools, turn, call, governor):
            return refusal
        tool = tools[call.name]
        return await governor.admit(tool, call.arguments, hidden_by(tool, injected))

    async def run(admitted: Admitted | ToolResult) -> ToolResult:
        return admitted if isinstance(admitted, ToolResult) else await admitted.ainvoke()

    results: list[ToolResult] = []
    for alone, calls in groupby(turn.calls, lambda c: c.name in tools and keeps_its_place(tools[c.name].definition)):
        if alone:
            results += [await run(await admit(call)) for call in calls]
        else:
            results += await asyncio.gather(*map(run, [await admit(call) for call in calls]))
    return turn.write(list(zip(turn.calls, results, strict=True))) if turn.calls else []


def _refusal(tools: Toolset, turn: RequestedCalls, call: RequestedCall, governor: Governor) -> ToolResult | None:
    """Providers want an answer to every call, even to those of a reply that runs nothing."""
    if turn.cut_by:
        message = f"The reply was cut off ({turn.cut_by}), so none of its calls ran. Make fewer or shorter calls."
        return ToolResult.failed("INVALID_ARGUMENTS", message)
    if call.other_set:
        return ToolResult.failed("UNKNOWN_TOOL", f"There is no tool {call.name!r} in {call.other_set!r} here.")
    if call.name not in tools:
        permitted = {tool.name: tool for tool in tools if governor.permits(tool)}
        return ToolResult.failed("UNKNOWN_TOOL", no_such_tool(call.name, permitted))
    return None
