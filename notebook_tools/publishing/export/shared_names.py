"""Putting the sources of several stored tools into one namespace.

Each stored source is complete by itself. Statements that they have in common are written once, and where two sources
mean different things by one name, the later source's name gets a number.
"""

import ast
import builtins
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from notebook_tools.publishing import syntax
from notebook_tools.publishing.export.tool_code import statements_of, variable_for
from notebook_tools.publishing.outside_names import single_imports
from notebook_tools.publishing.slicing.code import body_of
from notebook_tools.store.entry import Entry

Block = tuple[ast.stmt, str]
"""A top-level statement, and its text with the comments above it."""


class Namespace:
    """The globals of the module or notebook that is being written, as tools are added to it.

    Attributes:
        variables: The Python name of each tool.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        in_use = _builtins_in_use(entries)
        self.variables = _distinct_variables(entries, in_use)
        self._written: set[str] = set()
        reserved = [*self.variables.values(), *in_use]
        self._meanings: dict[str, object] = {name: object() for name in reserved}

    @property
    def defined(self) -> set[str]:
        """The names that are taken by something other than an import."""
        return {name for name, meaning in self._meanings.items() if not isinstance(meaning, str)}

    def clashes(self, entry: Entry) -> list[str]:
        """The names to which an entry's source would give another meaning."""
        own = self._meanings_in(entry)
        if entry.attribute == self.variables[entry.name]:
            own.pop(entry.attribute, None)
        return [name for name, meaning in own.items() if self._meanings.get(name, meaning) != meaning]

    def repeats_a_class(self, entry: Entry) -> bool:
        """Whether running all of an entry's source would make a second class that earlier tools do not know."""
        return any(
            isinstance(node, ast.ClassDef) and node.name in self._written for node in statements_of(entry.source)
        )

    def admit(self, entry: Entry) -> tuple[Entry, list[Block]]:
        """Add an entry. Returns it with clashing names numbered, and its imports and statements not yet written.

        Numbering a name changes the code that uses it, which may clash in turn.
        """
        while clashes := self.clashes(entry):
            numbered = (f"{clashes[0]}_{number}" for number in itertools.count(2))
            free = next(name for name in numbered if name not in self._meanings and name not in (entry.source or ""))
            entry = _with_name(entry, clashes[0], free)
        self._meanings = self._meanings_in(entry) | self._meanings
        blocks = _blocks(entry.source or "")
        new = [(node, text) for node, text in blocks if not self._is_written(node)]
        self._written |= self.defined.intersection(self._meanings_in(entry))
        return entry, new

    def _is_written(self, node: ast.stmt) -> bool:
        changed = _names_changed(node)
        return bool(changed) and changed <= self._written

    def _meanings_in(self, entry: Entry) -> dict[str, object]:
        """A key for each global of an entry's source. Two sources may share a global only if its keys are equal."""
        body = statements_of(entry.source)
        imported: dict[str, str] = {}
        defined: dict[str, list[object]] = defaultdict(list)
        for node in body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias, line in zip(node.names, single_imports(node), strict=True):
                    whole_package = line == f"import {alias.name}"  # `import os` and `import os.path` agree
                    imported[syntax.imported_name(alias)] = line.partition(".")[0] if whole_package else line
                continue
            for name in _names_changed(node):
                defined[name] += [ast.dump(node), None if _holds_no_state(node) else entry.notebook]
            for inner in ast.walk(node):
                for name in inner.names if isinstance(inner, ast.Global) else ():
                    defined[name].append(entry.name)  # set up by this tool, for this tool
        return {**defined, **imported}


def _holds_no_state(node: ast.stmt) -> bool:
    """Whether a statement is a definition or a constant, which tools of different notebooks may share.

    A container may be filled as a tool runs, so only tools that shared it in a notebook share it here.
    """
    return isinstance(node, syntax.Definition) or isinstance(getattr(node, "value", None), ast.Constant)


def joined(parts: Iterable[str]) -> str:
    """Top-level statements as one text, spaced as formatters do."""
    text, after_definition = "", False
    for part in filter(None, parts):
        is_definition = isinstance(statements_of(part)[0], syntax.Definition)
        text += ("\n\n\n" if is_definition or after_definition else "\n\n") + part
        after_definition = is_definition
    return text.lstrip() + "\n"


def _blocks(source: str) -> Iterator[Block]:
    lines, body, done = syntax.source_lines(source), statements_of(source), 0
    for node, following in zip(body, [*body[1:], None], strict=False):
        end = node.end_lineno or node.lineno
        shares_a_line = node.lineno <= done or (following is not None and following.lineno == end)
        yield node, ast.unparse(node) if shares_a_line else "".join(lines[done:end]).replace("\r\n", "\n").strip()
        done = end


def _names_changed(node: ast.stmt) -> set[str]:
    """What a statement binds, and what it alters, as `RATES["de"] = 0.19` and `items.append(1)` do."""
    body = body_of(ast.unparse(node))
    called = [syntax.access_path(call.func) for call in body.bare_calls]
    return body.binds | {path[0] for path in (*body.changes, *called) if path and path[0] not in vars(builtins)}


def _distinct_variables(entries: Sequence[Entry], in_use: set[str]) -> dict[str, str]:
    """A distinct Python name for each tool, even for `a-b` and `a_b`, that hides none of the builtins `in_use`."""
    variables, taken = {}, set(in_use)
    for entry in entries:
        variable = variable_for(entry)
        while variable in taken:
            variable += "_"
        variables[entry.name] = variable
        taken.add(variable)
    return variables


def _builtins_in_use(entries: Iterable[Entry]) -> set[str]:
    used: set[str] = set()
    for entry in entries:
        body = statements_of(entry.source)
        used |= {use.name for node in body for use in syntax.uses(node)} - syntax.bound_names(body)
    return used & set(vars(builtins))


def _with_name(entry: Entry, old: str, new: str) -> Entry:
    """The entry with the global `old` renamed, in its source and in the fields that name it."""
    from notebook_tools.publishing.export.renaming import renamed

    def dotted(name: str | None) -> str | None:
        return name and (new + name.removeprefix(old) if name.partition(".")[0] == old else name)

    return replace(
        entry,
        source=renamed(entry.source or "", old, new),
        target=dotted(entry.attribute) if dotted(entry.attribute) != entry.name else None,
        init=dotted(entry.init),
        inject=tuple(
            replace(each, factory=dotted(each.factory), variable=dotted(each.variable)) for each in entry.inject
        ),
    )
