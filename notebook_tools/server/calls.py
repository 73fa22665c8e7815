"""Answering `tools/call`: choose where the tool runs, invoke it there, and present its result."""

import asyncio
import signal
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from notebook_tools.core.context import Caller, calling_as
from notebook_tools.core.definition import READING
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.core.extras import is_instance
from notebook_tools.core.results import ToolResult, failure
from notebook_tools.core.threads import in_thread
from notebook_tools.publishing.registry import PublishedTool, not_loaded
from notebook_tools.server.content import Presenter
from notebook_tools.server.lanes import Loops, Stalled, holds_sqlite, on_loop, on_thread, sqlite_home
from notebook_tools.server.served_tools import logger
from notebook_tools.server.turns import Claim, Turns
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import hidden_by

Answer = dict[str, Any]

CALLER = Caller("mcp", attended=False)
LAST_LIMIT = 3600
"""The seconds past its timeout after which even a call that may be changing something is interrupted."""
_BLOCKED_LOOP = 0.5
_BUSY_NOTEBOOK = 5.0
_INTERRUPTED = ToolResult.failed("EXECUTION_FAILED", "The tool was interrupted.")


class _Served:
    """What is kept for one tool between its calls."""

    def __init__(self, tool: Tool, injected: Mapping[str, Any]) -> None:
        self.tool, self.presenter = tool, Presenter(tool.definition)
        self.injected = hidden_by(tool, injected)
        self.home = sqlite_home(tool)
        spec, home = tool.definition.spec, (tool.root, tool.entry.notebook) if isinstance(tool, PublishedTool) else None
        self.claim = Claim(tool.name, home, spec.action in READING, spec.concurrency)
        self.is_async: bool | None = None

    def load(self) -> ToolResult | None:
        """Load the tool's code. If that fails, the result says why, and the next call tries again."""
        try:
            self.presenter.definition.offered()
            self.is_async = self.tool.call_path.is_async
        except ToolError as error:
            return not_loaded(error)
        except BaseException as error:  # the tool's own, since this is not the server's thread
            return not_loaded(ToolError(f"Its code raised {type(error).__name__}."))
        return None

    def answer(self, arguments: Any) -> Answer:
        try:
            return self.present(self.tool.invoke(arguments, self.injected))
        except KeyboardInterrupt:  # out of a task, it would end the server
            return self.present(_INTERRUPTED)

    async def answer_async(self, arguments: Any) -> Answer:
        try:
            return self.present(await self.tool.ainvoke(arguments, self.injected))
        except KeyboardInterrupt:
            return self.present(_INTERRUPTED)

    def present(self, result: ToolResult) -> Answer:
        if result.error is not None and result.error.advice:
            logger.warning("%s: %s", self.tool.name, result.error.advice)
        return self.presenter.present(result)


class Calls:
    """Runs the calls of one server.

    Args:
        injected: Values for hidden arguments.
        notebook: The loop of the thread that made the live tools, if it has one.
    """

    def __init__(
        self, injected: Mapping[str, Any] | None = None, notebook: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._injected, self._notebook = injected or {}, notebook
        self._served: dict[str, _Served] = {}
        self._loops, self._turns = Loops(), Turns()
        self._changing: set[asyncio.Task[Answer]] = set()
        self.running, self._is_closing = 0, False

    async def answer(self, tool: Tool, arguments: Any) -> Answer:
        """The body of the response. Whatever the tool does, this raises only if the call is cancelled."""
        served = self._served.get(tool.name)
        if served is None or served.tool is not tool or served.presenter.definition is not tool.definition:
            served = self._served[tool.name] = _Served(tool, self._injected)
        self.running += 1
        try:
            with calling_as(CALLER):
                return await self._in_its_turn(served, arguments)
        except Refusal as busy:
            return served.present(failure(busy, ()))
        finally:
            self.running -= 1

    async def close(self) -> None:
        """Let the calls that may be changing something run to their end, and stop all others."""
        self._is_closing = True
        if self._changing:
            await asyncio.wait(self._changing)
        self._loops.close()

    def exit_when_done(self) -> None:
        """End the process, as SIGTERM does, once no call may be changing something."""

        async def end() -> None:
            await self.close()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

        self._ending = asyncio.create_task(end())

    async def _in_its_turn(self, served: _Served, arguments: Any) -> Answer:
        await self._turns.take(served.claim)
        work = None
        try:
            if served.is_async is None and (unloaded := await self._load(served)):
                return served.present(unloaded)
            if self._is_closing:
                raise Refusal("BUSY", "The server is stopping. This call did not run.")
            if served.claim.is_reading or _is_stock(served.tool):
                return await self._run(served, arguments)
            is_in_runtime = served.tool.implementation.runner is not None  # whose timeout ends its worker
            with calling_as(CALLER if is_in_runtime else replace(CALLER, untimed=served.tool.call_path)):
                work = asyncio.create_task(self._run(served, arguments))
            return await self._see_through(served, work, None if is_in_runtime else served.tool.definition.spec.timeout)
        finally:
            if work is None:
                self._turns.give_back(served.claim)

    async def _see_through(self, served: _Served, work: asyncio.Task[Answer], timeout: float | None) -> Answer:
        """A call that may change something runs to its end, and keeps its turn until then, whoever still waits."""

        def give_up() -> None:
            logger.error("%s has not finished after %d s, and is interrupted.", served.tool.name, LAST_LIMIT)
            work.cancel()

        last_limit = asyncio.get_running_loop().call_later(LAST_LIMIT + (timeout or 0), give_up)
        self._changing.add(work)
        work.add_done_callback(lambda _: last_limit.cancel())
        work.add_done_callback(self._changing.discard)
        work.add_done_callback(lambda _: self._turns.give_back(served.claim))
        if (await asyncio.wait([work], timeout=timeout))[0]:
            return served.present(_INTERRUPTED) if work.cancelled() else work.result()
        message = f"The tool did not finish within {timeout:g} s. It is still running, and may yet finish."
        return served.present(ToolResult.failed("TIMEOUT", f"{message} Check its effect before you call it again."))

    async def _load(self, served: _Served) -> ToolResult | None:
        if served.home is None:
            return await in_thread(served.load)  # not interrupted: other calls may be waiting for it

        async def load() -> ToolResult | None:
            return served.load()

        return await on_loop(self._loops[served.home], load, None)

    async def _run(self, served: _Served, arguments: Any) -> Answer:
        start = partial(served.answer_async, arguments)
        if served.home is not None:
            return await on_loop(self._loops[served.home], start, None)
        if holds_sqlite(served.tool, served.injected):
            return await self._beside_its_connection(served, arguments)
        if served.is_async:
            try:
                return await on_loop(self._loops["async"], start, _BLOCKED_LOOP)
            except Stalled:
                pass  # an async tool is blocking the shared loop, so this call takes a thread
        return await on_thread(partial(served.answer, arguments))

    async def _beside_its_connection(self, served: _Served, arguments: Any) -> Answer:
        start = partial(served.answer_async, arguments)
        if self._notebook is None or self._notebook.is_closed():
            return await on_loop(self._loops["sqlite3"], start, None)
        try:
            return await on_loop(self._notebook, start, _BUSY_NOTEBOOK)
        except Stalled:
            message = (
                "This tool's sqlite3 connection works only on the notebook's thread, and a cell is running there. "
                "Try again later. Opened with check_same_thread=False, it would not have to wait."
            )
            return served.present(ToolResult.failed("EXECUTION_FAILED", message))


def _is_stock(tool: Tool) -> bool:
    """Stock tools are written to be stopped at any point. If they were never imported, this is none."""
    return is_instance(tool.origin.target, "notebook_tools.builtin.base", "StockTool")
