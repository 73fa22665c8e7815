"""One tool on its way through the check: what to ask of the process, and what to do about each difference."""

from __future__ import annotations

import ast
import os
import re
import sys
import time
from pathlib import Path

from notebook_tools.core.moments import running_shell
from notebook_tools.core.secrets import mask, secrets_in
from notebook_tools.publishing.check.messages import SLOW, Finding, Run, Stopped
from notebook_tools.publishing.module import Module
from notebook_tools.publishing.refusals import PublishError, choose
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.flow import GENERATORS, Step, may_draw
from notebook_tools.publishing.slicing.slicer import Choices, Obstacle, line_of
from notebook_tools.publishing.syntax import NAME, called_name

_IMPORTED = time.time()


class Repairs:
    """Changes a tool's choices, a step at a time: a wider slice, then a saved value, then a refusal.

    Attributes:
        needs_folder: Whether its code is to load in the notebook's folder.
        unchecked: The values that were not compared, with the reason.
    """

    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.needs_folder = self.needs_network = False
        self.unchecked: dict[str, str] = {}
        self._tried: set[str] = set()

    def once(self, remedy: str) -> bool:
        """Whether a remedy has yet to be tried. From now on it has been."""
        is_new = remedy not in self._tried
        self._tried.add(remedy)
        return is_new

    def widen(self) -> bool:
        """Take in more statements, unless that has been tried."""
        is_new = self.once("widen")
        self.choices.wide |= is_new
        return is_new

    def after_stop(self, module: Module, stopped: Stopped) -> bool:
        """Rule out the statement at which the process ended. Says whether it is this tool's."""
        step = module.steps.get(stopped.statement)
        if step is not None:
            slow = Obstacle("slow", f"computes for more than {SLOW:g} s")
            crash = Obstacle("fails", f"ends a fresh process with status {stopped.status}")
            self.choices.barred[step.statement.text] = slow if stopped.status is None else crash
        return step is not None

    def of_run(self, module: Module | None, run: Run) -> bool:
        """Give code that failed what it lacked, if that is the network, its folder, or a variable that it names."""
        if run.wants_network and not self.needs_network:
            self.needs_network = True
            return True
        if module is not None and run.error:
            slicer = module.slicer
            named = (name for name in re.findall(rf"(?:['`\"]|with name )({NAME})", run.error) if name in slicer.live)
            kept = {name for step in module.steps.values() for name in step.outputs} | slicer.values.keys()
            missing = {name for name in named if name not in kept and slicer.flow.at(name)} - self.choices.also
            if missing and not run.error.startswith("KeyError"):
                self.choices.also |= missing
                return True
        return False

    def of_statements(self, module: Module, finding: Finding, secrets: list[str]) -> bool:
        """Deal with the statements that did not simply run. Says whether the tool must be checked again."""
        runs = {module.steps[text]: run for text, run in finding.statements.items() if text in module.steps}
        failed = set[Step]()
        changed = False
        for step, run in sorted(runs.items(), key=lambda item: item[0].position):
            follows_a_failure = any(version and version.step in failed for version in step.inputs.values())
            failed.update([step] if run.error or run.forbidden or follows_a_failure else [])
            is_declared = step is module.slicer.declared or step in module.slicer.as_written
            if follows_a_failure or (run.error and finding.locked and "lock" in run.error):
                continue
            if self.of_run(module, run):
                return True
            if is_declared:
                continue
            if run.is_file_missing and not run.forbidden and self.once("folder"):
                self.needs_folder = True
                return True
            if (
                run.error
                and not step.statement.is_certain
                and self.once(f"forget {step.statement.label}")
                and not run.forbidden
            ):
                module.slicer.notebook.forget_from(step.statement)
                return True
            changed |= self._bar(module, step, run, secrets)
        if sum(run.computed for run in runs.values()) > 2 * SLOW:
            slowest = max(runs, key=lambda step: runs[step].computed)
            changed |= self._rule_out(
                slowest, Obstacle("slow", f"computes for {runs[slowest].computed:.1f} s, among other slow ones")
            )
        self._failed = failed
        return changed

    def _bar(self, module: Module, step: Step, run: Run, secrets: list[str]) -> bool:
        if run.forbidden:
            return self._rule_out(step, Obstacle("acts", f"would {run.forbidden} at each load"))
        if run.error:
            self.needs_folder &= not run.is_file_missing
            error = mask(run.error.partition("\n")[0], [*secrets, *secrets_in("", run.error)])[:160]
            return self._rule_out(
                step, Obstacle("fails", f"fails in a fresh process ({error.replace(str(module.root) + os.sep, '')})")
            )
        if run.drew and step not in module.slicer.recomputed and not self._is_seeded(module, step):
            is_seeded_earlier = any(_seeds(each) for each in module.slicer.flow.steps if each.position < step.position)
            return (is_seeded_earlier and self.widen()) or self._rule_out(step, Obstacle("chance", "depends on chance"))
        return False

    def _is_seeded(self, module: Module, step: Step) -> bool:
        return any(_seeds(each) for each in module.steps.values() if each.position <= step.position)

    def _rule_out(self, step: Step, obstacle: Obstacle) -> bool:
        is_new = step.statement.text not in self.choices.barred
        self.choices.barred.setdefault(step.statement.text, obstacle)
        return is_new

    def of_values(self, module: Module, finding: Finding, live_pairs: set[tuple[str, str]]) -> bool:
        """Deal with the values that differ from the notebook's. Says whether the tool must be checked again."""
        self.unchecked = {}
        differing = [name for name, found in finding.values.items() if found.digest != module.fingerprint(name).digest]
        for name in differing:
            if reason := self._excuse(module, name, finding):
                self.unchecked[name] = reason
        wrong = [name for name in differing if name not in self.unchecked]
        apart = {name for pair in live_pairs - finding.shared if not self.unchecked.keys() & pair for name in pair}
        if (
            literals := {name for name in (*wrong, *apart) if module.slicer.values[name].form == "literal"}
            - self.choices.spelled_out
        ):
            self.choices.spelled_out |= literals
            return True
        if not wrong and not apart:
            return False
        if any(self._never_ran(module, name) for name in wrong):
            return True
        if any(module.slicer.values[name].form == "statements" for name in (*wrong, *apart)) and self.widen():
            return True
        if self.choices.wide:  # it did not help
            self.choices.wide = False
            return True
        matched = {
            step
            for name in finding.values.keys() - set(differing)
            for step in module.slicer.whole_trace(name)
            if module.slicer.values[name].form == "statements" and not objects.is_handle(module.slicer.live[name])
        }
        before = dict(self.choices.to_save)
        refusals = {name: reason for name in wrong if (reason := self._save_or_refuse(module, name, finding, matched))}
        for name in apart - set(wrong):
            self.choices.to_save.setdefault(name, "it shares an object with another variable")
            refusals[name] = (
                "" if name not in before else "shares an object with another variable, and would not once published."
            )
        is_asked = {name: reason for name, reason in refusals.items() if "Say which" in reason}
        if is_asked or self.choices.to_save == before:
            raise PublishError(module.name, is_asked or {name: reason for name, reason in refusals.items() if reason})
        return True

    def _excuse(self, module: Module, name: str, finding: Finding) -> str:
        slicer = module.slicer
        steps = set(
            slicer.trace([slicer.final(name)], of=name).steps if slicer.values[name].form == "statements" else ()
        )
        if name in slicer.state | finding.changed_by_calls and name not in self.choices.freeze:
            slicer.state.add(name)
            return "trial calls have changed it, and that is not published"
        if steps & {version.step for each in self.choices.recompute if (version := slicer.flow.at(each))}:
            return "it is made again at each load, as you asked"
        if objects.is_generator(slicer.live[name]) and any(slicer.effects(step).chance for step in steps):
            return "it has no seed"
        if finding.locked and steps & self._failed:
            return "the kernel holds its database locked"
        is_set_up = slicer.is_declared(name) or (slicer.declared in steps & self._failed)
        return "your set-up makes it at each load" if is_set_up else ""

    def _never_ran(self, module: Module, name: str) -> bool:
        """Without a record of failures, a definition that is not the live one shows that its cell stopped before it."""
        version = module.slicer.flow.at(name)
        statement = version.step.statement if version else None
        if statement is None or statement.is_certain or not objects.is_code(module.slicer.live[name]):
            return False
        if version and module.slicer.flow.at(name, version.step.position) is None:
            return False
        module.slicer.notebook.forget_from(statement)
        return True

    def _save_or_refuse(self, module: Module, name: str, finding: Finding, matched: set[Step]) -> str:
        """Have a value that differs saved. Gives the reason to refuse it, if that is no way or has been tried."""
        slicer = module.slicer
        here, there = module.fingerprint(name).summary, finding.values[name].summary
        shown = f"{here} here, and {there} there" if here != there else f"{here}, with other content"
        if slicer.values[name].form == "saved":
            return f"is not the same once it has been saved and loaded: {shown}."
        steps = slicer.trace([slicer.final(name)], of=name).steps
        if objects.is_code(slicer.live[name]):
            place = f", in {line_of(steps[-1])}," if steps else ""
            return f"is not what its statement{place} gives now: something that it was defined with has changed since. Run its cell again."
        for step in (step for step in steps if step not in matched):
            if source := _changed_source(module, step, steps, finding):
                return f"comes from {source}, which now gives something else: {shown} ({line_of(step)}). {choose(name, slicer.label)}"
        self.choices.to_save.setdefault(name, "its statements give another value in a fresh process")
        problem = self.choices.unsaveable.get(name)
        return (
            f"is not the same in a fresh process ({shown}), and cannot be saved, because {problem}." if problem else ""
        )


def _seeds(step: Step) -> bool:
    return any(
        called_name(call).endswith("seed") and step.qualified(call.func).startswith(GENERATORS) for call in step.calls()
    )


def _changed_source(module: Module, step: Step, trace: list[Step], finding: Finding) -> str:
    """What a step reads that may have changed since it ran, other than by the notebook's own doing; else empty."""
    slicer = module.slicer
    names = {getattr(node, "attr", "") for body in step.runs for node in body.nodes}
    is_timed = any(step.qualified(call.func) == "time.time" for call in step.calls()) and not any(map(may_draw, trace))
    if names & {"now", "today", "utcnow"} or is_timed or any(_has_clock_default(step, name) for name in step.inputs):
        return "the clock"
    variables = [name for name in step.inputs if name[0] == "$" and name != "$*" and _is_changed(module, step, name)]
    if variables:
        return f"the environment variable {variables[0][1:]}"
    kind = slicer.effects(step).reads
    text = next((text for text, each in module.steps.items() if each is step), "")
    opened = finding.statements[text].files if text in finding.statements and kind else ()
    files = {
        *slicer.paths.files_in(call for each in (trace if kind == "a database" else [step]) for call in each.calls()),
        *map(Path, opened),
    }
    if not kind or ((kind == "the network" or (not files and kind == "a database")) and any(map(may_draw, trace))):
        return ""
    if kind == "the network" or (not files and kind == "a database"):
        return kind
    writers = [each for each in slicer.flow.steps if slicer.effects(each).acts]
    for file in sorted(files):
        by_notebook = [each for each in writers if file in slicer.paths.files_in(each.calls()) or kind == "a database"]
        is_explained = any(each.position > step.position or not step.statement.ended for each in by_notebook)
        changed = (
            max(each.stat().st_mtime for each in (file, Path(f"{file}-wal"), file) if each.exists())
            if file.exists()
            else 0
        )
        if changed > (step.statement.ended or _started()) and not is_explained:
            return os.path.relpath(file)
    return ""


def _has_clock_default(step: Step, name: str) -> bool:
    """Whether a class that the step uses has a field such as `default_factory=datetime.now`."""
    version = step.inputs[name]
    nodes = version.step.body.nodes if version and isinstance(version.step.body.node, ast.ClassDef) else ()
    return any(getattr(node, "attr", "") in ("now", "today", "utcnow") for node in nodes)


def _is_changed(module: Module, step: Step, variable: str) -> bool:
    """Whether a variable may have another value now than when a step read it. Only a secret's is known to be passed on."""
    return module.slicer.flow.at(variable) is not step.inputs[variable] or not any(map(may_draw, [step]))


def _started() -> float:
    """When this process began, as far as is known."""
    psutil = sys.modules.get("psutil")
    return float(psutil.Process().create_time()) if psutil and running_shell() else _IMPORTED
