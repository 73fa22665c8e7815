"""The tool's own source: a `%%tool` cell or the text of `createFromPySrc`, which is kept as it was written."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from types import FunctionType
from typing import TYPE_CHECKING

from notebook_tools.source.bodies import called_name
from notebook_tools.source.cells import Statement, listing, magic_body
from notebook_tools.source.definitions import require_same_types
from notebook_tools.source.history import Event, shell_of
from notebook_tools.source.modules import MISSING
from notebook_tools.source.pieces import Piece
from notebook_tools.source.scope import Scope
from notebook_tools.source.syntax import Definition
from notebook_tools.source.variables import Variable

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering, Request

_FOR_SHOW = frozenset({"print", "display", "pprint", "show", "sleep", "help"})


class Own:
    """Decides which of its statements stay.

    Attributes:
        held: The names to which it still gives their values. One that a later cell changed is gathered as any other.
        kept: The pieces that are published.
    """

    def __init__(self, gathering: Gathering, scope: Scope, request: Request) -> None:
        self._gathering, self._scope, self._tool, self._whole = gathering, scope, request.own_name, request.whole
        source = request.source or ""
        shell = shell_of(scope.namespace)
        self._listing = listing(source if shell is None else shell.transform_cell(source))
        self._statements = [Statement(self._listing, node) for node in self._listing.tree.body]
        self.events = self._find_events()
        self._usable = [s for s in self._statements if not _is_magic(s) and not _is_main_block(s)]
        self.held: set[str] = set()
        self.kept: dict[Statement, Piece] = {}
        self._settle(check=shell is not None and self._tool in scope.namespace)

    def _find_events(self) -> dict[Event, int]:
        """The steps of its latest run, each with the number of its statement."""
        history, first = self._scope.history, self._listing.tree.body[:1]
        runs = [e for e in history.mentioning(self._tool) if e.statement.listing.key == self._listing.key]
        if not runs or not first:
            return {}
        latest = next((event for event in reversed(runs) if event.ran), runs[-1])
        numbers = {node: number for number, node in enumerate(latest.statement.listing.tree.body)}
        return {e: numbers[e.statement.node] for e in history.events(latest.at[0]) if e.statement.node in numbers}

    def _events_of(self, statement: Statement) -> list[Event]:
        number = self._statements.index(statement)
        return [event for event, owner in self.events.items() if owner == number]

    def _settle(self, check: bool) -> None:
        self.held = {name for statement in self._usable for name in statement.binds}
        lost = {name for name in self.held if not self._is_still_its_own(name)} if check else set()
        while check:
            self.held -= lost
            spoiled = [s for s in self._usable if self._is_spoiled(s, lost)]
            if not spoiled:
                break
            self._usable = [statement for statement in self._usable if statement not in spoiled]
            lost |= {name for statement in spoiled for name in self._written(statement)} & self.held

    def _is_still_its_own(self, name: str) -> bool:
        scope, gathering = self._scope, self._gathering
        mine = [event for event in scope.writes(name) if event in self.events]
        if not mine or name == self._tool:
            return True
        if scope.binding(name, mine[0].at) and not (scope.starts(mine[0], name) and not mine[0].step.conditional):
            return all(isinstance(event.step.node, ast.Import | ast.ImportFrom) for event in mine[:1])
        later = [
            event
            for event in gathering.state.settled(scope, name)
            if event.at > mine[0].at and event not in self.events
        ]
        if later and not scope.unchanged(name, (mine[-1].at[0], 1 << 30, 0)):
            return False
        if any(event.at[0] == mine[0].at[0] for event in later):  # by a magic in this cell
            return False
        variable = Variable(gathering, scope, name, scope.namespace.get(name, MISSING))
        if (
            name in gathering.state.written
            or scope.writers(name)
            or variable.literal is MISSING
            or variable.value is MISSING
        ):
            return True
        return variable.is_as_written() or isinstance(variable.written, Exception)

    def _is_spoiled(self, statement: Statement, lost: set[str]) -> bool:
        """Whether running it again would not do what it did."""
        if statement.binds & lost:
            return True
        events = self._events_of(statement)
        outer = {name for event in events for name in self._scope.reads(event)} - self.held
        changes_outer = any(e in self._scope.writes(name) for name in filter(self._is_data, outer) for e in events)
        if changes_outer and not isinstance(statement.node, Definition):
            return True
        return any(self._scope.stale_reads(event, self.held) for event in events)

    def _is_data(self, name: str) -> bool:
        return self._scope.imported(name) is None

    def _written(self, statement: Statement) -> set[str]:
        events = self._events_of(statement)
        return statement.binds | {n for n in self.held if any(event in self._scope.writes(n) for event in events)}

    def provide(self, name: str) -> None:
        """Keep the statements that make a name that it holds."""
        events = [event for event in self._scope.writes(name) if event in self.events]
        writes = {self.events[e] for e in events if not self._gathering.state.calls_entry(self._scope, e)}
        self._gathering.report(name, "own", "in the tool's own source")
        for statement in self._usable:
            if name in statement.binds or self._statements.index(statement) in writes:
                self._gathering.attach(name, self._keep(statement))

    def gives(self, name: str) -> bool:
        return name in self.held or (not hasattr(builtins, name) and self._has_star(name))

    def check_types(self) -> None:
        for event in (event for event in self.events if self._tool in event.step.binds):
            with self._gathering.working_on(self._tool):
                require_same_types(self._scope, event, event.step.node, self.held)

    def _has_star(self, name: str) -> bool:
        """Whether a `from module import *` of its own may give the name."""
        stars = [s.node.module for s in self._usable if isinstance(s.node, ast.ImportFrom) and "*" in s.binds]
        source = (self._scope.imported(name) or "").rpartition(".")[0]
        return bool(stars) and (
            name not in self._scope.namespace or (source in stars and not self._scope.binding(name))
        )

    def _keep(self, statement: Statement, gather: bool = True) -> Piece:
        if statement not in self.kept:
            start, end = self._listing.extent(statement.node)
            events = self._events_of(statement)
            self.kept[statement] = Piece(self._listing.text[start:end], events[0] if events else None, gap="")
            for event in events if gather else ():
                self._gathering.state.note_code(event.step.node)
            if gather or self._whole:
                self._gathering.follow(self.kept[statement], self._scope, optional=not gather)
        return self.kept[statement]

    def keep_effects(self) -> None:
        """Keep what the author runs for its effect, such as seeding or a setting, unless that tries the tool out."""
        for statement in self._usable:
            is_effect = not statement.binds and not self._is_trial(statement)
            if is_effect and all(self._is_at_hand(use.name) for use in statement.uses):
                self._keep(statement)

    def _is_at_hand(self, name: str) -> bool:
        """Whether using the name brings along no data of the notebook's that the tool does not need."""
        if name in self.held or isinstance(self._scope.namespace.get(name), FunctionType):
            return True
        return self._scope.binding(name) is None or not self._is_data(name) or name in self._gathering.values

    def _is_trial(self, statement: Statement) -> bool:
        if any(use.name == self._tool and use.eager for use in statement.uses):
            return True
        calls = [call for step in statement.steps for call in step.calls]
        is_shown = isinstance(statement.node, ast.Expr) and not calls and bool(statement.uses)
        return is_shown or any(called_name(call) in _FOR_SHOW for call in calls)

    def keep_rest(self) -> None:
        """Keep what is not needed but does nothing and lacks nothing."""
        spare = [s for s in self._usable if s not in self.kept and (self._whole or _is_inert(s))]
        while not self._whole:
            bound = {name for s in [*self.kept, *spare] for name in s.binds} | self._gathering.values.keys()
            lacking = [s for s in spare if any(self._scope.binding(u.name) and u.name not in bound for u in s.uses)]
            if not lacking:
                break
            spare = [statement for statement in spare if statement not in lacking]
        for statement in [*spare, *filter(_is_main_block, self._statements)]:
            self._keep(statement, gather=False)

    def pieces(self) -> tuple[list[Piece], list[Piece], str]:
        """What must open the module, the other pieces in their order, and the text after the last."""
        pieces: list[Piece] = []
        gaps = list(self._gaps())
        for number, statement in enumerate(self._statements):
            if (piece := self.kept.get(statement)) is not None:
                is_next = number == 0 or self._statements[number - 1] in self.kept
                piece.gap = gaps[number] if is_next else _own_gap(gaps[number], statement, not pieces)
                piece.after = pieces[-1:]
                pieces.append(piece)
        count = next((n for n, piece in enumerate(pieces) if not _is_header(piece, n)), len(pieces))
        return pieces[:count], pieces[count:], gaps[-1] if gaps[-1].strip(" ;") or gaps[-1] == "" else "\n"

    def _gaps(self) -> Iterator[str]:
        position = 0
        for statement in self._statements:
            start, end = self._listing.extent(statement.node)
            yield self._listing.text[position:start]
            position = end
        yield self._listing.text[position:]


def _own_gap(gap: str, statement: Statement, is_first: bool) -> str:
    """The gap before a statement whose predecessor was left out."""
    remarks = gap.strip(" \t\r\n;")
    space = (
        ""
        if is_first
        else "\n\n\n"
        if isinstance(statement.node, Definition)
        else "\n" * max(1, min(2, gap.count("\n")))
    )
    return space + (remarks + "\n\n" if remarks else "")


def _is_header(piece: Piece, number: int) -> bool:
    match [statement.node for statement in piece.statements]:
        case [ast.Expr(ast.Constant(str()))]:
            return number == 0
        case [ast.ImportFrom("__future__")]:
            return True
    return False


def _is_magic(statement: Statement) -> bool:
    return magic_body(statement.node) is not None or any(u.name == "get_ipython" and u.eager for u in statement.uses)


def _is_main_block(statement: Statement) -> bool:
    return isinstance(statement.node, ast.If) and ast.unparse(statement.node.test) == "__name__ == '__main__'"


def _is_inert(statement: Statement) -> bool:
    """Definitions, imports, and assignments that call nothing but a pattern's or a type's constructor."""
    cheap = {"compile", "getLogger", "TypeVar", "NewType", "namedtuple", "Field", "dict", "set", "frozenset", "Decimal"}
    return bool(statement.binds) and all(
        isinstance(step.node, Definition) or all(called_name(call) in cheap for call in step.calls)
        for step in statement.steps
    )
