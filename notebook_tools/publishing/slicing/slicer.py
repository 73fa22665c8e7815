"""Finding the globals that a tool needs, and giving each a form: a literal, its statements, or a saved value."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Literal

from notebook_tools.publishing.modules import MISSING, home_of
from notebook_tools.publishing.refusals import choose, make_it_yourself
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.flow import PROCESS, NameVersion, Step, library_of
from notebook_tools.publishing.slicing.literal import is_hard_coded, own_literal, written_out
from notebook_tools.publishing.slicing.tracing import Trace, Tracer
from notebook_tools.publishing.syntax import called_name, is_builtin


@dataclass
class NeededGlobal:
    """A global that the tool needs. `why` is the reason for saving it, and `text` the statement of a literal."""

    name: str
    form: Literal["statements", "literal", "saved"] = "statements"
    why: str = ""
    text: str = ""


class Slicer(Tracer):
    """Collects the values and statements for one tool.

    Attributes:
        label: The variable that holds the tool, for error messages.
        own_cell: The body of the tool's `%%tool` cell, whose statements stay as they are written.
        also_keep: Steps to keep, though no value needs them.
        state: The variables that calls of tools have changed.
        values: The globals that the tool needs, with their forms.
        refusals: For each value that can have no form, the reason.
        wanted: Every name that has been passed to `want`, or is needed by one that has.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.label = "tool"
        self.own_cell: str | None = None
        self.also_keep: list[Step] = []
        self.state: set[str] = set()
        self.values: dict[str, NeededGlobal] = {}
        self.refusals: dict[str, str] = {}
        self.wanted: set[str] = set()
        self._undecided: set[str] = set()
        self._called: set[str] = set()
        self._assigned: set[str] = set()
        self._run_by_a_call: set[str] = set()

    def want(self, name: str, *, as_function: bool = False) -> None:
        """Note that the tool needs a global's current value, and so every global that the code in that value reads.

        With `as_function`, a name that `%%tool` or `@tool` has made a tool is published as the plain function.
        """
        pending = [name]
        if not as_function:
            self._called.add(name)
        for name in pending:  # grows
            if name not in self.wanted:
                self.wanted.add(name)
                self._undecided.add(name)
                needs = list(self._needs_of(self.live.get(name)))
                self._called.update(needs)
                pending += needs

    def _needs_of(self, value: object) -> Iterator[str]:
        """The names of the author's code in a value, and the globals that this code reads."""
        for code in objects.code_in(value, self.notebook.home):
            if not objects.is_tool(code) and self.live.get(code.__name__, MISSING) is code:
                yield code.__name__
            if type(code) is FunctionType:
                read, assigned, mentioned = objects.globals_of(code)
                self._assigned |= assigned
                yield from read | self.notebook.lifted.intersection(code.__code__.co_freevars)
                yield from (name for name in mentioned if name in self.live and not objects.is_code(self.live[name]))

    def decide(self, call: Step) -> list[Step]:
        """Give each wanted value its form, and return the steps to keep. `call` stands for a call of the tool."""
        self._run_by_a_call = {"display", *(name for body in call.runs for name in body.reads)}
        for name in self.choices.also:
            self.want(name)
        while True:
            for name in sorted(
                self._undecided, key=self._order
            ):  # earliest first, so that later ones can build on them
                self._resolve(name)
            kept = [] if self._undecided else self._steps_to_keep(call)
            if not self._undecided and not self._save_related_values():
                return kept

    def _order(self, name: str) -> tuple[float, str]:
        return version.step.position if (version := self.flow.at(name)) else -1, name

    def _steps_to_keep(self, call: Step) -> list[Step]:
        """The steps that make the values, and the steps that change the settings of the libraries involved."""
        names = [name for name, value in self.values.items() if value.form == "statements"]
        starts = [*self.also_keep, *map(self._last_version, names)]
        self.flow.read(call, [PROCESS, *self.values], [])
        steps: list[Step] = []
        while True:
            modules = [version.module for step in steps for version in step.outputs.values() if version.module]
            self.flow.read(call, map(library_of, modules), [])
            settings = [version for name, version in call.inputs.items() if not name.isidentifier()]
            trace = self.walk([*starts, *settings], self._has_no_statements)
            for name in trace.stops:
                self.want(name)
            if len(trace.steps) == len(steps):
                return steps
            steps = trace.steps

    def _last_version(self, name: str) -> NameVersion | None:
        return self.as_used(self.flow.at(name), is_called=name in self._called)

    def _has_no_statements(self, name: str) -> bool:
        return name in self.choices.freeze or (name in self.values and self.values[name].form != "statements")

    def trace(self, name: str, stop: Callable[[str], bool] | None = None) -> Trace:
        """The steps that make a variable, back to the literals and saved values, or to names that `stop` accepts."""
        stop = stop or self._has_no_statements
        return self.walk([self._last_version(name)], lambda other: other != name and stop(other))

    def is_own(self, step: Step) -> bool:
        """Whether a step is in the tool's own `%%tool` cell."""
        return self.own_cell is not None and step.statement.tool_cell == self.own_cell

    def _resolve(self, name: str) -> None:
        """Choose the form of one wanted global, or record why it is refused."""
        if name not in self._undecided:
            return
        self._undecided.remove(name)
        self.values[name] = value = NeededGlobal(name)
        choices, held, version = self.choices, self.live.get(name, MISSING), self.flow.at(name)
        is_own = version is not None and self.is_own(version.step)
        is_deleted = held is MISSING and not (is_own or self.notebook.lifted or (version and version.module))
        is_code = objects.is_code(held) or held is MISSING
        if name in choices.freeze and not is_code and name not in choices.unsaveable:
            value.form, value.why = "saved", "you froze it"
        elif version is None or is_deleted:
            self._resolve_unseen(value, held)
        elif is_code or name in choices.unsaveable or name in choices.recompute or (is_own and self.tool is None):
            self._keep_statements(name)
        elif self.tool is None:
            value.text = "" if self.notebook.aliases.get(name) else written_out(name, held, self)
            value.form = "literal" if value.text else "saved"
        elif name in choices.to_save:
            self._mark_saved(value, choices.to_save[name])
        else:
            self._resolve_data(value, held)

    def _resolve_unseen(self, value: NeededGlobal, held: Any) -> None:
        """Choose the form of a name that no statement of the history gave its value."""
        name = value.name
        is_spare = held is MISSING and (is_builtin(name) or name not in self._run_by_a_call)
        if is_spare or name in self._assigned or name in ("__name__", "__file__"):
            del self.values[name]
        elif name == "get_ipython":
            self.refusals[name] = "stands for a magic or a shell line, which only IPython runs. Write it as Python."
        elif held is MISSING and name == "display":
            value.form, value.text = "literal", "display = print"
        elif held is MISSING:
            self.refusals[name] = "is not defined. Run the cell that defines it."
        elif text := _import_of(name, held, self.root):
            self.flow.insert(text, -1)
        elif objects.is_code(held):
            self.refusals[name] = "has no source in any cell that has run, nor in its file. Run its definition again."
        elif problem := self.choices.unsaveable.get(name):
            reason = f"was not made by any cell that has run, and cannot be saved, because {problem}."
            self.refusals[name] = f"{reason} {make_it_yourself(name)}"
        elif (text := written_out(name, held, self)) and (
            self.tool is None or is_hard_coded(held, self.notebook.trees())
        ):
            value.form, value.text = "literal", text
        else:
            value.form, value.why = "saved", "no cell shows where it came from"

    def _resolve_data(self, value: NeededGlobal, held: Any) -> None:
        """Choose the form of ordinary data: a literal if possible, else its statements, else a saved value."""
        name, steps = value.name, self.trace(value.name).steps
        obstacles = {step: found for step in steps if (found := self.obstacle(step))}
        if text := self._as_literal(name, is_needed=bool(obstacles)):
            value.form, value.text = "literal", text
        elif any(found.kind == "clock" for found in obstacles.values()):
            step = next(step for step, found in obstacles.items() if found.kind == "clock")
            self._refuse_clock(name, step)
        elif obstacles and (objects.is_generator(held) or self.is_set_by_init(name)):
            self._keep_statements(name)  # saved, it would draw the same numbers after each load
        elif obstacles:
            step = next(iter(obstacles))
            self._mark_saved(value, f"{step.statement.place} {obstacles[step].reason}")
        elif objects.library_name(held) == "polars" and _leaves_rows_unordered(steps):
            self._mark_saved(value, "polars gives its rows in another order each time; sort them to have it made again")

    def _as_literal(self, name: str, *, is_needed: bool) -> str:
        """The statement that gives a variable as a literal; empty if it should not or cannot be one.

        Unless a literal `is_needed`, a value from one statement or from the tool's own cell is left as it was written.
        """
        steps = self.whole_trace(name)
        is_as_written = not is_needed and (len(steps) < 2 or any(map(self.is_own, steps)))
        if is_as_written or self.notebook.aliases.get(name) or name in self.choices.not_literal:
            return ""
        text = own_literal(name, self, is_state=name in self.state)
        return "" if "path(" in text.lower() else text  # only its use shows what a path is relative to

    def _refuse_clock(self, name: str, step: Step) -> None:
        self.refusals[name] = f"comes from the clock, in {step.statement.place}. {choose(name, self.label)}"

    def _mark_saved(self, value: NeededGlobal, why: str) -> None:
        name, steps = value.name, self.whole_trace(value.name)
        value.form, value.why = "saved", why
        if name in self.state:
            self.refusals[name] = (
                f"cannot be made again, since {why}, and calls of a tool have changed it since. Run its cells again, "
                f'or keep it as it is now with {self.label}.publish(freeze=["{name}"]).'
            )
        for other in self.choices.recompute:
            if (version := self.flow.at(other)) and version.step in steps:
                reason = f"is made from `{other}`, which is recomputed, but {why}."
                self.refusals[name] = f"{reason} {choose(name, self.label)}"

    def _keep_statements(self, name: str) -> None:
        """Keep the statements of a value that is not to be saved, and choose forms for the variables that they read."""
        held, problem = self.live.get(name), self.choices.unsaveable.get(name)
        trace = self.trace(name, None if name in self.choices.recompute else self._can_stand_alone)
        for other in sorted(trace.stops, key=self._order):
            self.want(other)
            self._resolve(other)
        may_vary = objects.is_generator(held) or self.is_set_by_init(name)
        for step in trace.steps:
            found = self.obstacle(step)
            if found and found.kind == "clock":
                self._refuse_clock(name, step)
            elif found and found.kind != "slow" and not (found.kind == "chance" and may_vary):
                reason = f"cannot be made again, since {step.statement.place} {found.reason}"
                reason += f", and it cannot be saved, because {problem}." if problem else "."
                self.refusals[name] = reason if objects.is_code(held) else f"{reason} {make_it_yourself(name)}"
        if name in self.choices.freeze:
            self.refusals[name] = f"cannot be frozen, because {problem or 'it is code'}. Leave it out of `freeze`."

    def _can_stand_alone(self, name: str) -> bool:
        return name in self.live and not objects.is_tool(self.live[name])

    def _save_related_values(self) -> bool:
        """Save each value that comes from the same read as a saved value. Returns whether any was newly saved."""
        saved = [name for name, value in self.values.items() if value.form == "saved"] if self.tool else []
        sources = {source: name for name in saved for source in self.sources(self.whole_trace(name))}
        changed = False
        for name, value in list(self.values.items()) if sources else ():
            held = self.live.get(name)
            is_exempt = objects.is_code(held) or objects.is_handle(held) or name in self.choices.recompute
            if value.form != "statements" or name not in self.live or is_exempt:
                continue
            common = self.sources(self.trace(name).steps) & sources.keys()
            other = min((sources[each] for each in common), default="")
            if other and (problem := self.choices.unsaveable.get(name)):
                reason = f"comes from the same read as `{other}`, which is saved, but cannot be, because {problem}."
                self.refusals[name] = f"{reason} {choose(other, self.label)}"
            elif other:
                self._mark_saved(value, f"it stays in step with `{other}`")
                changed = True
        return changed


def _leaves_rows_unordered(steps: Iterable[Step]) -> bool:
    """Whether these steps leave a polars frame unordered: a `group_by` or `unique` with no `sort` after it."""
    is_unordered = False
    for step in steps:
        calls = [call for call in step.calls() if hasattr(call, "lineno")]
        for call in sorted(calls, key=lambda call: (call.end_lineno, call.end_col_offset)):
            if called_name(call) in ("sort", "group_by", "unique"):
                is_unordered = called_name(call) != "sort" and "maintain_order" not in ast.unparse(call)
    return is_unordered


def _import_of(name: str, held: object, root: Path) -> str:
    """The import statement that binds `name` to this value; empty if there is none."""
    if isinstance(held, ModuleType):
        statement, imported = f"import {held.__name__}", held.__name__
    elif objects.is_code(held) and (home := home_of(held, root)):
        module, imported = home
        statement = f"from {module} import {imported}"
    else:
        return ""
    return statement if imported == name else f"{statement} as {name}"
