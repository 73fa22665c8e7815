"""A model's calls that timed out and are still running. No call that may change something starts before they end."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from notebook_tools.core.errors import Refusal

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

    from notebook_tools.core.call import CallPath
    from notebook_tools.core.policy import Governed

PATIENCE = 60.0
"""The seconds that such a call is waited for."""

still_running: "dict[Future[Any] | asyncio.Future[Any], TimedCall]" = {}


@dataclass(frozen=True)
class TimedCall:
    """A call that has a timeout, and is not declared reading.

    Attributes:
        is_write: It is declared to change something, so not even an async one is cancelled.
    """

    tool: "Governed"
    path: "CallPath"
    is_write: bool

    def leave_running(self, work: "Future[Any] | asyncio.Future[Any]") -> None:
        """Note that the caller has stopped waiting for `work`, which runs on."""
        still_running[work] = self
        work.add_done_callback(still_running.pop)


def unfinished(tools: Collection[Any]) -> list[TimedCall]:
    """These tools' calls that timed out and still run. Calls from before a tool's cell ran again are left out."""
    calls = list(still_running.values())
    return [call for call in calls if any(call.tool is tool for tool in tools) and call.tool.call_path is call.path]


async def wait_for_unfinished(tools: Collection[Any], *, blocking: bool, writes_only: bool = False) -> None:
    """Wait until no timed-out call of these tools is running. After `PATIENCE` seconds, raise `BUSY`."""
    import asyncio

    deadline = time.monotonic() + PATIENCE
    while calls := [call for call in unfinished(tools) if call.is_write or not writes_only]:
        if time.monotonic() > deadline:
            name = calls[0].path.definition.name
            raise Refusal("BUSY", f"An earlier call of {name!r} timed out and is still running. This one did not run.")
        if blocking:
            time.sleep(0.01)
        else:
            await asyncio.sleep(0.01)
