"""Several stored tools in one namespace.

Each stored source is whole by itself, so joining them takes care: what they have in common can be shared, and where
two mean different things by one name, the later one's is numbered.
"""

import ast
import builtins
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from notebook_tools.jupyter.renaming import renamed
from notebook_tools.jupyter.tool_code import single_imports, statements_of, variable_for
from notebook_tools.source import syntax
from notebook_tools.store.entry import Entry


class Namespace:
    """What the names of one module or notebook mean so far.

    Attributes:
        variables: The Python name of each tool.
    """

    def __init__(self, entries: Sequence[Entry], *, shares_classes: bool) -> None:
        """Without `shares_classes` every source is run whole, so a class that two define would be two classes."""
        in_use = _builtins_in_use(entries)
        self.variables = _distinct_variables(entries, in_use)
        self._shares_classes = shares_classes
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

    def admit(self, entry: Entry) -> Entry:
        """Take in an entry with those names numbered. The code that uses them changes, and may clash in turn."""
        while clashes := self.clashes(entry):
            numbered = (f"{clashes[0]}_{number}" for number in itertools.count(2))
            free = next(name for name in numbered if name not in self._meanings and name not in (entry.source or ""))
            entry = _with_name(entry, clashes[0], free)
        self._meanings = self._meanings_in(entry) | self._meanings
        return entry

    def _meanings_in(self, entry: Entry) -> dict[str, object]:
        """Something for each global that is equal in two sources only if they may share that global."""
        body = statements_of(entry.source)
        imported: dict[str, str] = {}
        defined: dict[str, list[object]] = defaultdict(list)
        for node in body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias, line in zip(node.names, single_imports(node), strict=True):
                    whole_package = line == f"import {alias.name}"  # `import os` and `import os.path` agree
                    imported[syntax.imported_name(alias)] = line.partition(".")[0] if whole_package else line
                continue
            for name in names_changed(node):
                defined[name] += [ast.dump(node), self._owner(node, entry)]
            for inner in ast.walk(node):
                for name in inner.names if isinstance(inner, ast.Global) else ():
                    defined[name].append(entry.name)  # set up by this tool, for this tool
        return {**defined, **imported}

    def _owner(self, node: ast.stmt, entry: Entry) -> str | None:
        """Who may share what a statement makes: one tool, the tools of one notebook, or (None) all."""
        if isinstance(node, ast.ClassDef) and not self._shares_classes:
            return entry.name
        holds_no_state = isinstance(node, syntax.Definition) or isinstance(getattr(node, "value", None), ast.Constant)
        return None if holds_no_state else entry.notebook


def names_changed(node: ast.stmt) -> set[str]:
    """What a statement binds, and what it alters, as `RATES["de"] = 0.19` and `items.append(1)` do."""
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    paths = [syntax.access_path(part) for part in ([node.value] if isinstance(node, ast.Expr) else targets) if part]
    return syntax.bound_names([node]) | {path[0] for path in paths if path and path[0] not in vars(builtins)}


def _distinct_variables(entries: Sequence[Entry], in_use: set[str]) -> dict[str, str]:
    """`a-b` and `a_b` get different names, and a tool named `sum` leaves that name to those who add things up."""
    variables, taken = {}, set(in_use)
    for entry in entries:
        variable = variable_for(entry.name)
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
    def dotted(name: str | None) -> str | None:
        return name and (new + name.removeprefix(old) if name.partition(".")[0] == old else name)

    return replace(
        entry,
        source=renamed(entry.source or "", old, new),
        target=dotted(entry.attribute) if dotted(entry.attribute) != entry.name else None,
        init=dotted(entry.init),
        inject=tuple(replace(injection, factory=dotted(injection.factory)) for injection in entry.inject),
    )
