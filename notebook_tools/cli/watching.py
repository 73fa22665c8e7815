"""Showing an agent's run in a terminal as it goes on."""

import json
from collections.abc import Callable
from typing import TextIO

from notebook_tools.agents.wording import duration
from notebook_tools.cli.common import note
from notebook_tools.core.plain_text import printable, printable_lines
from notebook_tools.store.traces import Event, tokens_used

_LONGEST_LINE = 200


class TerminalWatcher:
    """Prints each call and each result once, to stderr. Control characters are escaped.

    Args:
        answers: The stream to which the model's text is written as it arrives.
    """

    def __init__(self, answers: TextIO | None = None) -> None:
        self._answers, self._seen, self._written = answers, 0, ""

    def __call__(self, events_so_far: Callable[[], list[Event]]) -> None:
        for event in events_so_far()[self._seen :]:
            if event["event"] != "writing":  # a "writing" event is temporary, and the next event takes its place
                self._seen += 1
            match event["event"]:
                case "writing" | "model_turn":
                    self._write(event["text"], is_whole=event["event"] == "model_turn")
                case "tool_call":
                    _note_briefly(
                        f"> {event['tool']} {json.dumps(event['arguments'], ensure_ascii=False, default=str)}"
                    )
                case "notice":
                    _note_briefly(event["text"])
                case "tool_result":
                    _note_briefly(f"< {event['tool']}: {event['result']}")
                    advice = (
                        event["note"] if event["error"] != "DENIED" else ""
                    )  # a denial's note is about Python hooks
                    for text in filter(None, (advice, event.get("traceback"))):
                        note(printable_lines(text))
                case "run_end" if self._answers:
                    self._write(self._written, is_whole=True)
                    note(f"({duration(event['at'])}, {tokens_used(events_so_far()):,} tokens)")

    def _write(self, text: str, *, is_whole: bool) -> None:
        if self._answers is not None:
            new = text.removeprefix(self._written) if text.startswith(self._written) else f"\n{text}"
            print(printable_lines(new), end="\n" if is_whole and text else "", file=self._answers, flush=True)
            self._written = "" if is_whole else text


def _note_briefly(text: str) -> None:
    line = printable(" ".join(text[: 2 * _LONGEST_LINE].split()))
    note(line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 3] + "...")
