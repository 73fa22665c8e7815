"""`Toolset.respond`: run the calls in a provider's reply, and give the messages to send back."""

from collections.abc import Mapping
from itertools import starmap
from typing import Any

from notebook_tools.core.policy import Admitted, Governor, PolicyHooks
from notebook_tools.core.results import ToolResult
from notebook_tools.core.scheduling import run_in_order
from notebook_tools.interop.replies import Json, RequestedCall, RequestedCalls, read_reply
from notebook_tools.tools.toolset import Toolset, hidden_by, no_such_tool

Injected = Mapping[str, Any] | None


def respond(tools: Toolset, reply: Any, hooks: PolicyHooks | None, injected: Injected) -> list[Json]:
    """Run the reply's calls one after another."""
    turn, governor = read_reply(reply), Governor(hooks, beside=tools)
    tools.check_injected(injected)

    def run(call: RequestedCall) -> ToolResult:
        if refusal := _refusal(tools, turn, call, governor):
            return refusal
        tool = tools[call.name]
        return governor.invoke(tool, call.arguments, hidden_by(tool, injected))

    return turn.write([(call, run(call)) for call in turn.calls]) if turn.calls else []


async def arespond(tools: Toolset, reply: Any, hooks: PolicyHooks | None, injected: Injected) -> list[Json]:
    """Run the reply's calls as an agent does: async ones side by side, and declared writes alone."""
    import asyncio

    turn, governor = read_reply(reply), Governor(hooks, beside=tools)
    tools.check_injected(injected)

    results: dict[int, ToolResult] = {}

    async def admit(number: int) -> Admitted | None:
        call = turn.calls[number]
        refusal = _refusal(tools, turn, call, governor)
        outcome = refusal or await governor.admit(tool := tools[call.name], call.arguments, hidden_by(tool, injected))
        if isinstance(outcome, ToolResult):
            results[number] = outcome
            return None
        return outcome

    async def run(number: int, admitted: Admitted) -> None:
        results[number] = await admitted.ainvoke()

    async def run_together(calls: list[tuple[int, Admitted]]) -> None:
        await asyncio.gather(*starmap(run, calls))

    definitions = [tools[call.name].definition if call.name in tools else None for call in turn.calls]
    await run_in_order(list(enumerate(definitions)), admit, run, run_together)
    return turn.write([(call, results[number]) for number, call in enumerate(turn.calls)]) if turn.calls else []


def _refusal(tools: Toolset, turn: RequestedCalls, call: RequestedCall, governor: Governor) -> ToolResult | None:
    """The result of a call that cannot run. Providers want an answer to every call, even in a reply that was cut."""
    if turn.cut_by:
        message = f"The reply was cut off ({turn.cut_by}), so none of its calls ran. Make fewer or shorter calls."
        return ToolResult.failed("INVALID_ARGUMENTS", message)
    if call.other_set:
        return ToolResult.failed("UNKNOWN_TOOL", f"There is no tool {call.name!r} in {call.other_set!r} here.")
    if call.name not in tools:
        permitted = {tool.name: tool for tool in tools if governor.permits(tool)}
        return ToolResult.failed("UNKNOWN_TOOL", no_such_tool(call.name, permitted))
    return None
