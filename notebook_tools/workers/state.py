"""Whether a loaded tool keeps something from one call to the next.

The slicer says what the code that a call can reach changes, and the live objects say whether that can be trusted.
A wrong "yes" costs only speed, so an object of a kind that is not known counts as doubt.
"""

from __future__ import annotations

import ast
import logging
import re
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from notebook_tools.core.bytecode import closure_of
from notebook_tools.core.injection import UNSET
from notebook_tools.publishing import databases
from notebook_tools.publishing.modules import is_library
from notebook_tools.publishing.outside_names import imported_paths
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.code import MUTATING_METHODS, Body
from notebook_tools.publishing.slicing.effects import Effects, is_reading_sql
from notebook_tools.publishing.slicing.flow import END, GENERATORS, Step, is_shared_generator, may_draw, seeds
from notebook_tools.publishing.slicing.history import Statement
from notebook_tools.publishing.slicing.notebook import flow_of_source
from notebook_tools.publishing.syntax import access_path, bound_names, called_name, local_names
from notebook_tools.workers.messages import State

_CONSTANTS = (str, bytes, Number, PurePath, date, time, timedelta, tzinfo, Enum, range, re.Pattern, logging.Logger)
_TABLES = (list, set, dict, deque)
_MAKE_AN_OBJECT = ("__init__", "__post_init__", "__new__", "__init_subclass__", "model_post_init")
_MAX_OBJECTS, _MAX_ITEMS = 2_000, 50


class LoadedModule:
    """One module of a tool: its own, or one of the project's that it imports.

    Attributes:
        call: A step that runs all the functions that a call of the tool can reach.
    """

    def __init__(self, text: str, live: Mapping[str, Any]) -> None:
        self.flow, self.live = flow_of_source(text), live
        self.call: Step = self.flow.aside(Statement.of("pass"), END)
        self.functions = [inner for step in self.flow.steps for inner in step.body.inner]

    @property
    def reached(self) -> list[Body]:
        return self.call.runs[1:]

    @property
    def seeded(self) -> set[str]:
        """The shared generators that it seeds as it loads."""
        versions = {name: self.flow.at(f"<{name}>") for name in GENERATORS}
        return {name for name, version in versions.items() if version and seeds(version.binding.step)}


def state_of(
    modules: list[LoadedModule], start: str, set_up: Collection[str], held: Iterable[Any], *, is_reading: bool
) -> tuple[State, bool]:
    """A tool's state, and whether it keeps any object.

    Args:
        start: The name of the tool in its code.
        set_up: The functions that run once, before its first call.
        held: What it has beside its globals: hidden values, defaults, and the object of a method.
    """
    mentioned = _reach(modules, start, set_up)
    named = [code.live.get(name) for code in modules for body in code.reached for name in body.reads]
    named += [code.live.get(name) for code in modules[1:] for name in mentioned]
    kept = _Kept([*held, *named])
    seeded = {name for code in modules for name in code.seeded}
    if kept.is_used_up or any(_changes_globals(code, seeded) or _changes_locals(code, kept) for code in modules):
        return State.CHANGED, True
    effects = [Effects(code.call, code.call.runs, code.live) for code in modules]
    has_database = kept.has_database or any(each.uses_default_database for each in effects)
    if has_database and not all(is_reading_sql(sql) for each in effects for sql in each.sql):
        return State.DOUBT, True
    in_doubt = kept.is_unknown or (kept.has_handle and not is_reading) or any(each.looks_up_names for each in effects)
    return State.DOUBT if in_doubt else State.NONE, kept.has_objects


def _reach(modules: list[LoadedModule], start: str, set_up: Collection[str]) -> set[str]:
    """Fill in each module's `call`, and give the names in it. Only what is plainly for loading is left out."""
    names = set(start.split("."))
    for body in (step.body for code in modules for step in code.flow.steps):
        called = {call.func for call in body.calls}
        stored = (node for node in body.nodes if isinstance(node, ast.Name | ast.Attribute) and node not in called)
        names |= _names_in(stored) - set(set_up)
        names |= {node.name for node in body.nodes if isinstance(node, ast.alias) and node.asname}
    functions = [(code, function) for code in modules for function in code.functions]
    mentioned, is_growing = set[str](), True
    while is_growing:
        is_growing = False
        for code, function in functions:
            is_called = function.name in names | mentioned or function.is_method or not function.name
            for body in function.with_inner():  # an inner one may outlive the call that made it
                if (is_called or body is not function) and body not in code.call.runs:
                    code.call.runs.append(body)
                    mentioned |= _names_in(body.nodes) | body.reads
                    is_growing = True
    for code in modules:
        code.flow.read(code.call, [], code.reached)
    return mentioned


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                names.add(name)
    return names


def _changes_globals(code: LoadedModule, seeded: set[str]) -> bool:
    changed = code.flow.changed_by(code.call, code.reached)
    changed |= {f"<{name}>" for name in GENERATORS} if may_draw(code.call) else set()
    for path in (access_path(call.func) for call in code.call.calls() if called_name(call) in MUTATING_METHODS):
        is_read = path and any(path[0] in body.reads for body in code.reached)
        changed |= {path[0]} if is_read and len(path) == 2 and isinstance(code.live.get(path[0]), _TABLES) else set()
    edited = {path[0] for body in code.reached for path in body.changes if path[-1] not in ("post", "send")}
    only_sends = {name for name in changed - edited if objects.is_client(code.live.get(name))}
    return any(name[1:-1] in seeded or not is_shared_generator(name) for name in changed - only_sends)


def _changes_locals(code: LoadedModule, kept: _Kept) -> bool:
    """Whether it changes, under a local name, something that outlives the call."""
    outlive = [body for function in code.functions if function not in code.reached for body in function.with_inner()]
    returned = (node.value for body in code.reached for node in body.nodes if isinstance(node, ast.Return))
    hands_out = any(isinstance(node, ast.Name) and _Kept([code.live.get(node.id)]).can_change for node in returned)
    for body in code.reached:
        changed = {path[0] for path in body.changes if path[-1] not in ("post", "send")} & body.local
        own_object = {*body.parameters[:1]} if body.is_method else set()
        imports = [node for node in body.nodes if isinstance(node, ast.Import | ast.ImportFrom) and _is_authors(node)]
        enclosing = body.local - local_names(body.node)  # type: ignore[arg-type]
        if body in outlive and (changed & enclosing or any(isinstance(node, ast.Nonlocal) for node in body.nodes)):
            return True
        if changed & own_object and body.name not in _MAKE_AN_OBJECT and (kept.has_instance or "cls" in own_object):
            return True
        is_given = changed & (set(body.parameters) - own_object)
        if (is_given and kept.can_change) or changed & bound_names(imports) or (hands_out and changed - own_object):
            return True
    return False


def _is_authors(node: ast.Import | ast.ImportFrom) -> bool:
    top = imported_paths(node)[0].partition(".")[0]
    return not top or not (top in sys.stdlib_module_names or is_library(top))


class _Kept:
    """The kinds of object that are among some values, or inside them.

    Attributes:
        can_change: Something is not a constant. `has_objects` leaves out the flat tables.
        has_database: There is a database in memory.
        has_handle: There is a connection or a client.
    """

    def __init__(self, values: list[Any]) -> None:
        self.can_change = self.has_objects = self.has_instance = self.has_handle = self.has_database = False
        self.is_used_up = self.is_unknown = False
        pending, seen = deque(values), dict[int, Any]()
        while pending and len(seen) < _MAX_OBJECTS:
            if not _is_constant(value := pending.popleft()) and id(value) not in seen:
                seen[id(value)] = value
                pending += self._look_at(value)

    def _look_at(self, value: Any) -> Iterable[Any]:
        """Gives its parts."""
        kind = type(value)
        if kind is tuple or kind is frozenset:
            return islice(value, _MAX_ITEMS)
        if objects.is_code(value) and not hasattr(kind, "cache_info"):
            self.has_instance |= objects.is_tool(value) and value.origin.style == "subclass"
            return _held_by_code(value)
        self.can_change = True
        if issubclass(kind, (*_TABLES, tuple)):
            items = list(islice(value.values() if isinstance(value, dict) else value, _MAX_ITEMS))
            self.has_objects |= not all(map(_is_constant, items))
            self.is_unknown |= issubclass(kind, defaultdict)
            return items
        self.has_objects = True
        if objects.is_used_up(value):
            self.is_used_up |= not getattr(value, "closed", False)
        elif objects.is_handle(value):
            self.has_handle, self.has_database = True, self.has_database or databases.is_in_memory(value)
        elif not is_library(kind.__module__):
            self.has_instance = True
            slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ()) if name[0] != "_"]
            return [kind, *slots, *getattr(value, "__dict__", {}).values()]
        elif not objects.is_data(value):
            self.is_unknown = True
        return ()


def _is_constant(value: object) -> bool:
    kind = type(value)
    return value is None or value is UNSET or issubclass(kind, _CONSTANTS) or hasattr(kind, "get_secret_value")


def _held_by_code(code: Any) -> Iterator[Any]:
    if objects.is_tool(code):
        yield code.origin.owner
        yield from (each.made.value if each.made else each.current() for each in code.definition.spec.nonLlmKwargs)
        if code.origin.style == "subclass" and not code.implementation.stops_safely:
            ours = ("_tool_state", "call_path", "nonLlmKwargs", "examples", "permissions", "redact_fields")
            yield from (value for name, value in vars(code).items() if name not in ours)
    elif type(code) is MethodType:
        yield code.__self__
    elif type(code) is FunctionType and not is_library(code.__globals__.get("__name__")):
        yield from (*(code.__defaults__ or ()), *(code.__kwdefaults__ or {}).values())
        yield from closure_of(code).values()
    elif isinstance(code, type) and not is_library(code.__module__):
        yield from (value for name, value in vars(code).items() if not name.startswith(("__", "_abc", "model_")))
