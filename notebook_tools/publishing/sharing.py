"""Which tools of one set-up load into one module, and in what order their statements run there.

Tools share a module if each statement of each then gets the same inputs as it does alone. That is worked out from the
stored text, so it holds after a merge in git or an edit by hand too.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from notebook_tools.core.definition import READING
from notebook_tools.publishing.modules import is_library
from notebook_tools.publishing.slicing.code import body_of
from notebook_tools.publishing.slicing.flow import (
    END,
    GENERATORS,
    PROCESS,
    Flow,
    NameVersion,
    Step,
    is_shared_generator,
    may_draw,
)
from notebook_tools.publishing.slicing.history import Statement, statements_of
from notebook_tools.publishing.syntax import access_path, is_builtin
from notebook_tools.store.entry import Entry
from notebook_tools.store.source_text import code_line, is_import, split

Key = tuple[str, int]
"""A statement's text, and how many with that text come before it in the tool's module."""

_MAKES_A_TOOL = re.compile(r"(\w+) = tool_*\(").match
_HOLDS_NOTHING = re.compile(r"""(async )?def |\w+ = (-?[\d._]+|"[^"]*"|'[^']*'|True|False|None)\s*(#.*)?$""").match
_SET_HARMLESSLY = {"decimal", "warnings"}  # decimal's context is set for each call; warnings change no answer
_RUNS_INIT = "  # set-up"


@lru_cache(maxsize=4096)
def keyed(source: str) -> dict[Key, Statement]:
    """The statements of a tool's source, in order, by their `Key`."""
    seen: Counter[str] = Counter()
    found = {}
    for statement in statements_of(source):
        found[statement.text, seen[statement.text]] = statement
        seen[statement.text] += 1
    return found


def group_of(entry: Entry, entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """The tools that load into one module with this one, itself included, sorted by name."""
    peers = [e for e in entries if e.setup == entry.setup and e.runtime == entry.runtime and e.name != entry.name]
    if entry.setup is None or not peers:
        return (entry,)
    return _groups(tuple(sorted([entry, *peers], key=lambda each: each.name)))[entry.name]


@lru_cache(maxsize=16)
def _groups(entries: tuple[Entry, ...]) -> dict[str, tuple[Entry, ...]]:
    found: dict[str, tuple[Entry, ...]] = {}
    for linked in _linked(entries):
        groups = [linked] if len(linked) == 1 or Merged(linked).is_faithful else []
        for entry in () if groups else linked:
            fitting = next((group for group in groups if Merged([*group, entry]).is_faithful), None)
            if fitting is None:
                groups.append([entry])
            else:
                fitting.append(entry)
        found |= {entry.name: whole for whole in map(tuple, groups) for entry in whole}
    return found


def _linked(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The entries in groups whose members may have an object in common, directly or through each other."""
    parts: dict[str, list[Entry]] = {}
    for entry in entries:
        texts = [text for text in split(entry.source or "") if not is_import(text)]
        links = {text for text in texts if not _HOLDS_NOTHING(code_line(text))}
        links |= {name for name in (entry.init, *(each.factory for each in entry.inject if each.shared)) if name}
        if any("global " in (each.source or "") for each in entries):
            links |= {name for text in texts for body in body_of(text).with_inner() for name in body.reads | body.binds}
        joined = {id(part): part for link in links if (part := parts.get(link))}
        whole, *others = [*joined.values(), [entry]]
        whole += [each for other in others for each in other]
        merged_away = set(map(id, others))
        parts |= {link: whole for link, part in parts.items() if id(part) in merged_away} if len(others) > 1 else {}
        parts |= dict.fromkeys([*links, f"tool {entry.name}"], whole)
    return [sorted(part, key=lambda each: each.name) for part in {id(part): part for part in parts.values()}.values()]


class Merged:
    """The statements of several tools, merged into one module.

    Attributes:
        owners: For each statement, the names of the tools that have it.
        order: The statements, in the order in which they run.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._keys = {entry.name: _keys_of(entry) for entry in entries}
        self.owners: dict[Key, set[str]] = defaultdict(set)
        self.order: list[Key] = []
        for entry in entries:
            self._add(self._keys[entry.name])
            for key in self._keys[entry.name]:
                self.owners[key].add(entry.name)

    def _add(self, keys: list[Key]) -> None:
        """Merge in one tool's statements. A new one goes right after the last of those that precede it in that tool."""
        place = 0
        for key in keys:
            if key in self.owners:
                place = max(place, self.order.index(key) + 1)
            else:
                self.order.insert(place, key)
                place += 1

    @cached_property
    def _flow(self) -> Flow:
        return _flow_of(self.order)

    @cached_property
    def is_faithful(self) -> bool:
        """Whether every name means to each tool what it means in that tool's own module."""
        return all(map(self._is_faithful_to, self._entries))

    def _is_faithful_to(self, entry: Entry) -> bool:
        keys = self._keys[entry.name]
        alone = _flow_of(keys)

        def agree(name: str, own: NameVersion | None, here: NameVersion | None) -> bool:
            if not name.isidentifier() and not is_shared_generator(name):
                return True  # a setting holds for the whole process, whichever module makes it
            if not name.isidentifier() and (own is None or "seed(" not in own.binding.step.statement.text):
                return True  # an unseeded generator has no particular state to preserve
            if own is None or here is None:
                return own is here or (own is None and not is_builtin(name))
            is_same_import = own.module is not None and own.module == here.module
            return is_same_import or keys[int(own.step.position)] == self.order[int(here.step.position)]

        for key, step in zip(keys, alone.steps, strict=True):
            here = self._steps[key]
            earlier = {name: version.earlier for name, version in step.outputs.items() if version.earlier}
            for name, version in [*step.inputs.items(), *earlier.items()]:
                if not agree(name, version, self._flow.at(name, here.position)):
                    return False
        return all(agree(name, alone.at(name), self._flow.at(name)) for name in names_used(entry))

    @cached_property
    def _steps(self) -> dict[Key, Step]:
        return dict(zip(self.order, self._flow.steps, strict=True))

    def needed_by(self, name: str) -> list[Key]:
        """The statements that loading a tool runs: its own, and those of other tools that cannot be left for later."""
        wanted = {*self._keys[name], *self._early}
        return [key for key in self.order if key in wanted and not key[0].endswith(_RUNS_INIT)]

    @cached_property
    def _early(self) -> set[Key]:
        """The statements that read what a later statement or a call changes, and all before them in their tool."""
        if len(self._entries) == 1:
            return set()
        bodies = [inner for step in self._flow.steps for body in step.body.inner for inner in body.with_inner()]
        call = self._flow.aside(Statement.of("pass"), END)
        self._flow.read(call, [], bodies)
        by_calls = self._flow.changed_by(call, bodies) | {
            name.partition(".")[0]
            for entry in self._entries
            for name in (
                entry.attribute if entry.style != "function" else "",
                *(each.variable for each in entry.inject),
            )
            if name and entry.action not in READING
        }
        writers: dict[str, list[Key]] = defaultdict(list)
        early, is_seeded = set[Key](), any("seed(" in text for text, _ in self.order)
        for key in reversed(self.order):
            step, owners = self._steps[key], self.owners[key]
            touched = {
                name
                for name in (*step.inputs, *step.outputs)
                if not is_import(key[0]) and (name.isidentifier() or is_seeded)
            }
            is_overtaken = any(not self.owners[later] <= owners for name in touched for later in writers[name])
            if key not in early and (is_overtaken or any(name in by_calls for name in step.inputs)):
                own = self._keys[min(owners)]
                early.update(own[: own.index(key) + 1])
            for name in step.outputs:
                writers[name].append(key)
        return early


def names_used(entry: Entry) -> set[str]:
    """The globals that a call of a tool may read."""
    bodies = (
        inner for text, _ in keyed(entry.source or "") for body in body_of(text).inner for inner in body.with_inner()
    )
    parts = (entry.attribute, entry.init, *(each.factory or each.variable for each in entry.inject))
    return {*(name for body in bodies for name in body.reads), *(part.partition(".")[0] for part in parts if part)}


def _keys_of(entry: Entry) -> list[Key]:
    return [*keyed(entry.source or ""), *([(f"{entry.init}(){_RUNS_INIT}", 0)] if entry.init else [])]


def _flow_of(keys: Iterable[Key]) -> Flow:
    """The flow of stored statements. `f = tool(f)` is ignored, since it leaves the function as it was."""
    statements = (
        Statement.of("pass" if _MAKES_A_TOOL(text) and "(" + text.split()[0] in text.replace("\n    ", "") else text)
        for text, _ in keys
    )
    return Flow(statements, _by_text_alone)


def _by_text_alone(step: Step, changed: set[str]) -> tuple[set[str], set[str]]:
    """The `Guess` for stored statements. Each was kept for a reason, so it is taken to change something.

    That is the object of a bare method call; or, if it binds and changes nothing else, each variable that it reads.
    """
    receivers = (path for call in step.body.bare_calls if len(path := access_path(call.func)) > 1)
    named = {path[0] for path in receivers} | (set() if changed or step.body.binds else step.body.reads)
    changed |= {
        name
        for name in named
        if (version := step.inputs.get(name)) and not version.module and name not in _functions(step)
    }
    return changed | ({f"<{name}>" for name in GENERATORS} if may_draw(step) else set()), set()


def _functions(step: Step) -> set[str]:
    return {body.name for body in step.runs}


def older_names(entry: Entry, other: Entry) -> list[str]:
    """The globals that two tools both use, and make by different statements."""
    flows = [_flow_of(_keys_of(each)) for each in (entry, other)]

    def texts(flow: Flow, name: str) -> list[str]:
        version = flow.at(name)
        return [each.step.statement.text for each in version.chain()] if version and not version.module else []

    both = names_used(entry) & names_used(other)
    made_by = {name: [texts(flow, name) for flow in flows] for name in both}
    return sorted(name for name, (ours, theirs) in made_by.items() if ours and theirs and ours != theirs)


def is_same_module(one: str, other: str) -> bool:
    """Whether two sources have the same statements, each with the same inputs, in whatever order."""

    def meaning(source: str) -> tuple[list[object], list[object]]:
        keys = list(keyed(source))
        flow = _flow_of(keys)

        def origin(version: NameVersion | None) -> object:
            return version and keys[int(version.step.position)]

        inputs = [
            (key, sorted((name, repr(origin(v))) for name, v in step.inputs.items() if v))
            for key, step in zip(keys, flow.steps, strict=True)
        ]
        names = sorted({name for step in flow.steps for name in step.outputs})
        return sorted(inputs), [origin(flow.at(name)) for name in names]  # type: ignore[return-value]

    return bool(keyed(one)) and keyed(one).keys() == keyed(other).keys() and meaning(one) == meaning(other)


def disturbs_others(group: Sequence[Entry], entries: Sequence[Entry]) -> bool:
    """Whether loading a group changes a setting of a library that another tool uses and does not set so itself."""
    others = [entry for entry in entries if entry not in group and entry.source and not entry.runtime]
    for entry in group if others else ():
        for step in _flow_of(keyed(entry.source or "")).steps:
            libraries = {name[1:].removesuffix(" settings>") for name in step.outputs if name.endswith(" settings>")}
            users = [other.source or "" for other in others if step.statement.text not in (other.source or "")]
            for library in libraries - _SET_HARMLESSLY:
                is_imported = re.compile(rf"(?m)^\s*(import|from) {re.escape(library)}\b").search
                if is_library(library) and any(map(is_imported, users)):
                    return True
            if PROCESS in step.outputs and users:
                return True
    return False
