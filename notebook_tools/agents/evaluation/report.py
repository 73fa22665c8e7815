"""The outcome of an evaluation."""

from dataclasses import asdict, dataclass
from typing import Any

from notebook_tools.agents.evaluation.expectations import brief, shortened
from notebook_tools.agents.wording import call_text, duration
from notebook_tools.core.extras import require

MOST_SHOWN = 20


@dataclass(slots=True)
class Case:
    """One case. Its values are in JSON form, with secrets masked.

    Attributes:
        number: Its place among the inputs, from 1.
        actual: The tool's value, the text of its failure, or the calls that an agent made.
        error: The code of the call's failure, expected or not.
        difference: Why it did not pass.
    """

    number: int
    passed: bool
    input: Any
    expected: Any
    actual: Any
    error: str | None
    difference: str
    seconds: float


@dataclass(repr=False)
class Report:
    """The cases of an evaluation, in the order of their inputs. It is true if all of them passed."""

    name: str
    cases: list[Case]
    seconds: float
    of_agent: bool = False

    @property
    def failures(self) -> list[Case]:
        """The cases that did not pass."""
        return [case for case in self.cases if not case.passed]

    @property
    def passed(self) -> bool:
        """Whether every case passed."""
        return all(case.passed for case in self.cases)

    @property
    def score(self) -> float:
        """The share of the cases that passed, from 0 to 1."""
        return sum(case.passed for case in self.cases) / len(self.cases)

    @property
    def summary(self) -> str:
        """The counts and the time, in a line."""
        return f"{len(self.cases) - len(self.failures):,} of {len(self.cases):,} passed in {duration(self.seconds)}"

    def check(self) -> None:
        """Raise an AssertionError with the table unless every case passed. This is all that a pytest test needs."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(self.table(self.failures))

    def to_frame(self) -> Any:
        """All the cases, as a pandas DataFrame."""
        return require("pandas", package="pandas").DataFrame(map(asdict, self.cases)).set_index("number")

    def shown(self) -> list[Case]:
        """The cases in the order for a table. If it cannot hold them all, the failures come first."""
        return self.cases if len(self.cases) <= MOST_SHOWN else sorted(self.cases, key=lambda case: case.passed)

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
        """The summary and the first of these cases, as text."""
        rows = [("", "CASE", "INPUT", "EXPECTED", "ACTUAL", "TIME")]
        for case in cases[:MOST_SHOWN]:
            values = self.cells(case, 40)
            rows.append(("ok" if case.passed else "FAIL", str(case.number), *values, duration(case.seconds)))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"{self.name}: {self.summary}"]
        for row, difference in zip(rows, ["", *(case.difference for case in cases[:MOST_SHOWN])], strict=True):
            lines += ["  ".join(map(str.ljust, row, widths)).rstrip(), *(f"      {d}" for d in difference.splitlines())]
        if len(cases) > MOST_SHOWN:
            lines.append(f"... and {len(cases) - MOST_SHOWN:,} more")
        return "\n".join(lines).encode(errors="replace").decode()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.table(self.shown())

    def _repr_html_(self) -> str:
        from notebook_tools.jupyter.evaluation import report_html

        return report_html(self)
