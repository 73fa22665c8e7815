"""Passing a call's progress on to an MCP client, which gives up on a call that stays silent."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from notebook_tools.core.context import Progress, progress_listener

HEARTBEAT = 2.0
"""The seconds after which the latest report is repeated."""

_STEP = 1e-6  # MCP requires each report's progress to be greater than the last


@asynccontextmanager
async def reporting(send: Callable[[float, float | None, str | None], Awaitable[None]]) -> AsyncIterator[None]:
    """Pass the progress of the calls inside the block to `send`. All reports are sent before the block ends."""
    reports, loop = asyncio.Queue[Progress | None](), asyncio.get_running_loop()

    async def pass_on() -> None:
        report: Progress | None = Progress(0)
        done = -_STEP
        while True:
            with suppress(TimeoutError):
                report = await asyncio.wait_for(reports.get(), HEARTBEAT)
            if report is None:
                return
            await send(done := max(report.done, done + _STEP * max(1, done / 1e6)), report.total, report.message)

    listening = progress_listener.set(lambda report: loop.call_soon_threadsafe(reports.put_nowait, report))
    sender = asyncio.create_task(pass_on())
    try:
        yield
        loop.call_soon(reports.put_nowait, None)
        await asyncio.wait([sender])
    finally:
        sender.cancel()
        progress_listener.reset(listening)
