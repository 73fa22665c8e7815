"""What a call gives back to a model."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from notebook_tools.core.content_blocks import block_text, is_block, is_result
from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.encoding import Encoder, no_form_for
from notebook_tools.core.errors import CallError, DomainError, Refusal
from notebook_tools.core.extras import HOW_TO_INSTALL
from notebook_tools.core.images import Image
from notebook_tools.core.masking import MASK, mask, mask_answer, spelled_in
from notebook_tools.core.secrets import source_of
from notebook_tools.core.tables import Table, as_table
from notebook_tools.core.tracebacks import traceback_of
from notebook_tools.core.typed_secrets import mask_source

__all__ = ["INTERRUPTED", "MAX_ITEMS", "MAX_TEXT", "Failure", "Image", "ToolResult", "failure", "masked", "success"]

MAX_TEXT = 50_000
"""The most characters of a result that a model is given."""
MAX_ITEMS = 1_000_000
"""The most items that are taken from a generator."""
_MAX_BLOCKS = 200
_PLAIN_CELLS = (str, int, float, bool)


@dataclass(frozen=True)
class Failure:
    """Why a call failed.

    Attributes:
        fields: For invalid arguments, the problem of each, by its path (`items[0].name`).
        advice: What the author can do about it. It may name hidden arguments, so never give it to a model.
        traceback: Of the tool's own exception, masked. It too is only for the author.
    """

    code: str
    message: str
    fields: Mapping[str, str] = field(default_factory=dict, repr=False)
    advice: str = field(default="", repr=False)
    traceback: str = field(default="", repr=False, compare=False)


class ToolResult:
    """The outcome of `invoke`.

    Attributes:
        text: What the model reads, cut if it is very long.
        images: The pictures in the result.
        error: None, or why the call failed.
        masked: Where each secret comes from that was blanked in the answer. It is for the author, not the model.
    """

    __slots__ = ("_make_value", "_value", "error", "images", "masked", "text")

    def __init__(
        self,
        text: str,
        value: Any = None,
        images: Sequence[Image] | None = None,
        error: Failure | None = None,
        make_value: Callable[[Any], Any] | None = None,
        masked: Sequence[str] = (),
    ) -> None:
        """With `make_value`, the result's value is `make_value(value)`, worked out only if it is asked for."""
        self.text = text if len(text) <= MAX_TEXT else _cut(text)
        self._value = value
        self._make_value = make_value
        self.images = images or []
        self.error = error
        self.masked = masked

    @classmethod
    def failed(
        cls, code: str, message: str, fields: Mapping[str, str] | None = None, advice: str = "", traceback: str = ""
    ) -> "ToolResult":
        message = message.encode(errors="replace").decode()  # no provider or client takes a lone surrogate
        return cls(f"{code}: {message}", error=Failure(code, message, fields or {}, advice, traceback))

    @property
    def ok(self) -> bool:
        """Whether the call succeeded."""
        return self.error is None

    @property
    def is_table(self) -> bool:
        """Whether `text` is the start of a table, as CSV."""
        return isinstance(self._value, Table) or (type(self._value) is list and not self.text.startswith("["))

    @property
    def advice(self) -> str:
        """What the author should know of this result. It may name hidden arguments, so never give it to a model."""
        if self.error is not None or not self.masked:
            return self.error.advice if self.error else ""
        return (
            f"Part of the answer became {MASK}, because it holds a secret: {'; '.join(self.masked)}. "
            "If that is none, hide it as an argument with secret=False."
        )

    @property
    def value(self) -> Any:
        """The whole result in JSON form; None if the call failed."""
        make, value = self._make_value, self._value
        if make is not None:
            value = make(value)
            self._value, self._make_value = value, None
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return ToolResult, (self.text, self.value, self.images, self.error, None, tuple(self.masked))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ToolResult) and self.__reduce__() == other.__reduce__()

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= 300 else self.text[:300] + "…"
        images, masked = f", images={len(self.images)}" if self.images else "", ", masked" if self.masked else ""
        return f"ToolResult(ok={self.ok}, text={text!r}{images}{masked})"


INTERRUPTED = ToolResult.failed("EXECUTION_FAILED", "The tool was interrupted.")


def _cut(text: str) -> str:
    kept = MAX_TEXT - 100  # with the note, it stays within the limit
    return f"{text[:kept]}\n[truncated: cut after {kept} of {len(text)} characters]"


def success(value: Any, secrets: Collection[str]) -> ToolResult:
    """The result of a function that returned `value`."""
    kind = type(value)
    if kind is str and value.isascii():
        return masked(ToolResult(value, value), secrets) if spelled_in(value, secrets) else ToolResult(value, value)
    if kind is int and value.bit_length() < 64:
        number = ToolResult(str(value), value)
        return masked(number, secrets) if number.text in secrets else number
    try:
        if kind is not dict and kind is not float and (result := _of_its_own_kind(value, secrets)):
            return result
        if kind is not dict and isinstance(value, Iterator | range):
            value = within_limit(list(islice(value, MAX_ITEMS + 1)))
        encoder = Encoder()
        text = encoder.encode(value)
    except (ValueError, RecursionError) as error:
        reason = "it refers to itself" if isinstance(error, RecursionError) else str(error)
        raise Refusal("INVALID_RESULT", f"The tool's result cannot be written as JSON: {reason}.") from None
    if isinstance(value, str) or (value is not None and encoder.as_text is value):
        return masked(ToolResult(text := from_json(text), text, encoder.images), secrets)
    if secrets and spelled_in(text, secrets):
        hits: list[str] = []
        value = mask_answer(_read_back(text), secrets, hits)
        return ToolResult(to_json(value).decode(), value, encoder.images, masked=_sources(hits))
    return ToolResult(text, text, encoder.images, None, _read_back)


def _of_its_own_kind(value: Any, secrets: Collection[str]) -> ToolResult | None:
    """The result for a table, pictures, MCP content blocks or a `ToolResult`; None for any other value."""
    kind = type(value)
    if kind is ToolResult:
        return masked(value, secrets)
    if is_result(kind):
        return masked(_of_blocks(value.content, value.structured_content, getattr(value, "is_error", False)), secrets)
    parts = value if kind is list or kind is tuple else [value]
    if len(parts) <= _MAX_BLOCKS and any(type(part) is Image or is_block(type(part)) for part in parts):
        return masked(_of_blocks(parts), secrets)
    table = None if kind is list else as_table(value)
    if table is None:
        return None
    hits: list[str] = []

    def cell(name: str, held: Any) -> str:
        text = "" if held is None else str(held) if type(held) in _PLAIN_CELLS else _cell_text(held)
        return str(mask_answer({name: text}, secrets, hits).popitem()[1]) if secrets else text

    text = table.text(cell, MAX_TEXT // 2)
    return ToolResult(text, table, None, None, lambda held: success(held.records(), secrets).value, _sources(hits))


def _cell_text(held: Any) -> str:
    """A list or an array in a cell is written whole, which its `str` may not be."""
    is_nested = isinstance(held, list | dict | tuple) or bool(getattr(held, "shape", None))
    return Encoder().encode(held) if is_nested else str(held)


def _of_blocks(blocks: Sequence[Any], value: Any = None, is_error: bool = False) -> ToolResult:
    images: list[Image] = []
    texts = []
    for block in blocks:
        if type(block) is Image:
            images.append(block)
            texts.append(f"[image {len(images)}]")
        elif not is_block(type(block)):
            inner = success(block, ())
            texts.append(inner.text)
            images += inner.images
        elif (text := block_text(block, images)) is not None:
            texts.append(text)
        else:
            raise no_form_for(type(block))
    text = "\n".join(texts)
    if is_error:
        return ToolResult.failed("EXECUTION_FAILED", text or "The tool failed.")
    return ToolResult(text or success(value, ()).text, text if value is None else success(value, ()).value, images)


def with_value_up_to(result: ToolResult, most: int) -> ToolResult:
    """The result with at most `most` bytes of value. With 0 the value is dropped; a larger one is a failure."""
    if result.error is not None or (most and type(result._value) in _PLAIN_CELLS and len(result.text) < MAX_TEXT // 2):
        return result
    if not most:
        return ToolResult(result.text, None, result.images, masked=result.masked)
    is_written = result._make_value is _read_back or type(result.value) is str
    if (size := len(result._value if is_written else to_json(result.value))) <= most:
        return result
    message = f"The tool ran to its end, but its result is {size / 2**20:.0f} MB, and the limit is {most // 2**20} MB."
    return ToolResult.failed("INVALID_RESULT", f"{message} Ask for less. It starts:\n{result.text[: MAX_TEXT // 2]}")


def _read_back(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:  # Python will not read or write a number of over 4,300 digits, so it stays text
        return json.loads(text, parse_int=lambda digits: int(digits) if len(digits) <= 4300 else digits)


def within_limit(items: list[Any]) -> list[Any]:
    """Return a generator's items, or raise `INVALID_RESULT` if there are more than `MAX_ITEMS`."""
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
        text = "\n".join(map(_without_typed_secrets, mask(traceback_of(error, _summary), secrets).split("\n")))
        advice = HOW_TO_INSTALL if isinstance(error, ModuleNotFoundError) and 'File "<tool ' in text else ""
        result = ToolResult.failed("EXECUTION_FAILED", _summary(error), None, advice, text)
        secrets = [*secrets, *credentials_by_shape(text)]
    # A library's message may quote a credential that the tool read by itself, such as the key in a URL.
    return masked(result, [*secrets, *credentials_by_shape(result.text)])


def _without_typed_secrets(line: str) -> str:
    return "    " + mask_source(line[4:]) if line.startswith("    ") and ("'" in line or '"' in line) else line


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


def masked(result: ToolResult, secrets: Collection[str]) -> ToolResult:
    """The result with these secrets masked, in its text, its value and its error."""
    if not secrets:
        return result
    if error := result.error:
        fields = {mask(path, secrets): mask(text, secrets) for path, text in error.fields.items()}
        message, advice, traceback = (mask(text, secrets) for text in (error.message, error.advice, error.traceback))
        return ToolResult.failed(error.code, message, fields, advice, traceback)
    hits: list[str] = []
    value = mask_answer(result.value, secrets, hits)
    if not hits and not spelled_in(result.text, secrets):
        return result
    if isinstance(result.value, str) and result.value.startswith(result.text[: MAX_TEXT // 2]):
        text = value  # so that a cut falls after the masking, and not inside a secret
    else:
        text = MASK if value == MASK else mask_answer(result.text, secrets, hits)
    return ToolResult(text, value, result.images, masked=[*result.masked, *_sources(hits)])


def _sources(secrets: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(source_of, secrets)))
