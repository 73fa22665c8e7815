"""Inspecting live objects, with limits on the work: their kind, the author's code in them, and what they share."""

from __future__ import annotations

import dis
import gc
import inspect
import logging
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, combinations, islice
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

from notebook_tools.core.bytecode import closure_of, codes_in, operands
from notebook_tools.publishing.modules import is_library, location
from notebook_tools.publishing.slicing.effects import CLIENTS
from notebook_tools.publishing.syntax import EVALUATORS, NAME, names_in_text, words
from notebook_tools.tools.tool import Tool

_ATOMS = (str, bytes, int, float, complex, bool, type(None))
_CODE = (ModuleType, type, BuiltinFunctionType, MethodType, MethodWrapperType)
_MAX_OBJECTS = 100_000
_MAX_ITEMS = 5_000
_DATA = words("builtins collections datetime decimal numpy pandas pathlib polars pyarrow scipy sklearn")
_DATABASES = words("_duckdb duckdb sqlalchemy sqlite3")
_NOT_SEARCHED = words("IPython anywidget asyncio ipykernel ipywidgets matplotlib pandas polars pydantic_core zmq")
_NO_OPERATION = words("CACHE EXTENDED_ARG NOP NOT_TAKEN PRECALL PUSH_NULL RESUME")


def library_name(value: object) -> str:
    """The top-level package that a value's type comes from."""
    return str(type(value).__module__).partition(".")[0]


def is_tool(value: object) -> bool:
    """Whether a value is a `Tool`. Unlike `isinstance`, this runs none of the value's code."""
    return Tool in type(value).__mro__ and "_tool_state" in vars(value)


def function_of(value: Any) -> Any:
    """The function of a tool that `%%tool` or `@tool` made; any other value as it is."""
    if not is_tool(value):
        return value
    origin = value.origin
    is_loaded = origin.style == "source" and origin.entry is not None
    return origin.target if is_loaded or origin.style in ("cell", "decorator") else value


def is_code(value: object) -> bool:
    """Whether a value is a module, a class, a function, a type or a tool, as opposed to data."""
    kind = type(value)  # a proxy answers `isinstance` with code of its own
    is_method = hasattr(kind, "__get__") and not hasattr(kind, "__set__") and not issubclass(kind, partial)
    is_callable = issubclass(kind, _CODE) or is_method or is_tool(value)
    return is_callable or library_name(value) in ("typing", "typing_extensions") or _is_alias(value)


def _is_alias(value: object) -> bool:
    return type(value).__name__ in ("GenericAlias", "UnionType")


def is_client(value: object) -> bool:
    """Whether a value talks to a server."""
    return library_name(value) in CLIENTS and not type(value).__name__.endswith(("Response", "Dict", "URL", "Headers"))


def is_handle(value: object) -> bool:
    """Whether a value is a handle to outside state: a client, a database connection or a module."""
    return is_client(value) or library_name(value) in _DATABASES or issubclass(type(value), ModuleType)


def is_data(value: object) -> bool:
    """Whether a value is of a familiar data type, whose mutating methods `code.py` lists."""
    return library_name(value) in _DATA and not is_used_up(value)


def is_generator(value: object) -> bool:
    """Whether a value is a random number generator."""
    return type(value).__module__.startswith(("random", "numpy.random"))


def is_used_up(value: object) -> bool:
    """Whether using a value advances it: a random generator, an iterator or an open file."""
    return is_generator(value) or hasattr(type(value), "__next__")


def is_authors(value: Any) -> bool:
    """Whether a function or class was written in a notebook or a script, so that it cannot be imported."""
    module = value.__globals__.get("__name__") if type(value) is FunctionType else getattr(value, "__module__", None)
    return not is_library(module) and location(module or "") is None


def code_in(value: object, home: Mapping[str, Any]) -> Iterator[Any]:
    """The functions and classes of the namespace `home`, and the tools, that a value is or holds."""
    pending, seen = deque([value]), {id(value): value}
    while pending and len(seen) < _MAX_OBJECTS:
        item = pending.popleft()
        if is_tool(item) or (issubclass(type(item), FunctionType | type) and is_from(item, home)):
            yield item
        for part in _parts(item, home):
            if type(part) not in _ATOMS and id(part) not in seen:
                seen[id(part)] = part
                pending.append(part)


def is_from(code: Any, home: Mapping[str, Any]) -> bool:
    """Whether a function or class is the author's: from the namespace `home`, or another that cannot be imported."""
    if type(code) is FunctionType:
        return not code.__code__.co_filename.startswith("<string>") and (code.__globals__ is home or is_authors(code))
    return bool(code.__module__ == home.get("__name__") or is_authors(code))


def _parts(item: Any, home: Mapping[str, Any]) -> Any:
    """The objects directly inside `item` in which `code_in` goes on looking."""
    kind = type(item)
    if is_tool(item):
        own = [part for name, part in vars(item).items() if name not in ("_tool_state", "call_path", "nonLlmKwargs")]
        return [item.origin.owner, kind, *([] if item.origin.style == "source" else [item.origin.target]), *own]
    if kind is FunctionType:
        return [*closure_of(item).values(), item.__defaults__, item.__kwdefaults__, vars(item)]
    if issubclass(kind, type):
        members = (part for name, part in vars(item).items() if not name.startswith("__pydantic"))
        fields = [field.default_factory for field in vars(item).get("__pydantic_fields__", {}).values()]
        return [*item.__bases__, *members, *fields] if is_from(item, home) else ()
    if issubclass(kind, dict):
        is_namespace = "__builtins__" in dict.keys(item)
        return (
            ()
            if is_namespace
            else [kind, getattr(item, "default_factory", None), *islice(dict.values(item), _MAX_ITEMS)]
        )
    if kind in (list, tuple, set, frozenset, deque):
        return list(islice(item, _MAX_ITEMS))
    if issubclass(kind, ModuleType | FrameType | CodeType | logging.Logger) or library_name(item) in _NOT_SEARCHED:
        return ()
    return [kind, *gc.get_referents(item)]


def globals_of(function: FunctionType) -> tuple[set[str], set[str], set[str]]:
    """The globals that a function reads, the globals that it assigns, and the names that its strings may refer to."""
    read, assigned = (set(operands(function.__code__, operation)) for operation in ("LOAD_GLOBAL", "STORE_GLOBAL"))
    mentioned = set[str]()
    for code in codes_in(function.__code__):
        for text in (each for each in code.co_consts if isinstance(each, str) and each is not function.__doc__):
            mentioned.update(re.findall(NAME, text) if set(EVALUATORS) & set(code.co_names) else names_in_text(text))
        mentioned.update(code.co_names if not code.co_flags & inspect.CO_NEWLOCALS else ())  # a class's body
    return read, assigned, mentioned - set(function.__code__.co_varnames)


def code_key(code: CodeType) -> str:
    """A key for a function's bytecode, equal for two compilations of it wherever it stood in its file."""

    def operand(step: dis.Instruction) -> object:
        if isinstance(step.argval, CodeType):
            return code_key(step.argval)
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            return None
        return sorted(map(repr, step.argval)) if isinstance(step.argval, frozenset) else step.argval

    steps = (step for step in dis.get_instructions(code) if step.opname not in _NO_OPERATION)
    return repr([code.co_varnames, *((step.opname.replace("METHOD", "ATTR"), operand(step)) for step in steps)])


def mutable_ids(value: object, most: int = 200) -> set[int]:
    """The ids of the mutable objects that a value is or holds, up to `most`. Changing one changes the value."""
    found: set[int] = set()
    pending = deque([value])
    if type(value) is FunctionType:
        pending += [*(value.__defaults__ or ()), *closure_of(value).values()]
    while pending and len(found) < most:
        item: Any = pending.popleft()
        kind = type(item)
        if kind in _ATOMS or id(item) in found or is_code(item):
            continue
        if (
            kind not in (tuple, frozenset)
            and getattr(kind, "__hash__", None) in (None, object.__hash__)
            and kind is not object
        ):
            found.add(id(item))
        if issubclass(kind, list | tuple):
            pending += chain(islice(item, most // 4), item[-1:])
        elif issubclass(kind, dict) and "__builtins__" not in item:
            pending += islice(dict.values(item), most // 4)
        elif kind is getattr(sys.modules.get("numpy"), "ndarray", None):
            pending.append(item.base)
        elif not is_library(kind.__module__):
            pending += gc.get_referents(item)
    return found


def shared_pairs(values: Mapping[str, Any]) -> set[tuple[str, str]]:
    """The pairs of variables that hold an object in common."""
    held = {name: found for name, value in sorted(values.items()) if (found := mutable_ids(value))}
    return {(one, other) for one, other in combinations(held, 2) if held[one] & held[other]}


def groups_that_share(values: Mapping[str, Any]) -> list[list[str]]:
    """The variables in groups, where a group's members hold objects in common, directly or through each other."""
    groups = [{name} for name in values]
    for pair in shared_pairs(values):
        joined = [group for group in groups if group & set(pair)]
        groups = [group for group in groups if group not in joined] + [set().union(*joined)]
    return sorted(map(sorted, groups))
