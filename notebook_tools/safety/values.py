"""What the scanner knows of a Python value without running the code."""

import ast
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product

from notebook_tools.safety.marks import UNKNOWN, bounded, derived

MAX_CHOICES = 32
MAX_ITEMS = 200

_HOLE = re.compile(r"\{(\w*)[^{}]*\}")
_PERCENT_HOLE = re.compile(r"%(?:\((\w+)\))?[-\d.]*[sdrif]")
# A module reached through another, as in `shutil.os.system`, is the same module.
_REEXPORTED = re.compile(r"^.*\.(?=_?(os|sys|subprocess|shutil|builtins|__builtins__)(\.|$))_?(?!_)")
_SYNONYMS = re.compile(r"^(posix|nt)(?=\.|$)|^(builtins|__builtins__|.*\.__builtins__)\.")


@dataclass(eq=False, slots=True)
class Function:
    """A function that the code defines, with the scopes that it sees."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scopes: "list[dict[str, Value]]"
    is_method: bool
    results: "dict[object, Value]" = field(default_factory=dict)
    passed_on: bool = False


@dataclass(frozen=True, slots=True)
class Value:
    """The possible values of an expression. Each field lists alternatives, since a variable may hold several."""

    texts: tuple[str, ...] = (UNKNOWN,)  # the string or path that it spells, or that its items do
    names: tuple[str, ...] = ()  # what it is: "os.system", or "socket.socket()" for the result of a call
    items: "tuple[Value, ...] | None" = None  # of a list whose length is known
    functions: tuple[Function, ...] = ()
    files: tuple[str, ...] = ()  # the path of an open file

    @property
    def text(self) -> str:
        """All the possible texts joined by spaces, for matching rules and finding marks."""
        return " ".join(self.texts)

    @property
    def element(self) -> "Value":
        """A value that stands for any one of its items."""
        return self if self.items is None else either(self.items)


ANYTHING = Value()
NUMBER = Value(("0",))
PATH = ("pathlib.Path()",)


def spelled(texts: Iterable[str], names: tuple[str, ...] = ()) -> Value:
    """A value that is one of these texts."""
    unique = tuple(dict.fromkeys(texts))
    if len(unique) > MAX_CHOICES:
        unique = (*unique[: MAX_CHOICES - 1], derived(*unique))
    return Value(unique, names)


def either(values: Sequence[Value]) -> Value:
    """A value that may be any one of `values`."""
    if len(values) == 1:
        return values[0]
    items = None
    lists = [value.items for value in values if value.items is not None]
    if lists and len(lists) == sum(bool(value.texts) for value in values):
        columns = range(min(max(map(len, lists)), MAX_CHOICES))
        items = tuple(either([row[column] for row in lists if column < len(row)]) for column in columns)
    return Value(
        spelled(text for value in values for text in value.texts).texts,
        tuple(dict.fromkeys(name for value in values for name in value.names))[:MAX_CHOICES],
        items,
        tuple(dict.fromkeys(function for value in values for function in value.functions)),
        tuple(dict.fromkeys(file for value in values for file in value.files)),
    )


def sequence(items: Sequence[Value]) -> Value:
    """A list with these items. They are tracked separately only in a short list, and in a list directly inside it."""
    if len(items) > MAX_ITEMS:
        return either([replace(item, items=None) for item in items])
    kept = [
        replace(item, items=tuple(replace(i, items=None) for i in item.items)) if item.items else item for item in items
    ]
    return Value(spelled(text for item in items for text in item.texts).texts, items=tuple(kept))


def computed(values: Iterable[Value], names: tuple[str, ...] = ()) -> Value:
    """An unknown value that was computed from `values`, and so has their origins."""
    return Value((derived(*(text for value in values for text in value.texts)),), names)


def choices(values: Sequence[Value]) -> list[tuple[str, ...]]:
    """Each combination of one possible text from each value. Past a limit, the rest count as unknown."""
    ways = list(islice(product(*(value.texts or (UNKNOWN,) for value in values)), MAX_CHOICES + 1))
    if len(ways) > MAX_CHOICES:
        ways[-1] = tuple(value.texts[0] if len(value.texts) == 1 else derived(*value.texts) for value in values)
    return ways


def combined(values: Sequence[Value], how: Callable[..., str], names: tuple[str, ...] = ()) -> Value:
    """The value that results from applying `how` to each combination of the values' texts."""
    return spelled((bounded(how(*way)) for way in choices(values)), names)


def concatenated(values: Sequence[Value], separator: str = "") -> Value:
    """The values' texts joined by `separator`."""
    return combined(values, lambda *texts: separator.join(texts))


def joined_path(values: Sequence[Value], names: tuple[str, ...] = ()) -> Value:
    """The path that these parts make."""
    return combined(values, lambda *parts: posixpath.join("", *parts) or ".", names)


def formatted(template: Value, arguments: Sequence[Value], keywords: Mapping[str, Value], percent: bool) -> Value:
    """The result of `str.format` or of `%`."""
    keys = [*map(str, range(len(arguments))), *keywords]

    def fill(text: str, *fillings: str) -> str:
        by_key, in_order = dict(zip(keys, fillings, strict=True)), iter(fillings)
        missing = derived(*fillings)
        return (_PERCENT_HOLE if percent else _HOLE).sub(
            lambda hole: by_key.get(hole[1], missing) if hole[1] else next(in_order, missing), text
        )

    return combined([template, *arguments, *keywords.values()], fill)


def canonical(name: str) -> str:
    """The standard form of a dotted name, such as `os.system` for `shutil.os.system` or `posix.system`."""
    name = _REEXPORTED.sub("", name.removesuffix(".__call__"))
    return _SYNONYMS.sub(lambda found: "os" if found[1] else "", name)
