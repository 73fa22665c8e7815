"""The same cases on several agents, side by side."""

from notebook_tools import delegates
from notebook_tools.agents.evaluation.report import Report
from notebook_tools.agents.wording import duration
from notebook_tools.core.plain_text import columns

HEADINGS = ("Agent", "Score", "95% interval", "Tokens a run", "Time a run")


class Comparison(dict[str, Report]):
    """The reports of `Evaluator.compare`, by each agent's label. It is displayed as a table of their scores."""

    def rows(self) -> list[tuple[str, ...]]:
        """A table row for each agent, with the columns of `HEADINGS`."""
        return [
            (
                label,
                f"{report.score:.0%}",
                report.interval_text,
                f"{report.tokens / max(len(report.cases), 1):,.0f}",
                duration(sum(case.seconds for case in report.cases) / max(len(report.cases), 1)),
            )
            for label, report in self.items()
        ]

    @property
    def remark(self) -> str:
        """A sentence on whether the best score is ahead by more than noise; empty if there is only one report."""
        if any(report.not_run for report in self.values()):
            return "It was interrupted, so the scores cannot be compared."
        if len(self) < 2:
            return ""
        best, *others = sorted(self, key=lambda label: -self[label].score)
        if close := [label for label in others if self[label].interval[1] >= self[best].interval[0]]:
            return f"The intervals of {best} and {', '.join(close)} overlap, so any difference may be noise. Add cases."
        return f"{best} is ahead by more than noise."

    def __repr__(self) -> str:
        lessons = [f"{label}: {line}" for label, report in self.items() for line in report.lessons()]
        return "\n".join([*columns([HEADINGS, *self.rows()]), *filter(None, [self.remark]), *lessons])

    def _repr_pretty_(self, printer: object, _: bool) -> None:
        printer.text(repr(self))  # type: ignore[attr-defined]

    def _repr_html_(self) -> str:
        return delegates.comparison_html(self)
