"""Plain data as a Python expression, and back again without `eval`."""

from __future__ import annotations

import ast
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from keyword import kwlist
from pathlib import Path, PurePath
from typing import Any

from notebook_tools.core.errors import ToolError

MAX_CHARACTERS = 1_000_000
MAX_ITEMS = 50_000
MAX_DEPTH = 50
WIDTH = 100

_HOMES = {
    "builtins": "bool bytearray complex dict float frozenset int list range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "numpy": "bool_ float16 float32 float64 int8 int16 int32 int64 str_ uint8 uint16 uint32 uint64",
    "pathlib": "Path PurePosixPath PureWindowsPath",
    "types": "MappingProxyType SimpleNamespace",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
}
CONSTRUCTORS = {name: module for module, names in _HOMES.items() for name in names.split()}
"""The names that a written value may use, each with the module that it comes from."""

_Parts = tuple[tuple[Any, ...], dict[str, Any]]


class NotPlain(ToolError):
    """A value cannot be written as a literal, or a text cannot be read as one."""


def _time_arguments(value: Any, *fields: str) -> _Parts:
    """The constructor arguments of a `time` or a `datetime`, without trailing zero seconds."""
    numbers = [getattr(value, field) for field in (*fields, "hour", "minute", "second", "microsecond")]
    while len(numbers) > len(fields) + 2 and not numbers[-1]:
        numbers.pop()
    return tuple(numbers), {key: getattr(value, key) for key in ("tzinfo", "fold") if getattr(value, key)}


def _timezone_arguments(value: Any) -> _Parts:
    offset, name = value.utcoffset(None), value.tzname(None)
    return ((offset,) if type(value)(offset).tzname(None) == name else (offset, name)), {}


# The arguments from which each type's constructor makes an equal value.
_ARGUMENTS: dict[str, Callable[[Any], _Parts]] = {
    "bytearray": lambda v: ((bytes(v),), {}),
    "complex": lambda v: ((v.real, v.imag), {}),
    "frozenset": lambda v: ((set(v),) if v else (), {}),
    "range": lambda v: ((v.start, v.stop) if v.step == 1 else (v.start, v.stop, v.step), {}),
    "slice": lambda v: ((v.start, v.stop, v.step), {}),
    "Counter": lambda v: ((dict(v),) if v else (), {}),
    "OrderedDict": lambda v: ((dict(v),) if v else (), {}),
    "defaultdict": lambda v: ((v.default_factory, dict(v)) if v else (v.default_factory,), {}),
    "deque": lambda v: ((list(v),), {} if v.maxlen is None else {"maxlen": v.maxlen}),
    "date": lambda v: ((v.year, v.month, v.day), {}),
    "datetime": lambda v: _time_arguments(v, "year", "month", "day"),
    "time": _time_arguments,
    "timedelta": lambda v: (
        (),
        {key: getattr(v, key) for key in ("days", "seconds", "microseconds") if getattr(v, key)},
    ),
    "timezone": _timezone_arguments,
    "Decimal": lambda v: ((str(v),), {}),
    "Fraction": lambda v: ((v.numerator, v.denominator), {}),
    "PurePosixPath": lambda v: ((str(v),), {}),
    "PureWindowsPath": lambda v: ((str(v),), {}),
    "MappingProxyType": lambda v: ((dict(v),), {}),
    "SimpleNamespace": lambda v: ((), vars(v)),
    "UUID": lambda v: ((str(v),), {}),
    "ZoneInfo": lambda v: ((v.key,), {}),
    **dict.fromkeys(_HOMES["numpy"].split(), lambda v: ((v.item(),), {})),
}


@dataclass(frozen=True)
class Group:
    """Bracketed, comma-separated items, each with a prefix such as `key=`, that can be broken over lines."""

    opening: str
    items: list[tuple[str, Text]]
    closing: str

    @cached_property
    def line(self) -> str:
        inner = ", ".join(prefix + one_line(item) for prefix, item in self.items)
        return self.opening + inner + ("," if self.opening == "(" and len(self.items) == 1 else "") + self.closing


Text = str | Group


def one_line(text: Text) -> str:
    return text if isinstance(text, str) else text.line


def laid_out(text: Text, column: int = 0, indent: str = "") -> str:
    """The text on one line if that fits after `column`, and otherwise with one item per line, which diffs well."""
    if isinstance(text, str) or not text.items or column + len(text.line) <= WIDTH:
        return one_line(text)
    inner = indent + "    "
    lines = (f"{inner}{prefix}{laid_out(item, len(inner + prefix), inner)},\n" for prefix, item in text.items)
    return f"{text.opening}\n{''.join(lines)}{indent}{text.closing}"


def quoted(value: str | bytes) -> str:
    """`repr`, with the double quotes that formatters prefer."""
    text = repr(value)
    return text if '"' in text or "\\'" in text else text.replace("'", '"')


def kind_of(kind: type) -> str:
    """A type's name with its article."""
    name = kind.__name__
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def inside(path: PurePath, root: Path) -> str | None:
    """The path relative to `root`, or None if it is outside. It is tried as given, and with symbolic links resolved."""
    for absolute in (os.path.abspath, os.path.realpath):
        full, base = Path(absolute(path)), Path(absolute(root))
        if full.is_relative_to(base):
            return full.relative_to(base).as_posix()
    return None


class Writer:
    """Writes one value as an expression. A subclass can add types by overriding `other`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._open: list[int] = []
        self._items = 0
        self._characters = 0

    def other(self, value: Any) -> Text:
        """Write a value of any other type. Here it raises `NotPlain`."""
        raise NotPlain(f"{kind_of(type(value))} cannot be written as source")

    def write(self, value: Any) -> Text:
        kind = type(value)
        self._count_size(items=1)
        if value is None or kind is bool:
            return repr(value)
        if kind is int:
            return repr(value) if value.bit_length() < 2000 else hex(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else self.call("float", [repr(value)])
        if kind is str and value.startswith(str(self.root)) and self._is_project_path(value):
            return self.call("str", [Path(value)])
        if kind is str or kind is bytes:
            self._count_size(characters=len(value))
            return quoted(value)
        with self._entering(value):
            return self._compound(value)

    def _is_project_path(self, text: str) -> bool:
        relative = inside(Path(text), self.root) if len(text) < 1000 and text.isprintable() else None
        return relative is not None and str(self.root / relative) == text and self.root != self.root.parent

    def call(self, function: str, args: Iterable[Any], kwargs: Mapping[str, Any] | None = None) -> Group:
        """Write a call of the function with this name."""
        kwargs = kwargs or {}
        items = [("", self.write(arg)) for arg in args]
        if all(type(key) is str and key.isidentifier() and key not in _KEYWORDS for key in kwargs):
            items += [(f"{key}=", self.write(value)) for key, value in kwargs.items()]
        else:
            items.append(("**", self.write(dict(kwargs))))
        return Group(f"{function}(", items, ")")

    def path(self, value: Path) -> Text:
        """Write a path so that it means the same file from any working directory."""
        relative = inside(value, self.root)
        if relative is not None and not str(value).startswith("~"):
            return self.call("project_path", [relative])
        return self.call("Path", [(value if str(value).startswith("~") else value.absolute()).as_posix()])

    def _compound(self, value: Any) -> Text:
        kind = type(value)
        if kind in (list, tuple, set, dict):
            return self._container(value)
        if kind is type(self.root):
            return self.path(value)
        if (name := _constructor_of(kind)) in _ARGUMENTS and (name != "ZoneInfo" or value.key):
            if hasattr(kind, "__len__") and name != "range":
                self._count_size(characters=len(value))  # check the size before the value is copied
            args, kwargs = _ARGUMENTS[name](value)
            return self.call(name, args, kwargs)
        if kind is type and value.__module__ == "builtins" and value.__name__ in CONSTRUCTORS:
            return str(value.__name__)
        return self.other(value)

    def _container(self, value: Any) -> Text:
        if type(value) is dict:
            return Group(
                "{", [(one_line(self.write(key)) + ": ", self.write(item)) for key, item in value.items()], "}"
            )
        items = [("", self.write(item)) for item in value]
        if type(value) is set:
            items.sort(key=lambda item: _natural_order(one_line(item[1])))
            return Group("{", items, "}") if items else self.call("set", [])
        return Group("[", items, "]") if type(value) is list else Group("(", items, ")")

    @contextmanager
    def _entering(self, value: object) -> Iterator[None]:
        if id(value) in self._open:
            raise NotPlain(f"{kind_of(type(value))} that contains itself cannot be written as source")
        if len(self._open) >= MAX_DEPTH:
            raise NotPlain(f"data nested more than {MAX_DEPTH} deep cannot be written as source")
        self._open.append(id(value))
        try:
            yield
        finally:
            self._open.pop()

    def _count_size(self, items: int = 0, characters: int = 0) -> None:
        self._items += items
        self._characters += characters
        if self._items > MAX_ITEMS or self._characters > MAX_CHARACTERS:
            raise NotPlain(
                f"data of more than {MAX_ITEMS:,} items or {MAX_CHARACTERS:,} characters cannot be written as source"
            )


_KEYWORDS = frozenset([*kwlist, "__debug__"])


def _natural_order(text: str) -> tuple[int, str]:
    return (len(text) if text.isdigit() else 0, text)


def _constructor_of(kind: type) -> str:
    """The name under which exactly this type, and no subclass or namesake, is in `CONSTRUCTORS`."""
    name = {"mappingproxy": "MappingProxyType", "bool": "bool_"}.get(kind.__name__, kind.__name__)
    return name if getattr(sys.modules.get(CONSTRUCTORS.get(name, "")), name, None) is kind else ""


def read(node: ast.expr, extra: Mapping[str, Callable[..., Any]]) -> Any:
    """The value of an expression that `Writer` wrote. It calls only `CONSTRUCTORS` and `extra`."""
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            kind = {ast.List: list, ast.Tuple: tuple, ast.Set: set}[type(node)]
            return kind(read(item, extra) for item in items)
        case ast.Dict(keys=keys, values=values) if None not in keys:
            return {read(key, extra): read(value, extra) for key, value in zip(keys, values, strict=True) if key}
        case ast.Call(func=function, args=args, keywords=keywords):
            named: dict[str, Any] = {}
            for keyword in keywords:
                value = read(keyword.value, extra)
                named.update({keyword.arg: value} if keyword.arg else value)
            given = [read(arg, extra) for arg in args]
            if any(isinstance(item, range) for item in given):
                raise ValueError("a range is not unrolled")
            return read(function, extra)(*given, **named)
        case ast.Name() | ast.Attribute() if (name := ast.unparse(node)) in extra:
            return extra[name]
        case ast.Name(id=name) if name in CONSTRUCTORS:
            return getattr(import_module(CONSTRUCTORS[name]), name)
    return ast.literal_eval(node)
