"""Running the calls of one of a model's turns, and recording them."""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from notebook_tools.agents.conversation import read_arguments
from notebook_tools.agents.interrupts import Interrupts
from notebook_tools.agents.trace import Recorder, since
from notebook_tools.core.context import Progress, progress_listener
from notebook_tools.core.loops import run_sync
from notebook_tools.core.policy import Admitted
from notebook_tools.core.results import ToolResult
from notebook_tools.core.scheduling import can_overlap, run_in_order
from notebook_tools.interop.images import previews
from notebook_tools.store.traces import Event
from notebook_tools.tools.tool import Tool

Call = dict[str, Any]
Learn = Callable[[Call, Admitted, ToolResult], None]

current_call: ContextVar[str] = ContextVar("call", default="")
"""The trace's id of the call in hand, for the approvals that it asks for from whatever task or thread."""

_NOT_BEGUN = ToolResult.failed("EXECUTION_FAILED", "The run was interrupted, so this call did not run.")
_BROKEN_OFF = ToolResult.failed("EXECUTION_FAILED", "The run was interrupted, so this call may or may not have run.")


@dataclass(slots=True)
class _Step:
    """One call. `label` is its id in the trace, which is its own even if the model gave two calls one id."""

    call: Call
    label: str
    event: Event
    begun: Admitted | None = None
    result: ToolResult | None = None


class Turn:
    """The calls that a model made in one reply, and their results as they come."""

    def __init__(
        self,
        calls: list[Call],
        recorder: Recorder,
        interrupts: Interrupts,
        around_sync_calls: Callable[[], AbstractContextManager[Any]],
        *,
        blocking: bool,
    ) -> None:
        self._around_sync_calls = around_sync_calls
        self._recorder, self._interrupts, self._blocking = recorder, interrupts, blocking
        self._steps: list[_Step] = []
        for number, call in enumerate(calls, 1):
            is_taken = any(step.label == call["id"] for step in self._steps)
            label, arguments = f"{call['id']}#{number}" if is_taken else call["id"], read_arguments(call["arguments"])
            event = recorder.record("tool_call", call=label, tool=call["name"], arguments=arguments, begun=False)
            self._steps.append(_Step(call, label, event))

    def results(self) -> list[ToolResult]:
        """A result for each call, also after an interrupt."""
        return [step.result or (_BROKEN_OFF if step.begun else _NOT_BEGUN) for step in self._steps]

    def still_running(self) -> list[str]:
        """After an interrupt, the tools that were on threads of their own, which nothing can stop."""
        left = [step.begun.tool for step in self._steps if step.begun and not step.result]
        return [tool.definition.name for tool in left if tool.definition.spec.timeout and not tool.call_path.is_async]

    def refuse_all(self, result: ToolResult) -> None:
        for step in self._steps:
            self._record(step, result, 0.0)

    async def run(
        self, tools: Mapping[str, Tool], admit: Callable[[Call], Awaitable[Admitted | ToolResult]], learn: Learn
    ) -> None:
        """Run the calls that `admit` lets through. `learn` is told of each result before it is recorded."""

        async def admit_step(step: _Step) -> Admitted | None:
            self._interrupts.check()
            self._recorder.show()
            current_call.set(step.label)
            admitted = await admit(step.call)
            if isinstance(admitted, ToolResult):
                self._record(step, admitted, 0.0)
                return None
            return admitted

        await run_in_order(
            [(step, getattr(tools.get(step.call["name"]), "definition", None)) for step in self._steps],
            admit_step,
            partial(self._run_one, learn=learn, blocking=self._blocking),
            partial(self._run_together, learn=learn),
        )

    async def _run_together(self, steps: list[tuple[_Step, Admitted]], learn: Learn) -> None:
        import asyncio

        async def run(step: _Step, admitted: Admitted) -> None:
            current_call.set(step.label)
            try:
                await self._run_one(step, admitted, learn, False)
                self._recorder.show()  # the others may take much longer
            except KeyboardInterrupt:
                self._interrupts.is_requested = True
                for task in tasks:
                    task.cancel()

        async def run_all() -> None:
            tasks.extend(asyncio.create_task(run(*each)) for each in steps)
            self._interrupts.tasks.update(tasks)
            try:
                await asyncio.gather(*tasks)
            finally:
                self._interrupts.tasks.difference_update(tasks)

        tasks: list[asyncio.Task[None]] = []
        if self._blocking:
            run_sync(run_all())
        else:
            await run_all()

    async def _run_one(self, step: _Step, admitted: Admitted, learn: Learn, blocking: bool) -> None:
        with self._interrupts.writing(step.call["name"]) if _is_write(admitted) else nullcontext():
            self._interrupts.check()
            step.begun, step.event["begun"] = admitted, True
            self._recorder.show(store=True)
            started = time.perf_counter_ns()
            listening = progress_listener.set(partial(self._show_progress, step) if self._recorder.watcher else None)
            try:
                with nullcontext() if blocking or can_overlap(admitted) else self._around_sync_calls():
                    result = admitted.invoke() if blocking else await admitted.ainvoke()
            finally:
                progress_listener.reset(listening)
        seconds = since(started)
        learn(step.call, admitted, result)
        self._record(step, result, seconds)

    def _show_progress(self, step: _Step, report: Progress) -> None:
        if step.result is None:
            step.event["progress"] = str(report)
            self._recorder.show()

    def _record(self, step: _Step, result: ToolResult, seconds: float) -> None:
        step.result = result
        step.event.pop("progress", None)
        event = self._recorder.record(
            "tool_result",
            call=step.label,
            tool=step.call["name"],
            error=result.error and result.error.code,
            result=self._recorder.redactor.result_text(result),
            images=len(result.images),
            note=result.advice,
            seconds=seconds,
        )
        if error := result.error:
            event |= {
                key: value for key, value in (("traceback", error.traceback), ("fields", [*error.fields])) if value
            }
        elif result.is_table and event["result"] is result.text:
            event["table"] = True
        if result.images and not self._recorder.redactor.hides_data:  # which cannot be masked in a picture
            event["pictures"] = previews(result.images)


def _is_write(call: Admitted) -> bool:
    """Whether the tool is declared to write or send, and is not written to be stopped safely."""
    is_declared = call.tool.definition.spec.action in ("write_or_delete", "send_external")
    return is_declared and not call.tool.call_path.stops_safely
