"""Walking back from what a tool uses to the statements that made it, and giving each value a form."""

from __future__ import annotations

import ast
import os
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

from notebook_tools.core.secrets import secrets_in
from notebook_tools.publishing.databases import is_in_memory
from notebook_tools.publishing.modules import MISSING, home_of
from notebook_tools.publishing.plain import NotPlain, assignment, imports_for
from notebook_tools.publishing.refusals import choose, make_it_yourself
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.credentials import typed_credentials
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import GENERATORS, PROCESS, Flow, Step, Version, library_of
from notebook_tools.publishing.slicing.literal import is_typed, made_again
from notebook_tools.publishing.slicing.notebook import Notebook, effects_in_modules, is_history
from notebook_tools.publishing.slicing.paths import Paths
from notebook_tools.publishing.syntax import called_name, is_builtin

Form = Literal["statements", "literal", "saved"]


class Obstacle(NamedTuple):
    """Why a statement cannot be run again at each load. `reason` goes on from "it"."""

    kind: Literal["acts", "clock", "chance", "slow", "fails"]
    reason: str


@dataclass
class Choices:
    """What the author has asked for, and what the check has found so far.

    Attributes:
        to_save: Variables whose statements will not do, with the reason.
        unsaveable: Variables that cannot be saved, with the reason.
        barred: Statements that the check has ruled out, by their text.
        spelled_out: Variables that must not become literals.
        also: More variables that the tool turned out to need.
        wide: Take in every statement that may have changed a value.
    """

    freeze: set[str] = field(default_factory=set)
    recompute: set[str] = field(default_factory=set)
    to_save: dict[str, str] = field(default_factory=dict)
    unsaveable: dict[str, str] = field(default_factory=dict)
    barred: dict[str, Obstacle] = field(default_factory=dict)
    spelled_out: set[str] = field(default_factory=set)
    also: set[str] = field(default_factory=set)
    wide: bool = False


@dataclass
class Trace:
    """The steps behind a version, in order, and the variables at which the walk stopped."""

    steps: list[Step]
    stops: set[str]


@dataclass
class Value:
    """A global that the tool needs. `text` is the statement of a literal."""

    name: str
    form: Form = "statements"
    why: str = ""
    text: str = ""


class Slicer:
    """Collects the values and statements for one tool.

    Args:
        own_cell: The body of the tool's `%%tool` cell, whose statements stay as they are written.
        is_stored: False if the result goes straight to a worker. Values then go as they are, and nothing is checked.

    Attributes:
        tool: The tool, and `label` the variable that holds it.
        state: The variables that calls of tools have changed.
        starts: Versions that are needed, though no value is compared.
        make_tool: Gives the version that makes a function a tool again, for code that calls it as one.
    """

    def __init__(
        self, notebook: Notebook, flow: Flow, choices: Choices, root: Path, *, own_cell: str | None, is_stored: bool
    ) -> None:
        self.notebook, self.flow, self.choices, self.root = notebook, flow, choices, root
        self.own_cell, self.is_stored = own_cell, is_stored
        self.tool: object = None
        self.label = "tool"
        self.live = ChainMap({}, notebook.live)  # type: ignore[arg-type, var-annotated]
        self.paths = Paths(root, self.live)
        self.values: dict[str, Value] = {}
        self.refusals: dict[str, str] = {}
        self.state: set[str] = set()
        self.starts: list[Version] = []
        self.declared: Step | None = None
        """The step that runs the tool's `initFunction`."""
        self.as_written: set[Step] = set()
        """The statements of a cell that only the tool's runtime can run, which are kept whatever they do."""
        self.make_tool: Callable[[Any, Step], Version | None] = lambda tool, definition: None
        self._called: set[str] = set()
        self._definitions: dict[str, Step | None] = {}
        self.recomputed: set[Step] = set()
        """The steps behind the variables that the author wants made again."""
        self._wanted: dict[str, None] = {}
        self._assigned: set[str] = set()
        self._effects: dict[Step, Effects] = {}

    @property
    def has_wishes(self) -> bool:
        """Whether anything is wanted."""
        return bool(self._wanted)

    def want(self, name: str, *, as_function: bool = False) -> None:
        """Note that the tool needs a global as it is now, and so all the globals that the code in it reads.

        With `as_function`, a name that `%%tool` or `@tool` has made a tool need only be its function.
        """
        pending = [name]
        self._called.update([] if as_function else [name])
        for name in pending:  # grows
            if name not in self._wanted:
                self._wanted[name] = None
                needs = list(self.needs_of(self.live.get(name)))
                self._called.update(needs)
                pending += needs

    def step_that_defined(self, function: Any) -> Step | None:
        """The `def` of a function, though decorators may have wrapped it."""
        for code in objects.code_in(function, self.notebook.home):
            if type(code) is FunctionType and (statement := self.notebook.definition_of(code)):
                step = next(step for step in self.flow.steps if step.statement is statement)
                if function.__name__ in step.outputs:
                    return step
        return None

    def needs_of(self, value: object) -> Iterator[str]:
        """The globals that the author's code in a value reads, and the names of that code."""
        for code in objects.code_in(value, self.notebook.home):
            if objects.is_tool(code):
                continue
            if objects.function_of(self.live.get(code.__name__)) is code and not objects.is_tool(
                self.live[code.__name__]
            ):
                yield code.__name__
            if type(code) is FunctionType:
                read, assigned, mentioned = objects.globals_of(code)
                read |= self.notebook.lifted.intersection(code.__code__.co_freevars)
                self._assigned |= assigned
                yield from sorted(read | {name for name in mentioned if name in self.live and not objects.is_code(self.live[name])})

    def define(self, name: str, text: str, position: float, value: object) -> str:
        """Add a statement that binds a live value to a new name, which is `name` unless that is taken."""
        while name in self.live or self.flow.at(name) or is_builtin(name):
            name += "_"
        self.live[name] = value
        if text:
            self.flow.insert(f"{name} = {text}", position)
        return name

    def decide(self, call: Step) -> list[Step]:
        """Give each wanted value its form, and return the steps to keep. `call` stands for a call of the tool."""
        self.recomputed = {step for name in self.choices.recompute for step in self.whole_trace(name)}
        for name in self.choices.also:
            self.want(name)
        while True:
            while undecided := sorted(self._wanted.keys() - self.values.keys(), key=self._order):
                for name in undecided:
                    self._resolve(name)
            kept = self._kept(call)
            if not self._keep_in_step() and self._wanted.keys() <= self.values.keys():
                self.values = {name: value for name, value in self.values.items() if value.why != _NOT_NEEDED}
                return kept

    def _order(self, name: str) -> tuple[float, str]:
        return version.step.position if (version := self.flow.at(name)) else -1, name

    def _kept(self, call: Step) -> list[Step]:
        names = [name for name, value in self.values.items() if value.form == "statements" and value.why != _NOT_NEEDED]
        starts, steps = [*self.starts, *(version for name in names if (version := self.final(name)))], []
        self.flow.read(call, [PROCESS, *(name for name in self.values if name.isidentifier())], [])
        while True:
            modules = (version.module for step in steps for version in step.outputs.values() if version.module)
            self.flow.read(call, list(map(library_of, modules)), [])
            settings = [version for name, version in call.inputs.items() if version and not name.isidentifier()]
            trace = self.trace([*starts, *settings])
            for name in trace.stops:
                self.want(name)
            if len(trace.steps) == len(steps):
                return steps
            steps = trace.steps

    def final(self, name: str) -> Version | None:
        """The version of a name that the tool sees."""
        return self._as_used(self.flow.at(name), is_called=name in self._called)

    def _as_used(self, version: Version | None, *, is_called: bool = True) -> Version | None:
        """For the name of a function that was made a tool: its `def`, or if code calls it, the step that makes the tool."""
        if version is None or not objects.is_tool(held := self.live.get(version.name)):
            return version
        function = objects.function_of(held)
        is_own_name = function is not held and getattr(function, "__name__", "") == version.name
        if version.name not in self._definitions:
            self._definitions[version.name] = self.step_that_defined(function) if is_own_name else None
        step = self._definitions[version.name]
        if step is None or version.step.position < step.position:
            return version
        return self.make_tool(held, step) if is_called else step.outputs[version.name]

    def trace(
        self, starts: Iterable[Version | None], *, of: str = "", stop: Callable[[str], bool] | None = None
    ) -> Trace:
        """Walk back from versions. It stops at the last version of a variable that has a literal or a saved value."""
        stop = stop or (
            lambda name: name in self.choices.freeze or self.values.get(name, Value(name)).form != "statements"
        )
        steps, stops, seen, pending = set[Step](), set[str](), set[Version](), list(starts)
        while pending:
            version = pending.pop()
            if version is None or version in seen:
                continue
            seen.add(version)
            if version.name not in (of, "") and version is self.flow.at(version.name) and stop(version.name):
                stops.add(version.name)
                continue
            pending.append(version.earlier)
            if version.step not in steps and not self._is_passed_over(version):
                steps.add(version.step)
                for name, given in version.step.inputs.items():
                    pending.append(given if name in version.step.outputs else self._as_used(given))
                    if given is None and name in self.live and name.isidentifier() and not self.flow.at(name):
                        stops.add(name)
        return Trace(sorted(steps, key=lambda step: step.position), stops)

    def whole_trace(self, name: str) -> list[Step]:
        """All the steps behind a variable, whatever forms were chosen."""
        return self.trace([self.final(name)], stop=lambda name: False).steps

    def _is_passed_over(self, version: Version) -> bool:
        """Whether a change is left out, though the versions before it are kept."""
        name, step = version.name, version.step
        value = self.live.get(name)
        if not name:
            return self.obstacle(step) is not None
        if name[0] == "$" and secrets_in(name[1:], os.environ.get(name[1:], "")):
            return True  # whoever runs the tool sets it
        if name.strip("<>") in GENERATORS and name[0] == "<":
            return self._is_unseeded(version) or self.obstacle(step) is not None
        if objects.is_tool(value) and version.earlier and step is not self.declared:
            return value is self.tool or objects.function_of(value) is not value  # its entry has its options
        obstacle = self.obstacle(step)
        is_outside = objects.is_handle(value) and not getattr(value, "cookies", None) and not is_in_memory(value)
        is_optional = version.is_guess or not name.isidentifier() or (version.earlier is not None and is_outside)
        return obstacle is not None and is_optional and obstacle.kind != "chance"

    def _is_unseeded(self, version: Version) -> bool:
        return not any(called_name(call).endswith("seed") for call in version.binding.step.calls())

    def effects(self, step: Step) -> Effects:
        """What a step does besides computing, also in the functions of the project's modules that it calls."""
        if step not in self._effects:
            versions = [*step.inputs.items(), *step.outputs.items()]
            current = (name for name, version in versions if _binding(version) is _binding(self.flow.at(name)))
            live = {name: self.live[name] for name in current if name in self.live}
            self._effects[step] = Effects(step, step.runs, live, list(effects_in_modules(step, live)))
        return self._effects[step]

    def obstacle(self, step: Step) -> Obstacle | None:
        """Why a step cannot be kept, if it cannot."""
        effects = self.effects(step)
        if step is self.declared or step in self.as_written:
            return None
        if effects.acts:
            return Obstacle("acts", f"calls {effects.acts}, which must not be repeated")
        if any(is_history(name) and given is None for name, given in step.inputs.items() if name in step.body.reads):
            return Obstacle("acts", "uses the output of an earlier cell")
        found = self.choices.barred.get(step.statement.text)
        if not self.is_stored or step in self.recomputed:
            return found if found and found.kind in ("acts", "fails") else None
        if effects.clock:
            return Obstacle("clock", "reads the clock")
        return found or (Obstacle("chance", "depends on chance") if effects.chance else None)

    def _resolve(self, name: str) -> None:
        if name in self.values:
            return
        self.values[name] = value = Value(name)
        held, version = self.live.get(name, MISSING), self.flow.at(name)
        if (version is None and name not in self.choices.freeze) or (
            held is MISSING and version and not (version.module or self._is_own(version) or self.notebook.lifted)
        ):
            self._resolve_unseen(value, held)
        elif objects.is_code(held) or held is MISSING or name in self.choices.unsaveable:
            self._resolve_unsaveable(value)
        elif name in self.choices.freeze:
            value.form, value.why = "saved", "you froze it"
        elif name in self.choices.recompute or (version and not self.is_stored and self._is_own(version)):
            self._resolve_unsaveable(value)
        elif not self.is_stored:
            value.text = self._written(name, held) if not self.notebook.aliases.get(name) else ""
            value.form = "literal" if value.text else "saved"
        elif name in self.choices.to_save:
            self._save(value, self.choices.to_save[name])
        else:
            self._resolve_data(value, held)

    def is_own(self, name: str) -> bool:
        """Whether the tool's own cell is the last to set a variable."""
        return (version := self.flow.at(name)) is not None and self._is_own(version)

    def _is_own(self, version: Version) -> bool:
        return self.own_cell is not None and version.step.statement.tool_cell == self.own_cell

    def _resolve_unseen(self, value: Value, held: Any) -> None:
        """A name that no statement of the history gave its value."""
        name = value.name
        if name in self._assigned or (is_builtin(name) and held is MISSING) or name in ("__name__", "__file__"):
            value.why = _NOT_NEEDED
        elif name == "get_ipython":
            self.refusals[name] = "stands for a magic or a shell line, which only IPython runs. Write it as Python."
        elif held is MISSING and name == "display":
            value.form, value.text = "literal", "display = print"
        elif held is MISSING:
            self.refusals[name] = "is not defined. Run the cell that defines it."
        elif text := _import_of(name, held, self.root):
            self.flow.insert(text, -1)
        elif objects.is_code(held) or name in self.choices.unsaveable:
            problem = self.choices.unsaveable.get(name, "it has no source")
            self.refusals[name] = f"was not made by any cell that has run, and {problem}. Define it in a cell."
        elif (text := self._written(name, held)) and (not self.is_stored or self.is_typed(held)):
            value.form, value.text = "literal", text
        else:
            value.form, value.why = "saved", "no cell shows where it came from"

    def _resolve_data(self, value: Value, held: Any) -> None:
        name, trace = value.name, self.trace([self.final(value.name)], of=value.name)
        obstacles = [(step, found) for step in trace.steps if (found := self.obstacle(step))]
        steps = self.whole_trace(name)
        is_as_written = len(steps) < 2 or any(step.statement.tool_cell == self.own_cell is not None for step in steps)
        may_be_literal = not (self.notebook.aliases.get(name) or name in self.choices.spelled_out)
        if may_be_literal and (obstacles or not is_as_written) and (text := self.literal(name)) and "path(" not in text.lower():
            value.form, value.text = "literal", text
        elif clock := next((step for step, found in obstacles if found.kind == "clock"), None):
            self.refusals[name] = f"comes from the clock, in {line_of(clock)}. {choose(name, self.label)}"
        elif obstacles and not (objects.is_generator(held) or self.is_declared(name)):
            self._save(value, f"{line_of(obstacles[0][0])} {obstacles[0][1].reason}")
        elif obstacles:
            self._resolve_unsaveable(value)
        elif objects.library_name(held) == "polars" and _leaves_rows_unordered(trace.steps):
            self._save(value, "polars gives its rows in another order each time; sort them to have it made again")

    def _save(self, value: Value, why: str) -> None:
        if value.name in self.state:
            self.refusals[value.name] = (
                f"cannot be made again, since {why}, and calls of a tool have changed it since. Run its cells again, "
                f'or keep it as it is now with {self.label}.publish(freeze=["{value.name}"]).'
            )
        steps = self.whole_trace(value.name)
        for other in (name for name in self.choices.recompute if (v := self.flow.at(name)) and v.step in steps):
            self.refusals[value.name] = (
                f"is made from `{other}`, which is recomputed, but {why}. {choose(value.name, self.label)}"
            )
        value.form, value.why = "saved", why

    def _resolve_unsaveable(self, value: Value) -> None:
        """Keep its own statements, and find forms for the variables that those read."""
        name, held = value.name, self.live.get(value.name)
        stop = None if name in self.choices.recompute else self._has_value
        trace = self.trace([self.final(name)], of=name, stop=stop)
        for other in sorted(trace.stops, key=self._order):
            self.want(other)
            self._resolve(other)
        problem = self.choices.unsaveable.get(name)
        for step, found in ((step, found) for step in trace.steps if (found := self.obstacle(step))):
            if found.kind == "clock":
                self.refusals[name] = f"comes from the clock, in {line_of(step)}. {choose(name, self.label)}"
            elif found.kind != "slow" and not (
                found.kind == "chance" and (objects.is_generator(held) or self.is_declared(name))
            ):
                reason = f"cannot be made again, since {line_of(step)} {found.reason}"
                reason += f", and it cannot be saved, because {problem}" if problem else ""
                self.refusals[name] = reason + ("." if objects.is_code(held) else f". {make_it_yourself(name)}")
        if name in self.choices.freeze:
            self.refusals[name] = f"cannot be frozen, because {problem or 'it is code'}. Leave it out of `freeze`."

    def _has_value(self, name: str) -> bool:
        return name in self.live and name.isidentifier() and not objects.is_tool(self.live[name])

    def is_declared(self, name: str) -> bool:
        """Whether the tool's `initFunction` is the last to set a variable."""
        version = self.flow.at(name)
        return version is not None and version.step is self.declared

    def literal(self, name: str) -> str:
        """The statement that gives a variable as a literal, if the author's own code alone makes it; else empty."""
        held = self.live[name]
        text = self._written(name, held)
        if not text or not self.is_stored:
            return text
        trace = self.trace([self.final(name)], stop=lambda name: False)
        made = MISSING if trace.stops or self.declared in trace.steps else made_again(name, trace.steps)
        again = "" if made is MISSING else self._written(name, made)
        is_slice_wrong = again and again != text and name not in self.state
        return (text if _is_written_out(held, self.notebook) else "") if is_slice_wrong else again

    def _written(self, name: str, held: object) -> str:
        with suppress(NotPlain):
            text = assignment(name, held, self.root)
            constructors = {node.id for node in ast.walk(ast.parse(text).body[0].value) if isinstance(node, ast.Name)}  # type: ignore[attr-defined]
            homes = {line.split()[-1]: line.split()[1] for line in imports_for(text.partition(" = ")[2])}
            meant = {each: getattr(sys.modules.get(homes.get(each, "builtins")), each, None) for each in constructors}
            if all(self.live.get(each, kind) is kind for each, kind in meant.items()):
                return text
        return ""

    def is_from_credential(self, name: str) -> bool:
        """Whether a credential is typed into the statements behind a variable."""
        return any(typed_credentials(step.statement.text, self.live) for step in self.whole_trace(name))

    def is_typed(self, held: object) -> bool:
        """Whether all of a plain value stands in the history, or in the code that has called us."""
        return is_typed(held, self.notebook.trees())

    def _keep_in_step(self) -> bool:
        """Save what comes from the same read as a saved value. Says whether that changed anything."""
        saved = [name for name, value in self.values.items() if value.form == "saved"] if self.is_stored else []
        sources = {source: name for name in saved for source in self.sources(self.whole_trace(name))}
        changed = False
        for name, value in list(self.values.items()) if sources else ():
            held = self.live.get(name)
            is_kept = objects.is_code(held) or objects.is_handle(held) or name in self.choices.recompute
            if value.form != "statements" or name not in self.live or is_kept:
                continue
            if common := self.sources(self.trace([self.final(name)], of=name).steps) & sources.keys():
                other, problem = min(sources[each] for each in common), self.choices.unsaveable.get(name)
                if problem:
                    reason = f"comes from the same read as `{other}`, which is saved, but cannot be, because {problem}."
                    self.refusals[name] = f"{reason} {choose(other, self.label)}"
                else:
                    self._save(value, f"it stays in step with `{other}`")
                    changed = True
        return changed

    def sources(self, steps: Iterable[Step]) -> set[Step | Path]:
        """The steps among these that read from outside, and the files that they name."""
        reads = [step for step in steps if self.effects(step).reads]
        return {*reads, *self.paths.files_in(call for step in reads for call in step.calls())}


_NOT_NEEDED = "not needed"


def _binding(version: Version | None) -> Version | None:
    return version and version.binding


def _leaves_rows_unordered(steps: Iterable[Step]) -> bool:
    calls = sorted(
        (step.position, call.end_lineno, call.end_col_offset, called_name(call), ast.unparse(call))
        for step in steps
        for call in step.calls()
        if hasattr(call, "lineno")
    )
    ordering = [
        name
        for *_, name, text in calls
        if name == "sort" or (name in ("group_by", "unique") and "maintain_order" not in text)
    ]
    return ordering[-1:] not in ([], ["sort"])


def line_of(step: Step) -> str:
    """Where the author finds a step."""
    return step.statement.place


def _is_written_out(held: object, notebook: Notebook) -> bool:
    """As `Slicer.is_typed`, where a lone number must stand in the code too."""
    return is_typed([held], notebook.trees())


def _import_of(name: str, held: object, root: Path) -> str:
    if isinstance(held, ModuleType):
        return f"import {held.__name__}" + f" as {name}" * (held.__name__ != name)
    home = home_of(held, root) if objects.is_code(held) else None
    return "" if home is None else f"from {home[0]} import {home[1]}" + f" as {name}" * (home[1] != name)
