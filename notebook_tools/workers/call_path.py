"""The call path of a tool that has a runtime: apply the limits here, and have a worker take the usual path."""

import os
import threading
import time
from collections.abc import AsyncIterator, Collection
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from notebook_tools.core.arguments import Arguments, parse
from notebook_tools.core.call import CallPath, ForAuthor, Given, ends_the_caller
from notebook_tools.core.collector import Collector
from notebook_tools.core.context import current_caller
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.injection import UNSET
from notebook_tools.core.inputs import Kwargs
from notebook_tools.core.loops import at_once
from notebook_tools.core.masking import mask
from notebook_tools.core.results import ToolResult, failure, masked
from notebook_tools.core.supply import UNAVAILABLE
from notebook_tools.workers.crossing import Raised, stays_in_runtime
from notebook_tools.workers.messages import SMALL, Hidden, Variables, is_coroutine
from notebook_tools.workers.pool import Pool, Turn
from notebook_tools.workers.snapshots import Snapshot
from notebook_tools.workers.worker import Worker, cancellation, stop_if_cancelled

if TYPE_CHECKING:
    from notebook_tools.core.approval import Request
    from notebook_tools.workers.runner import Runner
    from notebook_tools.workers.version import Told, Version

_LONG_TEXT = 4096  # characters; a longer text is sent once, like any large value

_asking: ContextVar[Pool | None] = ContextVar("asking", default=None)
"""The pool whose worker waits for the approval that is being sought."""


class RemotePath(CallPath):
    """`is_async` is always true: the async ways in leave the loop free, and cancelling them stops the work."""

    def __init__(
        self, definition: Definition, implementation: Implementation, collector: Collector, runner: "Runner"
    ) -> None:
        super().__init__(definition, implementation, collector)
        hidden = definition.spec.nonLlmKwargs
        self.is_async, self._guard = True, None  # a guard runs in the worker, and its question comes back
        self.runner = runner
        self.options = ([Hidden.of(argument) for argument in hidden], list(definition.spec.redact_fields))
        self.hides = bool(hidden)
        self._variables = [argument.env for argument in hidden if argument.env]
        self._sent = [argument for argument in hidden if Hidden.of(argument).sent]

    def invoke(self, arguments: Arguments, injected: Given) -> ToolResult:
        if self.definition.blockers:
            self.definition.offered()
        known = self.collector.known()  # the worker has only the tool's own
        try:
            return masked(_Call(self, "invoke", _as_data(arguments), injected).run(), known)
        except Exception as error:
            return self._failure(error, injected)

    async def ainvoke(self, arguments: Arguments, injected: Given) -> ToolResult:
        if self.definition.blockers:
            self.definition.offered()
        known = self.collector.known()
        try:
            return masked(await _Call(self, "invoke", _as_data(arguments), injected).arun(), known)
        except BaseException as error:
            if ends_the_caller(error):
                raise
            return self._failure(error, injected)

    def _failure(self, error: BaseException, injected: Given) -> ToolResult:
        if isinstance(error, ToolError):
            from notebook_tools.publishing.registry import not_loaded

            return not_loaded(error)
        return failure(error, self.collector.all(injected))

    def call(self, kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        with ForAuthor(self.collector):
            given = self._take_withheld(kwargs)
            return _Call(self, "call", ((), kwargs), given).run()

    async def acall(self, kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        with ForAuthor(self.collector):
            given = self._take_withheld(kwargs)
            return await _Call(self, "call", ((), kwargs), given).arun()

    def plain(self, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        given = self._take_withheld(kwargs)
        call = _Call(self, "plain", (args, kwargs), given)
        if is_coroutine(self._implementation):
            return _awaited(call, self.collector)
        with ForAuthor(self.collector):
            return call.run()

    def limits(self) -> tuple[float, float | None]:
        """Take a turn. Gives the seconds until it, and the seconds that the call may then take."""
        return (self._limiter.reserve(self._timeout) if self._limiter else 0), self._timeout

    def values(self, given: Given) -> Kwargs:
        """The injected values that this process has for a call."""
        values = {argument.name: value for argument in self._sent if (value := argument.current()) is not UNSET}
        return values | dict(given) if given else values

    def variables(self) -> Variables:
        """The tool's own environment variables, as they are now."""
        read = self.runner.variables_read(self.runner.version(self.definition.spec))
        return {name: self.collector.environment()(name) for name in (*self._variables, *read)}


def _as_data(arguments: Arguments) -> Arguments:
    return arguments if type(arguments) is str else parse(arguments)


def _is_small(value: object) -> bool:
    return type(value) in SMALL and not (type(value) is str and len(value) > _LONG_TEXT)


class _NeedsMore(Exception):
    """The tool's environment has been given another package, so the call starts again there."""


class _Call:
    """One call on its way to a worker and back."""

    __slots__ = ("_arguments", "_given", "_path", "_secrets", "_version", "_way")

    def __init__(self, path: RemotePath, way: str, arguments: Any, given: Given) -> None:
        self._path, self._way, self._arguments, self._given = path, way, arguments, given
        self._secrets: Collection[str] | None = None
        self._version: Version = path.runner.version(path.definition.spec)

    def secrets(self) -> Collection[str]:
        if self._secrets is None:
            self._secrets = self._path.collector.all(self._given)
        return self._secrets

    def answer(self, question: "Request") -> tuple[str, str, str] | None:
        """Have a call approved that the worker asks about. Gives the refusal, if it is not."""
        from notebook_tools.core.approval import seek_approval

        token = _asking.set(self._version.pool)
        try:
            at_once(seek_approval(question, current_caller(), blocking=True))
        except Refusal as refusal:
            return refusal.code, refusal.message, refusal.advice
        finally:
            _asking.reset(token)
        return None

    def run(self) -> Any:
        __tracebackhide__ = True
        delay, timeout = (0, None) if self._way == "plain" else self._path.limits()
        if delay:
            time.sleep(delay)
        return self._received(self._reply_in(self._line_up(), timeout))

    async def arun(self) -> Any:
        import asyncio

        from notebook_tools.core.threads import in_thread

        __tracebackhide__ = True
        delay, timeout = (0, None) if self._way == "plain" else self._path.limits()
        if delay:
            await asyncio.sleep(delay)
        cancelled = threading.Event()
        try:
            return self._received(await in_thread(self._reply_unless, cancelled, self._line_up(), timeout))
        finally:
            cancelled.set()

    def _line_up(self) -> Turn | None:
        """Done before any change of thread, so that calls meet a tool's state in the order in which they were made."""
        pool = self._version.pool
        if not pool.holds_state:
            return None
        if _asking.get() is pool:
            raise Refusal("EXECUTION_FAILED", "The tool's one worker is waiting for this approval. Call it afterwards.")
        return pool.line_up()

    def _reply_unless(self, cancelled: threading.Event, turn: Turn | None, timeout: float | None) -> Any:
        cancellation.set(cancelled)
        return self._reply_in(turn, timeout)

    def _reply_in(self, turn: Turn | None, timeout: float | None) -> Any:
        """The wait for a turn does not count against the timeout."""
        __tracebackhide__ = True
        if turn is None:
            return self._reply(timeout)
        try:
            turn.wait()
            return self._reply(timeout)
        finally:
            turn.leave()

    def _reply(self, timeout: float | None) -> Any:
        __tracebackhide__ = True
        path, version = self._path, self._version
        variables = path.variables() if path.hides else {}
        worker = version.take(variables, self)
        version.pool.used = True
        try:
            told: Told = worker.notes[version.number]
            if told.options is not path.options:
                told.options = None
                worker.ask("tell", (version.number, "configure", *path.options), self)
                told.options = path.options
            small, held = self._send_values(worker, told.values) if path.hides or self._given else ({}, [])
            arguments, caller = self._send_arguments(worker), current_caller()
            stop_if_cancelled()
            call = (caller.name, caller.is_super, self._way, arguments, small, held, list(self._given or ()))
            return worker.ask("run", (version.number, variables, os.getcwd(), *call), self, timeout)
        except _NeedsMore:
            self._version = path.runner.version(path.definition.spec)
        except Refusal as refusal:
            if worker.is_gone and version.pool.holds_state:
                raise Refusal(refusal.code, f"{refusal.message} What it had kept in memory is lost.") from None
            raise
        finally:
            version.pool.give_back(worker)
        return self._reply(timeout)

    def _send_values(self, worker: Worker, snapshots: dict[str, Snapshot]) -> tuple[Kwargs, list[str]]:
        """Have the worker hold each value that it does not have as it is now. The small ones go with the call."""
        small, held = {}, []
        for name, value in self._path.values(self._given).items():
            if _is_small(value):
                small[name] = value
                continue
            held.append(name)
            if (snapshot := Snapshot(value)) != snapshots.get(name):
                snapshots.pop(name, None)
                if reason := self._hold(worker, name, value):
                    advice = (
                        f"The injected {name!r} ({type(value).__name__}) cannot be sent to the tool's runtime: "
                        f"{reason} Or have it made there: --factory {name}=FUNC, or InjectedArg(factory=...)."
                    )
                    raise Refusal("MISSING_INJECTED", UNAVAILABLE, advice)
                snapshots[name] = snapshot
        return small, held

    def _send_arguments(self, worker: Worker) -> Any:
        """The arguments, if they can go with the call; else None, once the worker holds them."""
        if self._way == "invoke":
            return self._arguments
        args, kwargs = self._arguments
        if SMALL.issuperset(map(type, (*args, *kwargs.values()))):
            return self._arguments
        if reason := self._hold(worker, "", self._arguments):
            raise Refusal("INVALID_ARGUMENTS", f"An argument cannot be sent to the tool's runtime: {reason}")
        return None

    def _hold(self, worker: Worker, name: str, value: Any) -> str | None:
        """Send a value, or say why it cannot go."""
        runner = self._path.runner
        try:
            data = self._version.crossing.dumps(value)
        except Exception as error:
            return mask(f"{error}. Give plain data.", self.secrets())
        raised: Raised | None = worker.ask("tell", (self._version.number, "hold", name, data), self)
        if raised is None:
            return None
        if raised.missing and runner.add_package_of(raised.missing, self._version):
            raise _NeedsMore
        advice = runner.advice(raised.missing) if raised.missing else "Give plain data."
        return mask(f"{raised.name}: {raised.message}. {advice}", self.secrets())

    def _received(self, reply: Any) -> Any:
        __tracebackhide__ = True
        if self._way == "invoke":
            return ToolResult(*reply) if type(reply) is tuple else reply
        if isinstance(reply, Raised):
            error = reply.exception(self._version.crossing)
            if reply.missing:
                error.add_note(self._path.runner.advice(reply.missing))
            raise error
        kind, data = reply
        if kind == "small":
            return data
        try:
            value = self._version.crossing.loads(data)
        except Exception as error:
            raise stays_in_runtime(mask(f"{type(error).__name__}: {error}", self.secrets())) from None
        return value if kind == "value" else (item for item in value) if kind == "generator" else _streamed(value)


async def _awaited(call: _Call, collector: Collector) -> Any:
    __tracebackhide__ = True
    with ForAuthor(collector):
        return await call.arun()


async def _streamed(items: list[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
