"""What a call gives back to a model."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.encoding import Encoder, Image, is_frame, table
from notebook_tools.core.errors import CallError, DomainError, Refusal
from notebook_tools.core.secrets import mask, mask_json

__all__ = ["MAX_ITEMS", "MAX_TEXT", "Failure", "Image", "ToolResult", "failure", "success"]

MAX_TEXT = 50_000
"""The most characters of a result that a model is given."""
MAX_ITEMS = 1_000_000
"""The most items that are taken from a generator."""


@dataclass(frozen=True)
class Failure:
    """Why a call failed.

    Attributes:
        fields: For invalid arguments, the problem of each, by its path (`items[0].name`).
        advice: What the author can do about it. It may name hidden arguments, so never give it to a model.
    """

    code: str
    message: str
    fields: Mapping[str, str] = field(default_factory=dict, repr=False)
    advice: str = field(default="", repr=False)


class ToolResult:
    """The outcome of `invoke`.

    Attributes:
        text: What the model reads, cut if it is very long.
        images: The pictures in the result.
        error: None, or why the call failed.
    """

    __slots__ = ("_make_value", "_value", "error", "images", "text")

    def __init__(
        self,
        text: str,
        value: Any = None,
        images: Sequence[Image] | None = None,
        error: Failure | None = None,
        make_value: Callable[[Any], Any] | None = None,
    ) -> None:
        """With `make_value`, the result's value is `make_value(value)`, worked out only if it is asked for."""
        self.text = text if len(text) <= MAX_TEXT else _cut(text)
        self._value = value
        self._make_value = make_value
        self.images = images or []
        self.error = error

    @classmethod
    def failed(cls, code: str, message: str, fields: Mapping[str, str] | None = None, advice: str = "") -> "ToolResult":
        message = message.encode(errors="replace").decode()  # no provider or client takes a lone surrogate
        return cls(f"{code}: {message}", error=Failure(code, message, fields or {}, advice))

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def value(self) -> Any:
        """The whole result in JSON form; None if the call failed."""
        make, value = self._make_value, self._value
        if make is not None:
            value = make(value)
            self._value, self._make_value = value, None
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return ToolResult, (self.text, self.value, self.images, self.error)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ToolResult) and self.__reduce__() == other.__reduce__()

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= 300 else self.text[:300] + "…"
        return f"ToolResult(ok={self.ok}, text={text!r}{f', images={len(self.images)}' if self.images else ''})"


def _cut(text: str) -> str:
    kept = MAX_TEXT - 100  # with the note, it stays within the limit
    return f"{text[:kept]}\n[truncated: cut after {kept} of {len(text)} characters]"


def success(value: Any, secrets: Collection[str]) -> ToolResult:
    """The result of a function that returned `value`."""
    kind = type(value)
    if not secrets:
        if kind is str and value.isascii():
            return ToolResult(value, value)
        if kind is int and value.bit_length() < 64:
            return ToolResult(str(value), value)
    if kind is not dict and kind is not list and kind is not float:
        if kind is ToolResult:
            return _masked(value, secrets)
        if kind is Image:
            return ToolResult("[image 1]", "[image 1]", [value])
        if is_frame(value):
            text = table(value, secrets, MAX_TEXT // 2)
            return ToolResult(text, value.copy(deep=False), make_value=lambda frame: success([frame], secrets).value[0])
        if isinstance(value, Iterator | range):
            value = within_limit(list(islice(value, MAX_ITEMS + 1)))
    encoder = Encoder()
    try:
        text = encoder.encode(value)
    except (ValueError, RecursionError) as error:
        reason = "it refers to itself" if isinstance(error, RecursionError) else str(error)
        raise Refusal("INVALID_RESULT", f"The tool's result cannot be written as JSON: {reason}.") from None
    if isinstance(value, str) or (value is not None and encoder.as_text is value):
        text = mask(from_json(text), secrets)
        return ToolResult(text, text, encoder.images)
    if secrets:
        value = mask_json(_read_back(text), secrets)
        return ToolResult(to_json(value).decode(), value, encoder.images)
    return ToolResult(text, text, encoder.images, None, _read_back)


def _read_back(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:  # Python will not read or write a number of over 4,300 digits, so it stays text
        return json.loads(text, parse_int=lambda digits: int(digits) if len(digits) <= 4300 else digits)


def within_limit(items: list[Any]) -> list[Any]:
    """What a generator gave, unless it seems endless."""
    if len(items) > MAX_ITEMS:
        raise Refusal("INVALID_RESULT", f"The tool yielded more than the limit of {MAX_ITEMS} items.")
    return items


def failure(error: BaseException, secrets: Collection[str]) -> ToolResult:
    """The result of a call that raised `error`."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]  # as a TaskGroup wraps a DomainError
    if isinstance(error, Refusal):
        result = ToolResult.failed(error.code, error.message, error.fields, error.advice)
    elif isinstance(error, DomainError):
        result = ToolResult.failed(mask(error.code, secrets), mask(error.message, secrets))
    elif isinstance(error, SystemExit):
        result = ToolResult.failed("EXECUTION_FAILED", f"The tool called exit({error.code!r}).")
    else:
        result = ToolResult.failed("EXECUTION_FAILED", _summary(error))
    # A library's message may quote a credential that the tool read by itself, such as the key in a URL.
    return _masked(result, [*secrets, *credentials_by_shape(result.text)])


def _summary(error: BaseException) -> str:
    if isinstance(error, CallError):
        return f"A tool that it calls failed with {error.code}: {error.for_model}"
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_summary, error.exceptions))
    if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
        # Its own text quotes the input, shortened so that a secret in it would escape the mask.
        details = "; ".join(f"{'.'.join(map(str, part['loc']))}: {part['msg']}" for part in error.errors()[:10])
        return f"ValidationError: {details.removeprefix(': ')}"
    try:
        text = str(error).encode(errors="replace").decode()
    except Exception:  # its `__str__` is the author's code
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _masked(result: ToolResult, secrets: Collection[str]) -> ToolResult:
    if not secrets:
        return result
    if error := result.error:
        message, fields, advice = mask_json([error.message, dict(error.fields), error.advice], secrets)
        return ToolResult.failed(error.code, message, fields, advice)
    return ToolResult(mask(result.text, secrets), mask_json(result.value, secrets), result.images)
