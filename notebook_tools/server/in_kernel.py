"""Running a server's live tools in this process, on one thread that they all share."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from notebook_tools.core.context import calling_as, current_caller
from notebook_tools.core.definition import READING
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.core.results import INTERRUPTED, ToolResult, failure, with_value_up_to
from notebook_tools.core.threads import in_thread
from notebook_tools.core.used_values import variables_in_reach
from notebook_tools.publishing.registry import not_loaded
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import hidden_by
from notebook_tools.workers.served import CallLifecycle

T = TypeVar("T")

BUSY_NOTEBOOK = 5.0
"""Seconds to wait for a running cell to end, when a call needs the notebook's own thread."""

_CELL_IS_RUNNING = (
    "This tool's sqlite3 connection works only on the notebook's thread, and a cell is running there. "
    "Try again later. Opened with check_same_thread=False, it would not have to wait."
)


class ToolThread:
    """The thread and event loop that live tools run on. Whatever their set-up opens stays usable there."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=_run_forever, args=(self._loop,), name="notebook-tools-live", daemon=True).start()
        return self._loop

    def close(self) -> None:
        """Stop the thread once it is idle. A later call starts a new thread."""
        if (loop := self._loop) is not None:
            self._loop = None
            loop.call_soon_threadsafe(loop.stop)


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        asyncio.set_event_loop(loop)
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that a tool started; other tools go on
                loop.run_forever()
                return


class InKernel:
    """The executor of one live tool.

    Args:
        notebook: The event loop of the thread that made the tools, if there is one.
    """

    holds_state = False

    def __init__(
        self,
        tool: Tool,
        *,
        injected: Mapping[str, Any] | None,
        thread: ToolThread,
        notebook: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._tool, self._thread, self._notebook = tool, thread, notebook
        self._injected = hidden_by(tool, injected)
        self._needs_notebook_thread: bool | None = None

    async def invoke(self, arguments: Any, course: CallLifecycle) -> ToolResult:
        """Run one call. Cancelling this cancels an async tool; a running sync tool is abandoned with its thread."""
        try:
            if self._needs_notebook_thread is None:
                course.loads()
                await self._run_on(self._thread.loop, self._inspect_tool)
            path, spec = self._tool.call_path, self._tool.definition.spec
            run = partial(self._invoke, arguments, course.max_value_bytes)
            is_in_runtime = self._tool.implementation.runner is not None
            can_stop = path.is_async and (path.stops_safely or spec.action in READING)
            course.begins(can_stop=can_stop, is_timed=is_in_runtime or path.stops_safely)
            with calling_as(replace(current_caller(), untimed=None if path.stops_safely else path)):
                if self._needs_notebook_thread and self._notebook is not None and not self._notebook.is_closed():
                    return await self._run_on(self._notebook, run, patience=BUSY_NOTEBOOK)
                if not path.is_async and (spec.concurrency or 1) > 1:
                    return await in_thread(asyncio.run, run())
                try:
                    return await self._run_on(self._thread.loop, run)
                except asyncio.CancelledError:
                    if not can_stop:
                        self._thread.close()
                    raise
        except ToolError as error:
            return not_loaded(error)
        except Refusal as refusal:
            return failure(refusal, ())

    async def _invoke(self, arguments: Any, max_value_bytes: int) -> ToolResult:
        try:
            return with_value_up_to(await self._tool.ainvoke(arguments, self._injected), max_value_bytes)
        except KeyboardInterrupt:  # if it escaped a task, it would stop the event loop
            return INTERRUPTED

    async def _inspect_tool(self) -> None:
        """Find out whether the tool holds a sqlite3 connection that works only on the notebook's thread."""
        sqlite3, self._needs_notebook_thread = sys.modules.get("sqlite3"), False
        for value in _held_by(self._tool, self._injected) if sqlite3 else ():
            if sqlite3 and isinstance(value, sqlite3.Connection | sqlite3.Cursor):
                try:
                    getattr(value, "connection", value).cursor().close()
                except sqlite3.ProgrammingError:
                    self._needs_notebook_thread = True
        assert self._tool.call_path  # builds it on this thread

    @staticmethod
    async def _run_on(
        loop: asyncio.AbstractEventLoop,
        function: Callable[[], Coroutine[Any, Any, T]],
        patience: float | None = None,
    ) -> T:
        """Run `function` on another thread's loop. Raises `BUSY` if it cannot start within `patience` seconds."""
        begun: Future[None] = Future()

        async def run() -> T:
            if not begun.set_running_or_notify_cancel():
                raise asyncio.CancelledError
            return await function()

        outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), loop))
        try:
            if patience is not None and not (await asyncio.wait([outcome], timeout=patience))[0] and begun.cancel():
                raise Refusal("BUSY", _CELL_IS_RUNNING)
            return await outcome
        finally:
            begun.cancel()
            outcome.cancel()

    async def warm_up(self) -> bool:
        """Return True: a live tool is already loaded, and shares the notebook's state."""
        return True

    def has_new_data(self) -> bool:
        return False

    async def reload(self) -> None:
        """Do nothing: a live tool uses the notebook's own objects."""

    def close(self) -> None:
        """Do nothing: this executor holds no resources."""


def _held_by(tool: Tool, injected: Mapping[str, Any]) -> Iterator[Any]:
    """The values that a tool holds: hidden arguments, defaults, variables that it uses, and its object's attributes."""
    code = tool.implementation
    yield from injected.values()
    yield from (argument.made.value if argument.made else argument.current() for argument in tool.nonLlmKwargs)
    yield from (parameter.default for parameter in code.inputs.parameters.values())
    yield from (variable.value for variable in variables_in_reach(code.function))
    yield from list(getattr(getattr(code.function, "__self__", None), "__dict__", {}).values())
