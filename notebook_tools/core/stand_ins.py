"""Types that have a plain JSON form which pydantic does not know, and what to give it in their place."""

import collections.abc
import numbers
import sys
import types
import typing
from datetime import datetime, timedelta
from typing import Annotated, Any, get_args, get_origin

_PLAIN: dict[Any, Any] = {
    typing.LiteralString: str,
    numbers.Integral: int,
    numbers.Real: int | float,
    numbers.Number: int | float,
}
_CONVERTED = (
    ("pandas", "Timestamp", datetime),
    ("pandas", "Timedelta", timedelta),
    ("numpy", "datetime64", datetime),
    ("numpy", "timedelta64", timedelta),
    ("numpy", "bool_", bool),
    ("numpy", "integer", int),
    ("numpy", "floating", float),
)
# JSON has no lazy form, and checking one lazily would fail inside the tool.
_LISTS = {
    getattr(collections.abc, name)
    for name in ("Collection", "Iterable", "Iterator", "Generator", "AsyncIterable", "AsyncIterator", "AsyncGenerator")
}
_HOLDERS = (list, set, frozenset, tuple, dict, collections.abc.Sequence, collections.abc.Mapping)


def with_stand_ins(annotation: Any) -> Any:
    """The annotation, with each such type replaced."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is None and not (isinstance(annotation, type) or annotation is typing.LiteralString):
        return annotation
    if (origin or annotation) in _LISTS:
        return list[with_stand_ins((*parts, Any)[0])]  # type: ignore[misc]
    if origin is None:
        return _PLAIN.get(annotation) or _converted(annotation)
    if origin is Annotated:
        return Annotated[with_stand_ins(parts[0]), *parts[1:]]
    replaced = tuple(map(with_stand_ins, parts))
    if replaced == parts:
        return annotation
    if origin in (typing.Union, types.UnionType):
        return typing.Union[replaced]  # noqa: UP007 - any annotation takes it
    return origin[replaced] if origin in _HOLDERS else annotation


def _converted(kind: type) -> Any:
    """A NumPy or pandas scalar is read as Python's own, and then made into what the function asks for."""
    from pydantic import AfterValidator

    for library, name, plain in _CONVERTED:
        if library in sys.modules and issubclass(kind, getattr(sys.modules[library], name)):
            is_abstract = kind.__name__.endswith(("integer", "floating"))
            return plain if is_abstract else Annotated[plain, AfterValidator(lambda value: kind(value))]
    return kind
