"""An evaluation in a notebook: its progress bar, and its report as a table."""

from html import escape
from typing import TYPE_CHECKING

from notebook_tools.agents.evaluation.report import MOST_SHOWN, Case, Report
from notebook_tools.agents.wording import duration
from notebook_tools.jupyter.markup import REPORT_STYLE, folded, running_cell

if TYPE_CHECKING:
    from notebook_tools.agents.evaluation.progress import Draw

_COLUMNS = ("Case", "", "Input", "Expected", "Actual", "Time")


def report_html(report: Report) -> str:
    """The summary, and a table of the cases. All that they hold is escaped."""
    cases = report.shown()[:MOST_SHOWN]
    tone, verdict = ("good", "passed") if report.passed else ("bad", f"{len(report.failures):,} failed")
    rest = len(report.cases) - len(cases)
    return (
        f'<div class="nbt-report">{REPORT_STYLE}<div class="nbt-head"><b>{escape(report.name)}</b>'
        f'<span class="nbt-mark nbt-is-{tone}">{verdict}</span><span class="nbt-aside">{report.summary}</span></div>'
        f'<table class="nbt-cases"><thead><tr>{"".join(f"<th>{name}</th>" for name in _COLUMNS)}</tr></thead>'
        f"<tbody>{''.join(_row(case, report.cells(case, 5000)) for case in cases)}</tbody></table>"
        + f'<div class="nbt-aside">{rest:,} more are in <code>.cases</code> and <code>.to_frame()</code>.</div>'
        * (rest > 0)
        + "</div>"
    )


def _row(case: Case, texts: list[str]) -> str:
    given, expected, actual = (folded(text, code=True) for text in texts)
    mark = (
        f'<span class="nbt-mark nbt-is-{"good" if case.passed else "bad"}">{"pass" if case.passed else "fail"}</span>'
    )
    if case.difference:
        actual += f'<div class="nbt-difference nbt-is-bad">{folded(case.difference)}</div>'
    cells = (
        f"{case.number:,}",
        mark,
        given,
        expected,
        actual,
        f'<div class="nbt-timing">{duration(case.seconds)}</div>',
    )
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def progress_bar() -> "Draw | None":
    """A bar in the running cell's output, if there is one."""
    if running_cell() is None:
        return None
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def draw(share: float | None, caption: str) -> None:
        bar = "" if share is None else f'<progress value="{share:.3f}"></progress> {escape(caption)}'
        handle.update({"text/html": bar, "text/plain": caption}, raw=True)

    return draw
