"""The call path of a tool that has a runtime. Limits apply in this process; the other stages run in a worker."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from notebook_tools.core.approval import Request, seek_approval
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
from notebook_tools.publishing.registry import not_loaded
from notebook_tools.workers.call import WorkerCall
from notebook_tools.workers.loop import Listener, LoopTask
from notebook_tools.workers.messages import SMALL, Hidden
from notebook_tools.workers.pool import Pool
from notebook_tools.workers.serialization import Raised, stays_in_runtime
from notebook_tools.workers.snapshots import Snapshot
from notebook_tools.workers.worker import Interrupted

if TYPE_CHECKING:
    from notebook_tools.workers.runner import Runner

_LONG_TEXT = 4096  # characters; a longer text is sent once, like any large value

_asking: ContextVar[Pool | None] = ContextVar("asking", default=None)
"""The pool whose worker waits for the approval that is being sought."""


class RemotePath(CallPath):
    """A `CallPath` that runs each call in a worker.

    `is_async` is always true: the async methods never block the loop, and cancelling them stops the work.
    """

    def __init__(
        self, definition: Definition, implementation: Implementation, collector: Collector, runner: "Runner"
    ) -> None:
        super().__init__(definition, implementation, collector)
        hidden = definition.spec.nonLlmKwargs
        self.is_async, self._guard = True, None  # the guard runs in the worker, which asks us for approval
        self._runner = runner
        self._options = ([Hidden.of(argument) for argument in hidden], list(definition.spec.redact_fields))
        self._sent = [argument for argument in hidden if Hidden.of(argument).sent]

    def invoke(self, arguments: Arguments, injected: Given) -> ToolResult:
        if self.definition.blockers:
            self.definition.offered()
        known = self.collector.known()  # the worker knows only this tool's secrets
        try:
            return masked(self._run_in_worker("invoke", _as_data(arguments), injected), known)
        except Exception as error:
            return self._failure(error, injected)

    async def ainvoke(self, arguments: Arguments, injected: Given) -> ToolResult:
        if self.definition.blockers:
            self.definition.offered()
        known = self.collector.known()
        try:
            return masked(await self._await_in_worker("invoke", _as_data(arguments), injected), known)
        except BaseException as error:
            if ends_the_caller(error):
                raise
            return self._failure(error, injected)

    def _failure(self, error: BaseException, injected: Given) -> ToolResult:
        return not_loaded(error) if isinstance(error, ToolError) else failure(error, self.collector.all(injected))

    def call(self, kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        with ForAuthor(self.collector):
            return self._run_in_worker("call", ((), kwargs), self._take_withheld(kwargs))

    async def acall(self, kwargs: Kwargs) -> Any:
        return await self._for_author("call", ((), kwargs), self._take_withheld(kwargs))

    def plain(self, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        given = self._take_withheld(kwargs)
        if self._implementation.is_coroutine:
            return self._for_author("plain", (args, kwargs), given)
        with ForAuthor(self.collector):
            return self._run_in_worker("plain", (args, kwargs), given)

    async def _for_author(self, way: str, arguments: Any, given: Given) -> Any:
        __tracebackhide__ = True
        with ForAuthor(self.collector):
            return await self._await_in_worker(way, arguments, given)

    def _run_in_worker(self, way: str, arguments: Any, given: Given) -> Any:
        __tracebackhide__ = True
        if self._limiter and way != "plain":
            time.sleep(self._limiter.reserve(self._timeout))
        call = self._call(way, arguments, given)
        try:
            return self._received(call, call.listener.wait_for(call.run()))
        except Interrupted:
            raise KeyboardInterrupt from None

    async def _await_in_worker(self, way: str, arguments: Any, given: Given) -> Any:
        __tracebackhide__ = True
        if self._limiter and way != "plain":
            await asyncio.sleep(self._limiter.reserve(self._timeout))
        call = self._call(way, arguments, given)
        try:
            return self._received(call, await LoopTask(call.run()).result())
        except Interrupted:
            raise KeyboardInterrupt from None

    def _call(self, way: str, arguments: Any, given: Given) -> WorkerCall:
        version = self._runner.version(self.definition.spec)
        if _asking.get() is version.pool and version.pool.is_alone:
            raise Refusal("EXECUTION_FAILED", "The tool's one worker is waiting for this approval. Call it afterwards.")
        values = {each.name: value for each in self._sent if (value := each.current()) is not UNSET} | dict(given or {})
        return WorkerCall(
            self._runner,
            version,
            Listener(cache(partial(self.collector.all, given)), partial(_approve, version.pool)),
            self._runner.variables(version),
            way,
            arguments,
            None if way == "plain" else self._timeout,
            self._options,
            small={name: value for name, value in values.items() if _is_small(value)},
            large={name: Snapshot(value) for name, value in values.items() if not _is_small(value)},
            given=list(given or ()),
        )

    def _received(self, call: WorkerCall, reply: Any) -> Any:
        """Turn a worker's reply into the call's result, value or exception."""
        __tracebackhide__ = True
        if call.way == "invoke":
            return ToolResult(*reply) if type(reply) is tuple else reply
        if isinstance(reply, Raised):
            error = reply.exception(call.version.codec)
            if reply.missing:
                error.add_note(self._runner.advice(reply.missing))
            raise error
        kind, data = reply
        if kind == "small":
            return data
        try:
            value = call.version.codec.loads(data)
        except Exception as error:
            raise stays_in_runtime(mask(f"{type(error).__name__}: {error}", call.listener.secrets())) from None
        if kind == "value":
            return value
        return (item for item in value) if kind == "generator" else _streamed(value)


def _approve(pool: Pool, question: Request) -> tuple[str, str, str] | None:
    """Seek the approval that a worker asks for.

    Returns None if granted, else the refusal's code, message and advice.
    """
    token = _asking.set(pool)
    try:
        at_once(seek_approval(question, current_caller(), blocking=True))
    except Refusal as refusal:
        return refusal.code, refusal.message, refusal.advice
    finally:
        _asking.reset(token)
    return None


def _as_data(arguments: Arguments) -> Arguments:
    return arguments if type(arguments) is str else parse(arguments)


def _is_small(value: object) -> bool:
    return type(value) in SMALL and not (type(value) is str and len(value) > _LONG_TEXT)


async def _streamed(items: list[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
