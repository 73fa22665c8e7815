"""One run of an agent: ask the model, answer its calls, and record both.

`run` and `run_sync` share this code. When it is `blocking`, each wait runs to its end on this thread, so the
coroutine never suspends, a run that waits for nothing starts no event loop, and an interrupt reaches a tool at once.
"""

import sys
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from notebook_tools import delegates
from notebook_tools.agents.consent import ToolConsent
from notebook_tools.agents.conversation import Conversation
from notebook_tools.agents.interrupts import Interrupts
from notebook_tools.agents.models import Model, Reply, TooLong
from notebook_tools.agents.redaction import Redactor
from notebook_tools.agents.run import AgentError, Outcome, Run
from notebook_tools.agents.stalling import MAX_ASKED_AGAIN, REPEATING, STOPPED_AT, WARNED_AT, Repeats, why_no_answer
from notebook_tools.agents.trace import Recorder, Watcher, since
from notebook_tools.agents.turn import Call, Turn, current_call
from notebook_tools.core.approval import Decision, Request
from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.errors import ToolError
from notebook_tools.core.loops import run_sync
from notebook_tools.core.masking import mask, mask_answer
from notebook_tools.core.pii import pii_masker
from notebook_tools.core.policy import Admitted, Governor
from notebook_tools.core.results import ToolResult
from notebook_tools.tools.tool import Tool, collector_of
from notebook_tools.tools.toolset import no_such_tool

if TYPE_CHECKING:
    from notebook_tools.agents.agent import Agent, Earlier

T = TypeVar("T")
_HOW_TO_GO_ON = "To go on from there, pass `messages=agent.last_run` to the next run."

UNNAMED = "agent"
"""The name of an agent that was given none."""


class _RunStopped(Exception):
    """Ends a run that has no complete answer. It reaches the caller as an `AgentError`."""

    def __init__(self, outcome: Outcome, problem: str, output: str = "") -> None:
        self.outcome, self.problem, self.output = outcome, problem, output


class Loop:
    """The state of one run.

    Attributes:
        streams: Whether the watcher is shown the model's text as it is written.
        around_sync_calls: Makes a context manager to wrap around each tool call that blocks this thread.
        result: The run, once it has ended in any way.
    """

    streams = False
    around_sync_calls: Callable[[], AbstractContextManager[Any]] = nullcontext
    result: Run | None = None

    def __init__(
        self, agent: "Agent", model: Model, earlier: "Earlier", live: bool | Watcher, *, blocking: bool
    ) -> None:
        self._agent, self._model, self._blocking, self._steps = agent, model, blocking, 0
        self.interrupts, self._repeats, self._asked_again = Interrupts(blocking=blocking), Repeats(), 0
        self._turn: Turn | None = None
        self._reach = reach = agent.reach()
        self._known_secrets = {*reach.secrets(agent.nonLlmToolKwargs), *model.secrets}
        self._secrets, self._issued_secrets = frozenset(self._known_secrets), set[str]()
        self._governor = Governor(
            agent.hooks,
            agent.tool_filter,
            agent=agent.name,
            is_super=agent.is_super,
            secrets=self._known_secrets,
            consent=partial(_consent, agent),
            witness=self._record_approval,
            beside=reach.tools.values(),
        )
        pii = pii_masker(agent.hooks.pii_redaction) if agent.hooks else None
        self._redactor = Redactor(self._secrets, reach.fields, pii)
        self._recorder = Recorder(self._redactor, reach.tools, agent.trace_file)
        self._conversation = Conversation(earlier, self._secrets, reach.tools)
        # Built before the run starts: a tool that cannot be offered is the author's error, not a failed run.
        self._request_base = self._instructions()
        if earlier is not None:
            self._redactor.learn(self._conversation.messages)
        if callable(live):
            self._recorder.watcher = live
        elif live and "ipykernel" in sys.modules:
            self._recorder.watcher = delegates.timeline_watcher()

    def _instructions(self) -> dict[str, Any]:
        """The mission and the tool definitions, which go with every request."""
        return {"mission": mask_answer(self._agent.mission, self._secrets), "tools": self._reach.offered(self._secrets)}

    async def run(self, prompt: str | None) -> Run:
        self._begin(prompt)
        with self.interrupts as interrupts:
            try:
                return await self._run_to_its_end()
            except AgentError:
                raise
            except BaseException as error:
                if not (interrupts.is_requested or isinstance(error, KeyboardInterrupt)):
                    self._end("interrupted", "", f"The run was ended by {type(error).__name__}.")
                    raise
                left = self._turn.still_running() if self._turn else []
                problem = "The run was interrupted."
                if left:
                    problem += f" Still running: {', '.join(left)}."
                self._end("interrupted", "", problem)
                raise interrupts.exception(f"{problem} {_HOW_TO_GO_ON}") from None

    async def _run_to_its_end(self) -> Run:
        try:
            output = await (self._take_turns_connected() if self._model.waits else self._take_turns())
            await self._governor.finish_writes(blocking=self._blocking)
            self.interrupts.check()
            return self._end("done", output)
        except _RunStopped as stop:
            await self._governor.finish_writes(blocking=self._blocking)
            self.interrupts.check()
            run = self._end(stop.outcome, stop.output, stop.problem)
        raise AgentError(f"{run.trace[-1]['problem']} {_HOW_TO_GO_ON}", run)

    def _begin(self, prompt: str | None) -> None:
        messages = self._conversation.messages
        if isinstance(prompt, str) and prompt.strip():
            self._conversation.add({"role": "user", "content": prompt})
            self._keep_out_of_trace(prompt)
        elif prompt is not None or not messages or messages[-1]["role"] == "assistant":
            raise ToolError('A run needs a prompt, as text: agent.run("What was the revenue in the north?").')
        start = self._recorder.record(
            "run_start", agent=self._agent.name, model=self._model.name, started=time.time(), prompt=prompt or ""
        )
        if self._agent.instance:
            start["instance"] = self._agent.instance

    def _end(self, outcome: Outcome, output: str, problem: str = "") -> Run:
        self._recorder.record("run_end", outcome=outcome, steps=self._steps, output=output, problem=problem)
        trace = self._recorder.finish()
        run = self.result = self._agent.last_run = Run(output, self._conversation.messages, trace, outcome)
        del self._governor  # breaks a reference cycle, which would keep the whole run in memory
        return run

    async def _take_turns_connected(self) -> str:
        await self._wait(self._model.open())
        try:
            return await self._take_turns()
        finally:
            with suppress(Exception):  # a failure to close must not lose the answer
                await self._wait(self._model.close())

    async def _take_turns(self) -> str:
        while self._steps < self._agent.max_steps:
            if (reply := await self._ask()) is None:
                continue
            if calls := reply.message.get("tool_calls"):
                await self._answer(calls, reply.cut_off)
                continue
            output: str = self._conversation.messages[-1]["content"]
            if reply.cut_off:
                raise _RunStopped("truncated", f"The model's answer is not complete: {reply.cut_off}.", output)
            return output
        raise _RunStopped("step_limit", f"The model had not answered at the step limit of {self._steps} (max_steps).")

    async def _ask(self) -> Reply | None:
        """Get the model's next turn; None if the reply was unusable and the model is to be asked again."""
        started = time.perf_counter_ns()
        reply = await self._request()
        self._steps += 1
        text = reply.message["content"]
        self._recorder.record("model_turn", step=self._steps, text=text, seconds=since(started), usage=reply.usage)
        if (fault := why_no_answer(reply, self._reach.permitted)) is None:
            self._asked_again = 0
            self._conversation.add(reply.message)
            return reply
        reason, reminder = fault
        if self._asked_again == MAX_ASKED_AGAIN:
            raise _RunStopped("no_answer", f"The model gave no usable reply in {MAX_ASKED_AGAIN + 1} tries: {reason}.")
        self._asked_again += 1
        self._notice(f"That reply was not used, since {reason}. The model is asked again.")
        if reminder and text.strip():
            self._conversation.add(reply.message)
        if reminder:
            self._conversation.add({"role": "user", "content": reminder})
        return None

    async def _request(self) -> Reply:
        model = self._model
        model.on_text = self._recorder.show_writing if self.streams else None
        while True:
            self.interrupts.check()
            self._recorder.show(store=model.waits)
            request = {**self._request_base, "messages": self._conversation.for_model()}
            try:
                return await (self._wait(model.reply(request)) if model.waits else model.reply(request))
            except Exception as error:
                if isinstance(error, TooLong) and (count := self._conversation.shorten()):
                    self._notice(f"The conversation outgrew the model's context. Results of tools shortened: {count}.")
                    continue
                cause = str(error) if isinstance(error, ToolError | TooLong) else f"{type(error).__name__}: {error}"
                self._keep_out_of_trace(cause)
                raise _RunStopped("model_failed", f"The model {model.name!r} failed: {cause.rstrip('.')}.") from None

    def _notice(self, text: str) -> None:
        self._recorder.record("notice", text=text)

    async def _answer(self, calls: list[Call], cut_off: str | None) -> None:
        """Run a turn's calls, and add their results in the order of the calls."""
        self._turn = turn = Turn(
            calls, self._recorder, self.interrupts, self.around_sync_calls, blocking=self._blocking
        )
        started, times = time.monotonic(), 0
        try:
            if cut_off:
                turn.refuse_all(
                    ToolResult.failed("INVALID_ARGUMENTS", f"Your reply was cut off ({cut_off}), so nothing ran.")
                )
            else:
                await turn.run(self._reach.tools, self._admit, self._learn_from)
            times = self._repeats.count(calls, turn.results(), time.monotonic() - started)
        finally:
            for call, result in zip(calls, turn.results(), strict=True):
                self._conversation.add_result(call, result, REPEATING if times >= WARNED_AT else "")
        names = ", ".join(dict.fromkeys(call["name"] for call in calls))
        if times >= STOPPED_AT:
            raise _RunStopped(
                "repeating", f"The model called {names} {times} times with the same arguments and result."
            )
        if times == WARNED_AT:
            self._notice(f"The model is repeating its call of {names}, and has been told so.")

    async def _admit(self, call: Call) -> Admitted | ToolResult:
        name = call["name"]
        if (tool := self._reach.tools.get(name)) is None:
            return ToolResult.failed("UNKNOWN_TOOL", no_such_tool(mask(name, self._secrets), self._reach.permitted))
        injected = self._agent.nonLlmToolKwargs.get(name)
        return await self._governor.admit(tool, call["arguments"], injected, blocking=self._blocking)

    def _learn_from(self, call: Call, admitted: Admitted, result: ToolResult) -> None:
        """Start masking any secret that the tool has come to hold during this call."""
        if held := collector_of(self._reach.tools[call["name"]]).own(admitted.injected):
            self._issued_secrets.update(
                secret for secret in held if secret not in self._known_secrets and secret in result.text
            )
            self._conceal(held)

    async def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return run_sync(coroutine) if self._blocking else await coroutine

    def _conceal(self, secrets: Iterable[str]) -> None:
        """Mask newly found secrets in the conversation and the trace.

        A secret that a tool has returned to the model is masked only in the trace: the model needs it for later calls.
        """
        self._redactor.secrets |= self._issued_secrets
        if new := set(secrets) - self._known_secrets - self._issued_secrets:
            self._known_secrets.update(new)
            self._secrets = frozenset(self._known_secrets)
            self._conversation.conceal(self._secrets)
            self._redactor.secrets |= self._secrets
            self._request_base = self._instructions()

    def _keep_out_of_trace(self, text: str) -> None:
        """Mask in the trace whatever looks like a credential in `text`, such as a key pasted into a prompt."""
        if found := credentials_by_shape(text):
            self._redactor.secrets |= frozenset(found)

    def _record_approval(self, request: Request, decision: Decision) -> None:
        self._conceal(list(request.secrets))
        self._recorder.record(
            "approval",
            call=current_call.get(),
            tool=request.tool,
            approved=decision.approved,
            by=decision.by,
            reason=request.reason,
            note=decision.note,
        )


def _consent(agent: "Agent", tool: Tool) -> ToolConsent:
    return ToolConsent(agent.root, agent.name, tool, agent.unstored_consents if agent.name == UNNAMED else None)
