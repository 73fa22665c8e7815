"""One run of an agent: ask the model, answer its calls, and record both.

`run` and `run_sync` share this code. When it is `blocking`, each wait runs to its end on this thread, so the
coroutine never suspends, a run that waits for nothing starts no event loop, and an interrupt reaches a tool at once.
"""

import sys
import time
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from notebook_tools.agents.conversation import Conversation, read_arguments
from notebook_tools.agents.models import Model, Reply
from notebook_tools.agents.redaction import Redactor
from notebook_tools.agents.run import AgentError, Outcome, Run
from notebook_tools.agents.trace import Recorder, Watcher, since
from notebook_tools.core.approval import Decision, Request
from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.errors import ToolError
from notebook_tools.core.loops import run_sync
from notebook_tools.core.masking import mask, mask_answer
from notebook_tools.core.pii import pii_masker
from notebook_tools.core.policy import Admitted, Governor, keeps_its_place
from notebook_tools.core.results import ToolResult
from notebook_tools.tools.tool import Tool, collector_of
from notebook_tools.tools.toolset import no_such_tool

if TYPE_CHECKING:
    from notebook_tools.agents.agent import Agent, Earlier
    from notebook_tools.agents.consent import ToolConsent

T = TypeVar("T")
Call = dict[str, Any]

_call: ContextVar[str] = ContextVar("call", default="")
"""The id of the call in hand, for the approvals that it asks for from whatever task or thread."""


UNNAMED = "agent"
"""The name of an agent that was given none."""


class _Stop(Exception):
    def __init__(self, outcome: Outcome, problem: str, output: str = "") -> None:
        self.outcome, self.problem, self.output = outcome, problem, output


class Loop:
    """The state of one run."""

    def __init__(
        self, agent: "Agent", model: Model, earlier: "Earlier", live: bool | Watcher, *, blocking: bool
    ) -> None:
        self._agent, self._model, self._blocking, self._steps = agent, model, blocking, 0
        self._reach = reach = agent.reach()
        self._known = {*reach.secrets(agent.nonLlmToolKwargs), *model.secrets}
        self._secrets, self._issued = frozenset(self._known), set[str]()
        self._governor = Governor(
            agent.hooks,
            agent.tool_filter,
            agent=agent.name,
            is_super=agent.is_super,
            secrets=self._known,
            consent=partial(_consent, agent),
            witness=self._record_approval,
            beside=reach.tools.values(),
        )
        pii = pii_masker(agent.hooks.pii_redaction) if agent.hooks else None
        self._redactor = Redactor(self._secrets, reach.fields, pii)
        self._recorder = Recorder(self._redactor, reach.tools)
        self._conversation = Conversation(earlier, self._secrets, reach.tools)
        self._standing = self._instructions()  # a tool that cannot be offered is the author's error, not a failed run
        if earlier is not None:
            self._redactor.learn(self._conversation.messages)
        if callable(live):
            self._recorder.watcher = live
        elif live and "ipykernel" in sys.modules:
            from notebook_tools.jupyter.timeline import watcher

            self._recorder.watcher = watcher()

    def _instructions(self) -> dict[str, Any]:
        """What each request holds beside the messages."""
        return {"mission": mask_answer(self._agent.mission, self._secrets), "tools": self._reach.offered(self._secrets)}

    async def run(self, prompt: str | None) -> Run:
        self._begin(prompt)
        try:
            output = await (self._take_turns_connected() if self._model.waits else self._take_turns())
            await self._governor.finish_writes(blocking=self._blocking)
            return self._end("done", output)
        except _Stop as stop:
            await self._governor.finish_writes(blocking=self._blocking)
            run = self._end(stop.outcome, stop.output, stop.problem)
        except BaseException as error:
            self._end("interrupted", "", f"The run was ended by {type(error).__name__}.")
            raise
        advice = "To go on from there, pass `messages=agent.last_run` to the next run."
        raise AgentError(f"{run.trace[-1]['problem']} {advice}", run)

    def _begin(self, prompt: str | None) -> None:
        messages = self._conversation.messages
        if isinstance(prompt, str) and prompt.strip():
            self._conversation.add({"role": "user", "content": prompt})
            self._keep_out_of_trace(prompt)
        elif prompt is not None or not messages or messages[-1]["role"] == "assistant":
            raise ToolError('A run needs a prompt, as text: agent.run("What was the revenue in the north?").')
        self._recorder.record(
            "run_start", agent=self._agent.name, model=self._model.name, started=time.time(), prompt=prompt or ""
        )

    def _end(self, outcome: Outcome, output: str, problem: str = "") -> Run:
        self._recorder.record("run_end", outcome=outcome, steps=self._steps, output=output, problem=problem)
        trace = self._recorder.finish(self._agent.trace_file)
        run = self._agent.last_run = Run(output, self._conversation.messages, trace, outcome)
        del self._governor  # it refers back to this, which would leave the whole run to the cycle collector
        return run

    async def _take_turns_connected(self) -> str:
        await self._wait(self._model.open())
        try:
            return await self._take_turns()
        finally:
            with suppress(Exception):  # the answer is worth more than a tidy connection
                await self._wait(self._model.close())

    async def _take_turns(self) -> str:
        while self._steps < self._agent.max_steps:
            reply = await self._ask()
            if calls := reply.message.get("tool_calls"):
                await self._answer(calls, reply.cut_off)
                continue
            output: str = self._conversation.messages[-1]["content"]
            if reply.cut_off:
                raise _Stop("truncated", f"The model's answer is not complete: {reply.cut_off}.", output)
            return output
        raise _Stop("step_limit", f"The model had not answered at the step limit of {self._steps} (max_steps).")

    async def _ask(self) -> Reply:
        model, request = self._model, {**self._standing, "messages": self._conversation.messages.copy()}
        self._recorder.show()
        started = time.perf_counter_ns()
        try:
            reply = await (self._wait(model.reply(request)) if model.waits else model.reply(request))
        except Exception as error:
            cause = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
            self._keep_out_of_trace(cause)
            raise _Stop("model_failed", f"The model {model.name!r} failed: {cause.rstrip('.')}.") from None
        self._steps += 1
        self._conversation.add(reply.message)
        text, seconds = reply.message["content"], since(started)
        self._recorder.record("model_turn", step=self._steps, text=text, seconds=seconds, usage=reply.usage)
        return reply

    async def _answer(self, calls: list[Call], cut_off: str | None) -> None:
        """Run a turn's calls, and add their results in the order of the calls."""
        results: dict[int, ToolResult] = {}
        for call in calls:
            arguments = read_arguments(call["arguments"])
            self._recorder.record("tool_call", call=call["id"], tool=call["name"], arguments=arguments)
        try:
            if cut_off:
                refusal = ToolResult.failed("INVALID_ARGUMENTS", f"Your reply was cut off ({cut_off}), so nothing ran.")
                results = {id(call): self._record_result(call, refusal, 0.0) for call in calls}
            else:
                await self._run_calls(calls, results)
        finally:
            for call in calls:
                self._conversation.add_result(call, results.get(id(call)))

    async def _run_calls(self, calls: list[Call], results: dict[int, ToolResult]) -> None:
        """Approvals are asked one at a time. Calls that can leave this thread then run together."""
        together: list[tuple[Call, Admitted]] = []
        for call in calls:
            name = call["name"]
            if (tool := self._reach.tools.get(name)) is None:
                unknown = no_such_tool(mask(name, self._secrets), self._reach.permitted)
                results[id(call)] = self._record_result(call, ToolResult.failed("UNKNOWN_TOOL", unknown), 0.0)
                continue
            alone = len(calls) == 1 or keeps_its_place(tool.definition)
            if alone and together:
                await self._wait(self._run_together(together, results))
                together = []
            self._recorder.show()
            _call.set(call["id"])
            injected = self._agent.nonLlmToolKwargs.get(name)
            admitted = await self._governor.admit(tool, call["arguments"], injected, blocking=self._blocking)
            if isinstance(admitted, ToolResult):
                results[id(call)] = self._record_result(call, admitted, 0.0)
            elif not alone and _can_overlap(admitted):
                together.append((call, admitted))
            else:
                await self._run_call(call, admitted, results, self._blocking)
        if together:
            await self._wait(self._run_together(together, results))

    async def _run_together(self, calls: list[tuple[Call, Admitted]], results: dict[int, ToolResult]) -> None:
        import asyncio

        async def run(call: Call, admitted: Admitted) -> None:
            _call.set(call["id"])
            await self._run_call(call, admitted, results, False)
            self._recorder.show()  # the others may take much longer

        await asyncio.gather(*(run(call, admitted) for call, admitted in calls))

    async def _run_call(self, call: Call, admitted: Admitted, results: dict[int, ToolResult], blocking: bool) -> None:
        self._recorder.show()
        started = time.perf_counter_ns()
        result = admitted.invoke() if blocking else await admitted.ainvoke()
        seconds = since(started)
        if held := collector_of(self._reach.tools[call["name"]]).own(admitted.injected):
            self._issued.update(secret for secret in held if secret not in self._known and secret in result.text)
            self._conceal(held)
        results[id(call)] = self._record_result(call, result, seconds)

    async def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return run_sync(coroutine) if self._blocking else await coroutine

    def _conceal(self, secrets: Iterable[str]) -> None:
        """What a call has issued to the model is kept out of the trace alone: the model needs it for later calls."""
        self._redactor.secrets |= self._issued
        if new := set(secrets) - self._known - self._issued:
            self._known.update(new)
            self._secrets = frozenset(self._known)
            self._conversation.conceal(self._secrets)
            self._redactor.secrets |= self._secrets
            self._standing = self._instructions()

    def _keep_out_of_trace(self, text: str) -> None:
        """A key that is pasted into a prompt, or that a provider's error quotes, is no tool's secret."""
        if found := credentials_by_shape(text):
            self._redactor.secrets |= frozenset(found)

    def _record_result(self, call: Call, result: ToolResult, seconds: float) -> ToolResult:
        error, text = result.error, self._redactor.result_text(result)
        self._recorder.record(
            "tool_result",
            call=call["id"],
            tool=call["name"],
            error=error and error.code,
            result=text,
            images=len(result.images),
            note=result.advice,
            seconds=seconds,
        )
        return result

    def _record_approval(self, request: Request, decision: Decision) -> None:
        self._conceal(list(request.secrets))
        self._recorder.record(
            "approval",
            call=_call.get(),
            tool=request.tool,
            approved=decision.approved,
            by=decision.by,
            reason=request.reason,
            note=decision.note,
        )


def _consent(agent: "Agent", tool: Tool) -> "ToolConsent":
    from notebook_tools.agents.consent import ToolConsent

    return ToolConsent(agent.root, agent.name, tool, agent.unstored_consents if agent.name == UNNAMED else None)


def _can_overlap(call: Admitted) -> bool:
    """A sync tool stays on the caller's thread, where its `sqlite3` connection works, unless it has a timeout."""
    try:
        return call.tool.call_path.is_async or call.tool.definition.spec.timeout is not None
    except ToolError:  # it cannot be loaded, which its call will report
        return False
