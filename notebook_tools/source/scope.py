"""A namespace with its history: which steps gave a name the value that it has."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from notebook_tools.source.bodies import (
    Body,
    assigned_value,
    bodies_in,
    body_of,
    called_name,
    handed_on,
    mutated_paths,
    shared_with,
)
from notebook_tools.source.cells import Step
from notebook_tools.source.history import NOW, Event, Time, before, history_of, shell_of
from notebook_tools.source.modules import is_library, lookup
from notebook_tools.source.syntax import Definition, Function, access_path, dotted, imported_name, uses

_WAYS_IN = frozenset({"call", "acall", "invoke", "ainvoke"})
_RUNNERS = frozenset({"map", "submit", "apply", "Thread", "to_thread", "run_in_executor"})
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "model_post_init", "__init_subclass__")
_IMMUTABLE = (str, bytes, int, float, complex, frozenset, type(None))


class Scope:
    """`source` is the code that made the namespace, where that is not a shell's or a file's."""

    def __init__(self, namespace: dict[str, Any], source: str | None = None) -> None:
        self.namespace = namespace
        self.history = history_of(namespace, source)
        self.is_live = shell_of(namespace) is not None or namespace.get("__name__") == "__main__"
        # Cached for this object alone: the next gathering sees a longer history.
        self.bindings = cache(self._bindings)
        self.binding = cache(self._binding)
        self.writes = cache(self._writes)
        self.writers = cache(self._writers)
        self.calls_writing = cache(lambda name: set(self._calls_writing(name)))
        self.methods = cache(self._methods)
        self.imported = cache(self._imported)
        self._holds_library_object = cache(self._is_library_object)

    def _bindings(self, name: str) -> list[Event]:
        return [event for event in self.history.mentioning(name) if name in event.step.binds]

    def _writes(self, name: str) -> list[Event]:
        """Every step that assigned the name or changed its object: directly, through an alias, or by a call."""
        found = {*self.bindings(name), *self.calls_writing(name)}
        value = self.namespace.get(name, [])
        if not (isinstance(value, ModuleType) or (isinstance(value, _IMMUTABLE) and len(self.bindings(name)) < 2)):
            found.update(self._mutations(name, (0, 0, 0), NOW, {name}))
        return sorted(found, key=lambda event: event.at)

    def replaces(self, event: Event, name: str) -> bool:
        """Whether the step surely gave the name a value that owes nothing to its earlier one."""
        return event.certain and self.starts(event, name)

    def starts(self, event: Event, name: str) -> bool:
        node = event.step.node
        parts = event.step.evaluated if isinstance(node, Function) else [node]
        return name in event.step.binds and not any(u.name == name and u.eager for part in parts for u in uses(part))

    def chain(self, name: str, time: Time = NOW) -> list[Event]:
        """The steps that made the value which the name had at `time`."""
        writes = self.writes(name)
        end = before(writes, time)
        start = next((index for index in reversed(range(end)) if self.replaces(writes[index], name)), 0)
        return writes[start:end]

    def _binding(self, name: str, time: Time = NOW) -> Event | None:
        """The last step before `time` that assigned the name."""
        if time == NOW:
            return next((event for event in self.history.latest_first(name) if name in event.step.binds), None)
        bindings = self.bindings(name)
        count = before(bindings, time)
        return bindings[count - 1] if count else None

    def _imported(self, name: str, time: Time = NOW) -> str | None:
        """The dotted name of what `name` stood for at `time`, if an import statement bound it."""
        if (event := self.binding(name, time)) is not None:
            return import_target(event.step.node, name, self.namespace.get("__package__"))
        for event, module in reversed(self.stars):
            if event.at < time and name in self.namespace and vars(module).get(name, self) is self.namespace[name]:
                return f"{module.__name__}.{name}"
        value = self.namespace.get(name)
        return value.__name__ if isinstance(value, ModuleType) else None

    @cached_property
    def stars(self) -> list[tuple[Event, ModuleType]]:
        """The `from module import *` statements."""
        return [
            (event, sys.modules[node.module])
            for event in self.history.matching(r"import\s*\*")
            if isinstance(node := event.step.node, ast.ImportFrom) and node.names[0].name == "*"
            if node.module in sys.modules and node.module
        ]

    def functions(self, name: str, time: Time = NOW) -> list[Body]:
        """The code that calling `name` at `time` ran: a function's body, or a class's constructors."""
        event = self.binding(name, time)
        match event and event.step.node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() as node:
                return [body_of(node)]
            case ast.ClassDef(body=members):
                return [body_of(node) for node in members if isinstance(node, Function) and node.name in _CONSTRUCTORS]
        return []

    def _methods(self, name: str) -> list[Body]:
        """The methods of that name in any class: which object a call reaches is not known from the text."""
        classes = {e.step.node: None for e in self.history.mentioning(name) if isinstance(e.step.node, ast.ClassDef)}
        return [
            body_of(node)
            for owner in classes
            for node in owner.body
            if isinstance(node, Function) and node.name == name
        ]

    def called(self, call: ast.Call, time: Time) -> list[Body]:
        """The notebook's functions that a call may run."""
        path = dotted(call.func)
        if len(path) == 1 or (len(path) == 2 and path[1] in _WAYS_IN):
            return self.functions(path[0], time)
        return self.methods(called_name(call)) if called_name(call) and not self.is_library_member(path) else []

    def is_library_member(self, path: list[str]) -> bool:
        """Whether `a.b` is surely no method of the author's, as `RATES.get` is not."""
        return len(path) == 2 and self._holds_library_object(path[0])

    def _is_library_object(self, name: str) -> bool:
        value = self.namespace.get(name, object)
        if isinstance(value, ModuleType):
            return is_library(value.__name__)
        is_settled = len({event.statement.code for event in self.bindings(name)}) == 1
        return is_settled and not isinstance(value, type) and is_library(type(value).__module__)

    def _writers(self, name: str) -> dict[Body, Event]:
        """The functions that assign the global or change its object, each with the step that defined it."""
        if isinstance(self.namespace.get(name), ModuleType):
            return {}
        return {
            body: event
            for event in self.history.mentioning(name)
            if isinstance(event.step.node, Definition)
            for body in bodies_in(event.step.node)
            if self.steps_writing(body, name)
        }

    def steps_writing(self, body: Body, name: str) -> list[Step]:
        """The steps of a function that write a global."""
        if name in body.locals or name not in body.names:
            return []
        direct = body.writing(name) if name in body.written_globals else []
        return [step for step in body.steps if step in direct or self._passes_on(step, name, NOW)]

    def _calls_writing(self, name: str) -> Iterator[Event]:
        """The steps that call a function which writes the global, however indirectly."""
        pending = [word for body, event in self.writers(name).items() for word in _call_words(body, event)]
        seen = set(pending)
        while pending:
            word = pending.pop()
            for event in self.history.mentioning(word):
                if _invokes(event.step, word):
                    yield event
                if isinstance(event.step.node, Definition):
                    callers = (b for b in bodies_in(event.step.node) if any(_invokes(s, word) for s in b.steps))
                    fresh = {other for body in callers for other in _call_words(body, event)} - seen
                    seen |= fresh
                    pending += fresh

    def is_call_writing(self, event: Event, name: str) -> bool:
        """Whether the step wrote the global only by calling a function that does."""
        is_direct = name in event.step.binds or self.mutates(event.step, name, event.at)
        return not is_direct and event in self.calls_writing(name)

    def _mutations(self, name: str, start: Time, end: Time, followed: set[str]) -> Iterator[Event]:
        last_change: dict[tuple[str, Time], Time] = {}  # so that each holder is followed once
        mentions = self.history.mentioning(name)
        for event in mentions[before(mentions, start) : before(mentions, end)]:
            if self.mutates(event.step, name, event.at):
                yield event
            for alias in sorted(self._holders(event, name) - followed):
                bindings = self.bindings(alias)
                later = islice(bindings, before(bindings, event.at), None)
                until = next((other.at for other in later if other is not event and self.starts(other, alias)), NOW)
                if (alias, until) not in last_change:
                    changes = self._mutations(alias, event.at, until, followed | {alias})
                    found = [change for change in changes if change is not event and not self.starts(change, alias)]
                    last_change[alias, until] = max((change.at for change in found), default=start)
                    yield from found
                if last_change[alias, until] > event.at:
                    yield event

    def _holders(self, event: Event, name: str) -> set[str]:
        """The names through which the step makes the object, or a part of it, reachable."""
        is_twin = len(getattr(event.step.node, "targets", ())) > 1 and name in event.step.binds  # `a = b = []`
        if not (is_twin or name in handed_on(event.step)) or self._was_immutable(name):
            return set()
        return event.step.binds | {path[0] for path in mutated_paths(event.step)}

    def _was_immutable(self, name: str) -> bool:
        """Whether every value that the name has had is a number or text, as far as its statements show."""
        values = (assigned_value(event.step) for event in self.bindings(name))
        return isinstance(self.namespace.get(name, []), _IMMUTABLE) and all(isinstance(v, ast.Constant) for v in values)

    def mutates(self, step: Step, name: str, time: Time) -> bool:
        """Whether the step changes the object called `name` in place."""
        if any(path[0] == name for path in mutated_paths(step)) or self._passes_on(step, name, time):
            return True
        value = self.namespace.get(name)
        if isinstance(value, Iterator) or hasattr(type(value), "getrandbits"):  # to use it is to move it on
            return any(use.name == name and use.eager for use in uses(step.node))
        if isinstance(step.node, Function):
            return any(access_path(part)[:2] == [name, "register"] for part in step.node.decorator_list)
        if isinstance(step.node, ast.Expr) and isinstance(call := step.node.value, ast.Call):
            function = lookup(call.func, self.namespace)
            is_imported = isinstance(function, FunctionType) and function.__globals__ is not self.namespace
            if is_imported and not is_library(function.__module__) and [name] in map(dotted, _arguments(call)):
                return True
        # A call for no result, on an object that we know nothing of, is there for its effect.
        opaque = not callable(value) and not self.defines(type(value))
        return (
            opaque
            and type(value).__module__.partition(".")[0]
            not in ("builtins", "collections", "pathlib", "re", "notebook_tools")
            and isinstance(step.node, ast.Expr)
            and isinstance(step.node.value, ast.Call)
            and access_path(step.node.value.func)[:-1][:1] == [name]
        )

    def _passes_on(self, step: Step, name: str, time: Time) -> bool:
        """Whether the step hands the object to one of the notebook's functions that changes it."""
        for call in step.calls:
            is_method = isinstance(call.func, ast.Attribute)
            receives = is_method and access_path(call.func)[:1] == [name]
            if receives or any(path[0] == name for part in _arguments(call) for path in shared_with(part)):
                for body in self.called(call, time):
                    skip = is_method or body.node.name in _CONSTRUCTORS
                    given = body.parameter_of(call, name, skip) | set(body.parameters[:1] if receives else ())
                    if any(self._changes(body, parameter, set()) for parameter in given):
                        return True
        return False

    def _changes(self, body: Body, parameter: str, seen: set[Body]) -> bool:
        if parameter in body.changed_parameters:
            return True
        seen.add(body)
        for call in (call for step in body.steps for call in step.calls):
            is_method = isinstance(call.func, ast.Attribute)
            receives = is_method and access_path(call.func)[:1] == [parameter]
            for inner in (other for other in self.called(call, NOW) if other not in seen):
                given = inner.parameter_of(call, parameter, is_method) | set(inner.parameters[:1] if receives else ())
                if any(self._changes(inner, name, seen) for name in given):
                    return True
        return False

    def defines(self, kind: type) -> bool:
        """Whether a class was made in this namespace."""
        return kind.__module__ == self.namespace.get("__name__")

    def reads(self, event: Event) -> set[str]:
        """The globals that a step read when it ran, including those read by the functions that it called."""
        parts = [event.step.node, *event.step.guards]
        names = {use.name for part in parts for use in uses(part) if use.eager and not use.optional}
        pending = [body for call in event.step.calls for body in self.called(call, event.at)]
        seen = set(pending)
        while pending:
            body = pending.pop()
            names |= body.reads
            fresh = {b for step in body.steps for call in step.calls for b in self.called(call, event.at)} - seen
            seen |= fresh
            pending += fresh
        return names

    def unchanged(self, name: str, since: Time) -> bool:
        """Whether the name has the value that it had then. Running the same code on the same inputs is no change."""
        pending, seen = [(name, since, NOW)], set()
        while pending:
            name, then, now = item = pending.pop()
            if item in seen or before(self.writes(name), then) == before(self.writes(name), now):
                continue
            seen.add(item)
            if self.imported(name, then) is not None and self.imported(name, then) == self.imported(name, now):
                continue
            old, new = self.recipe(name, then), self.recipe(name, now)
            if [event.statement.code for event in old] != [event.statement.code for event in new]:
                return False
            for one, other in zip(old, new, strict=True):
                pending += [(read, one.at, other.at) for read in self.reads(one) - {name}]
        return True

    def recipe(self, name: str, time: Time = NOW) -> list[Event]:
        """The chain without the failed runs of a statement that starts it again anyway."""
        chain = self.chain(name, time)
        while len(chain) > 1 and chain[0].statement.code == chain[1].statement.code and chain[0].cell != chain[1].cell:
            if not self.starts(chain[1], name):
                break
            del chain[0]
        return chain

    def stale_reads(self, event: Event, but: set[str]) -> list[str]:
        """The names that have changed since the step read them."""
        return sorted(name for name in self.reads(event) - but if not self.unchanged(name, event.at))


def import_target(node: ast.stmt, name: str, package: str | None = None) -> str | None:
    """The dotted name that an import statement binds to `name`."""
    for alias in reversed(node.names) if isinstance(node, ast.Import | ast.ImportFrom) else ():
        if imported_name(alias) == name:
            if isinstance(node, ast.Import):
                return alias.name if alias.asname else name
            assert isinstance(node, ast.ImportFrom)
            parents = (package or "").rsplit(".", node.level - 1)[0] if node.level else ""
            return ".".join(filter(None, [parents, node.module, alias.name]))
    return None


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _call_words(body: Body, event: Event) -> set[str]:
    """The names by which a step would call this function, or the one that holds it."""
    node = event.step.node
    assert isinstance(node, Definition)
    if isinstance(node, ast.ClassDef) and body.node.name not in _CONSTRUCTORS:
        return {body.node.name}
    return {node.name}


def _invokes(step: Step, word: str) -> bool:
    if isinstance(step.node, ast.ClassDef) and [word] in map(dotted, step.node.bases):  # `__init_subclass__`
        return True
    for call in step.calls:
        path = dotted(call.func)
        if called_name(call) == word or (path[:1] == [word] and path[-1] in _WAYS_IN):
            return True
        if called_name(call) in _RUNNERS and any(dotted(part) == [word] for part in _arguments(call)):
            return True
    return False
