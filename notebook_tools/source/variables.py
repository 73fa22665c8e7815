"""Globals that hold data. Each travels as its statement, as its current value, or as the steps that make it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import TYPE_CHECKING, Any

from notebook_tools.core.secrets import secrets_in
from notebook_tools.source.bodies import Body, assigned_value, body_of, handed_on, shared_with
from notebook_tools.source.credentials import CREDENTIAL_FIX
from notebook_tools.source.errors import NotPlain, Unportable
from notebook_tools.source.history import Event
from notebook_tools.source.literals import MAX_ITEMS, Text, kind_of, laid_out, one_line, quoted
from notebook_tools.source.locate import inner_functions, locate_function
from notebook_tools.source.modules import MISSING, is_library
from notebook_tools.source.objects import Objects, Opaque, Outdated, state_of
from notebook_tools.source.pieces import Piece
from notebook_tools.source.provenance import UNSEEN, Provenance
from notebook_tools.source.replay import hitch, literal_value
from notebook_tools.source.scope import Scope
from notebook_tools.source.state import parts_of
from notebook_tools.source.syntax import Definition, Function, Use, words

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering

# Libraries whose objects are a recipe and no more: type aliases, templates, getters, caches.
_DECLARATIVE = words("""
    _operator _random _struct abc annotated_types argparse asyncio builtins cachetools collections contextvars csv
    datetime dateutil decimal difflib enum functools ipaddress itertools jinja2 json notebook_tools operator pydantic
    pydantic_core pydantic_settings pytz queue random re string struct textwrap threading types typing
    typing_extensions urllib
""")
_PANDAS_SCALARS = words("BaseOffset CategoricalDtype Interval Period Timedelta Timestamp")
_ASSIGN_BY_NAME = ("globals", "exec", "store", "user_ns", "push")


@dataclass
class Variable:
    """One global, and the ways in which it can travel."""

    gathering: Gathering
    scope: Scope
    name: str
    value: Any

    @cached_property
    def chain(self) -> list[Event]:
        return self.scope.recipe(self.name)

    @cached_property
    def writer(self) -> Objects:
        namespace = self.scope.namespace
        held = [path[0] for event in self.chain for path in shared_with(assigned_value(event.step))]
        held = [name for name in held if name in namespace and name != self.name and self._is_fixed(name)]
        return self.gathering.writer(self.scope, {id(namespace[name]): name for name in held})

    def _is_fixed(self, name: str) -> bool:
        """Not a loop's variable, which happens to hold the last item."""
        event = self.scope.binding(name)
        return event is not None and not event.step.guards and not isinstance(assigned_value(event.step), ast.Starred)

    @cached_property
    def written(self) -> Text | NotPlain | Unportable:
        try:
            return self.writer.write(self.value)
        except (NotPlain, Unportable) as obstacle:
            return obstacle

    def provenance(self, events: list[Event]) -> Provenance:
        self.written  # noqa: B018 - finds the functions that the value holds
        return self.gathering.provenance(self.value, self.writer).add_events(self.scope, events)

    def add(self) -> None:
        if self.name in self.gathering.state.written:
            self._add_state()
        else:
            self.add_current()

    def add_current(self) -> None:
        """The value as it is now."""
        obstacle = self.written
        if isinstance(obstacle, Outdated) or (isinstance(obstacle, Opaque) and not self._is_declarative(obstacle)):
            raise self.refusal(obstacle)
        if self.is_as_written():
            return self.gathering.replay(self.scope, self.name, self.chain, "constant", "copied as written")
        if self._is_only_held():
            return self.gathering.replay(self.scope, self.name, self.chain[:1], "constant", "copied as written")
        reads_environment = self.provenance(self._suspects()).from_environment()
        is_inner = isinstance(self.value, FunctionType | type) and "<locals>" in _code_name(self.value)
        is_closure = is_inner and self.can_replay(self.chain) and self._reads_travel(self.chain)
        if not (reads_environment or is_closure or isinstance(self.written, Exception)):
            try:
                return self.add_value()
            except Unportable:
                if not (self._is_instance and self.can_replay(self.settled)):
                    raise
        self._add_steps(self.settled if self._is_instance else self.chain, reads_environment)

    @cached_property
    def _is_instance(self) -> bool:
        return not is_library(type(self.value).__module__)

    @cached_property
    def settled(self) -> list[Event]:
        return self.gathering.state.settled(self.scope, self.name)

    def add_value(self) -> None:
        written = self.written
        if isinstance(written, Exception):
            raise self.refusal(written)
        if self._unseen_changes().from_environment():
            raise Unportable("was given a value from the environment, by a function or under another name")
        text = laid_out(written, len(self.name) + 3)
        self._refuse_secrets(text)
        self.gathering.add(self.name, Piece(self._assignment(text)), self.scope, self._kind, "its current value")

    def _refuse_secrets(self, text: str) -> None:
        """What the value holds under a telling name is a secret, however the text spells it out."""
        request = self.gathering.request
        held = state_of(self.value) if self._is_instance else self.value
        secrets = [*request.secrets, *secrets_in(self.name, held, widest=MAX_ITEMS)] if request.stored else []
        if any(quoted(secret)[1:-1] in text for secret in secrets):
            raise Unportable("holds a credential" + _where(self.chain), CREDENTIAL_FIX)

    @property
    def _kind(self) -> str:
        return "function" if callable(self.value) else "object" if self._is_instance else "constant"

    def _assignment(self, text: str) -> str:
        """`name = text`, with the comments and the annotation of the statement that began the value."""
        statement = self.chain[0].statement if self.chain else None
        match statement and statement.node:
            case ast.Assign([ast.Name(self.name)], value) | ast.AnnAssign(ast.Name(self.name), _, ast.expr() as value):
                assert statement is not None
                return statement.listing.text_of(statement.node, [(value, text)])
        return f"{self.name} = {text}"

    def _add_steps(self, events: list[Event], reads_environment: bool) -> None:
        if (obstacle := self._hitch(events)) and reads_environment:
            raise Unportable(f"was made from the environment{_where(events)}, and cannot be made again: {obstacle}")
        if obstacle:
            raise self.refusal(self.written)
        self._refuse_secrets("\n".join(event.statement.text for event in events))
        note = "stays a read of the environment" if reads_environment else "made again by its statements"
        self.gathering.replay(self.scope, self.name, events, self._kind, note)

    def refusal(self, obstacle: object) -> Unportable:
        if isinstance(obstacle, Unportable):
            return obstacle
        if isinstance(obstacle, Opaque):
            verb = "is" if obstacle.kind is type(self.value) else "holds"
            return Unportable(f"{verb} {kind_of(obstacle.kind)}, which cannot travel as source")
        return Unportable(
            f"cannot travel: {obstacle if isinstance(obstacle, NotPlain) else 'its steps cannot be repeated'}"
        )

    def _is_declarative(self, obstacle: Opaque) -> bool:
        kind = obstacle.kind
        is_spent = issubclass(kind, Iterator) and kind.__module__ != "itertools"
        libraries = {base.__module__.partition(".")[0] for base in kind.__mro__ if is_library(base.__module__)}
        wraps = callable(self.value) and any(map(self.gathering.is_authors, inner_functions(self.value)))
        is_scalar = "pandas" in libraries and any(base.__name__ in _PANDAS_SCALARS for base in kind.__mro__)
        return (libraries <= _DECLARATIVE and not is_spent) or is_scalar or wraps or self._is_changed_by_calls

    @cached_property
    def _is_changed_by_calls(self) -> bool:
        return any(True for _ in self._late_attributes())

    @cached_property
    def literal(self) -> Any:
        """What the only statement that wrote the name gives, if it is no more than literals; else `MISSING`."""
        return literal_value(self.scope, self.chain, self.name)

    def is_as_written(self) -> bool:
        if self.literal is MISSING or isinstance(self.written, Exception):
            return False
        is_anchored = self.writer.is_anchored and "project_path" not in self.chain[0].statement.words
        try:
            return not is_anchored and self._same_as(self.literal)
        except NotPlain:
            return False

    def _is_only_held(self) -> bool:
        """Whether it is still its literal, and all that was changed since is something else that holds it."""
        later = [event for event in self.chain[1:] if self.name in event.statement.words]
        if not later or any(self.name not in handed_on(event.step) for event in later):
            return False
        first = literal_value(self.scope, self.chain[:1], self.name)
        return (
            bool(first)
            and first is not MISSING
            and not isinstance(self.written, Exception)
            and not self.writer.is_anchored
            and self._same_as(first)
        )

    def _same_as(self, other: Any) -> bool:
        assert not isinstance(self.written, Exception)
        return one_line(self.gathering.writer(self.scope).write(other)) == one_line(self.written)

    def _suspects(self) -> list[Event]:
        """The steps that may have made the value. If a literal is not what it says, that is any that names it."""
        if not self.chain:
            raise Unportable(f"was set {UNSEEN}, so where its value came from is not known")
        if self.literal is MISSING or isinstance(self.written, Exception) or self._same_as(self.literal):
            return self.chain
        history = self.scope.history
        others = [
            e for e in history.mentioning(self.name) if e not in self.chain and not isinstance(e.step.node, Definition)
        ]
        is_mutable = type(self.value).__hash__ is None or self._is_instance
        explains = [event for event in others if is_mutable or self.name in event.step.binds]
        dynamic = [e for word in _ASSIGN_BY_NAME for e in history.mentioning(word) if e.at > self.chain[0].at]
        if not (explains or self.scope.writers(self.name)):
            raise Unportable(f"was changed {UNSEEN}, so where its value came from is not known")
        return self.chain + others + dynamic

    def _unseen_changes(self) -> Provenance:
        """What was put into it under another name, or by functions, which a widget or an agent may have run."""
        provenance = self.gathering.provenance(self.value, self.writer).add_writers(self.scope, self.name)
        parts = parts_of(self.value)
        for name in [name for name, held in self.scope.namespace.items() if id(held) in parts and name != self.name]:
            provenance.add_events(self.scope, [e for e in self.scope.chain(name) if name not in e.step.binds])
        for scope, body, steps, event in self._late_attributes():
            provenance.add_steps(scope, body, steps, event)
        return provenance

    def _late_attributes(self) -> Iterator[tuple[Scope, Body, list[Any], Event]]:
        """The steps of an instance's methods that write an attribute which now holds something."""
        state = state_of(self.value) if self._is_instance else {}
        filled = {name for name, item in state.items() if item is not None and not _is_empty(item)}
        members = [m for kind in type(self.value).__mro__ if filled for n, m in vars(kind).items() if n != "__init__"]
        for function in (f for member in members for f in inner_functions(member, 3) if self.gathering.is_authors(f)):
            scope = self.gathering.scope(function.__globals__)
            found = locate_function(scope, function)
            if isinstance(found.node, Function):
                body = body_of(found.node)
                steps = [step for path, step in body.mutations if path[0] in body.parameters[:1] and filled & set(path)]
                steps += body.results if function.__name__ in filled else []  # a cached property
                if steps:
                    yield scope, body, steps, found.event

    def _hitch(self, events: list[Event]) -> str:
        return hitch(self.scope, self.gathering.state, self.name, events)

    def can_replay(self, events: list[Event]) -> bool:
        return not self._hitch(events)

    def _add_state(self) -> None:
        """A global that the tool itself writes starts as the notebook set it up, not as trial calls have left it."""
        events, state = self.settled, self.gathering.state
        if literal_value(self.scope, events, self.name) is not MISSING:
            return self.gathering.replay(self.scope, self.name, events, "state", "starts as first written")
        if not events and not state.is_assigned(self.scope, self.name):
            raise Unportable(f"was set {UNSEEN}, so where its value came from is not known")
        if not events or state.is_set_by_init(self.scope, self.name):
            return self.gathering.report(self.name, "state", "set when the tool runs")
        if self._add_registry(events):
            return
        obstacle = self.written
        if isinstance(obstacle, Opaque) and obstacle.kind is type(self.value) and not self._is_declarative(obstacle):
            raise self.refusal(obstacle)
        reads_environment = self.provenance(events).from_environment()
        is_direct = not any(self.scope.is_call_writing(event, self.name) for event in events)
        is_repeatable = is_direct and self.can_replay(events) and self._reads_travel(events)
        if reads_environment or is_repeatable or isinstance(obstacle, Exception):
            return self._add_steps(events, reads_environment)
        if self.name in state.linked:
            raise Unportable("shares an object with another global that the tool changes, and a copy would not")
        self.add_value()

    def _add_registry(self, events: list[Event]) -> bool:
        """One that definitions enter themselves in, by a decorator or a base class, fills again as they load."""
        entered = [e for e in events if isinstance(e.step.node, Definition) and self.name not in e.step.binds]
        rest = [event for event in events if event not in entered]
        if not entered or not self.can_replay(rest) or any(self.scope.is_call_writing(e, self.name) for e in rest):
            return False
        names = [name for event in entered for name in event.step.binds]
        if len(set(names)) < len(names) and not isinstance(self.value, dict | set) and len(self.value) >= len(names):
            raise Unportable(
                "has entries from cells that ran twice", "Run its own cell again, then each of those once."
            )
        self._add_steps(rest, self.provenance(rest).from_environment())
        self.gathering.state.registered += names
        for name in names:
            self.gathering.need(self.scope, Use(name))
        return True

    def _reads_travel(self, events: list[Event]) -> bool:
        namespace = self.scope.namespace
        names = {name for event in events for name in self.scope.reads(event) if name in namespace} - {self.name}
        values = (Variable(self.gathering, self.scope, name, namespace[name]) for name in names)
        return not any(isinstance(variable.written, Opaque) for variable in values)


def _code_name(value: FunctionType | type) -> str:
    return value.__code__.co_qualname if isinstance(value, FunctionType) else value.__qualname__


def _is_empty(value: object) -> bool:
    return isinstance(value, dict | list | set | tuple | str) and not value


def _where(events: list[Event]) -> str:
    return f" (line {events[0].step.node.lineno} of {events[0].cell.label})" if events else ""
