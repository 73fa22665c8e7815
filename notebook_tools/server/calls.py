"""Running a server's calls: each waits for its turn, runs in an executor, and is tracked until it ends."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Protocol

from notebook_tools.core.context import Caller, calling_as
from notebook_tools.core.definition import READING
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.core.results import INTERRUPTED, ToolResult, failure
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.server.content import ResultFormatter
from notebook_tools.server.monitoring import Monitor
from notebook_tools.server.served_tools import logger
from notebook_tools.server.turns import TurnNeeds, Turns
from notebook_tools.tools.tool import Tool

CALLER = Caller("mcp", attended=False)
HARD_TIME_LIMIT = 3600
"""Seconds past its timeout after which a call is stopped by force, even if it is not safe to cancel."""
MAX_VALUE_BYTES = 16 * 2**20
"""The most bytes of structured content in one answer."""

_SLOW_LINE = 5.0  # seconds of waiting for turns, after which a tool is named in the log
_FORCE_AFTER = 1.0


class Executor(Protocol):
    """Runs one tool: in workers, or in the kernel."""

    @property
    def holds_state(self) -> bool: ...

    async def invoke(self, arguments: Any, course: "_ActiveCall") -> ToolResult:
        """Run one call. Cancelling this stops the call."""

    async def warm_up(self) -> bool:
        """Load the tool and run its set-up, or raise `ToolError`. Returns whether the tool keeps state."""

    def has_new_data(self) -> bool: ...

    async def reload(self) -> None: ...

    def close(self) -> None: ...


class _ToolState:
    """What the server keeps for one tool between its calls."""

    def __init__(self, tool: Tool, executor_for: Callable[[Any], Executor], *, is_live: bool) -> None:
        self.tool, self.formatter = tool, ResultFormatter(tool.definition)
        self.executor = executor_for(tool)
        spec = tool.definition.spec
        notebook = (tool.root, tool.entry.notebook) if isinstance(tool, PublishedTool) else None
        self.claim = TurnNeeds(tool.name, notebook, spec.action in READING and not is_live, spec.concurrency)
        self.is_reading, self.timeout = spec.action in READING, spec.timeout
        self.calls, self.waited, self.is_retired = 0, 0.0, False


class _ActiveCall:
    """One call, which may keep running after its caller has stopped waiting for `answer`."""

    task: asyncio.Task[None]

    def __init__(self, served: _ToolState, max_value_bytes: int) -> None:
        self.served, self.max_value_bytes, self._loop = served, max_value_bytes, asyncio.get_running_loop()
        self.answer: asyncio.Future[ToolResult] = self._loop.create_future()
        self.can_stop, self.has_begun, self.limit = True, False, float("inf")
        self._timer: asyncio.TimerHandle | None = None

    def loads(self) -> None:
        """Note that the tool is loading, which continues even if the caller leaves.

        Otherwise a tool that takes longer to load than its clients will wait could never finish loading.
        """
        self.can_stop, self.limit = False, time.monotonic() + HARD_TIME_LIMIT

    def begins(self, *, can_stop: bool, is_timed: bool) -> None:
        """Note that the function is about to run, and start the timeout unless the executor enforces it."""
        if self.answer.done():
            raise asyncio.CancelledError
        timeout, self.can_stop, self.has_begun = self.served.timeout, can_stop, True
        self.limit = float("inf") if can_stop else time.monotonic() + HARD_TIME_LIMIT + (timeout or 0)
        if timeout is not None and not is_timed and self._timer is None:
            self._timer = self._loop.call_later(timeout, self._time_out)

    def _time_out(self) -> None:
        outcome = "It was stopped." if self.can_stop else "It is still running, and may yet finish."
        advice = "" if self.served.is_reading else " Check its effect before you call it again."
        self.finish(
            ToolResult.failed("TIMEOUT", f"The tool did not finish within {self.served.timeout:g} s. {outcome}{advice}")
        )
        self.abandon()

    def abandon(self) -> None:
        """Cancel the call if that is safe, since nobody is waiting for it any more."""
        if self.can_stop and not self.task.cancelling():
            self.limit = time.monotonic() + HARD_TIME_LIMIT
            self.task.cancel()

    def force_stop(self) -> None:
        """Cancel the call even if that is unsafe. The second cancellation kills its worker."""
        self.limit = float("inf")
        self.task.cancel()
        self._loop.call_later(_FORCE_AFTER, self.task.cancel)

    def finish(self, result: ToolResult) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if not self.answer.done():
            self.answer.set_result(result)


class Calls:
    """Runs the calls of one server.

    Args:
        executor_for: Makes the executor for a tool.
        is_live: The tools are in one process, so even reading calls take turns.
    """

    def __init__(
        self, executor_for: Callable[[Any], Executor], monitor: Monitor | None = None, *, is_live: bool = False
    ) -> None:
        self.monitor = monitor or Monitor()
        self._executor_for, self._is_live = executor_for, is_live
        self._served: dict[str, _ToolState] = {}
        self._turns = Turns()
        self._active: set[_ActiveCall] = set()
        self._reloading: dict[_ToolState, asyncio.Task[None]] = {}
        self.running = 0
        """The number of calls whose callers are waiting."""
        self._is_closing = False

    async def answer(self, tool: Tool, arguments: Any, trace_headers: Mapping[str, Any]) -> dict[str, Any]:
        """Run a call, and return the body of its MCP response."""
        formatter = self._served_for(tool).formatter
        return formatter.present(
            await self.result_of(tool, arguments, trace_headers, wants_value=formatter.is_structured)
        )

    async def warm_up(self, tool: Tool) -> bool:
        """Call `Executor.warm_up` for a tool. Set-up may write, so this waits for a turn as a call does."""
        served = self._served_for(tool)
        served.calls += 1
        try:
            async with self._turn(served.claim):
                return await served.executor.warm_up()
        except Refusal as refusal:
            raise ToolError(refusal.message) from None
        finally:
            self._release(served)

    def _served_for(self, tool: Tool) -> _ToolState:
        served = self._served.get(tool.name)
        if served is None or served.tool is not tool or served.formatter.definition is not tool.definition:
            self._retire(tool.name)
            served = self._served[tool.name] = _ToolState(tool, self._executor_for, is_live=self._is_live)
        return served

    @asynccontextmanager
    async def _turn(self, claim: TurnNeeds) -> AsyncIterator[None]:
        await self._turns.take(claim)
        try:
            yield
        finally:
            self._turns.give_back(claim)

    async def result_of(
        self, tool: Tool, arguments: Any, trace_headers: Mapping[str, Any], *, wants_value: bool
    ) -> ToolResult:
        """Run a call, and return its result. Whatever the tool does, this raises only if the call is cancelled."""
        served, started = self._served_for(tool), time.perf_counter()
        call, result = _ActiveCall(served, MAX_VALUE_BYTES if wants_value else 0), None
        span = self.monitor.begin(tool, trace_headers)
        served.calls += 1
        self._active.add(call)
        with calling_as(CALLER):
            call.task = asyncio.create_task(self._run(call, arguments))
        call.task.add_done_callback(lambda _: self._ended(call))
        self.running += 1
        try:
            return (result := served.formatter.checked(await call.answer))
        except asyncio.CancelledError:
            call.abandon()
            raise
        finally:
            self.running -= 1
            self.monitor.end(tool, arguments, result, time.perf_counter() - started, span)

    async def _run(self, call: _ActiveCall, arguments: Any) -> None:
        served, asked = call.served, time.monotonic()
        try:
            if self._is_closing:
                raise Refusal("BUSY", "The server is stopping. This call did not run.")
            async with self._turn(served.claim):
                self._note_wait(served, time.monotonic() - asked)
                call.finish(await served.executor.invoke(arguments, call))
        except Exception as error:
            call.finish(failure(error, ()))

    def _ended(self, call: _ActiveCall) -> None:
        if not call.answer.done():
            call.finish(INTERRUPTED)
        self._active.discard(call)
        self._release(call.served)

    def _release(self, served: _ToolState) -> None:
        served.calls -= 1
        if served.is_retired and not served.calls:
            served.executor.close()

    def _note_wait(self, served: _ToolState, seconds: float) -> None:
        """Add up the time that a tool's calls wait, and log advice once when the total gets long."""
        earlier = served.waited
        if seconds > 0.01:
            served.waited += seconds
        if earlier < _SLOW_LINE <= served.waited and served.claim.most == 1 and served.claim.concurrency is None:
            declare = "" if served.is_reading else 'action="read" if it changes nothing, or '
            advice = f"give it {declare}concurrency=N if N of its calls may overlap"
            logger.warning("Calls of %s are waiting for their turns. To speed it up, %s.", served.tool.name, advice)

    def _retire(self, name: str) -> None:
        """Drop a tool. Calls that were already accepted still run, and the last of them closes its executor."""
        if (served := self._served.pop(name, None)) is not None:
            served.is_retired = True
            if served.executor.holds_state:
                logger.warning("%s has been published again or removed. What it had kept in memory is gone.", name)
            if not served.calls:
                served.executor.close()

    def keep_only(self, tools: Mapping[str, Tool]) -> None:
        """Retire the tools that have been replaced or removed."""
        for name in [name for name, served in self._served.items() if tools.get(name) is not served.tool]:
            self._retire(name)

    def run_periodic_checks(self) -> None:
        """Stop overdue calls, and reload the tools whose data files have changed."""
        self._stop_overdue()
        for served in self._served.values():
            if served not in self._reloading and served.executor.has_new_data():
                self._reloading[served] = asyncio.create_task(self._reload(served))

    def _stop_overdue(self) -> None:
        for call in [call for call in self._active if call.limit < time.monotonic()]:
            logger.error("%s has not finished after %d s, and is stopped.", call.served.tool.name, HARD_TIME_LIMIT)
            call.force_stop()

    async def _reload(self, served: _ToolState) -> None:
        """Reload a tool's data. This takes a turn as a reading call, so that it sees no half-finished write."""
        try:
            async with self._turn(replace(served.claim, is_reading=True)):
                await served.executor.reload()
        except Refusal:
            pass  # the server is busy, and the next check finds the same change
        finally:
            del self._reloading[served]
            if served.is_retired and not served.calls:
                served.executor.close()

    async def close(self) -> None:
        """Let the calls that may be changing something run to their end, and stop all others."""
        self._is_closing = True
        for task in self._reloading.values():
            task.cancel()
        for call in self._active:
            if not call.has_begun:
                call.finish(ToolResult.failed("BUSY", "The server is stopping. This call did not run."))
            if call.served.is_reading:
                call.force_stop()
            else:
                call.abandon()
        while self._active:
            await asyncio.wait([call.task for call in self._active], timeout=1)
            self._stop_overdue()
