"""Where a value came from: a walk back through the steps, helpers and modules that fed it."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from types import BuiltinMethodType, MethodType
from typing import TYPE_CHECKING, Any

from notebook_tools.core.secrets import credentials_in_source
from notebook_tools.source.bodies import Body, assigned_value, body_of, called_name, handed_on, shared_with
from notebook_tools.source.cells import Step
from notebook_tools.source.credentials import CREDENTIAL_FIX, passed_credentials
from notebook_tools.source.effects import CHANCE, ENVIRONMENT, effect_of_call, effect_of_method, effect_of_name
from notebook_tools.source.errors import FromOutside, Unportable
from notebook_tools.source.history import NOW, Event, Time, before
from notebook_tools.source.locate import Located, inner_functions
from notebook_tools.source.modules import is_library, lookup
from notebook_tools.source.scope import Scope, import_target
from notebook_tools.source.syntax import Function, bound_names, children, defaults, dotted, uses, walk

CREDENTIAL = "a credential"
UNSEEN = "outside the cells that can be read"

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering


@dataclass(frozen=True)
class _Context:
    """Where code stands, and when it ran."""

    scope: Scope
    time: Time
    label: str
    bodies: tuple[Body, ...] = ()
    """The functions around it, innermost last."""

    def inside(self, body: Body, label: str | None = None) -> _Context:
        return _Context(self.scope, self.time, label or self.label, (body,))


class Provenance:
    """Add what made a value, then ask `from_environment()`. `findings` maps each effect to a line that had it."""

    def __init__(self, gathering: Gathering, value: object, code: list[Any], nodes: set[ast.AST]) -> None:
        """`code` and `nodes` are the functions that the value holds: what they would read has not been read."""
        self.findings: dict[str, str] = {}
        self._gathering = gathering
        self._code = [*code, *(inner_functions(value) if callable(value) else ())]
        self._nodes = frozenset(nodes)
        self._mutable = not isinstance(value, str | bytes | int | float | None)
        self._scopes: set[Scope] = set()
        self._attributes: set[tuple[str, Time]] = set()
        self._pending: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
        self._seen: set[Hashable] = set()

    def from_environment(self) -> bool:
        """Whether the environment fed the value. Raises if anything else from outside the notebook did."""
        while self._pending:
            visit, arguments = self._pending.pop()
            visit(*arguments)
        if not self._gathering.request.stored:  # a copy that is only handed to a worker is neither stale nor shown
            return False
        if where := self.findings.get(CREDENTIAL):
            raise Unportable(f"is made from a credential that is written in {where}", CREDENTIAL_FIX)
        for effect, where in self.findings.items():
            if effect != ENVIRONMENT:
                raise FromOutside(f"got its value from {effect} ({where}), so a copy would be stale or private")
        return ENVIRONMENT in self.findings

    def add_events(self, scope: Scope, events: Iterable[Event]) -> Provenance:
        for event in events:
            self._later(self._event, scope, event)
        return self

    def add_definition(self, scope: Scope, node: ast.AST, found: Located) -> Provenance:
        """An expression in a definition. Inside a function it may have read that function's arguments."""
        bodies = tuple(body_of(outer) for outer in found.enclosing if isinstance(outer, Function))
        context = _Context(scope, NOW if bodies else found.event.at, found.event.cell.label, bodies)
        self._shared(node, context)
        for body in bodies:
            for event in scope.history.mentioning(body.node.name):
                for call in (call for call in event.step.calls if called_name(call) == body.node.name):
                    for part in [*call.args, *call.keywords]:
                        self.add_expression(scope, part, event)
        return self

    def add_expression(self, scope: Scope, node: ast.AST, event: Event) -> Provenance:
        self._shared(node, _Context(scope, event.at, event.cell.label))
        return self

    def _shared(self, node: ast.AST, context: _Context) -> None:
        self._later(self._expression, node, context)
        for path in shared_with(node.value if isinstance(node, ast.keyword) else node) if self._mutable else ():
            self._later(self._later_changes, context.scope, path[0], context.time)

    def add_steps(self, scope: Scope, body: Body, steps: Iterable[Step], event: Event) -> Provenance:
        """Steps of a function that `event` defined, as if it were called now."""
        for step in steps:
            self._later(self._step, step, _Context(scope, NOW, event.cell.label, (body,)))
        return self

    def add_writers(self, scope: Scope, name: str) -> Provenance:
        """What any function puts into the global. A widget, an agent or a thread may have called it unseen."""
        for body, event in scope.writers(name).items():
            self.add_steps(scope, body, scope.steps_writing(body, name), event)
        return self

    def _later(self, visit: Callable[..., None], *arguments: Hashable) -> None:
        if (key := (visit.__name__, arguments)) not in self._seen:
            self._seen.add(key)
            self._pending.append((visit, arguments))

    def _found(self, effect: str | None, node: ast.AST, context: _Context) -> None:
        if effect == CHANCE and any(_seeds(event.step) for event in context.scope.history.mentioning("seed")):
            return
        if effect:
            self.findings.setdefault(effect, f"line {getattr(node, 'lineno', 1)} of {context.label}")

    def _event(self, scope: Scope, event: Event) -> None:
        context = _Context(scope, event.at, event.cell.label)
        node = event.step.node
        if isinstance(node, ast.Import | ast.ImportFrom):
            return
        self._scopes_seen(scope)
        self._step(event.step, context)
        for call in event.step.calls:  # a function that was handed an object may have put anything into it
            for body in scope.called(call, event.at):
                self._later(self._changes, body, context.inside(body))

    def _changes(self, body: Body, context: _Context) -> None:
        for parameter in body.changed_parameters:
            self._later(self._local, parameter, context)
        for call in (call for step in body.steps for call in step.calls):
            if {path[0] for part in [call.func, *call.args] for path in shared_with(part)} & set(body.parameters):
                for inner in context.scope.called(call, context.time):
                    self._later(self._changes, inner, context.inside(inner))

    def _step(self, step: Step, context: _Context) -> None:
        is_class = isinstance(step.node, ast.ClassDef)  # whose body reads its own members too
        members = (
            bound_names(getattr(step.node, "body", ())) - {u.name for u in uses(step.node) if u.eager}
            if is_class
            else set()
        )
        for part in [*step.evaluated, *step.guards]:
            self._expression(part, context, members)
        if _has_credential(step) or any(passed_credentials(step.calls, context.scope.namespace)):
            self._found(CREDENTIAL, step.node, context)
        if self._mutable:  # what it holds may have been changed after it was put in
            passed = [part for call in step.calls if context.scope.called(call, context.time) for part in call.args]
            for name in [*handed_on(step), *(path[0] for part in passed for path in shared_with(part))]:
                if not any(name in body.locals for body in context.bodies):
                    self._later(self._later_changes, context.scope, name, context.time)

    def _later_changes(self, scope: Scope, name: str, time: Time) -> None:
        writes = scope.writes(name)
        for event in writes[before(writes, time) :] if scope.imported(name, time) is None else ():
            if scope.replaces(event, name) or ("later", name, event) in self._seen:
                break
            self._seen.add(("later", name, event))
            self._later(self._event, scope, event)
            if scope.is_call_writing(event, name):
                self.add_writers(scope, name)

    def _expression(self, root: ast.AST, context: _Context, bound: Iterable[str] = ()) -> None:
        free = {use.name for use in uses(root)}.difference(bound)
        self._scopes_seen(context.scope)
        for node, call in _references(root, self._nodes):
            path = dotted(node)
            if not call and self._code and self._is_held(lookup(node, context.scope.namespace)):
                continue
            if path and path[0] in free:
                self._reference(path, node, call, context)
            if isinstance(node, ast.Attribute):
                self._attribute(node, call, context)
            elif call:
                self._found(effect_of_call(call), node, context)

    def _scopes_seen(self, scope: Scope) -> None:
        if scope not in self._scopes:
            self._scopes.add(scope)
            self._look_up_methods(self._attributes)

    def _modules(self, name: str) -> tuple[Scope, str] | None:
        """For a dotted name in one of the author's own modules: that module's scope, and the name within it."""
        parts = name.split(".")
        for count in range(len(parts) - 1, 0, -1):
            if (module := ".".join(parts[:count])) in sys.modules:
                return None if is_library(module) else (self._gathering.scope(vars(sys.modules[module])), parts[count])
        return None

    def _is_held(self, value: object) -> bool:
        is_method = isinstance(value, MethodType | BuiltinMethodType)  # each look-up makes a new one
        return any(value is held or (is_method and type(held) is type(value) and value == held) for held in self._code)

    def _attribute(self, node: ast.Attribute, call: ast.Call | None, context: _Context) -> None:
        path = dotted(node)
        is_local = any(name in body.locals for name in path[:1] for body in context.bodies)
        may_be_method = is_local or not context.scope.is_library_member(path)
        if may_be_method:
            fresh = {(name, context.time) for name in path[1:] or [node.attr]} - self._attributes
            self._attributes |= fresh
            self._look_up_methods(fresh)
        if not (may_be_method and context.scope.methods(node.attr)):
            self._found(effect_of_call(call) if call else effect_of_method(node.attr), node, context)

    def _look_up_methods(self, attributes: set[tuple[str, Time]]) -> None:
        """An attribute may be a method or a property of a class in any module that has come up."""
        for scope in self._scopes:
            for attribute, time in attributes:
                for body in scope.methods(attribute):
                    label = f"the method {attribute}"
                    self._later(self._results, body, _Context(scope, time if scope.is_live else NOW, label, (body,)))

    def _reference(self, path: list[str], node: ast.AST, call: ast.Call | None, context: _Context) -> None:
        name, scope = path[0], context.scope
        owner = next((body for body in reversed(context.bodies) if name in body.locals), None)
        if owner is not None:
            targets = [import_target(step.node, name) for step in owner.writing(name)]
            library = next(filter(None, targets), None)
            self._later(self._local, name, _Context(scope, context.time, context.label, _up_to(owner, context)))
        else:
            library = scope.imported(name, context.time)
            if library is None and scope.binding(name, context.time) is None and _is_builtin(name):
                library = f"builtins.{name}"
            if call and self._has_hidden_inputs(scope.namespace.get(name)):
                self._found(f"a call of the tool `{name}`", node, context)
            if library is None:
                self._later(self._global, name, node, _Context(scope, context.time, context.label))
        if library is not None:
            full = ".".join([library, *path[1:]])
            if (own := self._modules(full)) is not None:
                self._later(self._global, own[1], node, _Context(own[0], NOW, context.label))
            else:
                self._found(effect_of_name(full, call), node, context)

    def _has_hidden_inputs(self, value: Any) -> bool:
        host = self._gathering.host
        return host.is_tool(value) and (host.function_of(value) is None or bool(value.nonLlmKwargs))

    def _local(self, name: str, context: _Context) -> None:
        body = context.bodies[-1]
        for step in body.writing(name):
            if step.node in self._nodes:
                continue
            if isinstance(step.node, Function):
                inner = _Context(context.scope, context.time, context.label, (*context.bodies, body_of(step.node)))
                self._later(self._results, inner.bodies[-1], inner)
            self._later(self._step, step, context)
        if (default := defaults(body.node.args).get(name)) is not None:
            self._later(self._expression, default, _Context(context.scope, context.time, context.label))

    def _results(self, body: Body, context: _Context) -> None:
        for step in body.results:
            self._later(self._step, step, context)

    def _global(self, name: str, node: ast.AST, context: _Context) -> None:
        """One link of the name's chain. It queues the link before, so that a long chain is walked once."""
        scope = context.scope
        writes = scope.writes(name)
        count = before(writes, context.time)
        if count == 0:
            if (library := scope.imported(name)) and (own := self._modules(library)):
                self._later(self._global, own[1], node, _Context(own[0], NOW, context.label))
            elif not writes and not (name.startswith("__") and name.endswith("__")):
                self._found(f"`{name}`, which was set {UNSEEN}", node, context)
            return
        for index in reversed(range(count)):
            event = writes[index]
            self._run(name, event, context)
            if scope.replaces(event, name) or ("link", name, event) in self._seen:
                break
            self._seen.add(("link", name, event))

    def _run(self, name: str, event: Event, context: _Context) -> None:
        scope, node = context.scope, event.step.node
        self._later(self._event, scope, event)
        here = _Context(scope, context.time, event.cell.label)
        if (library := import_target(node, name, scope.namespace.get("__package__"))) is not None:
            self._reference([name], node, None, _Context(scope, (*event.at[:2], event.at[2] + 1), event.cell.label))
            self._found(None if self._modules(library) else effect_of_name(library, None), node, here)
        elif name not in event.step.binds:
            self.add_writers(scope, name)
        for body in scope.functions(name, (*event.at[:2], event.at[2] + 1)) if name in event.step.binds else ():
            self._later(self._results, body, here.inside(body))
            self._later(self._changes, body, here.inside(body))
        if isinstance(value := assigned_value(event.step), ast.Lambda):  # it reads the globals of the time of the call
            self._later(self._expression, value, here)


@lru_cache(maxsize=16384)
def _has_credential(step: Step) -> bool:
    value = assigned_value(step)
    parts = walk(value) if value is not None and not isinstance(value, ast.Starred) else ()
    texts = (part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str | bytes))
    return any(len(text) > 3 for text in texts) and bool(credentials_in_source(ast.unparse(step.node)))


@lru_cache(maxsize=32768)
def _references(root: ast.AST, skipped: frozenset[ast.AST]) -> list[tuple[ast.AST, ast.Call | None]]:
    """Each attribute, and each name that no attribute extends, with its call if it is being called."""
    found: list[tuple[ast.AST, ast.Call | None]] = []
    stack: list[tuple[ast.AST, ast.Call | None]] = [(root, None)]
    while stack:
        node, call = stack.pop()
        if isinstance(node, ast.Name | ast.Attribute):
            found.append((node, call))
        if node not in skipped and not dotted(node):
            function = node.func if isinstance(node, ast.Call) else None
            stack += [(part, node if part is function else None) for part in children(node)]  # type: ignore[misc]
    return found


def _up_to(owner: Body, context: _Context) -> tuple[Body, ...]:
    return context.bodies[: context.bodies.index(owner) + 1]


def _is_builtin(name: str) -> bool:
    return name == "get_ipython" or (hasattr(builtins, name) and name.strip("_") != "")


def _seeds(step: Step) -> bool:
    return any(called_name(call) == "seed" and call.args for call in step.calls)
