"""Following a tool's names, transitively, to one module's text."""

from __future__ import annotations

import builtins
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any, Protocol, TypeVar

from notebook_tools.source import definitions, imports
from notebook_tools.source.errors import GatherError, NotPlain, Unportable
from notebook_tools.source.history import Event
from notebook_tools.source.literals import Text, laid_out
from notebook_tools.source.locate import Located, has_class_statement, inner_functions
from notebook_tools.source.modules import MISSING, home_of, is_library
from notebook_tools.source.names import Names
from notebook_tools.source.objects import Objects
from notebook_tools.source.own import Own
from notebook_tools.source.pieces import Gathered, Import, Piece
from notebook_tools.source.provenance import Provenance
from notebook_tools.source.scope import Scope
from notebook_tools.source.state import State
from notebook_tools.source.syntax import Use, without_collecting
from notebook_tools.source.variables import Variable
from notebook_tools.source.writing import write_module

T = TypeVar("T")


class Host(Protocol):
    """What gathering must be told about tools, which are defined a layer above it."""

    def is_tool(self, value: object) -> bool: ...

    def makes_tools(self, value: object) -> bool:
        """Whether it is the `@tool` decorator."""

    def function_of(self, value: object) -> Any:
        """The function behind a tool that `@tool` could have made, else None."""

    def decorator(self, writer: Objects, tool: Any) -> Text:
        """The decorator that makes this tool of its function."""

    def write(self, writer: Objects, value: object) -> Text | None:
        """The expression for one of the product's own objects, else None."""

    def companions(self, value: object, attribute: str) -> list[Any]:
        """What must be made before that attribute of the value exists."""


@dataclass(frozen=True)
class Request:
    """What to gather for.

    Attributes:
        namespace: The globals of the tool's code.
        source: Its own text, if it has one.
        own_name: The name of the tool's function in that text.
        whole: Whether all of that text is kept, needed or not.
        stored: Whether the result is written down, and so must hold no credential.
        secrets: Texts that are known to be credentials, under whatever name.
    """

    tool: str
    root: Path
    host: Host
    namespace: dict[str, Any]
    source: str | None = None
    own_name: str = ""
    whole: bool = False
    stored: bool = True
    secrets: Sequence[str] = ()


@without_collecting()
def gather(request: Request, start: Callable[[Gathering], T]) -> tuple[str, tuple[Gathered, ...], T]:
    """The module that has all that `start` asks for, the report, and what `start` returned."""
    scopes: dict[int, Scope] = {}
    earlier = None
    try:
        while True:  # which globals the code writes is known only once it is gathered, and decides how they travel
            gathering = Gathering(request, scopes, earlier)
            result = start(gathering)
            gathering.complete()
            if not (earlier := gathering.state).learn():
                break
        text = write_module(gathering)
    except RecursionError:
        raise GatherError(
            request.tool, {request.tool: Unportable("uses code or data that is nested too deeply")}
        ) from None
    if gathering.refusals:
        raise GatherError(request.tool, gathering.refusals, request.stored)
    return text, tuple(gathering.reported.values()), result


class Gathering:
    """One pass. All that is gathered shares one namespace, wherever it came from.

    Attributes:
        values: The live value of each name that has been asked for.
        pieces: The statements that give each its value.
        roots: The names that are wanted for their own sake, in order.
        current: The name that is being worked on.
    """

    def __init__(self, request: Request, scopes: dict[int, Scope], earlier: State | None) -> None:
        self.request, self.root, self.host = request, request.root, request.host
        self._scopes = scopes
        self.home = self.scope(request.namespace, request.source)
        self.state = State(self, earlier)
        self.names = Names(self)
        self.values: dict[str, Any] = {}
        self.homes: dict[str, Scope] = {}
        self.pieces: dict[str, list[Piece]] = {}
        self.imports: list[Import] = []
        self.roots: list[str] = []
        self.settings: list[Piece] = []
        self.refusals: dict[str, Unportable] = {}
        self.reported: dict[str, Gathered] = {}
        self.makers: dict[str, object] = {}
        self.replayed: dict[tuple[Scope, int, int], Piece] = {}
        self.current = ""
        self._wanted: deque[tuple[Scope, Use, str]] = deque()
        self._seen: set[tuple[Scope, Use]] = set()
        self.own = None if request.source is None else Own(self, self.home, request)

    def scope(self, namespace: dict[str, Any], source: str | None = None) -> Scope:
        if id(namespace) not in self._scopes:
            self._scopes[id(namespace)] = Scope(namespace, source)
        return self._scopes[id(namespace)]

    def scope_of(self, value: Any) -> Scope:
        """Where a function or a class was defined."""
        if isinstance(value, FunctionType):
            return self.scope(value.__globals__)
        methods = (f for member in vars(value).values() for f in inner_functions(member, 3) if self.is_authors(f))
        written = (f for f in methods if f.__code__.co_qualname.startswith(f"{value.__qualname__}."))
        if (method := next(written, None)) is not None:
            return self.scope(method.__globals__)
        module = sys.modules.get(value.__module__)
        return self.home if module is None or self.home.defines(value) else self.scope(vars(module))

    def is_authors(self, function: FunctionType) -> bool:
        """Neither a library's, nor generated as a dataclass's methods are."""
        code = function.__code__
        is_generated = code.co_qualname.startswith("__create_fn__") or code.co_filename.startswith("<attrs")
        return not is_generated and not is_library(function.__globals__.get("__name__", ""))

    def is_own(self, event: Event) -> bool:
        return self.own is not None and event in self.own.events

    def writer(self, scope: Scope, known: Mapping[int, str] | None = None) -> Objects:
        return Objects(self, scope, known)

    def provenance(self, value: Any, writer: Objects | None) -> Provenance:
        return Provenance(self, value, writer.code if writer else [], writer.nodes if writer else set())

    def report(self, name: str, kind: str, note: str) -> None:
        self.reported[name] = Gathered(name, kind, note)

    def add(self, name: str, piece: Piece, scope: Scope, kind: str = "", note: str = "") -> None:
        """Add statements that give `name` its value, and ask for what they use."""
        self.attach(name, piece)
        self.follow(piece, scope)
        if kind:
            self.report(name, kind, note)

    def attach(self, name: str, piece: Piece) -> None:
        pieces = self.pieces.setdefault(name, [])
        if piece not in pieces:
            piece.after += pieces[-1:]
            pieces.append(piece)

    def add_import(self, name: str, found: Import) -> None:
        self.imports.append(found)
        self.report(name, "import", f"from {found.module}" if found.attribute or found.alias else "")

    def replay(self, scope: Scope, name: str, events: list[Event], kind: str = "", note: str = "") -> None:
        """Add the statements of these steps as they were written."""
        temporary = {bound for event in events for bound in event.statement.binds} - {name}
        for event in events:
            piece = Piece(event.statement.text, event, temporary=frozenset(temporary))
            self.add(name, self.replayed.setdefault((scope, *event.at[:2]), piece), scope, kind, note)
            self.state.note_code(event.statement.node)

    def follow(self, piece: Piece, scope: Scope, optional: bool = False) -> None:
        for use in piece.uses:
            self.need(scope, Use(use.name, use.attributes, optional=use.optional or optional))

    def need(self, scope: Scope, use: Use) -> None:
        if (scope, use) not in self._seen:
            self._seen.add((scope, use))
            self._wanted.append((scope, use, self.current))

    def import_early(self, name: str) -> None:
        """Import a library's name at the top, whatever else binds it."""
        if name in self.names.reserved:
            self.names.reserved[name][1](name)
        elif found := imports.import_for(self, self.home, name, self.home.namespace[name]):
            self.add_import(name, found)

    def notebook(self) -> list[Scope]:
        """The scope of the notebook or script that is running, if one is."""
        scope = self.scope(vars(sys.modules["__main__"]))
        return [scope] if any(cell.text for cell in scope.history.cells) else []

    def want(self, name: str, scope: Scope | None = None) -> str:
        """Ask for a name of the tool's namespace, or a reserved one, for its own sake."""
        self.roots.append(name)
        self.need(scope or self.home, Use(name))
        return name

    def claim(self, scope: Scope, name: str, value: Any) -> bool:
        """Take a name for a value. False if it has it already."""
        if name not in self.values:
            self.values[name], self.homes[name] = value, scope
            return True
        if not self._is_same(scope, self.values[name], value):
            raise Unportable("means two different things in the code that the tool needs", "Rename one of them.")
        return False

    def _is_same(self, scope: Scope, one: Any, other: Any) -> bool:
        if one is other or any(self.host.function_of(a) is b is not None for a, b in ((one, other), (other, one))):
            return True
        return type(one) is type(other) and isinstance(one, str | int | float) and one == other

    def capture(self, scope: Scope, name: str, value: Any, found: Located) -> None:
        """Make a global of a variable that a definition captured from the function around it."""
        with self.working_on(name):
            if self.claim(scope, name, value):
                self.state.captured.add(name)
                definitions.add_captured(self, scope, name, value, found)

    @contextmanager
    def working_on(self, name: str) -> Iterator[None]:
        """What is refused within is noted under `name`, so that one error can name all that is in the way."""
        outer, self.current = self.current, name
        try:
            yield
        except Unportable as refusal:
            self.refusals.setdefault(name, refusal)
        except NotPlain as error:
            self.refusals.setdefault(name, Unportable(f"cannot travel: {error}"))
        except Exception as error:  # a live object may raise anything when it is looked at, and may quote itself
            self.refusals.setdefault(name, Unportable(f"could not be examined ({type(error).__name__})"))
        finally:
            self.current = outer

    def complete(self) -> None:
        self._drain()
        if self.own is not None:
            self.own.keep_effects()
            self._drain()
            self.own.keep_rest()
        imports.add_settings(self)
        self._drain()

    def _drain(self) -> None:
        while self._wanted:
            scope, use, user = self._wanted.popleft()
            with self.working_on(use.name):
                self._resolve(scope, use, user)

    def _resolve(self, scope: Scope, use: Use, user: str) -> None:
        name, value = use.name, scope.namespace.get(use.name, MISSING)
        if name in ("open", "exit", "quit") and scope.binding(name) is None:  # IPython has versions of its own
            return
        if self.own is not None and scope is self.home and self.own.gives(name):
            if self.claim(scope, name, value):
                self.own.provide(name)
        elif name in self.names.reserved and (value is MISSING or scope.binding(name) is None):
            value, job = self.names.reserved[name]
            if self.claim(scope, name, value):
                job(name)
        elif name in self.values and name in self.state.captured:
            return
        elif value is MISSING or (name.startswith("__") and name.endswith("__")) or name == "get_ipython":
            return self._add_special(scope, use, user)
        elif self.claim(scope, name, value):
            self._add_global(scope, name, value)
        if name in self.values and not (self.own and scope is self.home and self.own.gives(name)):
            self.imports += imports.submodules(scope, use)
        for companion in self.host.companions(value, use.attributes[0]) if use.attributes else ():
            self._add_companion(scope, name, companion)

    def _add_companion(self, scope: Scope, name: str, value: Any) -> None:
        """`c3.Name` exists once its declaration has run."""
        made = self.names.reserve(scope, value.__name__, value, lambda n: self.add_expression(scope, n, value, "class"))
        self.need(scope, Use(made))
        self.state.follows.setdefault(name, []).append(made)

    def add_expression(self, scope: Scope, name: str, value: Any, kind: str) -> None:
        text = laid_out(self.writer(scope).write(value), len(name) + 3)
        self.add(name, Piece(f"{name} = {text}"), scope, kind, "made again as it is now")

    def _add_special(self, scope: Scope, use: Use, user: str) -> None:
        name, value = use.name, getattr(builtins, use.name, MISSING)
        if name == "get_ipython":
            raise Unportable(f"(a magic or a `!` line) is used in `{user}`", "Write that line in plain Python.")
        if name == "__file__" and Path(scope.namespace.get(name, "<")).is_file():
            if self.claim(scope, name, file := str(Path(scope.namespace[name]).absolute())):
                self.add_expression(scope, name, file, "constant")
        elif name in self.state.written and self.claim(scope, name, MISSING):
            Variable(self, scope, name, MISSING).add()
        elif name == "display" and (home := home_of(value, self.root)):
            self.add_import(name, Import(*home))
        elif value is MISSING and not (use.optional or name.startswith("__") or name in self.values):
            self.homes.setdefault(name, scope)
            raise Unportable(
                f"is used by `{user or self.request.tool}`, but is not defined", "Run the cell that defines it."
            )

    def _add_global(self, scope: Scope, name: str, value: Any) -> None:
        if (found := imports.import_for(self, scope, name, value)) is not None:
            self.add_import(name, found)
        elif self.host.is_tool(value):
            self._add_tool(scope, name, value)
        elif isinstance(value, type) and self.host.write(self.writer(scope), value) is not None:
            self.add_expression(scope, name, value, "class")
        elif (
            isinstance(value, type) and value.__qualname__ == name and has_class_statement(self.scope_of(value), value)
        ):
            definitions.add_class(self, name, value)
        elif not self._add_if_function(scope, name, value):
            Variable(self, scope, name, value).add()

    def _add_if_function(self, scope: Scope, name: str, value: Any, decorator: str = "") -> bool:
        """A function under the name of its `def`, unless a later statement wrapped it."""
        written = definitions.written_function(self, value, name) if callable(value) else None
        if written is None or written[1].enclosing:
            return False
        later = [event for event in scope.bindings(name) if event.at > written[1].event.at and event.ran]
        if value is not written[0] and not decorator and any(not scope.starts(event, name) for event in later):
            return False
        definitions.add_function(self, name, value, name, decorator)
        return True

    def _add_tool(self, scope: Scope, name: str, tool: Any) -> None:
        function = self.host.function_of(tool)
        self.state.note_entry(tool)
        if function is not None and self._add_if_function(
            scope, name, function, laid_out(self.host.decorator(self.writer(scope), tool), 1)
        ):
            self.report(name, "tool", "copied, with its options")
        else:
            self.add_expression(scope, name, tool, "tool")
