"""The order in which the calls of one model turn run. Agents and `arespond` both follow it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from notebook_tools.core.definition import READING, Definition
from notebook_tools.core.errors import ToolError
from notebook_tools.core.policy import Admitted

Call = TypeVar("Call")


async def run_in_order(
    calls: Sequence[tuple[Call, Definition | None]],
    admit: Callable[[Call], Awaitable[Admitted | None]],
    run_alone: Callable[[Call, Admitted], Awaitable[None]],
    run_together: Callable[[list[tuple[Call, Admitted]]], Awaitable[None]],
) -> None:
    """Admit the calls one at a time, and run together those that can overlap.

    A call that is declared to change something runs alone and in its place, since later calls may depend on it.

    Args:
        calls: Each call, with the definition of its tool if there is such a tool.
        admit: Applies the policy and seeks approval. It gives None for a call that it has refused.
    """
    waiting: list[tuple[Call, Admitted]] = []
    for call, definition in calls:
        is_alone = len(calls) == 1 or (definition is not None and definition.spec.action not in (None, *READING))
        if is_alone and waiting:
            await run_together(waiting)
            waiting = []
        if (admitted := await admit(call)) is None:
            continue
        if is_alone or not can_overlap(admitted):
            await run_alone(call, admitted)
        else:
            waiting.append((call, admitted))
    if waiting:
        await run_together(waiting)


def can_overlap(call: Admitted) -> bool:
    """Whether a call leaves the caller's thread free: its tool is async, or has a timeout and so a thread of its own.

    Any other stays on the caller's thread, where its `sqlite3` connection works.
    """
    try:
        return call.tool.call_path.is_async or call.tool.definition.spec.timeout is not None
    except ToolError:  # the tool cannot be loaded, which its call will report
        return False
