"""Showing an agent's run in a terminal as it goes on."""

import json
from collections.abc import Callable
from typing import TextIO

from notebook_tools.agents.wording import duration
from notebook_tools.cli.common import note
from notebook_tools.packages.summary import printable
from notebook_tools.store.traces import Event

_LONGEST_LINE = 200


class TerminalWatcher:
    """Prints each call and each result once, to stderr. What a terminal would act on is escaped.

    Args:
        answers: Gets the model's text as it is written.
    """

    def __init__(self, answers: TextIO | None = None) -> None:
        self._answers, self._seen, self._written = answers, 0, ""

    def __call__(self, events_so_far: Callable[[], list[Event]]) -> None:
        for event in events_so_far()[self._seen :]:
            self._seen += event["event"] != "writing"
            match event["event"]:
                case "writing" | "model_turn":
                    self._write(event["text"], is_whole=event["event"] == "model_turn")
                case "tool_call":
                    _brief(f"> {event['tool']} {json.dumps(event['arguments'], ensure_ascii=False, default=str)}")
                case "notice":
                    _brief(event["text"])
                case "tool_result":
                    _brief(f"< {event['tool']}: {event['result']}")
                    advice = event["note"] if event["error"] != "DENIED" else ""  # that is about Python's hooks
                    for text in filter(None, (advice, event.get("traceback"))):
                        note(_lines(text))
                case "run_end" if self._answers:
                    self._write(self._written, is_whole=True)
                    turns = [each for each in events_so_far() if each["event"] == "model_turn"]
                    tokens = sum(sum((turn["usage"] or {}).values()) for turn in turns)
                    note(f"({duration(event['at'])}, {tokens:,} tokens)")

    def _write(self, text: str, *, is_whole: bool) -> None:
        if self._answers is not None:
            new = text.removeprefix(self._written) if text.startswith(self._written) else f"\n{text}"
            print(_lines(new), end="\n" * (is_whole and bool(text)), file=self._answers, flush=True)
            self._written = "" if is_whole else text


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _brief(text: str) -> None:
    line = printable(" ".join(text[: 2 * _LONGEST_LINE].split()))
    note(line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 3] + "...")
