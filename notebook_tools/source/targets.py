"""Where gathering starts: a tool's function, its init function and factories, or the object behind a method."""

from __future__ import annotations

import ast
import inspect
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

from notebook_tools.source import definitions
from notebook_tools.source.bodies import assigned_value, called_name
from notebook_tools.source.errors import Unportable
from notebook_tools.source.gather import Gathering
from notebook_tools.source.history import Event
from notebook_tools.source.literals import one_line
from notebook_tools.source.locate import inner_functions
from notebook_tools.source.modules import home_of, is_importable, lookup
from notebook_tools.source.pieces import Import, Piece
from notebook_tools.source.scope import Scope
from notebook_tools.source.syntax import dotted
from notebook_tools.source.variables import Variable


def add_tool_function(gathering: Gathering, function: Any, own: str) -> str:
    """Gather the function of the tool itself, without `@tool`, and give its name in the module."""
    gathering.state.note_entry(function)
    if gathering.own is not None and gathering.own.gives(own):
        gathering.own.check_types()
        return gathering.want(own)
    inner = next((f.__code__.co_name for f in inner_functions(function) if f.__code__.co_name == own), "")
    with gathering.working_on(own if own.isidentifier() else gathering.request.tool):
        written = definitions.written_function(gathering, function, inner) if inner.isidentifier() else None
        if written is not None and not isinstance(function, MethodType) and not _is_shared(gathering, function, own):
            scope, found = gathering.scope(written[0].__globals__), written[1]
            if not any(isinstance(outer, ast.ClassDef) for outer in found.enclosing[-1:]):
                gathering.claim(scope, own, function)
                gathering.roots.append(own)
                definitions.add_function(gathering, own, function, own)
                if not found.enclosing:
                    definitions.require_same_types(scope, found.event, found.node)
                return own
    return add_callable(gathering, function, gathering.request.tool.replace("-", "_"))


def _is_shared(gathering: Gathering, function: Any, own: str) -> bool:
    """Whether the function can be imported, so that it need not be copied."""
    module = getattr(function, "__module__", "")
    held = vars(inspect.getmodule(function) or object).get(own)
    return is_importable(module, gathering.root) and function in (held, gathering.host.function_of(held))


def add_callable(gathering: Gathering, value: Any, wanted: str) -> str:
    """Gather any callable, and give its dotted name in the module. `wanted` is for one that has no name."""
    gathering.state.note_entry(value)
    scope, own = gathering.home, getattr(value, "__name__", "")
    if isinstance(value, MethodType) and getattr(value.__self__, own, None) == value:
        return f"{add_owner(gathering, value.__self__)}.{own}"
    if gathering.own is not None and gathering.own.gives(own) and scope.namespace.get(own, value) is value:
        return gathering.want(own)
    if own.isidentifier() and _is_shared(gathering, value, own) and home_of(value, gathering.root) is None:
        found = Import(value.__module__, own)  # a module holds the tool that was made of it
        job = lambda name: gathering.add_import(name, found._replace(alias="" if name == own else name))  # noqa: E731
        return gathering.want(gathering.names.reserve(scope, own, value, job))
    for scope in _scopes_of(gathering, value):
        if name := _name_in(scope, value, own):
            return gathering.want(name, scope)
    return _add_nameless(gathering, value, wanted)


def _scopes_of(gathering: Gathering, value: Any) -> list[Scope]:
    """The namespaces that may hold a value: the tool's, that of the value's code, and the notebook's."""
    code = [value] if isinstance(value, type) else [f for f in inner_functions(value) if gathering.is_authors(f)]
    found = [gathering.home, *(gathering.scope_of(item) for item in code[:1] if not home_of(item, gathering.root))]
    return list(dict.fromkeys([*found, *gathering.notebook()]))


def _name_in(scope: Scope, value: Any, own: str) -> str:
    names = [name for name, held in scope.namespace.items() if held is value and (scope.binding(name) or name == own)]
    return own if own in names else min(names, key=lambda name: scope.bindings(name)[0].at, default="")


def _add_nameless(gathering: Gathering, value: Any, wanted: str) -> str:
    """A lambda, a partial or an inner function that was written where it was handed over."""
    scope = _scopes_of(gathering, value)[-1]
    scope = next((gathering.scope(f.__globals__) for f in inner_functions(value) if gathering.is_authors(f)), scope)
    with gathering.working_on(wanted):
        writer = gathering.writer(scope)
        text = one_line(writer.write(value))
        if text.isidentifier():
            return gathering.want(text, scope)
        provenance = gathering.provenance(value, writer)
        is_bare = isinstance(value, FunctionType) and not (value.__closure__ or value.__defaults__)
        for event, call in _calls_of(scope, _makers(value)) if not is_bare else ():
            provenance.add_expression(scope, call, event)
        if provenance.from_environment():
            raise Unportable("holds a value from the environment", "Write it as a function that reads the variable.")

        def job(name: str) -> None:
            gathering.add(name, Piece(f"{name} = {text}"), scope, "function", "made again as it is now")

        return gathering.want(gathering.names.reserve(scope, wanted, value, job), scope)
    return wanted


def _makers(value: Any) -> set[str]:
    """The names by which the call that made a value went."""
    outer = {f.__code__.co_qualname.partition(".")[0] for f in inner_functions(value) if f.__closure__}
    return outer | {type(value).__name__}


def _calls_of(scope: Scope, names: set[str]) -> list[tuple[Event, ast.Call]]:
    events = [event for name in sorted(names) for event in scope.history.mentioning(name)]
    return [
        (event, call)
        for event in events
        for call in ast.walk(event.step.node)
        if isinstance(call, ast.Call) and (called_name(call) in names or set(dotted(call.func)[:1]) & names)
    ]


def add_owner(gathering: Gathering, owner: Any) -> str:
    """Gather the class or the object behind a method, and give its name in the module."""
    if isinstance(owner, type):
        return add_callable(gathering, owner, owner.__name__)
    scopes = _scopes_of(gathering, type(owner))
    scope, name = next(((s, name) for s in scopes if (name := _name_in(s, owner, ""))), (scopes[-1], ""))
    if gathering.own is not None and scope is gathering.home and gathering.own.gives(name):
        return gathering.want(name)
    if name and scope.imported(name):
        return gathering.want(name, scope)
    is_named = bool(name)
    name = name or gathering.names.reserve(scope, _snake_case(type(owner).__name__), owner, lambda name: None)
    gathering.roots.append(name)
    with gathering.working_on(name):
        if gathering.claim(scope, name, owner):
            (Owner if is_named else NamelessOwner)(gathering, scope, name, owner).add()
    return name


def _snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name).lstrip("_")


@dataclass
class Owner(Variable):
    """An object whose state is plain data travels as it is now. Any other must come from a factory."""

    def add(self) -> None:
        try:
            self._add_as_data()
        except Unportable as refusal:
            if not self._add_from_factory():
                kind = type(self.value).__name__
                advice = (
                    f"An object with such state needs a factory: a function without arguments that returns it, as in "
                    f"`{self.name} = make_{_snake_case(kind)}()`. Or leave that part out of the object, and inject "
                    "it or set it up in `initFunction`."
                )
                raise Unportable(refusal.reason, refusal.fix or advice) from None

    def _add_as_data(self) -> None:
        self.add_current()

    def _add_from_factory(self) -> bool:
        events = self.settled
        if (
            len(events) != 1
            or len(events[0].statement.steps) != 1
            or not self.is_factory_call(assigned_value(events[0].step))
        ):
            return False
        if self.scope.stale_reads(events[0], {self.name}):
            return False
        self.gathering.replay(self.scope, self.name, events, "object", "made by its factory when the tool loads")
        return True

    def is_factory_call(self, node: ast.AST | None) -> bool:
        if not isinstance(node, ast.Call):
            return False
        made_by = lookup(node.func, self.scope.namespace)
        if self.gathering.host.is_tool(self.value):  # a subclass of Tool sets itself up
            return made_by is type(self.value)
        is_function = isinstance(made_by, MethodType) or any(map(self.gathering.is_authors, inner_functions(made_by)))
        return is_function and not node.args and not node.keywords


@dataclass
class NamelessOwner(Owner):
    """One that was made where it was handed over, as in `createFromObjAndMethodName(Pricer(0.2), "quote")`."""

    @cached_property
    def _calls(self) -> list[tuple[Event, ast.Call]]:
        """The calls that may have made it: of its class, and of the functions that name its class."""
        kind = type(self.value).__name__
        mentions = (event.step.node for event in self.scope.history.mentioning(kind))
        return _calls_of(self.scope, {kind, *(node.name for node in mentions if isinstance(node, ast.FunctionDef))})

    def _add_as_data(self) -> None:
        if isinstance(self.written, Exception):
            raise self.refusal(self.written)
        provenance = self.provenance([])
        for event, call in self._calls:
            provenance.add_expression(self.scope, call, event)
        if provenance.from_environment():
            raise Unportable("was made from the environment")
        self.add_value()

    def _add_from_factory(self) -> bool:
        """Only if all that was handed over and could be this object is one and the same call."""
        handed = [(event, call) for event, call in self._calls if call in _arguments_in(event)]
        if len({ast.dump(call) for _, call in handed}) != 1:
            return False
        event, call = handed[-1]
        if not self.is_factory_call(call) or self.scope.stale_reads(event, set()):
            return False
        piece = Piece(f"{self.name} = {event.statement.listing.text_of(call)}", event)
        self.gathering.add(self.name, piece, self.scope, "object", "made by its factory when the tool loads")
        return True


def _arguments_in(event: Event) -> list[ast.AST]:
    """The expressions that a step passes on or calls a method of."""
    calls = event.step.calls
    receivers = [call.func.value for call in calls if isinstance(call.func, ast.Attribute)]
    return [*receivers, *(part for call in calls for part in [*call.args, *(k.value for k in call.keywords)])]
