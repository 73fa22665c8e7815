"""Comparing an outcome with what was expected, and saying where they differ."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any
from unicodedata import normalize

from notebook_tools.core.errors import DomainError, Refusal, ToolError
from notebook_tools.core.loops import finish
from notebook_tools.core.results import ToolResult, success
from notebook_tools.tools.tool import Tool

Call = tuple[str, Any]
Mask = Callable[[Any], Any]

_MOST_DIFFERENCES = 5


def succeeds(value: object) -> bool:
    """Expected where nothing else is: any result but a failure."""
    return True


def in_json_form(value: Any, floats_stay: bool = False) -> Any:
    """A value as a tool's result would give it. Predicates, at any depth, stay as they are.

    A result gives infinity as None. An input must not, or it would pass for a missing value.
    """
    if value is None or type(value) in (str, int, bool) or callable(value) or isinstance(value, DomainError):
        return value
    if isinstance(value, float) and (floats_stay or math.isfinite(value)):
        return float(value)
    if isinstance(value, Mapping):
        keys = value if all(type(key) is str for key in value) else success(dict.fromkeys(value), ()).value
        return {key: in_json_form(item, floats_stay) for key, item in zip(keys, value.values(), strict=False)}
    if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
        return [in_json_form(item, floats_stay) for item in value]
    if type(value).__name__.startswith("Approx"):  # pytest.approx
        return _Equal(value)
    return success(value, ()).value


class _Equal:
    def __init__(self, other: object) -> None:
        self._other, self.__name__ = other, repr(other)

    def __call__(self, value: object) -> bool:
        return bool(value == self._other)


def result_difference(result: ToolResult, expected: Any, tolerance: float, hide: Mask) -> str:
    """Empty if the result is as expected. Text that equals a failure's code expects that failure."""
    if isinstance(expected, DomainError):
        matches = result.error and result.error.code == expected.code and expected.message in result.error.message
        return "" if matches else f"expected the failure {str(expected).rstrip(': ')}"
    if result.error is not None:
        raised = isinstance(expected, type) and result.error.message.partition(":")[0] == expected.__name__
        return "" if raised or expected == result.error.code else result.error.advice or result.text
    return _summary(_differences(result.value, expected, "", tolerance), hide)


def expected_calls(expected: Any, tools: Mapping[str, Tool]) -> Any:
    """What an agent is to call, as a list of `(name, arguments or None)`; or a predicate on such a list."""
    if callable(expected) and not isinstance(expected, Tool):
        return expected
    is_pair = isinstance(expected, list | tuple) and len(expected) == 2 and isinstance(expected[1], Mapping)
    if is_pair and isinstance(expected[0], str | Tool) and "tool" not in expected[1]:
        return [_expected_call(expected, tools)]
    listed = expected if isinstance(expected, list | tuple) else [] if expected is None else [expected]
    return [_expected_call(call, tools) for call in listed]


def _expected_call(call: Any, tools: Mapping[str, Tool]) -> Call:
    from notebook_tools.tools.toolset import no_such_tool

    if isinstance(call, Mapping) and "tool" in call and call.keys() <= {"tool", "arguments"}:
        call = (call["tool"], call.get("arguments"))
    name, arguments = call if isinstance(call, list | tuple) and len(call) == 2 else (call, None)
    name = name.name if isinstance(name, Tool) else name
    if not isinstance(name, str) or not isinstance(arguments, Mapping | None):
        raise ToolError(
            'Of an agent, expect a tool\'s name, ("name", {arguments}), a list of those, or None for no call.'
        )
    if name not in tools:
        raise ToolError(f"A case expects a tool that the agent cannot reach. {no_such_tool(name, tools)}")
    return name, None if arguments is None else in_json_form(arguments)


def calls_difference(calls: list[Call], expected: Any, tools: Mapping[str, Tool], tolerance: float, hide: Mask) -> str:
    """Empty if the model made these calls, in this order, and no others."""
    if callable(expected):
        return _summary(_differences(calls, expected, "", tolerance), hide)
    made, wanted = [name for name, _ in calls], [name for name, _ in expected]
    if made != wanted:
        return f"called {', '.join(made) or 'no tool'}; expected {', '.join(wanted) or 'no tool'}"
    found = (
        difference
        for (name, sent), (_, arguments) in zip(calls, expected, strict=True)
        if arguments is not None
        for difference in _differences(_meaning(tools[name], sent), _meaning(tools[name], arguments), name, tolerance)
    )
    return _summary(found, hide)


def _meaning(tool: Tool, arguments: Any) -> Any:
    """Arguments as the tool reads them: `"2"` for 2, and a default whether it was spelt out or not."""
    with suppress(Refusal, ToolError):
        arguments = tool.call_path.reader.repaired(arguments)
    properties = tool.definition.parameters.get("properties", {})
    defaults = {name: schema["default"] for name, schema in properties.items() if "default" in schema}
    return defaults | arguments if isinstance(arguments, dict) else arguments


Difference = tuple[str, str, tuple[Any, ...]]
"""Where it is, words with a `{}` for each value, and the values, which are masked before they are shortened."""


def _summary(differences: Iterator[Difference], hide: Mask) -> str:
    lines = [
        f"{where}: " * bool(where) + words.format(*(brief(hide(value)) for value in values))
        for where, words, values in islice(differences, _MOST_DIFFERENCES + 1)
    ]
    return "\n".join([*lines[:_MOST_DIFFERENCES], "and more"] if len(lines) > _MOST_DIFFERENCES else lines)


def _differences(actual: Any, expected: Any, where: str, tolerance: float) -> Iterator[Difference]:
    if callable(expected):
        yield from _judged(actual, expected, where)
    elif isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            inner = f"{where}.{key}".lstrip(".")
            if key in actual and key in expected:
                yield from _differences(actual[key], expected[key], inner, tolerance)
            else:
                yield inner, "not expected" if key in actual else "missing", ()
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            yield where, f"length {len(actual)}, expected {len(expected)}", ()
        for index, pair in enumerate(zip(actual, expected, strict=False)):
            yield from _differences(*pair, f"{where}[{index}]", tolerance)
    elif not _same(actual, expected, tolerance):
        yield where, "got {}, expected {}" + _hint(actual, expected), (actual, expected)


def _hint(actual: Any, expected: Any) -> str:
    """Where two texts part, if that is hard to see."""
    if not (isinstance(actual, str) and isinstance(expected, str)):
        return ""
    place = len(os.path.commonprefix([actual, expected])) + 1  # noqa: RUF071 - these are not paths
    if normalize("NFKC", actual).split() == normalize("NFKC", expected).split():
        return f" (they differ only in spacing or Unicode form, at character {place})"
    return f" (they differ at character {place})" if place > 40 else ""


def _same(actual: Any, expected: Any, tolerance: float) -> bool:
    """True is not 1. Whole numbers must be equal, and others close."""
    kinds = {type(actual), type(expected)}
    if float in kinds and kinds <= {int, float}:
        with suppress(OverflowError):
            return math.isclose(actual, expected, rel_tol=tolerance, abs_tol=1e-12 if tolerance else 0.0)
    return len(kinds) == 1 and bool(actual == expected)


def _judged(actual: Any, predicate: Any, where: str) -> Iterator[Difference]:
    try:
        holds = isinstance(actual, predicate) if isinstance(predicate, type) else finish(partial(predicate, actual))
        if _is_several(holds):  # `[False]` and `(False, "why")` are both true to Python
            yield where, "{} gave several answers. Wrap them in all() or any()", (predicate,)
        elif not holds:
            advice = ", which gave None. Have it return True or False" if holds is None else ""
            yield where, "{} does not satisfy {}" + advice, (actual, predicate)
    except Exception as error:
        yield where, "{} raised {}", (predicate, f"{type(error).__name__}: {error}")


def _is_several(answer: object) -> bool:
    members = answer.values() if isinstance(answer, dict) else answer if isinstance(answer, list | tuple | set) else ()
    return isinstance(answer, Iterator) or any(type(member).__name__ == "bool" and not member for member in members)


def brief(value: Any, width: int = 120) -> str:
    """A value on one line. A predicate goes by its name."""
    if isinstance(value, DomainError):
        text = str(value).rstrip(": ")
    elif callable(value):
        text = "any result" if value is succeeds else _name_of(value)
    else:
        text = json.dumps(value, ensure_ascii=False, default=_name_of)
    return shortened(text, width)


def shortened(text: str, width: int) -> str:
    """Text of at most this many characters."""
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _name_of(value: Any) -> str:
    if not callable(value):
        return str(value)
    return str(getattr(value, "__name__", "<lambda>")).replace("<lambda>", "the predicate")
