"""The one path that runs a tool: read the arguments, wait for a turn, supply the rest, run, and finish the value.

The sync and async ways in differ only in how they wait. A stage that a tool does not use is skipped.
"""

import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from pydantic_core import to_jsonable_python

from notebook_tools.core.approval import Request, seek_approval
from notebook_tools.core.arguments import ArgumentReader, Arguments
from notebook_tools.core.collector import Collector
from notebook_tools.core.context import call_secrets, current_caller
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import CallError, Refusal
from notebook_tools.core.hidden_values import Supplier
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.inputs import Kwargs
from notebook_tools.core.loops import at_once, collect, on_a_loop, outside_loop, run_sync
from notebook_tools.core.masking import mask, mask_exception
from notebook_tools.core.results import MAX_ITEMS, ToolResult, failure, masked, success, within_limit
from notebook_tools.core.used_values import needs_running_loop

Given = Mapping[str, Any] | None
Finish = Callable[[Any, list[str]], Any]


def _as_it_is(value: Any, secrets: list[str]) -> Any:
    return value


class CallPath:
    """Runs the calls of one tool. It is built for one definition, so an edit of the tool makes a new one.

    In its methods, `given` has the caller's values for hidden arguments, `secrets` grows with what the call must mask,
    and `finish` turns the function's value into what the caller gets.
    """

    def __init__(self, definition: Definition, implementation: Implementation, collector: Collector) -> None:
        inputs, schema, spec = implementation.inputs, definition.parameters, definition.spec
        self.definition, self._implementation = definition, implementation
        self.reader = ArgumentReader(schema, inputs.validators(schema))
        self.collector, self.supplier = collector, Supplier(definition, implementation, collector)
        self.is_async = implementation.is_async
        self._function = inputs.adapt(implementation.function, schema)
        self._check_output = implementation.check_output
        self._timeout = spec.timeout
        self._limiter = None
        if spec.rate_limit is not None:
            from notebook_tools.core.limits import RateLimiter

            self._limiter = implementation.limiters.setdefault(spec.rate_limit, RateLimiter(spec.rate_limit))
        self._enter = on_a_loop if not self.is_async and needs_running_loop(implementation.function) else outside_loop
        self._run_here = self._run_async_here if self.is_async else partial(self._enter, self._execute)
        self._run_cleared = self._run_limited if self._timeout or self._limiter else self._run_here
        self._guard = implementation.guard and inputs.adapt(implementation.guard, schema)
        self.asks_for_itself, self.stops_safely = implementation.asks_for_itself, implementation.stops_safely
        self._run = self._run_guarded if self._guard else self._run_cleared

    def invoke(self, arguments: Arguments, injected: Given) -> ToolResult:
        """Run a model's call. Any failure becomes a result."""
        if self.definition.blockers:
            self.definition.offered()
        secrets, started = self.collector.known(), self.collector.has_large_values and time.monotonic()
        try:
            result: ToolResult = self._run(self.reader.read(arguments), injected, secrets, success)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            result = failure(error, [*secrets, *self.collector.own(injected)])
        return masked(result, self.collector.overlooked(result.text, started)) if started else result

    async def ainvoke(self, arguments: Arguments, injected: Given) -> ToolResult:
        if self.definition.blockers:
            self.definition.offered()
        secrets, started = self.collector.known(), self.collector.has_large_values and time.monotonic()
        try:
            result: ToolResult = await self._arun(self.reader.read(arguments), injected, secrets, success)
        except BaseException as error:
            if ends_the_caller(error):
                raise
            result = failure(error, [*secrets, *self.collector.own(injected)])
        return masked(result, self.collector.overlooked(result.text, started)) if started else result

    def call(self, kwargs: Kwargs) -> Any:
        """Run the author's call, and give the function's own value or exception."""
        __tracebackhide__ = True
        with ForAuthor(self.collector) as secrets:
            return self._run(*self._split(kwargs), secrets, _as_it_is)

    async def acall(self, kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        with ForAuthor(self.collector) as secrets:
            return await self._arun(*self._split(kwargs), secrets, _as_it_is)

    def plain(self, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
        """Call the function as it was written, with what is withheld filled in, and with no validation or limits."""
        __tracebackhide__ = True
        code = self._implementation
        with ForAuthor(self.collector) as secrets:
            fill = partial(self._filled, secrets)
            if code.guard is not None:
                concern = code.inputs.call_plainly(code.guard, args, dict(kwargs), self.definition, fill)
                named = dict(zip(self.definition.parameters["properties"], args, strict=False), **kwargs)
                at_once(self._clear(concern, named, secrets, blocking=True))
            call = partial(self._enter, code.inputs.call_plainly, code.function, args, kwargs, self.definition, fill)
            return self._set_up_and_await(call, kwargs) if self.supplier.has_set_up and code.is_coroutine else call()

    async def _set_up_and_await(self, call: Callable[[], Any], given: Given) -> Any:
        __tracebackhide__ = True
        with ForAuthor(self.collector):
            await self._set_up_on_this_loop(given)
            return await call()

    async def _set_up_on_this_loop(self, given: Collection[str] | None) -> None:
        __tracebackhide__ = True
        for once in self.supplier.set_up(given):
            await once.on_this_loop()

    def concern(self, arguments: Arguments, injected: Given, secrets: list[str]) -> str | None:
        """The reason why the tool's guard wants this call approved, or None."""
        return self._concern(self.reader.read(arguments), injected, secrets) if self._guard else None

    def _concern(self, kwargs: Kwargs, given: Given, secrets: list[str]) -> str | None:
        filled = dict(kwargs)
        self.supplier.fill(filled, given, secrets)
        return self._guard(**filled) if self._guard else None

    async def _clear(self, concern: str | None, kwargs: Kwargs, secrets: list[str], *, blocking: bool) -> None:
        """Ask for approval if the guard has a concern, unless the caller has just approved that same one."""
        caller = current_caller()
        if concern and caller.approved != (self, concern):
            named = self._implementation.inputs.by_name(kwargs)
            shown = {name: value for name, value in named.items() if name not in self.supplier.withheld}
            arguments, fields = to_jsonable_python(shown, fallback=str), self.definition.spec.redact_fields
            request = Request(self.definition.name, arguments, concern, [*secrets, *caller.secrets], fields)
            await seek_approval(request, caller, blocking=blocking)

    def _run_guarded(self, kwargs: Kwargs, given: Given, secrets: list[str], finish: Finish) -> Any:
        __tracebackhide__ = True
        at_once(self._clear(self._concern(kwargs, given, secrets), kwargs, secrets, blocking=True))
        return self._run_cleared(kwargs, given, secrets, finish)

    def _filled(self, secrets: list[str], kwargs: Kwargs) -> Kwargs:
        self.supplier.fill(kwargs, self._take_withheld(kwargs), secrets)
        return kwargs

    def _take_withheld(self, kwargs: Kwargs) -> Kwargs:
        return {
            name: kwargs.pop(name)
            for name in (*self.supplier.withheld, *self._implementation.context)
            if name in kwargs
        }

    def _split(self, kwargs: Kwargs) -> tuple[Kwargs, Given]:
        given = self._take_withheld(kwargs)
        return self.reader.read_python(kwargs), given

    def _execute(self, kwargs: Kwargs, given: Given, secrets: list[str], finish: Finish) -> Any:
        __tracebackhide__ = True
        token = call_secrets.set(secrets)
        try:
            if given or self.supplier.needed:
                self.supplier.fill(kwargs, given, secrets)
            value = self._function(**kwargs)
            if type(value) is CoroutineType or type(value) is AsyncGeneratorType:
                return run_sync(self._settle(value, secrets, finish))
            return finish(value if self._check_output is None else self._check_output(value), secrets)
        finally:
            call_secrets.reset(token)

    def _run_async_here(self, kwargs: Kwargs, given: Given, secrets: list[str], finish: Finish) -> Any:
        __tracebackhide__ = True
        return run_sync(self._await_here(kwargs, given, secrets, finish))

    async def _await_here(self, kwargs: Kwargs, given: Given, secrets: list[str], finish: Finish) -> Any:
        __tracebackhide__ = True
        token = call_secrets.set(secrets)
        try:
            if self.supplier.has_set_up:
                await self._set_up_on_this_loop(given)
            if given or self.supplier.needed:
                self.supplier.fill(kwargs, given, secrets)
            return await self._settle(self._function(**kwargs), secrets, finish)
        finally:
            call_secrets.reset(token)

    async def _settle(self, value: Any, secrets: list[str], finish: Finish) -> Any:
        __tracebackhide__ = True
        if type(value) is CoroutineType:
            value = await value
        if type(value) is AsyncGeneratorType and finish is success:
            value = within_limit(await collect(value, MAX_ITEMS + 1))
        return finish(value if self._check_output is None else self._check_output(value), secrets)

    def _run_limited(self, kwargs: Kwargs, given: Given, secrets: list[str], finish: Finish) -> Any:
        from notebook_tools.core import limits, threads

        __tracebackhide__ = True
        if self._limiter is not None:
            time.sleep(self._limiter.reserve(self._timeout))
        if self._timeout is None or current_caller().untimed is self:
            return self._run_here(kwargs, given, secrets, finish)
        if not self.is_async:
            return limits.wait_for_job(threads.ThreadJob(self._run_here, kwargs, given, secrets, finish), self._timeout)
        return limits.wait_for_coroutine(partial(self._await_here, kwargs, given, secrets, finish), self._timeout)

    async def _arun(self, kwargs: Kwargs, given: Given, secrets: list[str], finish: Finish) -> Any:
        __tracebackhide__ = True
        if self._guard is not None:
            await self._clear(self._concern(kwargs, given, secrets), kwargs, secrets, blocking=False)
        if self._limiter is not None:
            import asyncio

            await asyncio.sleep(self._limiter.reserve(self._timeout))
        if self._timeout is None or current_caller().untimed is self:
            if self.is_async:
                return await self._await_here(kwargs, given, secrets, finish)
            return self._run_here(kwargs, given, secrets, finish)
        from notebook_tools.core import limits, threads

        if self.is_async:
            return await limits.cancel_after(partial(self._await_here, kwargs, given, secrets, finish), self._timeout)
        return await limits.await_job(threads.ThreadJob(self._run_here, kwargs, given, secrets, finish), self._timeout)


def ends_the_caller(error: BaseException) -> bool:
    """Whether this is an interrupt, or the caller's own cancellation rather than one that leaked out of the tool."""
    import asyncio

    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is None or task.cancelling() > 0
    return isinstance(error, KeyboardInterrupt | GeneratorExit)


class ForAuthor:
    """A context for the author's calls. It masks secrets in an exception, and turns a `Refusal` into a `CallError`."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    def __enter__(self) -> list[str]:
        self._secrets = self._collector.known()
        return self._secrets

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._secrets += self._collector.own()
        if isinstance(error, Refusal):
            refused = CallError(error.code, mask(error.advice or error.message, self._secrets))
            refused.for_model = mask(error.message, self._secrets)
            raise refused from None
        if error is not None:
            mask_exception(error, self._secrets)
