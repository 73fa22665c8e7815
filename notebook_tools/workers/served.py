"""Running a server's published tools in workers, which reload when the project's modules or data files change."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any, Protocol

from notebook_tools.core.collector import share_from_elsewhere
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.core.limits import RateLimiter
from notebook_tools.core.results import INTERRUPTED, ToolResult, failure, masked
from notebook_tools.core.threads import in_thread
from notebook_tools.publishing.modules import file_text
from notebook_tools.publishing.registry import PublishedTool, not_loaded
from notebook_tools.tools.tool import collector_of
from notebook_tools.workers.call import SET_UP_LIMIT, SetUpFailed, WorkerCall
from notebook_tools.workers.loop import Listener
from notebook_tools.workers.messages import Job, Place, State
from notebook_tools.workers.pool import logger
from notebook_tools.workers.runner import Runner
from notebook_tools.workers.staleness import Stamps, stamps_of
from notebook_tools.workers.version import KnownToWorker, Version
from notebook_tools.workers.worker import Interrupted, Worker

SETTLED = 1.0
"""The seconds for which a data file must have stayed as it is, before it is read again."""


class CallLifecycle(Protocol):
    """Receives a call's progress through its stages, which decides whether it may be cancelled."""

    max_value_bytes: int
    """The most bytes of the result's value that are wanted."""

    def loads(self) -> None:
        """Note that the call has left the queue, and may have to load its tool."""

    def begins(self, *, can_stop: bool, is_timed: bool) -> None:
        """Note that the function is about to run, or raise to prevent that.

        With `is_timed`, the executor enforces the timeout itself.
        """


class InWorkers:
    """The executor of one published tool. Make and use it on the workers' loop."""

    def __init__(self, tool: PublishedTool) -> None:
        self._tool, self._collector = tool, collector_of(tool)
        self._limiter = RateLimiter(tool.entry.rate_limit) if tool.entry.rate_limit else None
        self._listener, self._renewing = Listener(self._collector.known), asyncio.Lock()
        self._runner: Runner | None = None
        self._version: Version | None = None
        self._code: Stamps = {}
        self._data: Stamps = {}
        self._data_since = 0.0

    @property
    def holds_state(self) -> bool:
        return self._version is not None and self._version.pool.state != State.NONE

    async def invoke(self, arguments: Any, course: CallLifecycle) -> ToolResult:
        """Run one call. Cancelling this stops the call, and returns once it has stopped."""
        try:
            if self._limiter is not None:
                await asyncio.sleep(self._limiter.reserve(self._tool.entry.timeout))
            if not self._is_current() or self._renewing.locked():
                course.loads()
                await self._bring_up_to_date()
            assert self._version is not None
            call = self._call(self._version, arguments or {}, course)
            return self._received(call, await call.run())
        except Interrupted:
            return INTERRUPTED
        except ToolError as error:
            return not_loaded(error)
        except Refusal as refusal:
            return failure(refusal, self._collector.known())

    async def warm_up(self) -> bool:
        """Load the tool and run its set-up, or raise `ToolError`. Returns whether the tool keeps state."""
        await self._bring_up_to_date()
        assert self._version is not None
        await self._load(self._version)
        return self.holds_state or self._version.pool.is_locked

    async def _load(self, version: Version, limit: float | None = None) -> None:
        try:
            await asyncio.wait_for(self._call(version, None, None).warm_up(), limit)
        except SetUpFailed as failed:
            error = failed.args[0][0].error
            raise ToolError(error.traceback or error.advice or error.message) from None
        except (Refusal, Interrupted, TimeoutError) as error:
            raise ToolError(str(error) or type(error).__name__) from None

    def _call(self, version: Version, arguments: Any, course: CallLifecycle | None) -> "_ServedCall":
        runner = self._runner
        assert runner is not None
        # A tool without a runtime reads its variables in the worker, as it would in this process.
        variables = runner.variables(version) if runner.is_isolated else {}
        call = _ServedCall(runner, version, self._listener, variables, "invoke", arguments)
        call.max_value_bytes, call.course, call.known = (
            course.max_value_bytes if course else 0,
            course,
            self._collector.known(),
        )
        call.timeout = self._tool.entry.timeout if runner.is_isolated else None
        return call

    def _received(self, call: "_ServedCall", reply: Any) -> ToolResult:
        reply, secrets = reply
        if secrets is not None:
            share_from_elsewhere((self._tool.root, self._tool.name), secrets)
        result = ToolResult(*reply) if type(reply) is tuple else reply
        return masked(result, call.known) if call.runner.is_isolated else result

    def _is_current(self) -> bool:
        version = self._version
        return version is not None and not version.pool.is_closed and self._code == stamps_of(self._code)

    async def _bring_up_to_date(self) -> None:
        async with self._renewing:
            if self._runner is None:
                self._collector.environment()  # so that a fault in `.env` shows here
                self._tool.definition.offered()
                self._runner = await in_thread(self._tool._runner)
            if (version := self._version) is None or version.pool.is_closed:
                version = self._version = await in_thread(self._runner.version, self._runner.spec)
            self._code = stamps_of(version.pool.code)
            if edited := [file for file, text in version.pool.code.items() if file_text(file) != text]:
                await self._renew(version, edited[0].name)

    def has_new_data(self) -> bool:
        """Whether a data file has changed and settled, and can be reloaded without losing state. Poll this often."""
        if self._version is None or self._renewing.locked():
            return False
        pool, now = self._version.pool, time.monotonic()
        pool.retire_surplus()
        if (stamps := stamps_of(pool.data)) != self._data:
            self._data, self._data_since = stamps, now
        return now - self._data_since >= SETTLED and stamps != pool.data and pool.is_loaded and not pool.state

    async def reload(self) -> None:
        """Switch to new workers that have read the current data files."""
        if self.has_new_data() and (version := self._version):
            changed = next(file for file, stamp in self._data.items() if stamp != version.pool.data[file])
            self._data_since = float("inf")  # until it changes again
            async with self._renewing:
                await self._renew(version, changed.name)

    async def _renew(self, old: Version, changed: str) -> None:
        """Replace the workers after a file has changed. The old workers stay until a new one has loaded."""
        runner, name = self._runner, self._tool.name
        assert runner is not None
        new = await in_thread(runner.successor, old)
        try:
            if old.pool.is_loaded:
                await self._load(new, SET_UP_LIMIT)
        except ToolError as reason:
            new.close()
            logger.warning("%s has changed, but %s did not load again, and runs as it was. %s", changed, name, reason)
            return
        if old.pool.state:
            logger.warning("%s has changed, so %s starts again without what it had kept in memory.", changed, name)
        runner.switch_to(new)
        self._version, self._code = new, stamps_of(new.pool.code)

    def close(self) -> None:
        """End the tool's workers. Call this after its last call has ended."""
        if self._runner is not None:
            self._runner.close()


@dataclass(eq=False)
class _ServedCall(WorkerCall):
    """A server's call in a worker. `known` holds the secrets of the whole server."""

    course: CallLifecycle | None = None
    known: list[str] | tuple[()] = ()

    async def warm_up(self) -> None:
        pool = self.version.pool
        worker = await pool.take(self)
        try:
            worker = await self.make_ready(worker)
        finally:
            pool.give_back(worker)

    def _on_worker_taken(self) -> None:
        assert self.course is not None
        self.course.loads()

    @property
    def _place(self) -> Place:
        """Where the call runs in its worker.

        Calls share a worker only if the tool is async, or if it sets `concurrency` and is limited to a single worker.
        """
        prepared, pool = self.version.prepared, self.version.pool
        is_concurrent = (self.runner.spec.concurrency or 1) > 1
        if prepared is None or not (is_concurrent or (self.is_reading and not pool.state)):
            return "main"
        if prepared.is_async:
            return "loop"
        return "thread" if is_concurrent and pool.is_alone else "main"

    def can_join(self, worker: Worker) -> bool:
        in_worker: KnownToWorker | None = worker.notes.get(self.version.number)
        return in_worker is not None and in_worker.is_prepared and self._place != "main"

    async def _begin(self, worker: Worker, job: Job) -> Any:
        version, place, state = self.version, self._place, self.version.pool.state
        assert self.course is not None and version.prepared is not None
        can_stop = version.prepared.stops_safely or (self.is_reading and state != State.CHANGED)
        self.course.begins(can_stop=can_stop, is_timed=self.runner.is_isolated)
        if place != "main":
            version.pool.share(worker)
        in_worker: KnownToWorker = worker.notes[version.number]
        new_secrets = None if self.runner.is_isolated or in_worker.secrets == self.known else list(self.known)
        if new_secrets is not None:
            in_worker.secrets = new_secrets
        request = "serve_async" if place == "loop" else "serve"
        may_kill = not (can_stop and state)
        arguments = (version.number, new_secrets, *job)
        return await worker.ask(request, arguments, self.listener, place=place, timeout=self.timeout, may_kill=may_kill)
