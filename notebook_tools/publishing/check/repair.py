"""What to do about each thing that the check finds: widen the slice, then save the value, then refuse."""

from __future__ import annotations

import re

from notebook_tools.publishing.candidate import Candidate
from notebook_tools.publishing.check.messages import SLOW, Execution, Observation, Stopped
from notebook_tools.publishing.check.sources import changed_source
from notebook_tools.publishing.refusals import PublishError, choose
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.choices import CHANCE, Obstacle
from notebook_tools.publishing.slicing.flow import Step, seeds
from notebook_tools.publishing.syntax import NAME
from notebook_tools.publishing.tool_module import ToolModule

_NAMED_IN_AN_ERROR = re.compile(rf"(?:['`\"]|with name )({NAME})").findall


class Repairs:
    """Changes a candidate's choices. Each public method returns True if it did, and the tool must be checked again.

    Attributes:
        has_network: Whether its set-up has turned out to read from the network.
    """

    def __init__(self, candidate: Candidate) -> None:
        self.has_network = False
        self._candidate, self._choices = candidate, candidate.choices
        self._tried: set[str] = set()
        self._failed: set[Step] = set()

    def _is_first_try(self, remedy: str) -> bool:
        """True the first time that it is called with this remedy."""
        is_new = remedy not in self._tried
        self._tried.add(remedy)
        return is_new

    def widen(self) -> bool:
        """Switch to a wide slice, unless that has been tried."""
        is_new = self._candidate.plan.module is not None and self._is_first_try("widen")
        self._choices.wide |= is_new
        return is_new

    def after_stop(self, stopped: Stopped) -> bool:
        """Rule out the statement at which the process ended, if it is this tool's."""
        module = self._candidate.plan.module
        step = module.steps.get(stopped.statement) if module else None
        slow = Obstacle("slow", f"computes for more than {SLOW:g} s")
        crash = Obstacle("fails", f"ends a fresh process with status {stopped.status}")
        return step is not None and self._rule_out(step, slow if stopped.status is None else crash)

    def supply(self, run: Execution, *, is_loading: bool = True) -> bool:
        """Give code that failed what it lacked: the network, a variable that its error names, or its folder."""
        module = self._candidate.plan.module
        if run.wants_network and not self.has_network:
            self.has_network = True
            return True
        if module is not None and not run.error.startswith("KeyError"):
            slicer = module.slicer
            have = {
                *slicer.values,
                *self._choices.also,
                *(name for step in module.steps.values() for name in step.outputs),
            }
            named = {name for name in _NAMED_IN_AN_ERROR(run.error) if name in slicer.live and slicer.flow.at(name)}
            if missing := named - have:
                self._choices.also |= missing
                return True
        if is_loading and run.is_file_missing and not run.forbidden and self._is_first_try("folder"):
            self._choices.in_folder = True
            return True
        return False

    def repair_statements(self, module: ToolModule, finding: Observation) -> bool:
        """Deal with the statements that failed, were forbidden, drew random numbers or were slow."""
        slicer, changed = module.slicer, False
        runs = {module.steps[text]: run for text, run in finding.statements.items() if text in module.steps}
        self._failed = set()
        for step, run in sorted(runs.items(), key=lambda item: item[0].position):
            follows_a_failure = any(version and version.step in self._failed for version in step.inputs.values())
            if run.error or run.forbidden or follows_a_failure:
                self._failed.add(step)
            if follows_a_failure or (finding.locked and "lock" in run.error):
                continue
            if self.supply(run) or self._drop_if_never_ran(module, step, run):
                return True
            if step is not slicer.init_step and step not in slicer.as_written:
                changed |= self._bar(module, step, run)
        if sum(run.computed for run in runs.values()) > 2 * SLOW:
            slowest = max(runs, key=lambda step: runs[step].computed)
            changed |= self._rule_out(slowest, Obstacle("slow", "is the slowest of several slow statements"))
        return changed

    def _drop_if_never_ran(self, module: ToolModule, step: Step, run: Execution) -> bool:
        """Drop a failing statement from the history if it may also have failed, unrecorded, in the notebook."""
        if not run.error or run.forbidden or step.statement.is_certain or not self._is_first_try(step.statement.label):
            return False
        module.slicer.notebook.forget_from(step.statement)
        return True

    def _bar(self, module: ToolModule, step: Step, run: Execution) -> bool:
        """Rule out a step that was forbidden, failed, or drew random numbers without a seed."""
        if run.forbidden:
            return self._rule_out(step, Obstacle("acts", f"would {run.forbidden} at each load"))
        if run.error:
            if run.is_file_missing:
                self._choices.in_folder = False  # loading in the notebook's folder did not help
            error = self._candidate.masked(run.error.partition("\n")[0])[:160]
            return self._rule_out(step, Obstacle("fails", f"fails in a fresh process ({error})"))
        is_seeded = any(seeds(each) for each in module.steps.values() if each.position <= step.position)
        if run.drew and not is_seeded and step not in module.slicer.recomputed:
            has_a_seed = any(seeds(each) for each in module.slicer.flow.steps if each.position < step.position)
            return (has_a_seed and self.widen()) or self._rule_out(step, CHANCE)
        return False

    def _rule_out(self, step: Step, obstacle: Obstacle) -> bool:
        is_new = step.statement.text not in self._choices.barred
        self._choices.barred.setdefault(step.statement.text, obstacle)
        return is_new

    def repair_values(self, module: ToolModule, finding: Observation, *, is_replayed: bool) -> bool:
        """Deal with the values that differ from the notebook's, or no longer share their objects.

        With `is_replayed`, all calls have been repeated, so even what they change can be compared.
        """
        slicer, choices = module.slicer, self._choices
        differing = {name for name, found in finding.values.items() if found.digest != module.fingerprint(name).digest}
        unchecked = {
            name: reason for name in sorted(differing) if (reason := self._excuse(module, name, finding, is_replayed))
        }
        self._candidate.unchecked = unchecked
        lost = objects.shared_pairs({name: slicer.live[name] for name in finding.values}) - finding.shared
        apart = {name for pair in lost if unchecked.keys().isdisjoint(pair) for name in pair}
        wrong = differing - unchecked.keys()
        forms = {name: slicer.values[name].form for name in wrong | apart}
        if literals := {name for name, form in forms.items() if form == "literal"} - choices.not_literal:
            choices.not_literal |= literals
            return True
        if not forms:
            return False
        if any(self._drop_stale_definition(module, name) for name in wrong) or (
            "statements" in forms.values() and self.widen()
        ):
            return True
        if choices.wide:  # the wide slice did not help
            choices.wide = False
            return True
        self._save_or_refuse(module, finding, sorted(wrong), sorted(apart - wrong), finding.values.keys() - differing)
        return True

    def _save_or_refuse(
        self, module: ToolModule, finding: Observation, wrong: list[str], apart: list[str], same: set[str]
    ) -> None:
        """Have values saved, or raise `PublishError` if the author must choose or saving cannot help.

        Args:
            wrong: The values that differ.
            apart: The values that are equal, but no longer share an object.
            same: All the values that are equal.
        """
        slicer, to_save = module.slicer, self._choices.to_save
        # A step behind a value that came out equal cannot be the cause.
        witnesses = [n for n in same if slicer.values[n].form == "statements" and not objects.is_handle(slicer.live[n])]
        unchanged = {step for name in witnesses for step in slicer.whole_trace(name)}
        if questions := {name: text for name in wrong if (text := self._question(module, name, finding, unchanged))}:
            raise PublishError(module.subject.name, questions)
        reasons = dict.fromkeys(wrong, "its statements give another value in a fresh process")
        reasons |= dict.fromkeys(apart, "it shares an object with another variable")
        new = {
            name: reason
            for name, reason in reasons.items()
            if name not in to_save and slicer.values[name].form != "saved" and not objects.is_code(slicer.live[name])
        }
        if not new:
            refusals = {name: self._refusal(module, name, finding) for name in wrong}
            refusals |= dict.fromkeys(apart, "shares an object with another variable, and would not once published.")
            raise PublishError(module.subject.name, refusals)
        to_save |= new

    def _excuse(self, module: ToolModule, name: str, finding: Observation, is_replayed: bool) -> str:
        """Why a value is allowed to differ; empty if it is not."""
        slicer, is_made = module.slicer, module.slicer.values[name].form == "statements"
        steps = set(slicer.trace(name).steps if is_made else ())
        if name in slicer.state | finding.changed_by_calls.keys() and name not in self._choices.freeze:
            after = finding.changed_by_calls.get(name)
            if not is_replayed or after in (None, module.fingerprint(name).digest):
                return "trial calls have changed it, and that is not published"
            self._choices.changed_by_calls.add(name)
        if steps & {version.step for each in self._choices.recompute if (version := slicer.flow.at(each))}:
            return "it is made again at each load, as you asked"
        if objects.is_generator(slicer.live[name]) and any(slicer.effects(step).chance for step in steps):
            return "it has no seed"
        if finding.locked and steps & self._failed:
            return "the kernel holds its database locked"
        if slicer.is_set_by_init(name) or slicer.init_step in steps & self._failed:
            return "your set-up makes it at each load"
        return ""

    def _drop_stale_definition(self, module: ToolModule, name: str) -> bool:
        """Drop the latest definition of `name` from the history if its cell may have failed before it, unrecorded.

        That is likely when the definition does not give the live function or class, and there is an earlier one.
        """
        slicer, version = module.slicer, module.slicer.flow.at(name)
        if version is None or version.step.statement.is_certain or not objects.is_code(slicer.live[name]):
            return False
        if slicer.flow.at(name, version.step.position) is None:
            return False
        slicer.notebook.forget_from(version.step.statement)
        return True

    def _question(self, module: ToolModule, name: str, finding: Observation, unchanged: set[Step]) -> str:
        """For a value whose source has changed, the message that asks for `freeze` or `recompute`; else empty."""
        slicer = module.slicer
        if slicer.values[name].form != "statements" or objects.is_code(slicer.live[name]):
            return ""
        trace = slicer.trace(name).steps
        opened = {module.steps[text]: run.files for text, run in finding.statements.items() if text in module.steps}
        for step in (step for step in trace if step not in unchanged):
            if source := changed_source(slicer, step, trace, opened.get(step, ())):
                found = f"which now gives something else: {_difference(module, name, finding)}"
                return f"comes from {source} ({step.statement.place}), {found}. {choose(name, slicer.label)}"
        return ""

    def _refusal(self, module: ToolModule, name: str, finding: Observation) -> str:
        slicer, difference = module.slicer, _difference(module, name, finding)
        if slicer.values[name].form == "saved":
            return f"is not the same once it has been saved and loaded: {difference}."
        if problem := self._choices.unsaveable.get(name):
            return f"is not the same in a fresh process ({difference}), and cannot be saved, because {problem}."
        version = slicer.flow.at(name)
        place = f", in {version.binding.step.statement.place}," if version else ""
        return f"is not what its statement{place} gives now, since something that it used has changed. Run it again."


def _difference(module: ToolModule, name: str, finding: Observation) -> str:
    here, there = module.fingerprint(name).summary, finding.values[name].summary
    return f"{here} in the notebook, and {there} in a fresh process" if here != there else f"{here}, with other content"
