"""Globals that the gathered code itself writes: caches, counters, and what an init function sets up."""

from __future__ import annotations
import __future__

import ast
from collections import deque
from itertools import islice
from types import FunctionType
from typing import TYPE_CHECKING, Any

from notebook_tools.core.definition import OPTIONS
from notebook_tools.source.bodies import Body, assigned_value, bodies_in, mutated_paths, shared_with
from notebook_tools.source.errors import Unportable
from notebook_tools.source.history import Event
from notebook_tools.source.literals import MAX_ITEMS
from notebook_tools.source.modules import is_library
from notebook_tools.source.scope import Scope
from notebook_tools.source.syntax import Definition, dotted, uses

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering


class State:
    """What is known of the gathered code.

    Attributes:
        written: The globals that it assigns or changes, as found by the pass before.
        linked: Those of them that share an object with another.
        captured: The names that were variables of an enclosing function.
        follows: For a name, others that must be made before it is used.
        registered: Definitions that enter themselves in one of those as they load, in order.
        init: The name of the init function.
        postpones_annotations: Whether any of it was compiled under `from __future__ import annotations`.
    """

    def __init__(self, gathering: Gathering, earlier: State | None) -> None:
        self._gathering = gathering
        self.written: set[str] = earlier.written if earlier else set()
        self.linked: set[str] = earlier.linked if earlier else set()
        self.bodies: set[Body] = earlier.bodies if earlier else set()
        self.init: str = earlier.init if earlier else ""
        self._entries: list[Any] = earlier._entries if earlier else []
        self.captured: set[str] = set()
        self.follows: dict[str, list[str]] = {}
        self.registered: list[str] = []
        self.postpones_annotations = False

    def note_code(self, node: ast.AST, function: object = None) -> None:
        self.bodies.update(bodies_in(node))
        if isinstance(function, FunctionType) and function.__code__.co_flags & __future__.annotations.compiler_flag:
            self.postpones_annotations = True

    def note_entry(self, value: object) -> None:
        """A tool, or its init function or factory. To call one in the notebook is to try it out."""
        self._entries.append(value)

    def learn(self) -> bool:
        """Note the globals that the code writes, and those that share an object with one. True if any is new."""
        homes = self._gathering.homes
        found = {name for name, scope in homes.items() if scope.imported(name) is None and self._writers(scope, name)}
        mutable = {name for name, value in self._gathering.values.items() if _is_mutable(value)}
        links = [
            {name, path[0]}
            for name in mutable
            for event in homes[name].chain(name)
            for path in shared_with(assigned_value(event.step))
            if path[0] in mutable - {name} and _overlap(self._gathering.values[name], self._gathering.values[path[0]])
        ]
        while spread := {name for link in links if link & found for name in link} - found:
            found |= spread
        self.linked |= {name for link in links for name in link} & found
        is_new = not found <= self.written
        self.written |= found
        return is_new

    def _writers(self, scope: Scope, name: str) -> list[Body]:
        return [body for body in scope.writers(name) if body in self.bodies]

    def is_assigned(self, scope: Scope, name: str) -> bool:
        return any(name in body.assigns for body in self._writers(scope, name))

    def is_set_by_init(self, scope: Scope, name: str) -> bool:
        """Whether the init function replaces the value, whatever it was."""
        bodies = scope.functions(self.init)
        for body in bodies:  # grows
            for step in body.steps:
                if any(use.name == name and use.eager for use in uses(step.node)):
                    return False
                if name in body.assigns and name in step.binds:
                    return not step.guards
                called = [path[0] for call in step.calls if len(path := dotted(call.func)) == 1 and not step.guards]
                bodies += [inner for word in called for inner in scope.functions(word) if inner not in bodies]
        return False

    def settled(self, scope: Scope, name: str) -> list[Event]:
        """The steps that made the value, without those that only tried a tool out or filled a cache."""
        return [event for event in scope.recipe(name) if not self.is_trial(scope, name, event)]

    def is_trial(self, scope: Scope, name: str, event: Event) -> bool:
        if self._gathering.host.is_tool(scope.namespace.get(name)) and not scope.starts(event, name):
            attributes = {path[-1] for path in mutated_paths(event.step) if path[0] == name}
            if attributes <= {*OPTIONS}:  # `t = t.publish()` or `t.timeout = 5`: the entry has its options
                return bool(attributes) or name in event.step.binds or self.calls_entry(scope, event)
        if isinstance(event.step.node, Definition) or not scope.is_call_writing(event, name):
            return False
        return self.calls_entry(scope, event) or all(
            b in self.bodies and _is_cache(b, name) for b in scope.writers(name)
        )

    def calls_entry(self, scope: Scope, event: Event) -> bool:
        called = [scope.namespace.get(path[0]) for call in event.step.calls if (path := dotted(call.func))]
        is_tool = self._gathering.host.is_tool
        return any(
            is_tool(value) or any(value is entry for entry in self._entries) for value in called if value is not None
        )

    def check_sharing(self, scope: Scope, name: str) -> None:
        """Published tools are modules of their own, so what one writes, another never sees."""
        for body, event in scope.writers(name).items():
            other = getattr(event.step.node, "name", "")
            is_tool = scope.binding(other) is event and self._gathering.host.is_tool(scope.namespace.get(other))
            if is_tool and body not in self.bodies and self._is_read(name) and not _is_cache(body, name):
                if not self._gathering.request.stored:  # each worker would get its own copy of an injected value
                    raise Unportable(
                        f"is changed by the tool `{other}`, and tools in a runtime share no globals",
                        "Make both tools methods of one object, or keep it in a file or database.",
                    )
                raise Unportable(
                    f"is changed by the tool `{other}`, and published tools share no globals",
                    f"Either inject it (`--inject {name}`, with one value that the caller gives to both), keep it in "
                    "a file or database that `initFunction` opens, or make both tools methods of one object.",
                )

    def _is_read(self, name: str) -> bool:
        """Whether the code does more with the global than add to it, as it would to a log."""
        return any(
            name not in body.locals
            and any(use.name == name for part in [step.node, *step.guards] for use in uses(part))
            for body in self.bodies
            for step in body.steps
            if step not in body.writing(name) or assigned_value(step) is not None or step in body.results
        )


def _is_mutable(value: object) -> bool:
    return isinstance(value, dict | list | set | deque) or not (callable(value) or is_library(type(value).__module__))


def parts_of(value: object) -> set[int]:
    """The identities of the mutable objects in a value, as far as it is small enough to be written."""
    pending, found = [value], set[int]()
    while pending and len(found) < MAX_ITEMS:
        item = pending.pop()
        if id(item) not in found and (isinstance(item, tuple) or _is_mutable(item)):
            found.update([] if isinstance(item, tuple) else [id(item)])
            members = item if isinstance(item, list | tuple | deque) else getattr(item, "__dict__", {}).values()
            pending += islice(item.values() if isinstance(item, dict) else members, MAX_ITEMS)
    return found


def _overlap(one: object, other: object) -> bool:
    return not parts_of(one).isdisjoint(parts_of(other))


def _is_cache(body: Body, name: str) -> bool:
    """Whether the function looks at the global to decide if it must fill it."""
    tests = [node.test for node in ast.walk(body.node) if isinstance(node, ast.If)]
    tests += [
        part.value
        for node in ast.walk(body.node)
        if isinstance(node, ast.Try)
        for part in node.body[:1]
        if isinstance(part, ast.Return) and part.value
    ]
    looks = any(use.name == name for test in tests for use in uses(test))
    returns = any(use.name == name for step in body.results for use in uses(step.node))
    return looks and returns
