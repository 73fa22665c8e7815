"""Running code to its end on the caller's thread, whether or not an event loop is running there.

A notebook's cells run inside the kernel's loop. That loop cannot advance while a cell is in synchronous code, so it
is safe to set it aside for that long. The code then sees what it would see in a script, and objects that are bound
to their thread, such as `sqlite3` connections, keep working. That takes asyncio's private calls, which are all here.
"""

import contextvars
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


def running_loop() -> "asyncio.AbstractEventLoop | None":
    """The event loop that this thread is inside, if any. Does not import asyncio, which is slow to load."""
    get_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return None if get_loop is None else get_loop()


def outside_loop(function: Callable[..., T], *args: Any) -> T:
    """Call a function that may start an event loop of its own. asyncio has no public way to set one aside."""
    __tracebackhide__ = True
    loop = running_loop()
    if loop is None:
        return function(*args)
    asyncio = sys.modules["asyncio"]
    task = asyncio.current_task(loop)
    if task is not None:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        return function(*args)
    finally:
        asyncio._set_running_loop(loop)
        if task is not None:
            asyncio._enter_task(loop, task)


class _Runners:
    """A thread's idle loops. They outlive a call, so that a client opened in one call works in the next."""

    def __init__(self) -> None:
        self.idle: list[asyncio.Runner] = []
        weakref.finalize(self, _close, self.idle)


def _close(runners: "list[asyncio.Runner]") -> None:
    for runner in runners:
        with suppress(RuntimeError):
            runner.get_loop().close()


_local = threading.local()


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end on this thread. An interrupt cancels it."""
    import asyncio

    __tracebackhide__ = True
    if not hasattr(_local, "runners"):
        _local.runners = _Runners()
    idle: list[asyncio.Runner] = _local.runners.idle
    runner = idle.pop() if idle else asyncio.Runner(loop_factory=asyncio.new_event_loop)
    try:
        return outside_loop(partial(runner.run, coroutine, context=contextvars.copy_context()))
    except KeyboardInterrupt:  # the runner has cancelled it already, unless SIGINT has a handler of its own
        for task in (task for task in asyncio.all_tasks(runner.get_loop()) if task.get_coro() is coroutine):
            task.cancel()
            outside_loop(runner.run, asyncio.wait([task]))
        raise
    finally:
        idle.append(runner)


def idle_loop() -> "asyncio.AbstractEventLoop | None":
    """The loop on which `run_sync` has run this thread's coroutines, if it has run any."""
    idle = _local.runners.idle if hasattr(_local, "runners") else ()
    return idle[-1].get_loop() if idle else None


def on_a_loop(function: Callable[..., T], *args: Any) -> T:
    """Call a sync function that uses the running event loop, as it could in a cell."""
    __tracebackhide__ = True

    async def call() -> T:
        __tracebackhide__ = True
        return function(*args)

    return run_sync(call()) if running_loop() is None else function(*args)


def at_once(coroutine: Coroutine[Any, Any, T]) -> T:
    """The value of a coroutine that never suspends. It needs no loop, so sync and async callers can share its code.

    This is not for speed. A helper thread would take a sync tool away from its sqlite3 connection, and `asyncio.Runner`
    turns Ctrl-C into a cancellation, which sync code, such as a question at the terminal, never sees.
    """
    __tracebackhide__ = True
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError(f"{coroutine} suspended outside an event loop")


def finish(function: Callable[[], Any]) -> Any:
    """Call a sync or async function without arguments, and give its value."""
    __tracebackhide__ = True
    value = outside_loop(function)
    return run_sync(value) if isinstance(value, CoroutineType) else value


async def collect(items: AsyncIterator[T], most: int) -> list[T]:
    """The first `most` items of an async generator."""
    collected = []
    async for item in items:
        collected.append(item)
        if len(collected) == most:
            break
    return collected
