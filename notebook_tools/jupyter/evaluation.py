"""An evaluation in a notebook: its progress bar, and its report as a table."""

import contextvars
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from html import escape

from notebook_tools.agents.evaluation.comparison import HEADINGS, Comparison
from notebook_tools.agents.evaluation.expectations import shortened
from notebook_tools.agents.evaluation.progress import Draw
from notebook_tools.agents.evaluation.report import MAX_LESSONS, MAX_SHOWN, Case, Report, mistake_text
from notebook_tools.agents.wording import duration
from notebook_tools.jupyter.markup import REPORT_STYLE, folded, running_cell, whole
from notebook_tools.jupyter.timeline import timeline_html

_COLUMNS = ("Case", "", "Input", "Expected", "Actual", "Time")


def report_html(report: Report) -> str:
    """The summary, and a table of the cases. All that they hold is escaped."""
    return f'<div class="nbt-report">{REPORT_STYLE}{_report(report)}</div>'


def comparison_html(comparison: Comparison) -> str:
    """The scores, each case across the agents, and then each agent's own report."""
    scores = _table(HEADINGS, [list(map(whole, row)) for row in comparison.rows()], "nbt-scores")
    tries = defaultdict[tuple[int, str], list[bool]](list)
    inputs = {case.number: case.input for report in comparison.values() for case in report.cases}
    for label, case in ((label, case) for label, report in comparison.items() for case in report.cases):
        tries[case.number, label].append(case.passed)
    numbers = sorted(inputs, key=lambda number: all(all(tries[number, label]) for label in comparison))
    rows = [[folded(inputs[n]), *(_tally(tries[n, label]) for label in comparison)] for n in numbers[:MAX_SHOWN]]
    details = "".join(
        _lessons(report, f"{label}: ") + f"<details><summary>Cases: {escape(label)}</summary>{_cases(report)}</details>"
        for label, report in comparison.items()
    )
    cases = _table(["Case", *comparison], rows, "nbt-scores")
    return f'<div class="nbt-report">{REPORT_STYLE}{scores}<p>{whole(comparison.remark)}</p>{cases}{details}</div>'


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], kind: str) -> str:
    head = "".join(f"<th>{whole(name)}</th>" for name in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<table class="nbt-cases {kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def _mark(tone: str, text: str) -> str:
    return f'<span class="nbt-mark nbt-is-{tone}">{text}</span>'


def _tally(passes: list[bool]) -> str:
    return _mark("good" if all(passes) else "wait" if any(passes) else "bad", f"{sum(passes)} of {len(passes)}") * bool(
        passes
    )


def _report(report: Report) -> str:
    verdict = "interrupted" if report.not_run else f"{len(report.failures):,} failed"
    mark = _mark("good", "passed") if report.passed else _mark("bad", verdict)
    head = f'<b>{escape(report.name)}</b> {mark} <span class="nbt-aside">{report.summary}</span>'
    return f'<div class="nbt-head">{head}</div>' + _cases(report) + _lessons(report)


def _cases(report: Report) -> str:
    cases = report.shown()[:MAX_SHOWN]
    rest = len(report.cases) - len(cases)
    more = f'<div class="nbt-aside">{rest:,} more are in <code>.cases</code> and <code>.to_frame()</code>.</div>'
    head = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    body = "".join(_row(case, report.cells(case, 5000)) for case in cases)
    return f'<table class="nbt-cases"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>' + more * (rest > 0)


def _lessons(report: Report, prefix: str = "") -> str:
    """Each common mistake. Two tools that were mixed up have their descriptions next to each other."""
    parts, descriptions = [], report.descriptions or {}
    for mistake, count in report.mistakes[:MAX_LESSONS]:
        parts.append(f"<p><b>{whole(prefix + mistake_text(mistake, count))}</b></p>")
        if not mistake.argument and (names := [name for name in mistake[:2] if name in descriptions]):
            parts.append(
                _table(names, [[folded(descriptions[name] or "No description") for name in names]], "nbt-pair")
            )
    return "".join(parts)


def _row(case: Case, texts: list[str]) -> str:
    given, expected, actual = (folded(text, code=True) for text in texts)
    mark = _mark("good", "pass") if case.passed else _mark("bad", "fail")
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
    row = f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
    if not case.trace:
        return row
    summary = f'<summary class="nbt-aside">Transcript: {whole(shortened(case.answer or "no answer", 100))}</summary>'
    transcript = f"<details>{summary}{timeline_html(case.trace, with_style=False)}</details>"
    return f'{row}<tr class="nbt-transcript"><td></td><td colspan="5">{transcript}</td></tr>'


def progress_bar() -> Draw | None:
    """A bar in the running cell's output, if there is one."""
    if running_cell() is None:
        return None
    from IPython.display import display

    handle, context = None, contextvars.copy_context()  # which knows the cell, also on the thread that draws

    def draw(share: float | None, caption: str) -> None:
        nonlocal handle
        bar = "" if share is None else f'<progress value="{share:.3f}"></progress> {escape(caption)}'
        show = handle.update if handle else partial(display, display_id=True)
        handle = context.run(show, {"text/html": bar, "text/plain": caption}, raw=True) or handle

    return draw
