"""An agent's standing approvals, and the fingerprint that makes one lapse when the tool's code changes."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

from notebook_tools.core.bytecode import closure_of, globals_read, operands
from notebook_tools.core.ordinary_text import is_ordinary
from notebook_tools.publishing.entries import code_of
from notebook_tools.publishing.modules import is_library
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.store.consents import give_consent, has_consent
from notebook_tools.tools.tool import Tool, collector_of

_WIDEST = 256  # A larger container is data, and not a table of functions.


class ToolConsent:
    """The standing approval of one tool, for one agent of one project."""

    def __init__(self, root: Path, agent: str, tool: Tool, unstored: set[str] | None = None) -> None:
        """An agent without a name cannot be told from another, so its approvals last only in `unstored`."""
        self._key, self._tool, self._unstored = (root, agent, tool.name), tool, unstored

    @cached_property
    def _code(self) -> str:
        return fingerprint(self._tool)

    def is_given(self) -> bool:
        if self._unstored is not None:
            return self._tool.name + self._code in self._unstored
        return has_consent(*self._key, self._code)

    def give(self) -> None:
        if self._unstored is not None:
            return self._unstored.add(self._tool.name + self._code)
        give_consent(*self._key, self._code)


def fingerprint(tool: Tool) -> str:
    """A digest of what a tool does: its schema, its code, the author's code that it uses, and its settings.

    It is the same in a new process, and after a cell has run again unchanged. Data that the code reads is not in it.
    """
    definition, origin = tool.definition, tool.origin
    spec = definition.spec
    parts: list[object] = [
        definition.description,
        definition.parameters,
        spec.action,
        spec.actionRequirement,
        origin.source,
    ]
    variables = collector_of(tool).environment()
    roots = [origin.target, origin.init, origin.owner]
    if code := getattr(tool.implementation.function, "__code__", None):  # its own, even if it is a library's
        parts += _instructions(code)
    for argument in spec.nonLlmKwargs:
        parts += [argument.name, argument.env]
        roots += (
            [text] if argument.env and (text := variables(argument.env)) and is_ordinary(text, argument.env) else []
        )
        roots += [argument.factory, None if argument.is_secret(spec.redact_fields) else argument.current()]
    if isinstance(tool, PublishedTool):
        parts += [str(tool.root), tool.entry.requirements, code_of(tool.entry, tool.root)]
    parts += _code_in(roots, seen := dict[int, object]())
    parts += _settings_among(list(seen.values()), variables)
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()


def _code_in(roots: list[object], seen: dict[int, object] | None = None) -> Iterator[object]:
    """The parts of these values, and of all that they name, that decide what a call does.

    This reaches further than `functions_used_by`, to whole classes, defaults and tables of functions. The order of the
    parts is fixed, since stored consents hold their digest.
    """
    pending, seen = list(roots), {} if seen is None else seen
    while pending:
        value = pending.pop()
        if isinstance(value, str | PurePath):
            yield str(value)
        elif isinstance(value, int | float | Enum | Decimal | date):
            yield repr(value)
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, FunctionType | type | ModuleType) and is_library(_home(value)):
                yield getattr(value, "__qualname__", value.__name__)
                pending.append(vars(value).get("__wrapped__"))
            else:
                yield from _instructions(value.__code__) if isinstance(value, FunctionType) else ()
                pending += _used_by(value)


def _settings_among(values: list[object], variables: Callable[[str], str | None]) -> Iterator[object]:
    """The items, attributes and environment variables that the code among these values reads by name."""
    codes = [each.__code__ for each in values if isinstance(each, FunctionType) and not is_library(_home(each))]
    keys = {text for code in codes for text in operands(code, "LOAD_CONST") if isinstance(text, str)}
    read, written = ({name for code in codes for name in operands(code, step)} for step in ("LOAD_ATTR", "STORE_ATTR"))
    if any(
        name in ("environ", "getenv")
        for code in codes
        for name in operands(code, "LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
    ):
        yield from (
            (key, text)
            for key in sorted(keys)
            if key.isidentifier() and (text := variables(key)) and is_ordinary(text, key)
        )
    pending = [each for each in values if not isinstance(each, FunctionType | type | ModuleType)]
    for holder in pending:  # grows by settings within settings
        held = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        for name in sorted(filter(held.__contains__, keys if held is holder else read - written)):
            if isinstance(item := held[name], str | PurePath | int | float | Enum):
                yield name, str(item)
            elif not any(item is each for each in pending):
                pending.append(item)


def _home(value: FunctionType | type | ModuleType) -> str:
    return value.__name__ if isinstance(value, ModuleType) else str(value.__module__)


def _used_by(value: object) -> list[object]:
    match value:
        case FunctionType():
            code = value.__code__
            counters = set(operands(code, "STORE_GLOBAL"))
            read = [(name, value.__globals__.get(name)) for name in globals_read(code)]
            named = [held for name, held in read if not (name in counters and type(held) in (int, float))]
            imported = [text for name in operands(code, "IMPORT_NAME") for text in _source_of(name)]
            cells = [held for held in closure_of(value).values() if held is not None]
            cells = [held for held in cells if type(held) not in (int, float) or not any(operands(code, "STORE_DEREF"))]
            defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            return [*named, *imported, *cells, *defaults, getattr(value, "__wrapped__", None)]
        case MethodType():
            return [value.__func__, value.__self__]
        case type() | ModuleType():
            members = [m for name, m in vars(value).items() if callable(m) or not name.startswith("__")]
            return [*members, *getattr(value, "__bases__", ())]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget, value.fset]
        case partial():
            return [value.func, *value.args, *value.keywords.values()]
        case dict() | list() | tuple() if len(value) <= _WIDEST:
            return [item for item in (value.values() if isinstance(value, dict) else value) if callable(item)]
    wrapped = inspect.getattr_static(value, "__wrapped__", None)
    return [wrapped] if is_library(type(value).__module__) else [wrapped, type(value)]


def _instructions(code: CodeType) -> Iterator[object]:
    """Compiled code without its file names and line numbers, which differ each time a cell is run."""
    yield code.co_code, code.co_names, code.co_exceptiontable
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
        else:
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _source_of(module: str) -> list[str]:
    """The text of the author's module or package. It counts the same before a call has imported it and after."""
    top = module.partition(".")[0]
    try:
        spec = None if top in (*sys.stdlib_module_names, "notebook_tools") else find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    places = [Path(place) for place in spec.submodule_search_locations or filter(None, [spec.origin])]
    own = [place for place in places if {"site-packages", "dist-packages"}.isdisjoint(place.parts)]
    files = [file for place in own for file in ([place] if place.suffix == ".py" else sorted(place.rglob("*.py")))]
    return [file.read_text(encoding="utf-8", errors="replace") for file in files]
