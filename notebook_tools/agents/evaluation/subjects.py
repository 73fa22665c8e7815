"""What an evaluation tries: a tool or an agent. Each runs a case, here or in a worker, and judges the outcome here."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from notebook_tools.agents.agent import Agent
from notebook_tools.agents.conversation import read_arguments
from notebook_tools.agents.evaluation.cases import ArgumentMaker, unwrapped
from notebook_tools.agents.evaluation.expectations import (
    calls_difference,
    expected_calls,
    in_json_form,
    result_difference,
)
from notebook_tools.agents.evaluation.report import Case
from notebook_tools.agents.reach import injection_problem
from notebook_tools.agents.redaction import Redactor
from notebook_tools.agents.run import AgentError
from notebook_tools.core.context import calling_as, current_caller
from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.results import ToolResult
from notebook_tools.tools.tool import Tool, collector_of


class Trial(NamedTuple):
    """What came of one input. An agent's value is the calls that it made."""

    result: ToolResult
    seconds: float


class Subject(ABC):
    """What cases are tried on.

    Attributes:
        parameters: The names that an input's keys can be.
    """

    parameters: Collection[str] = ()
    _secrets: Collection[str]
    _fields: frozenset[str]

    @abstractmethod
    def prepare(self, given: Any, expected: Any) -> tuple[Any, Any]:
        """An input and an expectation in the forms that `attempt` and `judge` take. Raises if they make no sense."""

    @abstractmethod
    def _run(self, given: Any) -> ToolResult: ...

    @abstractmethod
    def _difference(self, result: ToolResult, expected: Any, tolerance: float, hide: Redactor) -> str: ...

    @abstractmethod
    def packed(self) -> "Callable[[], Subject]":
        """What makes an equal subject in another process. It can be pickled, and holds no secret."""

    def attempt(self, given: Any) -> Trial:
        started = time.perf_counter()
        return Trial(self._run(given), time.perf_counter() - started)

    def judge(self, number: int, given: Any, expected: Any, trial: Trial, tolerance: float) -> Case:
        result, hide = trial.result, Redactor(self._secrets, self._fields)
        hide.learn(given)
        difference = self._difference(result, expected, tolerance, hide)
        shown = [given, expected, result.text if result.error else result.value, difference]
        if hide:
            hide.learn(shown)
            shown = hide(shown)
        given, expected, actual, masked = shown
        code = result.error.code if result.error else None
        return Case(number, not difference, given, expected, actual, code, masked, trial.seconds)


class ToolSubject(Subject):
    """Calls a tool as a model would, but as the author's own act: a sensitive one is not asked about."""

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

    def _run(self, given: Any) -> ToolResult:
        return self._tool.invoke(given, self._injected)

    def _difference(self, result: ToolResult, expected: Any, tolerance: float, hide: Redactor) -> str:
        expected = mask_answer(expected, hide.secrets)  # as the call path has masked the result
        hide.learn([result.value, expected] if hide.fields else None)
        return result_difference(result, expected, tolerance, hide)

    def packed(self) -> Callable[[], Subject]:
        from notebook_tools.agents.evaluation.travel import pack

        return partial(_unpack_tool, pack(self._tool, self._injected, self._root))


def _unpack_tool(packed: Any) -> Subject:
    tool, injected = packed.unpack()
    return ToolSubject(tool, injected, Path(packed.root))


class AgentSubject(Subject):
    """Runs an agent on each prompt. Nobody is asked: a sensitive call is denied, and still counts as chosen."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._reach = agent, agent.reach()
        self._secrets, self._fields = frozenset(self._reach.secrets(agent.nonLlmToolKwargs)), self._reach.fields

    def prepare(self, given: Any, expected: Any) -> tuple[Any, Any]:
        prompt = unwrapped(given, ())
        if not isinstance(prompt, str) or not prompt.strip():
            raise ToolError('An agent\'s input is a prompt: text, or a row with only a "prompt".')
        return prompt, expected_calls(expected, self._reach.permitted)

    def _run(self, given: Any) -> ToolResult:
        try:
            with calling_as(replace(current_caller(), attended=False)):
                run = self._agent.run_sync(given, live=False)
        except AgentError as error:
            return ToolResult.failed(error.run.outcome.upper(), error.run.trace[-1]["problem"])
        sent = (call for message in run.messages for call in message.get("tool_calls", ()))
        return ToolResult(run.output, [(call["name"], read_arguments(call["arguments"])) for call in sent])

    def _difference(self, result: ToolResult, expected: Any, tolerance: float, hide: Redactor) -> str:
        if result.error:
            return result.error.message
        hide.learn([result.value, expected])
        expected = mask_answer(expected, self._secrets)  # as the calls are
        return calls_difference(result.value, expected, self._reach.permitted, tolerance, hide)

    def packed(self) -> Callable[[], Subject]:
        from notebook_tools.agents.evaluation.travel import pack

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


def _unpack_agent(packed: list[Any], **options: Any) -> Subject:
    tools = [tool.unpack() for tool in packed]
    overrides = {tool.name: injected for tool, injected in tools}
    return AgentSubject(Agent(tools=[tool for tool, _ in tools], nonLlmToolKwargs=overrides, **options))
