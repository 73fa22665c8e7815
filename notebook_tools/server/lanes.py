"""Where a served call runs. Never on the protocol's own loop, so no tool can hold up the server.

A sync tool takes a pooled thread. Async tools share one loop, as the clients and locks that they share require. A
tool that uses `sqlite3` stays on one thread, as its connection requires.
"""

import asyncio
import inspect
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from notebook_tools.core.threads import Job
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.server.published import code_key
from notebook_tools.tools.tool import Tool

T = TypeVar("T")


class Stalled(Exception):
    """A loop did not get to a call in time. The call has not started, and will not."""


async def on_thread(function: Callable[[], T]) -> T:
    """Run on a pooled thread. Cancelling interrupts it, as a notebook's stop button would."""
    job = Job(function)
    try:
        return await asyncio.wrap_future(job.future)
    except asyncio.CancelledError:
        job.interrupt()
        raise


async def on_loop(loop: asyncio.AbstractEventLoop, start: Callable[[], Awaitable[T]], patience: float | None) -> T:
    """Run on another thread's loop, unless that is too busy to begin within `patience` seconds."""
    begun: Future[None] = Future()

    async def run() -> T:
        if not begun.set_running_or_notify_cancel():
            raise asyncio.CancelledError
        return await start()

    outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), loop))
    try:
        await asyncio.wait([outcome], timeout=patience)
        if begun.cancel():
            raise Stalled
        return await outcome
    finally:
        begun.cancel()
        outcome.cancel()


class Loops:
    """Loops on threads of their own, each started when its key is first asked for."""

    def __init__(self) -> None:
        self._loops: dict[object, asyncio.AbstractEventLoop] = {}

    def __getitem__(self, key: object) -> asyncio.AbstractEventLoop:
        if key not in self._loops:
            self._loops[key] = loop = asyncio.new_event_loop()
            threading.Thread(target=_run_forever, args=(loop,), name="notebook-tools-mcp-tools", daemon=True).start()
        return self._loops[key]

    def close(self) -> None:
        """Stop them all, and cancel what still runs on them."""
        for loop in self._loops.values():
            loop.call_soon_threadsafe(loop.stop)
        self._loops.clear()


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        asyncio.set_event_loop(loop)
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that a tool started; other tools go on
                loop.run_forever()
                return


def sqlite_home(tool: Tool) -> object:
    """For a published tool whose code may keep a connection, a key that it shares with the tools of that code."""
    if not isinstance(tool, PublishedTool) or tool.entry.runtime:
        return None
    code, module = tool.entry.source or "", tool.entry.module
    if module:
        with suppress(OSError):
            code = (tool.root / module).read_text(encoding="utf-8", errors="replace")
    return code_key(tool) if "sqlite3" in code else None


def holds_sqlite(tool: Tool, injected: Any) -> bool:
    """Whether a live tool has a connection that this thread may not use, or set-up code that opens one."""
    sqlite3 = sys.modules.get("sqlite3")
    if sqlite3 is None or isinstance(tool, PublishedTool):
        return False
    makers = [tool.origin.init, *(argument.factory for argument in tool.nonLlmKwargs)]
    if any(value is sqlite3 or value is sqlite3.connect for maker in makers for value in _named_by(maker)):
        return True
    for value in (*injected.values(), *_held_by(tool)):
        if isinstance(value, sqlite3.Connection | sqlite3.Cursor):
            try:
                getattr(value, "connection", value).cursor().close()
            except sqlite3.ProgrammingError:
                return True
    return False


def _held_by(tool: Tool) -> Iterator[Any]:
    yield from (argument.current() for argument in tool.nonLlmKwargs)
    yield from (parameter.default for parameter in tool.implementation.inputs.parameters.values())
    function = tool.implementation.function
    yield from _named_by(function)
    yield from list(getattr(getattr(function, "__self__", None), "__dict__", {}).values())


def _named_by(function: Any, seen: set[Any] | None = None) -> Iterator[Any]:
    """The globals and modules that a function names, and those of the helpers beside it that it names."""
    function, seen = inspect.unwrap(function), seen or set()
    code = getattr(function, "__code__", None)
    if code is None or code in seen:
        return
    seen.add(code)
    for name in code.co_names:
        value = function.__globals__.get(name, sys.modules.get(name))
        yield value
        if inspect.isfunction(value) and value.__globals__ is function.__globals__:
            yield from _named_by(value, seen)
