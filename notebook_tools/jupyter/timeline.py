"""A run as a timeline: plain HTML, so that it shows the same live, in a saved notebook and in the gallery."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

from notebook_tools.agents.trace import Watcher
from notebook_tools.agents.wording import call_text, duration
from notebook_tools.core.context import current_caller
from notebook_tools.jupyter.markup import REPORT_STYLE, folded, running_cell, table_html, whole
from notebook_tools.store.traces import Event, tokens_used

_MAX_ROWS = 200
_MAX_IN_A_CELL = 10
_is_a_picture = re.compile(r"data:image/(png|jpeg|webp);base64,[\w+/=]+").fullmatch
_OUTCOMES = {"step_limit": "step limit", "model_failed": "model failed", "no_answer": "no answer"}
_UNANSWERED: dict[tuple[bool | None, bool], str] = {  # by whether the call has begun, and whether the run has ended
    (True, False): "running…",
    (False, False): "not started yet",
    (True, True): "was running when the run stopped",
    (False, True): "never started",
}
_DECIDERS = {
    "gate": "by the gate",
    "person": "by you",
    "consent": "by a standing approval",
    "nobody": "(nobody to ask)",
}


@dataclass
class _TimelineRow:
    kind: str
    label: str
    body: str
    start: float = 0.0
    seconds: float | None = None
    has_begun: bool | None = None
    progress: str = ""
    tokens: int = 0


def timeline_html(events: Sequence[Event], *, with_prompt: bool = True, with_style: bool = True) -> str:
    """The HTML timeline of a run's events so far. All their text is escaped."""
    if not events:
        return "<p>This run is no longer kept.</p>"
    rows, seconds = _rows(events), events[-1]["at"] or 1.0
    rows = [row for row in rows if with_prompt or row.label != "Prompt"]
    if len(rows) > _MAX_ROWS:
        gap = _TimelineRow("", "…", f"{len(rows) - _MAX_ROWS} more steps are in <code>run.trace</code>")
        rows = [*rows[: _MAX_ROWS // 2], gap, *rows[-_MAX_ROWS // 2 :]]
    lines = "".join(_row_html(row, seconds) for row in rows)
    steps = f'<table class="nbt-steps"><tbody>{lines}</tbody></table>'
    style = REPORT_STYLE if with_style and with_prompt else ""
    return f'<div class="nbt-report">{style}{_heading(events)}{steps}</div>'


def _heading(events: Sequence[Event]) -> str:
    first, last = events[0], events[-1]
    outcome: str = last.get("outcome", "running")
    tone = {"done": "good", "running": "wait"}.get(outcome, "bad")
    turns = [event for event in events if event["event"] == "model_turn"]
    tokens = tokens_used(turns)
    facts = [first.get("model", ""), f"{len(turns)} step{'s' * (len(turns) != 1)}", duration(last["at"])]
    if tokens:
        facts.append(f"{tokens:,} tokens")
    return (
        f'<div class="nbt-head"><b>{escape(first.get("agent", ""))}</b> '
        f'<span class="nbt-mark nbt-is-{tone}">{escape(_OUTCOMES.get(outcome, outcome))}</span> '
        f'<span class="nbt-aside">{escape(" · ".join(facts))}</span></div>'
    )


def _rows(events: Sequence[Event]) -> list[_TimelineRow]:
    rows: list[_TimelineRow] = []
    running: dict[str, _TimelineRow] = {}
    for event in events:
        match event["event"]:
            case "run_start" if event["prompt"]:
                rows.append(_TimelineRow("", "Prompt", folded(event["prompt"])))
            case "model_turn":
                text = whole(event["text"]) if event["text"] else '<span class="nbt-aside">no text</span>'
                rows.append(_TimelineRow("model", "Model", text, event["at"] - event["seconds"], event["seconds"]))
                rows[-1].tokens = tokens_used([event])
            case "writing" if event["text"]:
                rows.append(_TimelineRow("wait", "Model", whole(event["text"])))
            case "tool_call":
                running[event["call"]] = _TimelineRow(
                    "wait", "Call", folded(call_text(event["tool"], event["arguments"]), code=True)
                )
                running[event["call"]].has_begun = event.get("begun")
                running[event["call"]].progress = event.get("progress", "")
                rows.append(running[event["call"]])
            case "approval":
                running.get(event["call"], rows[-1]).body += _approval(event)
            case "tool_result" if event["call"] in running:
                _add_result(running.pop(event["call"]), event)
            case "notice":
                rows.append(_TimelineRow("wait", "Note", folded(event["text"])))
            case "run_end" if event["problem"]:
                rows.append(_TimelineRow("bad", "Stopped", folded(event["problem"])))
    has_ended = events[-1]["event"] == "run_end"
    for row in running.values():
        row.kind = row.kind if row.has_begun else ""
        state = f"{_UNANSWERED.get((row.has_begun, has_ended), 'no result')} {row.progress}".strip()
        row.body += f'<div class="nbt-aside">{escape(state)}</div>'
    if not (has_ended or running or (events[-1]["event"] == "writing" and events[-1]["text"])):
        rows.append(_TimelineRow("wait", "Model", '<span class="nbt-aside">thinking…</span>'))
    return rows


def _approval(event: Event) -> str:
    tone, verdict = ("good", "approved") if event["approved"] else ("bad", "denied")
    always = ", always" if event["note"] == "always" else ""
    detail = f"{_DECIDERS.get(event['by'], '')}{always}. {event['reason']}"
    return (
        f'<div class="nbt-approval"><span class="nbt-mark nbt-is-{tone}">{verdict}</span> '
        f'<span class="nbt-aside">{escape(detail)}</span></div>'
    )


def _add_result(row: _TimelineRow, event: Event) -> None:
    row.kind = "bad" if event["error"] else "good"
    row.start, row.seconds = event["at"] - event["seconds"], event["seconds"] or None
    text = event["result"]
    pictures = [url for url in event.get("pictures", ()) if _is_a_picture(url)]
    text = re.sub(r"\[image \d+\]\n?", "", text).strip() if pictures and len(pictures) == event["images"] else text
    result = table_html(text) if event.get("table") else folded(text, code=True)
    shown = "".join(f'<img src="{url}" alt="Returned by the tool">' for url in pictures)
    if event["note"] and event["note"] not in text:
        advice = event["note"].removeprefix(text.partition(": ")[2]).strip()
        shown += f'<div class="nbt-aside">For you, not the model: {folded(advice)}</div>'
    if traceback := event.get("traceback"):
        shown += f'<details><summary class="nbt-aside">Traceback</summary>{whole(traceback, code=True)}</details>'
    row.body += f'<div class="nbt-returned"><div>{result}{shown}</div></div>'


def _row_html(row: _TimelineRow, total: float) -> str:
    timing = ""
    if row.seconds is not None:
        place = f"margin-left:{min(max(row.start / total, 0), 0.97):.1%};width:{row.seconds / total:.1%}"
        timing = f'{duration(row.seconds)}<div class="nbt-track"><div style="{place}"></div></div>'
        if row.tokens:
            timing += f"{row.tokens:,} tokens"
    return (
        f'<tr class="nbt-step nbt-is-{row.kind or "plain"}"><td class="nbt-step-label">{row.label}</td>'
        f'<td style="text-align: left">{row.body}</td><td class="nbt-timing">{timing}</td></tr>'
    )


@dataclass
class _CellTimelines:
    """The timelines that the running cell shows, by run."""

    number: int = -1
    displays: dict[str, Any] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)


_cell = _CellTimelines()


def _displays() -> dict[str, Any] | None:
    """The display handles of the running cell's timelines, by run; None outside a kernel's main thread."""
    if (number := running_cell()) is None:
        return None
    if _cell.number != number:
        _cell.number, _cell.displays, _cell.left_out = number, {}, set()
    return _cell.displays


def watcher() -> Watcher | None:
    """A watcher that keeps a run's timeline up to date in the cell's output; None if nobody is there to see it."""
    displays = _displays()
    if displays is None or not current_caller().attended:
        return None
    from IPython.display import display

    drawn, left_out = "", _cell.left_out

    def draw(get_events: Callable[[], list[Event]]) -> None:
        nonlocal drawn
        events = get_events()
        run, html = events[0]["run"], timeline_html(events)
        if html == drawn or run in left_out:
            return
        if run not in displays and len(displays) >= _MAX_IN_A_CELL:  # further runs reuse the last display
            earlier, displays[run] = displays.popitem()
            left_out.add(earlier)
        drawn, note = html, ""
        if (count := len(left_out)) and run == next(reversed(displays), None):
            note = f"<p><i>{count} more of this cell's runs are not shown. They are in .notebook-tools/traces.</i></p>"
        bundle = {"text/html": note + html, "text/plain": f"<timeline of {events[0]['agent']}>"}
        if run in displays:
            displays[run].update(bundle, raw=True)
        else:
            displays[run] = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    return draw


def show_finished(events: Sequence[Event]) -> str:
    """The timeline of a finished run, for display. A live timeline of that run in the same cell is cleared."""
    if live := (_displays() or {}).pop(events[0]["run"], None):
        live.update({"text/html": "", "text/plain": ""}, raw=True)
    return timeline_html(events)
