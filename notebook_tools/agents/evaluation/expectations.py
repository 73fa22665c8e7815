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

from notebook_tools.agents.evaluation.spreadsheets import Cell
from notebook_tools.core.errors import DomainError
from notebook_tools.core.loops import finish
from notebook_tools.core.results import ToolResult, success

Mask = Callable[[Any], Any]

_MAX_DIFFERENCES = 5


def succeeds(value: object) -> bool:
    """The default expectation, which any result but a failure meets."""
    return True


def in_json_form(value: Any, floats_stay: bool = False) -> Any:
    """Convert a value to JSON data, as a tool's result is converted. Predicates, at any depth, stay as they are.

    A result turns infinity into None. For an input that would look like a missing value, so `floats_stay` keeps it.
    """
    if value is None or type(value) in (str, int, bool, Cell) or callable(value) or isinstance(value, DomainError):
        return value
    if isinstance(value, float) and (floats_stay or math.isfinite(value)):
        return float(value)
    if isinstance(value, Mapping):
        keys = value if all(type(key) is str for key in value) else success(dict.fromkeys(value), ()).value
        return {key: in_json_form(item, floats_stay) for key, item in zip(keys, value.values(), strict=False)}
    if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
        return [in_json_form(item, floats_stay) for item in value]
    if type(value).__name__.startswith("Approx"):  # pytest.approx
        return _EqualsPredicate(value)
    return success(value, ()).value


class _EqualsPredicate:
    def __init__(self, other: object) -> None:
        self._other, self.__name__ = other, repr(other)

    def __call__(self, value: object) -> bool:
        return bool(value == self._other)


def result_difference(result: ToolResult, expected: Any, tolerance: float, hide: Mask) -> str:
    """How a result differs from what was expected; empty if it does not. Expecting an error code matches a failure."""
    if isinstance(expected, Cell):
        expected = str(expected) if result.error or isinstance(result.value, str) else expected.as_data()
    if isinstance(expected, DomainError):
        matches = result.error and result.error.code == expected.code and expected.message in result.error.message
        return "" if matches else f"expected the failure {str(expected).rstrip(': ')}"
    if result.error is not None:
        raised = isinstance(expected, type) and result.error.message.partition(":")[0] == expected.__name__
        return "" if raised or expected == result.error.code else result.error.advice or result.text
    return summary(differences(result.value, expected, "", tolerance), hide)


Difference = tuple[str, str, tuple[Any, ...]]
"""A path into the value, a message with a `{}` for each value, and the values, to be masked and then shortened."""


def summary(differences: Iterator[Difference], hide: Mask) -> str:
    """The first few differences as text, a line each."""
    lines = [
        (f"{where}: " if where else "") + words.format(*(brief(hide(value)) for value in values))
        for where, words, values in islice(differences, _MAX_DIFFERENCES + 1)
    ]
    return "\n".join([*lines[:_MAX_DIFFERENCES], "and more"] if len(lines) > _MAX_DIFFERENCES else lines)


def differences(actual: Any, expected: Any, where: str, tolerance: float) -> Iterator[Difference]:
    """Each place at which a value in JSON form is not as expected."""
    if callable(expected):
        yield from _predicate_differences(actual, expected, where)
    elif isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            inner = f"{where}.{key}".lstrip(".")
            if key in actual and key in expected:
                yield from differences(actual[key], expected[key], inner, tolerance)
            else:
                yield inner, "not expected" if key in actual else "missing", ()
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            yield where, f"length {len(actual)}, expected {len(expected)}", ()
        for index, pair in enumerate(zip(actual, expected, strict=False)):
            yield from differences(*pair, f"{where}[{index}]", tolerance)
    elif not _same(actual, expected, tolerance):
        yield where, "got {}, expected {}" + _hint(actual, expected), (actual, expected)


def _hint(actual: Any, expected: Any) -> str:
    """A note on where two strings first differ, if that is hard to see; else empty."""
    if not (isinstance(actual, str) and isinstance(expected, str)):
        return ""
    place = len(os.path.commonprefix([actual, expected])) + 1  # noqa: RUF071 - these are not paths
    if normalize("NFKC", actual).split() == normalize("NFKC", expected).split():
        return f" (they differ only in spacing or Unicode form, at character {place})"
    return f" (they differ at character {place})" if place > 40 else ""


def _same(actual: Any, expected: Any, tolerance: float) -> bool:
    """Whether two values are equal: floats within `tolerance`, and all others exactly. True does not equal 1."""
    kinds = {type(actual), type(expected)}
    if float in kinds and kinds <= {int, float}:
        with suppress(OverflowError):
            return math.isclose(actual, expected, rel_tol=tolerance, abs_tol=1e-12 if tolerance else 0.0)
    return len(kinds) == 1 and bool(actual == expected)


def _predicate_differences(actual: Any, predicate: Any, where: str) -> Iterator[Difference]:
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
    """Whether a predicate returned an iterator, or a collection with a False in it, rather than one truth value."""
    if not isinstance(answer, dict | list | tuple | set):
        return isinstance(answer, Iterator)
    members = answer.values() if isinstance(answer, dict) else answer
    return any(type(member).__name__ == "bool" and not member for member in members)


def brief(value: Any, width: int = 120) -> str:
    """A value as one line of at most `width` characters. A predicate is shown by its name."""
    if isinstance(value, DomainError):
        text = str(value).rstrip(": ")
    elif callable(value):
        text = "any result" if value is succeeds else _name_of(value)
    else:
        text = json.dumps(value, ensure_ascii=False, default=_name_of)
    return shortened(text, width)


def shortened(text: str, width: int) -> str:
    """`text`, cut with an ellipsis if it is longer than `width`."""
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _name_of(value: Any) -> str:
    if not callable(value):
        return str(value)
    return str(getattr(value, "__name__", "<lambda>")).replace("<lambda>", "the predicate")
