"""`Evaluator`, which runs a tool or an agent on a set of cases."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from notebook_tools.agents.agent import Agent
from notebook_tools.agents.evaluation.batches import run_batches
from notebook_tools.agents.evaluation.cases import ANSWER_KEYS, EXPECTED_KEYS, read_items, split_rows
from notebook_tools.agents.evaluation.comparison import Comparison
from notebook_tools.agents.evaluation.expectations import succeeds
from notebook_tools.agents.evaluation.progress import ProgressBar
from notebook_tools.agents.evaluation.report import Report
from notebook_tools.agents.evaluation.subjects import AgentSubject, Attempt, Expected, Subject, ToolSubject
from notebook_tools.agents.resolve import resolve
from notebook_tools.core.errors import ToolError
from notebook_tools.core.loops import run_sync
from notebook_tools.store.project import project_root
from notebook_tools.tools.tool import Tool

_CONCURRENCY = 8
_FILES = (".jsonl", ".ndjson", ".json")
_NEEDS_A_SUBJECT = "An Evaluator needs either tool= (a tool or its name) or agent=. Put a function under @tool."
_made: "ContextVar[list[Evaluator] | None]" = ContextVar("made", default=None)


class Evaluator:
    """Tries a tool on inputs, or an agent on prompts, and compares the outcomes with what is expected.

    Args:
        name: The title of the report. By default, the name of the tool or agent.
        tool: A tool, or its name, which is looked up for each run.
        inputs: A list of single values or of dicts of arguments, a DataFrame, or the path of a JSON Lines or
            CSV file, which is read again for each run.
        expected_outputs: For each input a value, a predicate or an error code; or one predicate for all; or the name
            of the column that holds them. By default the column `expected`, and without one, any result passes.
        agent: An agent, in place of a tool. What is expected is then the calls that its model makes.
        expected_answers: For each of an agent's inputs, text that its final answer contains, a list of such texts, a
            predicate, or None; or one of those for all; or the name of a column. By default the column `answer`.
        repeats: How many times each case is tried.
        injected: Values for the tool's hidden arguments.
        tolerance: The relative tolerance for comparing two numbers of which at least one is a float.
    """

    def __init__(
        self,
        name: str = "",
        tool: Tool | Agent | str | None = None,
        inputs: Any = (),
        expected_outputs: Any = None,
        *,
        agent: Agent | None = None,
        expected_answers: Any = None,
        repeats: int = 1,
        injected: Mapping[str, Any] | None = None,
        tolerance: float = 1e-9,
    ) -> None:
        target = tool if agent is None else agent
        if not isinstance(target, Tool | Agent | str | None) or (tool is not None and agent is not None):
            raise ToolError(_NEEDS_A_SUBJECT)
        if isinstance(target, Agent) and injected:
            raise ToolError("injected is for a tool. Give an agent its values with nonLlmToolKwargs.")
        self.tool, self.name = target, name or (target if isinstance(target, str) else getattr(target, "name", "cases"))
        self.injected, self.tolerance, self._root = injected or {}, tolerance, project_root()
        self.repeats, self.expected_answers = _positive_int("repeats", repeats), expected_answers
        self._files = {"inputs": self._file(inputs), "expected_outputs": None}
        if not isinstance(expected_outputs, str) or expected_outputs.endswith(_FILES):  # else it names a column
            self._files["expected_outputs"] = self._file(expected_outputs)
        self._read(inputs, expected_outputs)
        if (made := _made.get()) is not None:
            made.append(self)

    def _file(self, given: Any) -> Path | None:
        if isinstance(given, str | os.PathLike):
            path = Path(given).expanduser()
            return path.absolute() if os.path.exists(path) else self._root / path
        return None

    def _read(self, inputs: Any, expected: Any) -> None:
        self.inputs = read_items(self._files["inputs"] or inputs, "inputs", self._root)
        if not self.inputs:
            raise ToolError(f"The evaluator {self.name!r} has no inputs, so it would check nothing. Add a case.")
        self.expected_outputs = self._for_each(self._files["expected_outputs"] or expected, "expected_outputs")
        self.expected_answers = self._for_each(self.expected_answers, "expected_answers")

    def _for_each(self, given: Any, what: str) -> Any:
        if given is None or isinstance(given, str) or callable(given):
            return given
        if len(items := read_items(given, what, self._root)) != len(self.inputs):
            counts = f"{len(self.inputs)} inputs and {len(items)} {what.replace('_', ' ')}"
            raise ToolError(f"The evaluator {self.name!r} has {counts}. Give one for each input.")
        return items

    def run(
        self, executor: Executor | None = None, *, chunk_size: int | None = None, concurrency: int | None = None
    ) -> Report:
        """Run every case, and return the report. After an interrupt, the report has the cases that had finished.

        Args:
            executor: Any `concurrent.futures.Executor`, or a Dask client, on which to run the cases.
            chunk_size: How many cases go into one task of the executor.
            concurrency: How many cases may run at once without an executor. By default 8 if all the tools only read,
                and otherwise 1.
        """
        if self.tool is None:
            raise ToolError(_NEEDS_A_SUBJECT)
        self._read(self.inputs, self.expected_outputs)
        return self._run(self.name, self._subject(self.tool), executor, chunk_size, concurrency)

    def compare(self, agents: Mapping[str, Agent], *, concurrency: int | None = None) -> Comparison:
        """Run the cases on each agent in turn. Returns their reports by label, which are displayed side by side."""
        if not (isinstance(agents, Mapping) and agents and all(isinstance(each, Agent) for each in agents.values())):
            raise ToolError('compare takes agents by label: evaluator.compare({"short": one, "long": other}).')
        self._read(self.inputs, self.expected_outputs)
        subjects, reports = {str(label): AgentSubject(agent) for label, agent in agents.items()}, Comparison()
        for subject in subjects.values():
            self._prepared(subject)  # so that a mistake shows before any model is asked
        for label, subject in subjects.items():
            reports[label] = self._run(label, subject, None, None, concurrency)
            if reports[label].not_run:
                break
        return reports

    def _run(
        self, name: str, subject: Subject, executor: Executor | None, chunk_size: int | None, concurrency: int | None
    ) -> Report:
        started, cases = time.perf_counter(), self._prepared(subject)
        size = None if chunk_size is None else _positive_int("chunk_size", chunk_size)
        if concurrency is not None:
            _positive_int("concurrency", concurrency)
        inputs, trials = [given for given, _ in cases for _ in range(self.repeats)], dict[int, Attempt]()
        with ProgressBar(name, len(inputs)) as progress, suppress(KeyboardInterrupt):
            if executor is not None:
                run_batches(subject, inputs, _checked(executor), size, trials, progress)
            elif (width := concurrency or (_CONCURRENCY if subject.can_overlap else 1)) > 1:
                run_sync(_run_together(subject, inputs, width, trials, progress))
            else:
                for place, given in enumerate(inputs):
                    trials[place] = subject.attempt(given)
                    progress.advance()
        places = ((divmod(place, self.repeats), trials[place]) for place in sorted(trials))
        judged = [subject.judge(n + 1, repeat + 1, *cases[n], trial, self.tolerance) for (n, repeat), trial in places]
        return Report(name, judged, time.perf_counter() - started, subject.descriptions, len(inputs) - len(trials))

    def _subject(self, target: Tool | Agent | str) -> Subject:
        if isinstance(target, Agent):
            return AgentSubject(target)
        if self.expected_answers is not None:
            raise ToolError("expected_answers is for an agent. What a tool is to give goes in expected_outputs.")
        return ToolSubject(
            resolve([target], self._root)[0] if isinstance(target, str) else target, self.injected, self._root
        )

    def _prepared(self, subject: Subject) -> list[tuple[Any, Expected]]:
        inputs, outcomes, answers = self.inputs, self.expected_outputs, self.expected_answers
        if outcomes is None or isinstance(outcomes, str):
            inputs, outcomes = split_rows(inputs, outcomes, subject.parameters, EXPECTED_KEYS, succeeds)
        is_a_column = isinstance(answers, str) and isinstance(inputs[0], Mapping) and answers in inputs[0]
        if isinstance(subject, AgentSubject) and (answers is None or is_a_column):
            inputs, answers = split_rows(inputs, answers, (), ANSWER_KEYS, None)
        outcomes, answers = (each if isinstance(each, list) else [each] * len(inputs) for each in (outcomes, answers))
        prepared = []
        for number, (given, outcome, answer) in enumerate(zip(inputs, outcomes, answers, strict=True), 1):
            try:
                given, outcome = subject.prepare(given, outcome)
            except ToolError as error:
                raise ToolError(f"Case {number} of {self.name!r}: {error}") from None
            prepared.append((given, Expected(outcome, None if answer == "" else answer)))
        return prepared

    def __repr__(self) -> str:
        return f"<Evaluator {self.name} of {len(self.inputs):,} cases>"


async def _run_together(
    subject: Subject, inputs: list[Any], width: int, trials: dict[int, Attempt], progress: ProgressBar
) -> None:
    """Run up to `width` cases at once on one event loop. Only waiting overlaps: sync tools run one at a time."""
    import asyncio

    async def work() -> None:
        try:
            while waiting:
                place, given = waiting.popleft()
                trials[place] = await subject.attempt_beside_others(given)
                progress.advance()
        except (KeyboardInterrupt, asyncio.CancelledError):
            waiting.clear()

    waiting = deque(enumerate(inputs))
    workers = [asyncio.create_task(work()) for _ in range(width)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)


def _positive_int(option: str, value: object) -> int:
    if type(value) is not int or value < 1:
        raise ToolError(f"{option} must be a whole number from 1 up, not {value!r}.")
    return value


def _checked(executor: Any) -> Executor:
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
