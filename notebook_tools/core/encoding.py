"""From whatever a tool returns to JSON, with figures set apart as images. No form loses content."""

import base64
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from notebook_tools.core.annotations import declines_aliases
from notebook_tools.core.content_blocks import block_text, is_block
from notebook_tools.core.errors import Refusal
from notebook_tools.core.extras import is_instance
from notebook_tools.core.images import Image, as_image, figure_of
from notebook_tools.core.records import as_record
from notebook_tools.core.tables import as_table, series_data

_ONLY_NAMES_IT = re.compile(r"<[^<>]*>|.* at 0x[0-9a-fA-F]+.*", re.DOTALL).fullmatch
_MAX_DENSE = 10_000_000  # cells of a sparse matrix
_TO_DATA = ("to_pylist", "as_py", "to_list", "tolist", "to_dict", "model_dump", "as_dict", "_asdict")


class Encoder:
    """Encodes one result, and keeps the images that it meets."""

    __slots__ = ("_drawn", "_lost", "as_text", "images")

    def __init__(self) -> None:
        self.images: list[Image] = []
        self._drawn: list[object] = []
        self._lost: type | None = None
        self.as_text: object = None
        """The last object whose JSON form is its text."""

    def encode(self, value: Any) -> str:
        """The value as JSON text. Raises `INVALID_RESULT` for an object whose content would be lost."""
        options: Any = {"inf_nan_mode": "null", "by_alias": not _holds_unaliased_model(value)}
        try:
            text = to_json(value, fallback=self._convert, **options)
        except PydanticSerializationError:
            text = to_json(_scrubbed(value), fallback=lambda v: _scrubbed(self._convert(v)), **options)
        if self._lost is not None:
            raise no_form_for(self._lost)
        return text.decode()

    def _convert(self, value: Any) -> Any:
        kind, library = type(value), type(value).__module__.partition(".")[0]
        if table := as_table(value.data if is_instance(value, "pandas.io.formats.style", "Styler") else value):
            return table.records()
        if library == "pandas" and _is_missing(value):
            return None
        if is_instance(value, "pandas", "Series"):
            return series_data(value)
        if library == "numpy" and (code := getattr(getattr(value, "dtype", None), "kind", "")) in ("M", "m"):
            unit = "D" if value.dtype == "M8[D]" else "us"  # in nanoseconds, they would become integers
            return value.astype(f"{code}8[{unit}]").tolist()
        if library == "scipy" and hasattr(kind, "toarray") and value.shape[0] * value.shape[-1] <= _MAX_DENSE:
            return value.toarray()
        if isinstance(value, Mapping):
            return dict(value)
        if picture := self._picture(figure_of(value)):
            self.as_text = value
            return picture
        if is_block(kind) and (label := block_text(value, self.images)):
            self._drawn.append(value)
            return label
        if method := next((name for name in _TO_DATA if hasattr(kind, name)), None):
            plain = getattr(value, method)()
            return float(value) if type(plain) is kind else plain  # a long double gives itself
        if (record := as_record(value)) is not None:
            return record
        return self._items_or_text(value)

    def _items_or_text(self, value: Any) -> Any:
        """The last resort: an array, the text of a class that defines `__str__`, or a collection's items."""
        kind, is_array = type(value), hasattr(type(value), "shape")
        if is_array and hasattr(kind, "__array__") and "numpy" in sys.modules:
            return sys.modules["numpy"].asarray(value)
        text = (
            str(value)
            if any("__str__" in vars(base) for base in kind.__mro__[:-1]) or kind.__module__.startswith("pandas")
            else ""
        )
        if text and not _ONLY_NAMES_IT(text) and not (is_array and re.search(r"\.\.\.|…|⋮|\t:", text)):
            self.as_text = value
            return text
        if isinstance(value, Collection) and not is_array and not hasattr(kind, "fit"):  # a forest has items too
            return list(value)
        self._lost = self._lost or kind
        return None

    def _picture(self, value: Any) -> str | None:
        """Keep an image of this, if it is one, and give its label. The axes and bars of one figure are one image."""
        number = next((n for n, drawn in enumerate(self._drawn, 1) if drawn is value), None)
        if number is None and (image := as_image(value)):
            self._drawn.append(value)
            self.images.append(image)
            number = len(self.images)
        return f"[image {number}]" if number else None


def no_form_for(kind: type) -> Refusal:
    """The failure for a result that holds an object of this class."""
    message = f"The tool ran to its end, but its result holds a {kind.__name__}, which has no JSON form."
    advice = "Return what the model needs of it: as text, a dict, a dataclass or a pydantic model."
    return Refusal("INVALID_RESULT", message, f"{message} {advice}")


def _holds_unaliased_model(value: Any, depth: int = 2) -> bool:
    if type(value) not in (dict, list, tuple):
        return declines_aliases(type(value))
    parts = islice(value.values(), 8) if type(value) is dict else value[:1]
    return depth > 0 and "pydantic.main" in sys.modules and any(_holds_unaliased_model(p, depth - 1) for p in parts)


def _scrubbed(value: Any) -> Any:
    """Replace the values that pydantic fails to serialise, such as lone surrogates and bytes that are not text."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {key if isinstance(key, int) else str(_scrubbed(key)): _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_scrubbed(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: _scrubbed(getattr(value, field.name)) for field in fields(value)}
    if is_instance(value, "pydantic", "BaseModel"):
        with suppress(PydanticSerializationError, UnicodeError):
            return value.model_dump(mode="json", by_alias=not declines_aliases(type(value)))
        return _scrubbed(value.model_dump(by_alias=not declines_aliases(type(value))))
    if isinstance(value, Iterator):  # the first attempt has used it up
        raise ValueError("a generator inside it failed, or gave something that has no JSON form")
    return None if _is_missing(value) else value


def _is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)
