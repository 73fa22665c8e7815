"""One call on its way to a worker and back. Its coroutines run on the workers' loop."""

import os
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from notebook_tools.core.context import current_caller
from notebook_tools.core.definition import READING
from notebook_tools.core.errors import Refusal
from notebook_tools.core.hidden_values import UNAVAILABLE
from notebook_tools.core.identity import current_identity
from notebook_tools.core.inputs import Kwargs
from notebook_tools.core.masking import mask
from notebook_tools.core.threads import in_thread
from notebook_tools.workers.loop import Listener
from notebook_tools.workers.messages import SMALL, Job, Prepared, State, Variables
from notebook_tools.workers.pool import MAX_WORKERS
from notebook_tools.workers.serialization import Raised
from notebook_tools.workers.snapshots import Snapshot
from notebook_tools.workers.worker import CAN_FORK, Displaced, Worker

if TYPE_CHECKING:
    from notebook_tools.workers.runner import Runner
    from notebook_tools.workers.version import KnownToWorker, Version

SET_UP_LIMIT = 300.0
"""The seconds that set-up may take, in a call that has a shorter timeout."""

_WORTH_FORKING = 0.05  # seconds of loading, above which further workers are forked from the first


class SetUpFailed(Exception):
    """A tool's set-up failed. The exception's argument is the reply to send for the call."""


class _StartAgain(Exception):
    """The call must be retried: the tool's workers changed before it began."""


@dataclass(eq=False)
class WorkerCall:
    """One call of a tool in a worker. The fields after `variables` are those of a `Job`, or are used to make it.

    Attributes:
        options: The hidden arguments and `redact_fields` of a tool that may have been edited.
        large: Snapshots of the large injected values, which are sent to a worker only when they change.
    """

    runner: "Runner"
    version: "Version"
    listener: Listener
    variables: Variables
    way: str = "invoke"
    arguments: Any = None
    timeout: float | None = None
    options: Any = None
    small: Kwargs = field(default_factory=dict)
    large: dict[str, Snapshot] = field(default_factory=dict)
    given: list[str] = field(default_factory=list)
    max_value_bytes: int | None = None

    async def run(self) -> Any:
        """Run the call, and return the worker's reply. The timeout excludes the wait for a worker, and set-up."""
        while True:
            try:
                return await self._attempt()
            except SetUpFailed as failed:
                return failed.args[0]
            except _StartAgain:
                self.version = await self.listener.run(self.runner.version, self.runner.spec)

    async def _attempt(self) -> Any:
        pool, has_begun = self.version.pool, False
        try:
            worker = await pool.take(self)
        except Displaced:
            raise _StartAgain from None
        try:
            self._on_worker_taken()
            worker = await self.make_ready(worker)
            job, has_begun = self._job(await self._send_arguments(worker)), True
            reply = await self._begin(worker, job)
            if worker.took is not None:
                pool.pace.record(*worker.took)
            return reply
        except Refusal as refusal:
            if isinstance(refusal, Displaced) and (not has_begun or (self.is_reading and not pool.state)):
                raise _StartAgain from None
            if worker.is_gone and pool.state:
                raise Refusal(refusal.code, f"{refusal.message} What it had kept in memory is lost.") from None
            raise
        finally:
            pool.give_back(worker, keep=bool(worker.notes))

    def _on_worker_taken(self) -> None:
        """A hook that runs when the call has left the queue and has a worker."""

    async def _begin(self, worker: Worker, job: Job) -> Any:
        return await worker.ask("run", (self.version.number, *job), self.listener, timeout=self.timeout)

    async def ask(self, request: tuple[Any, ...] | None) -> Any:
        """Have a worker load the tool without calling it, and return its answer to `request`, if there is one."""
        version = self.version
        worker = await version.pool.take(self)
        try:
            if version.number not in worker.notes:
                await version.load(worker, self.variables, self.listener)
            return request and await worker.ask("tell", (version.number, *request), self.listener)
        finally:
            version.pool.give_back(worker, keep=bool(worker.notes))

    @property
    def is_reading(self) -> bool:
        return self.runner.spec.action in READING

    def can_join(self, worker: Worker) -> bool:
        return False

    async def start_worker(self) -> Worker:
        return await self.version.start_worker(self.listener)

    async def make_ready(self, worker: Worker) -> Worker:
        version = self.version
        known: KnownToWorker | None = worker.notes.get(version.number)
        if known is not None and known.is_prepared and known.options is self.options and not self.large:
            return worker
        is_first, started = version.prepared is None, time.monotonic()
        version.pool.setting_up += is_first
        try:
            if known is None:
                await version.load(worker, self.variables, self.listener)
            await self._send_options_and_values(worker, known := worker.notes[version.number])
            return worker if known.is_prepared else await self._prepare(worker, known, started)
        finally:
            version.pool.setting_up -= is_first

    async def _prepare(self, worker: Worker, known: "KnownToWorker", started: float) -> Worker:
        version, concurrency = self.version, self.runner.spec.concurrency
        limit = self.timeout and max(self.timeout, SET_UP_LIMIT)
        prepared = await worker.ask("prepare", (version.number, *self._job(None)), self.listener, timeout=limit)
        if not isinstance(prepared, Prepared):
            raise SetUpFailed(prepared)
        version.prepared, known.is_prepared, seconds = prepared, True, time.monotonic() - started
        may_overlap = self.is_reading or (concurrency or 1) > 1
        is_alone = prepared.state != State.NONE or (prepared.has_objects and not may_overlap)
        return await version.pool.settle(
            worker,
            prepared.state,
            most=1 if is_alone else max(MAX_WORKERS, concurrency or 1),
            seconds=seconds,
            fork=CAN_FORK and prepared.can_fork and may_overlap and (seconds > _WORTH_FORKING or prepared.has_objects),
        )

    def _job(self, arguments: Any) -> Job:
        caller, held = current_caller(), list(self.large)
        who = caller.name, caller.is_super, dict(current_identity())
        return Job(
            self.way, arguments, *who, self.small, held, self.given, self.variables, os.getcwd(), self.max_value_bytes
        )

    async def _send_options_and_values(self, worker: Worker, known: "KnownToWorker") -> None:
        if known.options is not self.options:
            known.options, known.is_prepared = None, False
            await worker.ask("tell", (self.version.number, "configure", *self.options), self.listener)
            known.options = self.options
        for name, snapshot in self.large.items():
            if snapshot != known.values.get(name):
                known.is_prepared = known.values.pop(name, None) is not None and known.is_prepared
                if reason := await self._hold(worker, name, snapshot.value):
                    kind = type(snapshot.value).__name__
                    advice = (
                        f"The injected {name!r} ({kind}) cannot be sent to the tool's runtime: "
                        f"{reason} Or have it made there: --factory {name}=FUNC, or InjectedArg(factory=...)."
                    )
                    raise Refusal("MISSING_INJECTED", UNAVAILABLE, advice)
                known.values[name] = snapshot

    async def _send_arguments(self, worker: Worker) -> Any:
        """Return the arguments if they can travel in the job. Otherwise send them ahead, and return None."""
        if self.way == "invoke":
            return self.arguments
        args, kwargs = self.arguments
        if SMALL.issuperset(map(type, (*args, *kwargs.values()))):
            return self.arguments
        if reason := await self._hold(worker, "", self.arguments):
            raise Refusal("INVALID_ARGUMENTS", f"An argument cannot be sent to the tool's runtime: {reason}")
        return None

    async def _hold(self, worker: Worker, name: str, value: Any) -> str | None:
        """Send a value for the worker to keep. Returns None, or the reason why it could not be sent."""
        runner, version = self.runner, self.version
        try:
            data = await in_thread(version.codec.dumps, value)
        except Exception as error:
            return mask(f"{error}. Give plain data.", self.listener.secrets())
        raised: Raised | None = await worker.ask("tell", (version.number, "hold", name, data), self.listener)
        if raised is None:
            return None
        if raised.missing and runner.add_package_of(raised.missing, version):
            raise _StartAgain
        advice = runner.advice(raised.missing) if raised.missing else "Give plain data."
        return mask(f"{raised.name}: {raised.message}. {advice}", self.listener.secrets())
