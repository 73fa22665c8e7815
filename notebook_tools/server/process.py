"""Running a server of published tools as its own process: the event loop, and shutdown."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from notebook_tools.core.extras import require
from notebook_tools.server.calls import Calls, Executor
from notebook_tools.workers.loop import in_background, use_running_loop


def executor_for(tool: Any) -> Executor:
    """An executor that runs a tool in workers. The import is deferred so that tools are listed sooner."""
    from notebook_tools.workers.served import InWorkers

    return InWorkers(tool)


def run(serve: Callable[[], Coroutine[Any, Any, None]], calls: Calls, *, drains: bool = False) -> None:
    """Run `serve` until it returns or a signal arrives. Either way, writes finish and workers flush their files.

    A server that `drains` handles SIGTERM itself.
    """
    with asyncio.Runner(
        loop_factory=None if sys.platform == "win32" else require("uvloop", "mcp").new_event_loop
    ) as runner:
        runner.run(_run(serve, calls, drains))


async def _run(serve: Callable[[], Coroutine[Any, Any, None]], calls: Calls, drains: bool) -> None:
    use_running_loop()
    if not drains and sys.platform != "win32":  # a stdio client sends this soon after it has closed our input
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: in_background(_terminate(calls)))
    try:
        await serve()
    finally:
        await _close(calls)


async def _close(calls: Calls) -> None:
    from notebook_tools.workers.pool import close_all

    await calls.close()
    await close_all()


async def _terminate(calls: Calls) -> None:
    await _close(calls)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
