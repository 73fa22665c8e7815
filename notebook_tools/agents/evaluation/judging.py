"""Judging an agent's run: the calls that its model chose, the failures that it met, and its answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple
from unicodedata import normalize

from notebook_tools.agents.evaluation.expectations import Difference, Mask, brief, differences, in_json_form, summary
from notebook_tools.agents.evaluation.spreadsheets import Cell
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import no_such_tool


class JudgedCall(NamedTuple):
    """A tool call that was made or is expected. In an expected call, None for `arguments` matches any arguments."""

    tool: str
    arguments: Any = None
    error: str | None = None


class Mistake(NamedTuple):
    """A wrong choice of tool, or with `argument`, a wrong value. An empty name stands for no call."""

    wanted: str
    chosen: str
    argument: str = ""


def expected_calls(expected: Any, tools: Mapping[str, Tool]) -> Any:
    """Normalise the calls expected of an agent into a list of `JudgedCall`. A predicate is returned as it is."""
    if isinstance(expected, Cell):
        expected = expected.as_data() if expected.strip()[0] in "[{" else re.split(r"[\s,;]+", expected.strip())
        expected = [] if expected in (["none"], ["null"]) else expected
    if callable(expected) and not isinstance(expected, Tool):
        return expected
    is_one = isinstance(expected, list | tuple) and len(expected) in (2, 3) and isinstance(expected[1], Mapping | None)
    if is_one and isinstance(expected[0], str | Tool) and "tool" not in (expected[1] or ()):
        return [_expected_call(expected, tools)]
    return [_expected_call(call, tools) for call in _as_list(expected)]


def _as_list(expected: Any) -> list[Any]:
    if expected is None:
        return []
    return list(expected) if isinstance(expected, list | tuple) else [expected]


def _expected_call(call: Any, tools: Mapping[str, Tool]) -> JudgedCall:
    if isinstance(call, Mapping) and "tool" in call and call.keys() <= set(JudgedCall._fields):
        call = JudgedCall(**call)
    name, arguments, error = (
        JudgedCall(*call) if isinstance(call, list | tuple) and len(call) in (2, 3) else JudgedCall(call)
    )
    name = name.name if isinstance(name, Tool) else name
    if not isinstance(name, str) or not isinstance(arguments, Mapping | None) or not isinstance(error, str | None):
        raise ToolError(
            'Of an agent, expect a tool\'s name, ("name", {arguments}), a list of those, or None for no call.'
        )
    if name not in tools and error != "UNKNOWN_TOOL":
        raise ToolError(f"A case expects a tool that the agent cannot reach. {no_such_tool(name, tools)}")
    return JudgedCall(name, None if arguments is None else in_json_form(arguments), error)


class Verdict:
    """What is wrong with a run. It passes if `problems` is empty."""

    def __init__(self, tools: Mapping[str, Tool], tolerance: float, hide: Mask) -> None:
        self._tools, self._tolerance, self._hide = tools, tolerance, hide
        self.problems: list[str] = []
        self.mistakes: list[Mistake] = []

    def judge_calls(self, calls: list[JudgedCall], expected: Any, *, has_right_answer: bool) -> None:
        """Check that the model made the expected calls, in order. Failures that it recovered from may be extra."""
        repaired = [
            call.error is not None and _was_recovered_from(call, calls[place + 1 :], has_right_answer)
            for place, call in enumerate(calls)
        ]
        if callable(expected):
            pairs = [(call.tool, call.arguments) for call in calls]
            self._note(summary(differences(pairs, expected, "", self._tolerance), self._hide))
            expected = []
        else:
            counted = [call for call, is_repaired in zip(calls, repaired, strict=True) if not is_repaired]
            self._compare(calls if _names(calls) == _names(expected) else counted, expected)
        foreseen = {(call.tool, call.error) for call in expected}
        for call, is_repaired in zip(calls, repaired, strict=True):
            if call.error not in (None, "DENIED") and not is_repaired and (call.tool, call.error) not in foreseen:
                self._note(f"{self._hide(call.tool)} failed with {call.error}, and the model did not recover")

    def _compare(self, calls: list[JudgedCall], expected: list[JudgedCall]) -> None:
        made, wanted = _names(calls), _names(expected)
        if made != wanted:
            self._note(f"called {', '.join(made) or 'no tool'}; expected {', '.join(wanted) or 'no tool'}")
            pairs = zip_longest(_without(wanted, made), _without(made, wanted), fillvalue="")
            self.mistakes += (Mistake(one, self._hide(other)) for one, other in pairs)
            return
        found: list[Difference] = []
        for call, like in zip(calls, expected, strict=True):
            if like.arguments is not None and (tool := self._tools.get(call.tool)):
                sent, meant = _normalised_arguments(tool, call.arguments), _normalised_arguments(tool, like.arguments)
                found += differences(sent, meant, call.tool, self._tolerance)
            if like.error not in (None, call.error):
                self._note(f"{call.tool} was to fail with {like.error}")
        self._note(summary(iter(found), self._hide))
        for tool_name, argument in dict.fromkeys(_argument_at(where) for where, _, _ in found):
            if argument:
                self.mistakes.append(Mistake(tool_name, tool_name, argument))

    def judge_answer(self, answer: str, expected: Any) -> bool:
        """Check the final answer. Returns True only if there was an expectation and the answer meets it."""
        before = len(self.problems)
        for wanted in _as_list(expected):
            if callable(wanted):
                self._note(summary(differences(answer, wanted, "answer", 0), self._hide))
            elif not _contains(answer, str(wanted)):
                self._note(f"the answer lacks {brief(self._hide(str(wanted)))}: {brief(self._hide(answer))}")
        return expected is not None and len(self.problems) == before

    def _note(self, problem: str) -> None:
        if problem and problem not in self.problems:
            self.problems.append(problem)


def _was_recovered_from(call: JudgedCall, later: list[JudgedCall], has_right_answer: bool) -> bool:
    """Whether a later call of the same tool succeeded.

    A later call of any tool counts if the failed tool did not exist, or if the answer is known to be right.
    """
    any_will_do = has_right_answer or call.error == "UNKNOWN_TOOL"
    return call.error != "DENIED" and any(not each.error and (any_will_do or each.tool == call.tool) for each in later)


def _names(calls: Sequence[JudgedCall]) -> list[str]:
    return [call.tool for call in calls]


def _without(names: list[str], others: list[str]) -> Iterator[str]:
    left = list(others)
    for name in names:
        if name in left:
            left.remove(name)
        else:
            yield name


def _argument_at(where: str) -> tuple[str, str]:
    tool, _, path = where.partition(".")
    return tool, re.split(r"[.\[]", path)[0]


def _normalised_arguments(tool: Tool, arguments: Any) -> Any:
    """Arguments as the tool reads them: repaired, as `"2"` is to 2, and with the defaults filled in."""
    with suppress(Refusal, ToolError):
        arguments = tool.call_path.reader.repaired(arguments)
    properties = tool.definition.parameters.get("properties", {})
    defaults = {name: schema["default"] for name, schema in properties.items() if "default" in schema}
    return defaults | arguments if isinstance(arguments, dict) else arguments


def _contains(answer: str, wanted: str) -> bool:
    """Whether `answer` contains `wanted`, ignoring case and spacing.

    A number matches with or without thousands separators, but not as part of a longer number.
    """
    answer, wanted = (" ".join(normalize("NFKC", text).casefold().split()) for text in (answer, wanted))
    wanted = wanted.partition(".")[0] if re.fullmatch(r"-?[\d,]+\.0+", wanted) else wanted
    answer, wanted = (re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text) for text in (answer, wanted))
    start = r"(?<!\d)(?<!\d\.)" if wanted[:1].isdigit() else ""
    end = (r"0*(?!\d)" if re.search(r"\.\d+$", wanted) else r"(?:\.0+)?(?!\.?\d)") if wanted[-1:].isdigit() else ""
    return re.search(start + re.escape(wanted) + end, answer) is not None
