"""The subject of an evaluation: a tool or an agent. Cases may run in a worker, but are judged in this process."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from notebook_tools.agents.agent import Agent
from notebook_tools.agents.agent_tools import injection_problem
from notebook_tools.agents.conversation import read_arguments
from notebook_tools.agents.evaluation.cases import ArgumentMaker, unwrapped
from notebook_tools.agents.evaluation.expectations import (
    in_json_form,
    result_difference,
)
from notebook_tools.agents.evaluation.judging import JudgedCall, Mistake, Verdict, expected_calls
from notebook_tools.agents.evaluation.report import Case
from notebook_tools.agents.redaction import Redactor
from notebook_tools.agents.run import AgentError, Run
from notebook_tools.agents.scripted import ScriptedModel
from notebook_tools.core.context import calling_as, current_caller
from notebook_tools.core.definition import READING
from notebook_tools.core.errors import ToolError
from notebook_tools.core.loops import at_once
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.results import ToolResult
from notebook_tools.store.traces import Event
from notebook_tools.tools.tool import Tool, collector_of


class Attempt(NamedTuple):
    """The outcome of running one input. For an agent, `result.text` is its answer and `result.value` its calls."""

    result: ToolResult
    seconds: float
    trace: Sequence[Event] = ()


class Expected(NamedTuple):
    """What one case expects: a tool's result or an agent's calls, and an agent's final answer."""

    outcome: Any
    answer: Any = None


class Subject(ABC):
    """The tool or agent under evaluation.

    Attributes:
        parameters: The tool's parameter names, which an input may have as keys.
        can_overlap: Whether cases may run at the same time, on one event loop.
        descriptions: The descriptions of an agent's tools, by name.
    """

    parameters: Collection[str] = ()
    can_overlap = False
    descriptions: Mapping[str, str] | None = None
    _secrets: Collection[str]
    _fields: frozenset[str]

    @abstractmethod
    def prepare(self, given: Any, expected: Any) -> tuple[Any, Any]:
        """An input and an expectation in the forms that `attempt` and `judge` take. Raises if they make no sense."""

    @abstractmethod
    async def _run(self, given: Any, blocking: bool) -> tuple[ToolResult, Sequence[Event]]: ...

    @abstractmethod
    def _compare(
        self, trial: Attempt, expected: Expected, tolerance: float, hide: Redactor
    ) -> tuple[str, list[Mistake]]:
        """How the outcome differs from what is expected (empty if it does not), and the model's mistakes."""

    @abstractmethod
    def packed(self) -> "Callable[[], Subject]":
        """A picklable function that rebuilds this subject in another process. It holds no secret."""

    def attempt(self, given: Any) -> Attempt:
        """Run one input, blocking until it ends."""
        return at_once(self.attempt_beside_others(given, blocking=True))

    async def attempt_beside_others(self, given: Any, *, blocking: bool = False) -> Attempt:
        """Run one input as a coroutine, so that other cases can run while it waits."""
        started = time.perf_counter()
        result, trace = await self._run(given, blocking)
        return Attempt(result, time.perf_counter() - started, trace)

    def judge(self, number: int, repeat: int, given: Any, expected: Expected, trial: Attempt, tolerance: float) -> Case:
        """Compare an attempt with what is expected, and return the case with its secrets masked."""
        result, hide = trial.result, Redactor(self._secrets, self._fields)
        hide.learn(given)
        difference, mistakes = self._compare(trial, expected, tolerance, hide)
        shown = [
            given,
            self._shown(expected.outcome),
            result.text if result.error else self._shown(result.value),
            difference,
        ]
        if hide:
            hide.learn(shown)
            shown = hide(shown)
        given, wanted, actual, masked = shown
        code = result.error.code if result.error else None
        return Case(
            number, not difference, given, wanted, actual, code, masked, trial.seconds, repeat, trial.trace, mistakes
        )

    def _shown(self, value: Any) -> Any:
        return value


class ToolSubject(Subject):
    """Evaluates a tool. It is called as a model would call it, except that no approval is asked for."""

    def __init__(self, tool: Tool, injected: Mapping[str, Any], root: Path) -> None:
        definition = tool.definition.offered()
        if problems := [problem for name in injected if (problem := injection_problem(tool, name))]:
            raise ToolError("injected: " + "\n".join(problems))
        self._tool, self._injected, self._root = tool, injected, root
        self._arguments = ArgumentMaker(definition)
        self.parameters = definition.parameters.get("properties", {})
        self._secrets = frozenset(collector_of(tool).all(injected))
        self._fields = frozenset(field.lower() for field in definition.spec.redact_fields)

    def prepare(self, given: Any, expected: Any) -> tuple[Any, Any]:
        return in_json_form(self._arguments(given), floats_stay=True), in_json_form(expected)

    @property
    def can_overlap(self) -> bool:  # type: ignore[override]
        spec = self._tool.definition.spec
        with suppress(ToolError):  # each case will say that it does not load
            return spec.action in READING and spec.concurrency != 1 and self._tool.call_path.is_async
        return False

    async def _run(self, given: Any, blocking: bool) -> tuple[ToolResult, Sequence[Event]]:
        tool = self._tool
        return tool.invoke(given, self._injected) if blocking else await tool.ainvoke(given, self._injected), ()

    def _compare(
        self, trial: Attempt, expected: Expected, tolerance: float, hide: Redactor
    ) -> tuple[str, list[Mistake]]:
        wanted = mask_answer(expected.outcome, hide.secrets)  # as the call path has masked the result
        hide.learn([trial.result.value, wanted] if hide.fields else None)
        return result_difference(trial.result, wanted, tolerance, hide), []

    def packed(self) -> Callable[[], Subject]:
        from notebook_tools.agents.evaluation.packing import pack

        return partial(_unpack_tool, pack(self._tool, self._injected, self._root))


def _unpack_tool(packed: Any) -> Subject:
    tool, injected = packed.unpack()
    return ToolSubject(tool, injected, Path(packed.root))


class AgentSubject(Subject):
    """Runs an agent on each prompt. Nobody is asked: a sensitive call is denied, and still counts as chosen."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._reach = agent, agent.reach()
        self._secrets, self._fields = frozenset(self._reach.secrets(agent.nonLlmToolKwargs)), self._reach.fields
        self.descriptions = {tool["name"]: tool["description"] for tool in self._reach.offered(self._secrets)}
        only_reads = all(tool.action in READING and tool.concurrency != 1 for tool in self._reach.permitted.values())
        self.can_overlap = only_reads and not isinstance(agent.model, ScriptedModel)

    def prepare(self, given: Any, expected: Any) -> tuple[Any, Any]:
        prompt = unwrapped(given, ())
        prompts = prompt if isinstance(prompt, list) else [prompt]
        if not (prompts and all(isinstance(text, str) and text.strip() for text in prompts)):
            raise ToolError('An agent\'s input is a prompt: text, a list of texts, or a row with only a "prompt".')
        return prompts if isinstance(prompt, list) else str(prompt), expected_calls(expected, self._reach.permitted)

    async def _run(self, given: Any, blocking: bool) -> tuple[ToolResult, Sequence[Event]]:
        """Run the agent. Several prompts make one conversation, of which only the last run is judged."""
        agent, run = self._agent, None
        try:
            with calling_as(replace(current_caller(), attended=False)):
                for prompt in given if isinstance(given, list) else [given]:
                    run = (
                        agent.run_sync(prompt, run, live=False)
                        if blocking
                        else await agent.run(prompt, run, live=False)
                    )
        except AgentError as error:
            return ToolResult.failed(error.run.outcome.upper(), error.run.trace[-1]["problem"]), error.run.trace
        assert run is not None
        return ToolResult(run.output, calls_of(run)), run.trace

    def _compare(
        self, trial: Attempt, expected: Expected, tolerance: float, hide: Redactor
    ) -> tuple[str, list[Mistake]]:
        result, verdict = trial.result, Verdict(self._reach.permitted, tolerance, hide)
        if result.error:
            return result.error.message, []
        calls, wanted = [JudgedCall(*call) for call in result.value], expected.outcome
        hide.learn([calls, wanted])
        wanted = (
            wanted if callable(wanted) else [JudgedCall(*mask_answer(list(call), self._secrets)) for call in wanted]
        )
        verdict.judge_calls(calls, wanted, has_right_answer=verdict.judge_answer(result.text, expected.answer))
        refused = ((event["tool"], path) for event in trial.trace for path in event.get("fields", ()))
        mistakes = [
            *verdict.mistakes,
            *(Mistake(tool, tool, re.split(r"[.\[]", path)[0]) for tool, path in refused if path),
        ]
        return "\n".join(verdict.problems), list(dict.fromkeys(mistakes))

    def _shown(self, value: Any) -> Any:
        return value if callable(value) else [(call[0], call[1]) for call in value]

    def packed(self) -> Callable[[], Subject]:
        from notebook_tools.agents.evaluation.packing import pack

        agent, hooks = self._agent, self._agent.hooks
        if not isinstance(agent.model, str | None) or (hooks and hooks.approval_gate):
            raise ToolError(
                "An agent goes to other processes only with its model given by name, and with no approval gate: "
                "those objects may hold keys. Change that, or use a ThreadPoolExecutor."
            )
        overrides = agent.nonLlmToolKwargs
        tools = [pack(tool, overrides.get(name, {}), agent.root) for name, tool in self._reach.permitted.items()]
        options = {name: getattr(agent, name) for name in ("name", "is_super", "max_steps", "root")}
        options["mission"] = mask_answer(agent.mission, self._secrets)
        return partial(
            _unpack_agent, tools, model=agent.model_name, hooks=hooks and replace(hooks, tool_filter=None), **options
        )


def calls_of(run: Run) -> list[JudgedCall]:
    """The calls of a run, each with its error. They come from its messages, since the trace may have masked them."""
    count = len(run.calls)
    sent = [call for message in run.messages for call in message.get("tool_calls", ())]
    errors = [message.get("error") for message in run.messages if message["role"] == "tool"]
    latest = zip(sent[len(sent) - count :], errors[len(errors) - count :], strict=True)
    return [JudgedCall(call["name"], read_arguments(call["arguments"]), error) for call, error in latest]


def _unpack_agent(packed: list[Any], **options: Any) -> Subject:
    tools = [tool.unpack() for tool in packed]
    overrides = {tool.name: injected for tool, injected in tools}
    return AgentSubject(Agent(tools=[tool for tool, _ in tools], nonLlmToolKwargs=overrides, **options))
