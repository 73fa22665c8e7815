"""The outcome of an evaluation."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import groupby
from typing import Any

from notebook_tools import delegates
from notebook_tools.agents.evaluation.expectations import brief, shortened
from notebook_tools.agents.evaluation.judging import Mistake
from notebook_tools.agents.wording import call_text, duration
from notebook_tools.core.extras import require
from notebook_tools.core.plain_text import columns
from notebook_tools.store.traces import Event, tokens_used

MAX_SHOWN = 20
MAX_LESSONS = 8


@dataclass(slots=True)
class Case:
    """The outcome of one case of an evaluation. Its values are in JSON form, with secrets masked.

    Attributes:
        number: The position of the case among the inputs, from 1.
        passed: Whether the outcome was as expected.
        input: The tool's arguments, or the agent's prompt.
        expected: The expected value, predicate, error code or calls.
        actual: The tool's value, the text of its failure, or the calls that an agent made.
        error: The error code if the call or the run failed, whether or not that was expected.
        difference: Why the case did not pass; empty if it did.
        seconds: How long the case took.
        repeat: Which of the `repeats` of this input it is, from 1.
        trace: The events of an agent's run.
        mistakes: The tools and the arguments that an agent's model got wrong.
    """

    number: int
    passed: bool
    input: Any
    expected: Any
    actual: Any
    error: str | None
    difference: str
    seconds: float
    repeat: int = 1
    trace: Sequence[Event] = field(default=(), repr=False)
    mistakes: Sequence[Mistake] = field(default=(), repr=False)

    @property
    def answer(self) -> str | None:
        """The agent's final answer; None if a tool was evaluated."""
        return self.trace[-1]["output"] if self.trace else None

    @property
    def tokens(self) -> int:
        """The number of tokens that the agent's model read and wrote for this case."""
        return tokens_used(self.trace)

    def as_data(self) -> dict[str, Any]:
        """The case as a dict, with an agent's answer and token count in place of its trace."""
        data = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return data | ({"answer": self.answer, "tokens": self.tokens} if self.trace else {})


@dataclass(repr=False)
class Report:
    """The cases of an evaluation, in the order of their inputs. A report is truthy if all of them passed.

    Attributes:
        descriptions: The descriptions of an agent's tools, by name. None if a tool was evaluated.
        not_run: How many cases an interrupt left out.
    """

    name: str
    cases: list[Case]
    seconds: float
    descriptions: Mapping[str, str] | None = None
    not_run: int = 0

    @property
    def of_agent(self) -> bool:
        """Whether an agent was evaluated, rather than a tool."""
        return self.descriptions is not None

    @property
    def failures(self) -> list[Case]:
        """The cases that did not pass."""
        return [case for case in self.cases if not case.passed]

    @property
    def passed(self) -> bool:
        """Whether every case ran and passed."""
        return not self.not_run and all(case.passed for case in self.cases)

    @property
    def score(self) -> float:
        """The share of the cases that passed, from 0 to 1."""
        return sum(case.passed for case in self.cases) / max(len(self.cases), 1)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the score (Wilson's), as `(low, high)`.

        Repeats of one case count for less than separate cases do: the more they agree, the less they add.
        """
        tries = [[case.passed for case in group] for _, group in groupby(self.cases, lambda case: case.number)]
        if not tries:
            return 0.0, 1.0
        score, size, z = self.score, float(len(self.cases)), 1.96
        if 1 < len(tries) < size:
            noise = statistics.variance(map(statistics.fmean, tries)) / len(tries)
            without_noise = size if 0 < score < 1 else 0
            effective = score * (1 - score) / noise if noise else without_noise
            size = min(max(effective, len(tries)), size)
        middle, margin = score + z**2 / (2 * size), z * math.sqrt(score * (1 - score) / size + z**2 / (4 * size**2))
        return max(0.0, (middle - margin) / (1 + z**2 / size)), min(1.0, (middle + margin) / (1 + z**2 / size))

    @property
    def interval_text(self) -> str:
        """`interval` as text, such as "72% to 96%"."""
        return "{:.0%} to {:.0%}".format(*self.interval)

    @property
    def tokens(self) -> int:
        """The number of tokens that the agent's model read and wrote, over all the cases."""
        return sum(case.tokens for case in self.cases)

    @property
    def mistakes(self) -> list[tuple[Mistake, int]]:
        """What an agent's model got wrong, and how often, the commonest first."""
        return Counter(mistake for case in self.cases for mistake in case.mistakes).most_common()

    def lessons(self) -> list[str]:
        """The commonest mistakes as text, with the descriptions of the tools that the model confused."""
        lines = []
        for mistake, count in self.mistakes[:MAX_LESSONS]:
            described = ((name, (self.descriptions or {}).get(name)) for name in mistake[:2] if not mistake.argument)
            quoted = "".join(f"\n    {name}: {brief(text, 200)}" for name, text in described if text is not None)
            lines.append(mistake_text(mistake, count) + quoted)
        return lines

    @property
    def summary(self) -> str:
        """One line that says how many cases passed, and in what time."""
        text = f"{len(self.cases) - len(self.failures):,} of {len(self.cases):,} passed in {duration(self.seconds)}"
        if self.of_agent or any(case.repeat > 1 for case in self.cases):
            text += f" (95% interval: {self.interval_text})"
            if self.tokens:
                text += f", {self.tokens:,} tokens"
        if self.not_run:
            text += f"; interrupted with {self.not_run:,} not run"
        return text

    def check(self) -> None:
        """Raise an AssertionError with a table of the failures, unless every case passed. Call it in a pytest test."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(self.table(self.failures))

    def to_frame(self) -> Any:
        """All the cases, as a pandas DataFrame."""
        return require("pandas", package="pandas").DataFrame(map(Case.as_data, self.cases)).set_index("number")

    def shown(self) -> list[Case]:
        """The cases in display order. If there are too many for a table, the failures come first."""
        return self.cases if len(self.cases) <= MAX_SHOWN else sorted(self.cases, key=lambda case: case.passed)

    def cells(self, case: Case, width: int) -> list[str]:
        """A case's input, expectation and outcome, as text."""
        outcomes = [
            shortened(", ".join(call_text(*call) for call in value) or "no call", width)
            if self.of_agent and isinstance(value, list)
            else brief(value, width)
            for value in (case.expected, case.actual)
        ]
        return [brief(case.input, width), *outcomes]

    def table(self, cases: list[Case]) -> str:
        """A text table of up to `MAX_SHOWN` of these cases, under the summary."""
        rows = [("", "CASE", "INPUT", "EXPECTED", "ACTUAL", "TIME")]
        for case in cases[:MAX_SHOWN]:
            values = self.cells(case, 40)
            rows.append(("ok" if case.passed else "FAIL", str(case.number), *values, duration(case.seconds)))  # type: ignore[arg-type]
        lines = [f"{self.name}: {self.summary}"]
        for row, difference in zip(columns(rows), ["", *(case.difference for case in cases[:MAX_SHOWN])], strict=True):
            lines += [row, *(f"      {d}" for d in difference.splitlines())]
        if len(cases) > MAX_SHOWN:
            lines.append(f"... and {len(cases) - MAX_SHOWN:,} more")
        return "\n".join([*lines, *self.lessons()]).encode(errors="replace").decode()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.table(self.shown())

    def _repr_html_(self) -> str:
        return delegates.report_html(self)


def mistake_text(mistake: Mistake, count: int) -> str:
    """One kind of mistake in a sentence."""
    times = "once" if count == 1 else f"{count} times"
    if mistake.argument:
        return f"The argument {mistake.argument} of {mistake.wanted} was wrong {times}."
    return f"{mistake.chosen or 'No tool'} was chosen in place of {mistake.wanted or 'no tool'} {times}."
