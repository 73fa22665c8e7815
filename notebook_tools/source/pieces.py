"""The pieces of a gathered module, and the order and layout in which they are written."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from notebook_tools.source.cells import Statement, listing
from notebook_tools.source.errors import Unportable
from notebook_tools.source.history import Event
from notebook_tools.source.literals import Group, laid_out
from notebook_tools.source.syntax import Definition, Use, is_block


class Gathered(NamedTuple):
    """One line of the report. It never holds a value."""

    name: str
    kind: str
    note: str


class Import(NamedTuple):
    """`import module`, or `from module import attribute`, under the name `alias` if that is not empty."""

    module: str
    attribute: str = ""
    alias: str = ""

    @property
    def item(self) -> str:
        return (self.attribute or self.module) + (f" as {self.alias}" if self.alias else "")


@dataclass(eq=False)
class Piece:
    """One or more top-level statements.

    Attributes:
        event: The step that it was copied from, if it was.
        gap: For the tool's own source, the text between it and the piece before, which is kept as written.
        after: Pieces that must run first, beside those whose names it reads.
        temporary: Names that it binds on the way, such as a loop's variable.
    """

    text: str
    event: Event | None = None
    gap: str | None = None
    after: list[Piece] = field(default_factory=list)
    temporary: frozenset[str] = frozenset()

    @cached_property
    def statements(self) -> list[Statement]:
        return [statement for statement in listing(self.text).statements if not statement.in_main_block]

    @cached_property
    def uses(self) -> list[Use]:
        found = (use for statement in self.statements for use in statement.uses)
        return [use for use in found if not (use.eager and use.name in self.temporary)]

    @cached_property
    def runs_code(self) -> bool:
        """Whether loading it calls anything, which then needs all that it uses."""
        steps = [step for statement in self.statements for step in statement.steps]
        return any(step.calls or isinstance(step.node, ast.ClassDef) for step in steps)


class Cycle(Unportable):
    def __init__(self, piece: Piece) -> None:
        super().__init__("and something that it needs each need the other to exist first")
        self.piece = piece


def ordered(roots: Sequence[Piece], by_name: Mapping[str, list[Piece]]) -> list[Piece]:
    """What is used before what uses it. The order of the cells plays no part, so re-running them changes no byte."""

    def needs(piece: Piece, eager_only: bool) -> Iterator[Piece]:
        yield from piece.after
        for use in piece.uses:
            providers = by_name.get(use.name, []) if use.eager or not eager_only else []
            for provider in providers[: providers.index(piece)] if piece in providers else providers:
                if piece.gap is None or provider.gap is None:  # the tool's own statements keep their order
                    yield provider

    wanted = _depth_first(roots, _Graph(lambda piece: list(needs(piece, False))))
    eager = {piece: list(needs(piece, True)) for piece in wanted}
    first = {piece: list(before) for piece, before in eager.items()}
    everything = _Graph(lambda piece: list(needs(piece, False)))
    for piece in (piece for piece in wanted if piece.runs_code):
        for other in _depth_first(eager[piece], everything):
            if other not in first[piece] and piece not in _depth_first([other], first):
                first[piece].append(other)
    result = _depth_first(wanted, first)
    position = {piece: index for index, piece in enumerate(result)}
    for piece in result:
        if any(position[other] > position[piece] for other in eager[piece]) or _needs_itself(piece, by_name):
            raise Cycle(piece)
    return result


def _needs_itself(piece: Piece, by_name: Mapping[str, list[Piece]]) -> bool:
    names = (use.name for use in piece.uses if use.eager and not use.optional and not hasattr(builtins, use.name))
    is_simple = piece.gap is None and not any(is_block(statement.node) for statement in piece.statements)
    return is_simple and any(
        name in piece.statements[0].binds and by_name.get(name, [])[:1] == [piece] for name in names
    )


class _Graph(dict[Piece, list[Piece]]):
    """Edges that are worked out when first asked for."""

    def __init__(self, edges_of: Callable[[Piece], list[Piece]]) -> None:
        self._edges_of = edges_of

    def __missing__(self, piece: Piece) -> list[Piece]:
        return self.setdefault(piece, self._edges_of(piece))


def _depth_first(starts: Iterable[Piece], edges: Mapping[Piece, list[Piece]]) -> list[Piece]:
    """Each piece after those that it leads to. Not recursive: helpers can be chained a thousand deep."""
    result: list[Piece] = []
    seen: set[Piece] = set()
    stack: list[tuple[Piece | None, Iterator[Piece]]] = [(None, iter(starts))]
    while stack:
        piece, rest = stack[-1]
        if (following := next((other for other in rest if other not in seen), None)) is not None:
            seen.add(following)
            stack.append((following, iter(edges[following])))
        else:
            stack.pop()
            result += [piece] if piece else []
    return result


def import_lines(imports: Iterable[Import]) -> str:
    """The imports as a formatter sorts them: the standard library first, `import` before `from`."""
    groups: dict[tuple[int, bool, str, str], list[str]] = {}
    for item in sorted(set(imports)):
        top = item.module.partition(".")[0]
        section = 0 if top == "__future__" else 1 if top in sys.stdlib_module_names else 2
        alone = item.item if item.alias or not item.attribute else ""
        groups.setdefault((section, bool(item.attribute), item.module, alone), []).append(item.item)
    sections: dict[int, list[str]] = {}
    for (section, is_from, module, _), names in sorted(groups.items(), key=lambda g: (*g[0][:2], g[0][2].lower())):
        names.sort(key=lambda name: (not (name.isupper() and len(name) > 1), not name[0].isupper(), name.lower()))
        line = f"from {module} import {', '.join(names)}" if is_from else f"import {names[0]}"
        if len(line) > 100 and len(names) > 1:
            line = laid_out(Group(f"from {module} import (", [("", name) for name in names], ")"))
        sections.setdefault(section, []).append(line)
    return "\n\n".join("\n".join(lines) for lines in sections.values())


def joined(pieces: Sequence[Piece]) -> str:
    """The pieces as one text, spaced as a formatter would, but for the gaps that the author wrote."""
    parts: list[str] = []
    for previous, piece in zip([None, *pieces], pieces, strict=False):
        if piece.gap is not None and (previous is None or (previous in piece.after and previous.gap is not None)):
            parts.append(piece.gap.lstrip(" \t;") if previous is None and ";" in piece.gap[:3] else piece.gap)
        elif previous is not None:
            remarks = (piece.gap or "").strip(" \t\r\n;")
            parts.append(_spacing(previous, piece) + (remarks + "\n\n" if remarks else ""))
        parts.append(piece.text)
    return "".join(parts)


def _spacing(previous: Piece, piece: Piece) -> str:
    touching = [statement.node for statement in (*previous.statements[-1:], *piece.statements[:1])]
    if any(isinstance(node, Definition) for node in touching):
        return "\n\n\n"
    is_header = any(isinstance(node, ast.Import | ast.ImportFrom) for node in touching) or piece.gap is not None
    return "\n\n" if is_header or "\n" in previous.text or "\n" in piece.text else "\n"
