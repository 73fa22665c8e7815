"""Telling when a model is getting nowhere: its reply is no answer, or it repeats itself."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from notebook_tools.agents.conversation import read_arguments
from notebook_tools.agents.models import Reply
from notebook_tools.core.results import ToolResult

MAX_ASKED_AGAIN = 2
"""The times in a row that a model is asked again for a reply that was no answer."""
WARNED_AT, STOPPED_AT = 3, 5
"""How often a model may make the same calls with the same results before it is warned, and before it is stopped."""
REPEATING = "You have made this call several times, with the same result. Do something else, or answer."

_WAITING = 2.0  # seconds; a model whose calls take so long, and succeed, is waiting for something
_TAGGED = re.compile(r"(?s)<(tool_call|function_call|tools)>(.*?)(</\1>|\Z)").findall
_WRAPPING = re.compile(r"\A\s*(```\w*|\[TOOL_CALLS\]|<\|python_tag\|>)|```\s*\Z").sub


def why_no_answer(reply: Reply, tools: Collection[str]) -> tuple[str, str] | None:
    """For an unusable reply, the reason and a reminder for the model, which may be empty. None for a usable reply."""
    if reply.unfinished:
        return reply.unfinished, ""
    if reply.message.get("tool_calls") or reply.cut_off:
        return None
    text = reply.message["content"]
    if not text.strip():
        return "it was empty", "Your reply was empty. Give your answer, or call a tool."
    if "{" in text and any(_is_a_call(part, tools) for part in [text, *(found[1] for found in _TAGGED(text))]):
        return (
            "it wrote a call as text",
            "That call was only text, so it did not run. Make it as a tool call, or answer.",
        )
    return None


def _is_a_call(text: str, tools: Collection[str]) -> bool:
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        data = json.JSONDecoder().raw_decode(_WRAPPING("", text).strip())[0]
        call = data.get("tool_calls", data) if isinstance(data, dict) else data
        call = call[0] if isinstance(call, list) else call
        call = call["function"] if isinstance(call.get("function"), dict) else call
        name = call.get("name") or call.get("tool") or call.get("function")
        return name in tools and not call.keys().isdisjoint({"arguments", "parameters", "args", "input"})
    return False


class Repeats:
    """Counts identical turns of tool calls. The counts start again whenever a turn brings a new result."""

    def __init__(self) -> None:
        self._results: dict[str, list[str]] = {}
        self._times = Counter[str]()

    def count(self, calls: Sequence[dict[str, Any]], results: Sequence[ToolResult], seconds: float) -> int:
        """Record a turn, and return how many times its calls have now been made with these results."""
        key = repr([(call["name"], read_arguments(call["arguments"])) for call in calls])
        texts = [result.text + "".join(str(hash(image.data)) for image in result.images) for result in results]
        if self._results.get(key) != texts or (seconds > _WAITING and all(result.ok for result in results)):
            self._times.clear()
        self._results[key] = texts
        self._times[key] += 1
        return self._times[key]
