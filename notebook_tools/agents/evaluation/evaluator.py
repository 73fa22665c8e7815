"""Cases, and what they are tried on."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from notebook_tools.agents.agent import Agent
from notebook_tools.agents.evaluation.cases import read_items, split_rows
from notebook_tools.agents.evaluation.expectations import succeeds
from notebook_tools.agents.evaluation.progress import Progress
from notebook_tools.agents.evaluation.report import Report
from notebook_tools.agents.evaluation.subjects import AgentSubject, Subject, ToolSubject
from notebook_tools.agents.resolve import resolve
from notebook_tools.core.errors import ToolError
from notebook_tools.store.project import project_root
from notebook_tools.tools.tool import Tool

if TYPE_CHECKING:
    from concurrent.futures import Executor

_made: "ContextVar[list[Evaluator] | None]" = ContextVar("made", default=None)


class Evaluator:
    """Tries a tool on inputs, or an agent on prompts, and compares the outcomes with what is expected.

    Args:
        tool: A tool, or its name, which is looked up for each run.
        inputs: A list of single values or of dicts of arguments, a DataFrame, or the path of a JSON Lines file.
        expected_outputs: For each input a value, a predicate or an error code; or one predicate for all; or the name
            of the column that holds them. By default the column `expected`, and without one, any result passes.
        agent: An agent, in place of a tool. What is expected is then the calls that its model makes.
        injected: Values for the tool's hidden arguments.
        tolerance: How far apart, relatively, two numbers may be if one of them is not whole.
    """

    def __init__(
        self,
        name: str = "",
        tool: Tool | Agent | str | None = None,
        inputs: Any = (),
        expected_outputs: Any = None,
        *,
        agent: Agent | None = None,
        injected: Mapping[str, Any] | None = None,
        tolerance: float = 1e-9,
    ) -> None:
        target = tool if agent is None else agent
        if not isinstance(target, Tool | Agent | str) or (tool is not None and agent is not None):
            raise ToolError(
                "An Evaluator needs either tool= (a tool or its name) or agent=. Put a function under @tool."
            )
        if isinstance(target, Agent) and injected:
            raise ToolError("injected is for a tool. Give an agent its values with nonLlmToolKwargs.")
        self.tool, self.name = target, name or (target if isinstance(target, str) else target.name)
        self.injected, self.tolerance, self._root = injected or {}, tolerance, project_root()
        self.inputs = read_items(inputs, "inputs", self._root)
        if not self.inputs:
            raise ToolError(f"The evaluator {self.name!r} has no inputs, so it would check nothing. Add a case.")
        self.expected_outputs = self._expectations(expected_outputs)
        if (made := _made.get()) is not None:
            made.append(self)

    def _expectations(self, given: Any) -> list[Any] | str | None:
        if given is None or (isinstance(given, str) and not given.endswith((".jsonl", ".ndjson", ".json"))):
            return given
        expected = [given] * len(self.inputs) if callable(given) else read_items(given, "expected_outputs", self._root)
        if len(expected) != len(self.inputs):
            raise ToolError(
                f"The evaluator {self.name!r} has {len(self.inputs)} inputs and {len(expected)} expected outputs. "
                "Give one for each input."
            )
        return expected

    def run(self, executor: "Executor | None" = None, *, chunk_size: int | None = None) -> Report:
        """Try every case, here or on any `concurrent.futures.Executor`, in tasks of `chunk_size` cases."""
        if chunk_size is not None and (type(chunk_size) is not int or chunk_size < 1):
            raise ToolError(f"chunk_size must be a whole number from 1 up, not {chunk_size!r}.")
        started, subject = time.perf_counter(), self._subject()
        inputs, expected = self._prepared(subject)
        with Progress(self.name, len(inputs)) as progress:
            if executor is None:
                trials = []
                for given in inputs:
                    trials.append(subject.attempt(given))
                    progress.advance()
            else:
                from notebook_tools.agents.evaluation.batches import run_batches

                trials = run_batches(subject, inputs, _checked(executor), chunk_size, progress)
            rows = enumerate(zip(inputs, expected, trials, strict=True), 1)
            cases = [subject.judge(number, *row, self.tolerance) for number, row in rows]
        return Report(self.name, cases, time.perf_counter() - started, isinstance(self.tool, Agent))

    def _subject(self) -> Subject:
        if isinstance(self.tool, Agent):
            return AgentSubject(self.tool)
        tool = resolve([self.tool], self._root)[0] if isinstance(self.tool, str) else self.tool
        return ToolSubject(tool, self.injected, self._root)

    def _prepared(self, subject: Subject) -> tuple[list[Any], list[Any]]:
        inputs, expected = self.inputs, self.expected_outputs
        if not isinstance(expected, list):
            inputs, expected = split_rows(inputs, expected, subject.parameters) or (inputs, [succeeds] * len(inputs))
        prepared = []
        for number, case in enumerate(zip(inputs, expected, strict=True), 1):
            try:
                prepared.append(subject.prepare(*case))
            except ToolError as error:
                raise ToolError(f"Case {number} of {self.name!r}: {error}") from None
        return [given for given, _ in prepared], [wanted for _, wanted in prepared]

    def __repr__(self) -> str:
        return f"<Evaluator {self.name} of {len(self.inputs):,} cases>"


def _checked(executor: Any) -> "Executor":
    if hasattr(executor, "get_executor"):  # a Dask client, whose own futures are not the standard library's
        return executor.get_executor()  # type: ignore[no-any-return]
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise ToolError("executor takes a concurrent.futures.Executor, such as ProcessPoolExecutor().")
    return executor  # type: ignore[no-any-return]


@contextmanager
def collecting() -> Iterator[list[Evaluator]]:
    """Gather the evaluators that are made in the block."""
    made: list[Evaluator] = []
    token = _made.set(made)
    try:
        yield made
    finally:
        _made.reset(token)
