"""What to ask of the check's process for one tool, and what must not be asked because it would repeat an effect."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from notebook_tools.core.definition import READING
from notebook_tools.core.run_position import Moment
from notebook_tools.core.secrets import secrets_in
from notebook_tools.core.trials import KEPT
from notebook_tools.publishing.candidate import Candidate
from notebook_tools.publishing.check import launch
from notebook_tools.publishing.check.messages import Task
from notebook_tools.publishing.entries import code_of
from notebook_tools.publishing.fingerprint import FingerprintContext
from notebook_tools.publishing.sharing import group_of, keyed, names_used
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.code import body_of
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import END, Flow, Step
from notebook_tools.publishing.slicing.history import Statement
from notebook_tools.publishing.slicing.notebook import flow_of_source
from notebook_tools.publishing.tool_module import ToolModule
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import environment
from notebook_tools.store.source_text import is_definition, is_import


class RoundRequest:
    """Builds one round's `Task` for a candidate, from its current plan.

    Args:
        entries: The registry as it will be.
        has_network: Whether an earlier round has shown that its set-up reads from the network.

    Attributes:
        task: None if even loading the tool would repeat something that its author declared.
        skipped: What is not compared, each with the reason.
    """

    def __init__(self, candidate: Candidate, entries: Sequence[Entry], *, has_network: bool) -> None:
        self._candidate, self._entry, self._module = candidate, candidate.plan.entry, candidate.plan.module
        entry, steps = self._entry, list(self._module.steps.values()) if self._module else []
        set_up = self._effects_of_calling(entry.init, *(each.factory for each in entry.inject))
        self.call = self._effects_of_calling(f"{entry.attribute}.run" if entry.style == "subclass" else entry.attribute)
        """What a call of the tool does."""
        reads = {set_up.reads, *(self._module.slicer.effects(step).reads for step in steps if self._module)}
        self.has_network = has_network or any(map(self.needs_network, reads))
        self.skipped: list[str] = []
        self.task: Task | None = None
        if acts := self._acts_as_it_loads():
            self.skipped.append(f"anything: its own set-up calls {acts} as it loads, so it was not run")
            return
        self.task = task = Task(
            entry, FingerprintContext(str(candidate.root), os.getcwd()), may_connect="a database" in reads
        )
        if self._module is not None:
            self._ask_for_values(task, self._module)
            self._watch_shared_values(task, self._module, entries)
        if set_up.acts:
            self.skipped.append(f"its set-up, which calls {set_up.acts}, and so any answer")
            return
        task.runs_set_up = bool(entry.init or any(each.factory for each in entry.inject))
        self._ask_for_answers(task)

    def needs_network(self, read: str) -> bool:
        """Whether a kind of read, as `Effects.reads` names it, goes to a server."""
        is_local = any(word in (self._entry.source or "") for word in ("sqlite", "duckdb"))
        return read == "the network" or (read == "a database" and not is_local)

    def variables(self) -> dict[str, str]:
        """The live secrets, and the variables of hidden arguments, under the names that the entry records."""
        known, entry = environment(self._candidate.root), self._entry
        given = {each.env: known[each.env] for each in entry.inject if each.env and each.env in known}
        given |= {name: known[name] for name in entry.variables if secrets_in(name, known.get(name, ""))}
        hidden = [*self._candidate.plan.hidden, *(self._module.inner.hidden if self._module else ())]
        return given | {value.injection.env: value.text for value in hidden if value.injection.env and value.text}

    @cached_property
    def _flow(self) -> Flow:
        sliced = self._candidate.plan.sliced
        return sliced.slicer.flow if sliced else flow_of_source(code_of(self._entry, self._candidate.root) or "")

    def _effects(self, step: Step) -> Effects:
        sliced = self._candidate.plan.sliced
        return sliced.slicer.effects(step) if sliced else Effects(step, step.runs, {})

    def _effects_of_calling(self, *names: str | None) -> Effects:
        """The effects of calling these functions after all of the tool's statements."""
        text = ", ".join(f"{name}()" for name in names if name) or "pass"
        return self._effects(self._flow.aside(Statement.of(text), END))

    def _acts_as_it_loads(self) -> str:
        """The first call with an outside effect that loading the tool would make; else empty.

        The slicer keeps no such statement, so it can only be in an init function, or in code that is not sliced.
        """
        sliced = self._candidate.plan.sliced
        steps = sliced.steps.values() if sliced else self._flow.steps
        return next((acts for step in steps if (acts := self._effects(step).acts) not in ("", "publish()")), "")

    def _ask_for_values(self, task: Task, module: ToolModule) -> None:
        """Set which globals the task compares, and which statements it times."""
        slicer, origin = module.slicer, module.subject.origin
        imported = {name for name in slicer.values if (last := slicer.flow.at(name)) and last.module}
        names = [name for name in slicer.values if name in slicer.live]
        names = [name for name in names if not (name in imported and objects.is_code(slicer.live[name]))]
        if origin.target is None:  # its cell has not run here
            names = [name for name in names if not ((last := slicer.flow.at(name)) and slicer.is_own(last.step))]
        by_init = [name for name in names if slicer.is_set_by_init(name) and task.entry.init]
        once = self._candidate.tool.implementation.init
        task.after_set_up = by_init if once and once.done else []
        task.names = [name for name in names if name not in by_init or name in task.after_set_up]
        task.setting = replace(module.setting, published_code=None if module.setting.published_code is None else {})
        untimed = {*slicer.recomputed, *slicer.as_written, slicer.init_step}
        task.timed = {text for text, step in module.steps.items() if step not in untimed and not slicer.obstacle(step)}

    def _watch_shared_values(self, task: Task, module: ToolModule, entries: Sequence[Entry]) -> None:
        """Have the task watch other tools' values, which this tool's later statements might change unnoticed."""
        others = [each for each in group_of(task.entry, entries) if each.name != task.entry.name]
        theirs, own = {key for each in others for key in keyed(each.source or "")}, list(keyed(task.entry.source or ""))
        if common := [key for key in own if key in theirs and not is_import(key[0])]:
            later = [body_of(text) for text, _ in own[own.index(common[-1]) + 1 :] if not is_definition(text)]
            names = {name for body in later for name in body.reads}
            names &= {name for each in others for name in names_used(each)} if names else set()
            task.watched = (
                common[-1][0],
                sorted(name for name in names if objects.mutable_ids(module.slicer.live.get(name))),
            )

    def _ask_for_answers(self, task: Task) -> None:
        """Give the task the trials or examples to run, or record why there are none."""
        tool, changed = self._candidate.tool, self._last_change()
        trials = [trial for trial in tool.trials.latest if trial.moment > changed]
        examples = [] if trials else tool.examples[:KEPT]
        if tool.action is not None and tool.action not in READING:
            reason = f"a tool that is declared `{tool.action}` is never called"
        elif not (trials or examples):
            reason = "it has not been called" + (" since its values last changed" if tool.trials.count else "")
        elif self.call.acts:
            reason = f"it calls {self.call.acts}, so it was not called"
        elif tool.action is None and (self.has_network or not launch.is_enforced()):
            reason = "with no sandbox around its calls, only a tool that is declared `read` is called"
        elif examples and any(each.is_left_to_caller or each.caller for each in task.entry.inject):
            reason = "its examples lack the values that the caller supplies"
        else:
            task.trials, task.examples = trials, list(map(dict, examples))
            return
        self.skipped.append(f"its answers: {reason}")

    def _last_change(self) -> Moment:
        """When the tool's code or values last changed. A trial from before then cannot be compared."""
        if self._module is None:
            return Moment(-1, 0)
        slicer = self._module.slicer
        steps = [*self._module.steps.values(), *(last.step for name in slicer.values if (last := slicer.flow.at(name)))]
        return max((step.statement.moment for step in steps if step is not slicer.init_step), default=Moment(-1, 0))
