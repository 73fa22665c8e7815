"""Checking tools until each is the same in a fresh process as in the notebook, or is refused."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.moments import Moment
from notebook_tools.core.secrets import mask, secrets_in
from notebook_tools.core.trials import Trial
from notebook_tools.publishing.check import launch
from notebook_tools.publishing.check.messages import Answer, Finding, Job, Run, Stopped, Task
from notebook_tools.publishing.check.repair import Repairs
from notebook_tools.publishing.entries import code_of, difference
from notebook_tools.publishing.fingerprint import Setting
from notebook_tools.publishing.hidden import StoredValue, credentials_in_environment, held_secrets
from notebook_tools.publishing.literals import inside
from notebook_tools.publishing.module import READING, Module, Notebooks
from notebook_tools.publishing.modules import is_library, requirements
from notebook_tools.publishing.plan import Plan, plan
from notebook_tools.publishing.refusals import PublishError
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.publishing.saved import FILE_NAME, file_hash
from notebook_tools.publishing.saving import Saver
from notebook_tools.publishing.sharing import group_of, keyed, names_used
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.code import body_of
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import END, Flow, Step
from notebook_tools.publishing.slicing.history import Statement, statements_of
from notebook_tools.publishing.slicing.slicer import Choices
from notebook_tools.store.entry import Entry, InputFile
from notebook_tools.store.project import environment
from notebook_tools.store.source_text import code_line, is_definition, is_import
from notebook_tools.tools.tool import Tool

_MOST_ROUNDS = 20
_DATABASES = (".db", ".duckdb", ".ddb", ".sqlite", ".sqlite3", ".wal")


@dataclass
class Account:
    """What the check did for one tool, for the report.

    Attributes:
        compared: What was found to be the same.
        not_compared: What was not looked at, each with the reason.
        notes: What else the author should know.
        load_seconds: How long the tool took to load; None if it was not loaded.
    """

    compared: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    load_seconds: float | None = None


class Candidate:
    """A tool that is being published.

    Args:
        setup: Gives the name of the set-up that an entry's code belongs to.
    """

    plan: Plan

    def __init__(self, tool: Tool, root: Path, choices: Choices, setup: Callable[[Plan], str | None]) -> None:
        self.tool, self.root, self._setup = tool, root, setup
        self.repairs, self.account = Repairs(choices), Account()
        self._recipe: str | None = None
        self._first_source: str | None = None
        self._is_apart = False
        self._files: set[str] = set()
        self._trials: list[Trial] = []

    def make_plan(self, saver: Saver | None, notebooks: Notebooks) -> None:
        """Slice again, with the choices as they are now."""
        tool = self.tool
        if (
            isinstance(tool, PublishedTool)
            and not tool.edited
            and (tool.root == self.root or tool.entry.source is not None)
        ):
            self.plan = Plan(tool.entry, [StoredValue(injection) for injection in tool.entry.inject])
            if saver is not None and tool.root != self.root:
                saver.borrow(tool.entry, tool.root)
            return
        self.plan = plan(
            tool.load() if isinstance(tool, PublishedTool) else tool, self.root, self.repairs.choices, saver, notebooks
        )
        entry, module = self.plan.entry, self.plan.module
        setup = self._setup(self.plan)
        if module is not None and self._recipe is None:
            self._recipe, self._first_source = module.recipe, entry.source
        is_as_sliced = module is None or (entry.source == self._first_source and not module.groups)
        self.plan.entry = replace(
            entry,
            setup=f"{setup}.{entry.name}" if setup and self._is_apart else setup,
            folder=(inside(Path.cwd(), self.root) or None) if self.repairs.needs_folder else entry.folder,
            recipe=entry.recipe if is_as_sliced else self._recipe,
        )

    def secrets(self) -> list[str]:
        """The texts to keep out of messages."""
        module = self.plan.module
        read = [text for name in self.plan.entry.variables for text in secrets_in(name, os.environ.get(name, ""))]
        held = [] if isinstance(self.tool, PublishedTool) else held_secrets(self.tool)
        return [*held, *credentials_in_environment(self.root), *read, *(module.secrets if module else ())]

    def variables(self) -> dict[str, str]:
        """The live secrets, and the variables of hidden arguments, under the names that the entry records."""
        known, entry = environment(self.root), self.plan.entry
        given = {each.env: known[each.env] for each in entry.inject if each.env and each.env in known}
        given |= {name: known[name] for name in entry.variables if secrets_in(name, known.get(name, ""))}
        hidden = [*self.plan.hidden, *(self.plan.module.hidden if self.plan.module else ())]
        return given | {value.injection.env: value.text for value in hidden if value.injection.env and value.text}

    def _effects(self) -> tuple[Effects, Effects, Effects]:
        """Those of loading code that is published as it stands, of the set-up, and of a call."""
        entry, module = self.plan.entry, self.plan.module
        is_sliced = module is not None and not self.plan.is_given
        flow = (
            module.slicer.flow
            if module and is_sliced
            else Flow(statements_of(code_of(entry, self.root) or ""), lambda _, c: (c, set()))
        )

        def of(step: Step) -> Effects:
            return module.slicer.effects(step) if module and is_sliced else Effects(step, step.runs, {})

        def call(*names: str | None) -> Effects:
            return of(flow.aside(Statement.of(", ".join(f"{name}()" for name in names if name) or "pass"), END))

        declared = [module.slicer.declared, *module.slicer.as_written] if module and is_sliced else flow.steps
        kept = [of(step) for step in declared if step and (not is_sliced or (module and step in module.steps.values()))]
        loading = replace(call(), within=[each for each in kept if each.acts != "publish()"])
        return (
            loading,
            call(entry.init, *(each.factory for each in entry.inject)),
            call(entry.attribute + ".run" * (entry.style == "subclass")),
        )

    def task(self, entries: Sequence[Entry]) -> Task | None:
        """What to ask of the process; None if even loading the tool would repeat something that its author declared."""
        entry, module, self.account = self.plan.entry, self.plan.module, Account()
        loading, set_up, call = self._effects()
        if loading.acts:
            self.account.not_compared.append(
                f"anything: its own set-up calls {loading.acts} as it loads, so it was not run"
            )
            return None
        task = Task(entry, Setting(str(self.root), os.getcwd(), None))
        has_set_up = bool(entry.init or any(each.factory for each in entry.inject))
        task.runs_set_up = has_set_up and not set_up.acts
        if has_set_up and set_up.acts:
            self.account.not_compared.append(f"its set-up, which calls {set_up.acts}, and so any answer")
        if module is not None:
            self._ask_for_values(task, module, entries)
        if task.runs_set_up or not has_set_up:
            self._ask_for_answers(task, call)
        reads = {
            set_up.reads,
            *(module.slicer.effects(step).reads for step in (module.steps.values() if module else ())),
        }
        task.may_connect = "a database" in reads
        self.repairs.needs_network |= "the network" in reads or (task.may_connect and self._has_a_server())
        return task

    def _has_a_server(self) -> bool:
        return not any(word in (self.plan.entry.source or "") for word in ("sqlite", "duckdb"))

    def _ask_for_values(self, task: Task, module: Module, entries: Sequence[Entry]) -> None:
        slicer, once = module.slicer, self.tool.implementation.init
        is_elsewhere = self.tool.origin.target is None
        task.names = [
            name for name in slicer.values if name in slicer.live and not (is_elsewhere and slicer.is_own(name))
        ]
        declared = [name for name in task.names if slicer.is_declared(name) and task.entry.init]
        task.after_set_up = declared if once and once.done else []
        task.names = [name for name in task.names if name not in declared or name in task.after_set_up]
        task.setting = replace(
            module.setting(), published_code=None if task.entry.runtime or slicer.notebook.lifted else {}
        )
        patient = {*slicer.recomputed, *slicer.as_written, slicer.declared}
        task.untimed = {text for text, step in module.steps.items() if step in patient or slicer.obstacle(step)}
        task.untimed |= {text for text, _ in keyed(task.entry.source or "") if text not in module.steps}
        others = [each for each in group_of(task.entry, entries) if each.name != task.entry.name]
        theirs, own = {key for each in others for key in keyed(each.source or "")}, list(keyed(task.entry.source or ""))
        if common := [key for key in own if key in theirs and not is_import(key[0])]:
            later = [body_of(text) for text, _ in own[own.index(common[-1]) + 1 :] if not is_definition(text)]
            names = {name for body in later for name in body.reads} & {
                name for each in others for name in names_used(each)
            }
            task.watched = common[-1][0], sorted(name for name in names if objects.holdings(slicer.live.get(name)))

    def _ask_for_answers(self, task: Task, call: Effects) -> None:
        action, module = self.tool.action, self.plan.module
        is_enforced = launch.is_enforced() and not self.repairs.needs_network
        positions = [
            version.step
            for name in (module.slicer.values if module else ())
            if (version := module.slicer.flow.at(name))
        ]  # type: ignore[union-attr]
        steps = [*positions, *(module.steps.values() if module else ())]
        latest = max(
            (step.statement.moment for step in steps if module and step is not module.slicer.declared),
            default=Moment(-1, 0),
        )
        self._trials = [trial for trial in self.tool.trials.latest if trial.moment > latest]
        examples = [] if self._trials else self.tool.examples[:3]
        if action is not None and action not in READING:
            reason = f"a tool that is declared `{action}` is never called"
        elif not (self._trials or examples):
            reason = "it has not been called" + " since its values last changed" * bool(self.tool.trials.count)
        elif call.acts:
            reason = f"it calls {call.acts}, so it was not called"
        elif action is None and not is_enforced:
            reason = "with no sandbox around its calls, only a tool that is declared `read` is called"
        elif examples and any(each.is_left_to_caller for each in task.entry.inject):
            reason = "its examples lack the values that the caller supplies"
        else:
            task.trials, task.examples = self._trials, examples
            return
        self._trials = []
        self.account.not_compared.append(f"its answers: {reason}")

    def revise(self, finding: Finding) -> bool:
        """Take in what the process found. Says whether the tool must be checked again; raises if it is refused."""
        module, repairs, entry = self.plan.module, self.repairs, self.plan.entry
        self._files |= {
            file for run in (finding.load, finding.set_up, *finding.statements.values()) if run for file in run.files
        }
        if module and not self.plan.is_given and repairs.of_statements(module, finding, self.secrets()):
            return True
        problem = next(
            (
                run
                for text, run in finding.statements.items()
                if (run.error or run.forbidden) and not (module and text in module.steps)
            ),
            finding.load,
        )
        if problem.error or problem.forbidden:
            return self._not_loaded(problem, finding)
        assert finding.entry is not None
        if finding.set_up and repairs.of_run(module, finding.set_up):
            return True
        if module and repairs.of_values(
            module, finding, objects.shared_pairs({name: module.slicer.live[name] for name in finding.values})
        ):
            return True
        self._compare_schemas(entry, finding.entry)
        if finding.disturbed and not self._is_apart:
            self._is_apart = True
            self.plan.entry = replace(entry, setup=f"{entry.setup}.{entry.name}")
        if self._compare_answers(finding):
            return True
        self._conclude(finding)
        return False

    def _not_loaded(self, run: Run, finding: Finding) -> bool:
        if self.repairs.of_run(self.plan.module, run):
            return True
        if run.is_file_missing and not run.forbidden and self.repairs.once("folder"):
            self.repairs.needs_folder = True
            return True
        if run.forbidden or (finding.locked and "lock" in run.error):
            reason = f"would {run.forbidden}" if run.forbidden else "opens a database that the kernel holds locked"
            self.account = Account(not_compared=[f"anything: as it loads, its own code {reason}"])
            return False
        error = mask(run.error, [*self.secrets(), *secrets_in("", run.error)])
        raise DefinitionError(
            f"Tool {self.tool.name!r} was not published, because it does not load in a fresh process.\n{error}"
        )

    def _compare_schemas(self, stated: Entry, loaded: Entry) -> None:
        ours, theirs = stated.json("parameters"), loaded.json("parameters")
        if ours != theirs or stated.json("output_schema") != loaded.json("output_schema"):
            raise DefinitionError(
                f"Tool {stated.name!r} has another schema in a fresh process{difference(ours, theirs)}, so it was not "
                "published. Its signature may rest on a name that has changed since: run its cell again."
            )
        self.account.compared.append("the schema")

    def _compare_answers(self, finding: Finding) -> bool:
        same, trials = 0, self._trials or [None] * len(finding.answers)
        for trial, answer in zip(trials, finding.answers, strict=False):
            if not (answer.difference or answer.run.error or answer.run.forbidden):
                same += 1
            elif reason := self._excuse(trial, answer, finding):
                self.account.not_compared += (
                    [line] if (line := f"an answer: {reason}") not in self.account.not_compared else []
                )
            elif self.repairs.of_run(self.plan.module, answer.run) or (self.plan.module and self.repairs.widen()):
                return True
            else:
                raise PublishError(self.tool.name, {self.tool.name: self._difference(trial, answer)})
        if same:
            plural = "s" * (same > 1)
            self.account.compared.append(
                f"{same} answer{plural} that you got" if self._trials else f"that {same} example{plural} ran"
            )
        return False

    def _excuse(self, trial: Trial | None, answer: Answer, finding: Finding) -> str:
        module, run = self.plan.module, answer.run
        if run.forbidden or "Read-only file system" in run.error or "read-only mode" in run.error:
            return f"the call would {run.forbidden or 'write'}"
        if run.error.startswith("TimeoutError: the call") or "MISSING_INJECTED" in run.error:
            return run.error.partition(": ")[2]
        if finding.locked and run.error:
            return "the kernel holds its database locked"
        call = self._effects()[2]
        if call.reads == "the network" or (call.reads == "a database" and self._has_a_server()):
            return "the call would use the network"
        if trial is None:  # how the notebook would have answered is not known
            is_lacking = run.is_file_missing or re.search(r"NameError|ImportError|NotFoundError|Undefined", run.error)
            return "" if is_lacking else f"an example raised {run.error.split(': ')[1]}"
        if (
            answer.varies
            or call.varies
            or finding.changed_by_calls
            or (module and module.slicer.state & module.slicer.values.keys())
        ):
            is_state = finding.changed_by_calls or (module and module.slicer.state & module.slicer.values.keys())
            return "it depends on what earlier calls left" if is_state else "it varies by itself"
        if self.repairs.unchecked or (finding.set_up and self.tool.trials.count > len(self._trials)):
            return "it rests on a value that was not compared"
        named = (
            module.slicer.paths.files_in(
                call for step in module.steps.values() for body in step.body.with_inner() for call in body.calls
            )
            if module
            else ()
        )
        files = [
            each
            for file in (*run.files, *self._files, *map(str, named))
            for each in (file, f"{file}-wal")
            if os.path.exists(each)
        ]
        if changed := next((file for file in files if os.path.getmtime(file) > trial.time), ""):
            return f"{os.path.basename(changed)} has changed since you made the call"
        later = [step for step in (module.slicer.flow.steps if module else ()) if step.statement.moment > trial.moment]
        saved = {name for group in module.groups for name in group} if module else set()
        return "a later cell may have changed its values" if any(saved & step.body.reads for step in later) else ""

    def _difference(self, trial: Trial | None, answer: Answer) -> str:
        def shown(text: str) -> str:
            return mask(text, [*self.secrets(), *secrets_in("", text)])

        advice = "Put what it depends on in a variable or in its `initFunction`; or, if this is as you want it, publish(verify=False)."
        if answer.run.error:
            call = "a call that worked in the notebook" if trial else "one of its examples"
            return f"fails in a fresh process, on {call}: {shown(answer.run.error)[:300]}\n  {advice}"
        here, marker, there = shown(answer.difference).partition("\0")
        start = max(len(os.path.commonprefix([here, there])) - 40, 0)
        lines = f"\n    in the notebook:    {here[start : start + 120]}\n    in a fresh process: {there[start : start + 120]}"
        return f"gives another answer in a fresh process:{lines if marker else f' {here}.'}\n  {advice}"

    def _conclude(self, finding: Finding) -> None:
        account, module, entry = self.account, self.plan.module, self.plan.entry
        account.load_seconds = finding.load.seconds + (finding.set_up.seconds if finding.set_up else 0)
        unchecked = dict(self.repairs.unchecked)
        for name, found in finding.values.items():
            if found.opaque and name not in unchecked and module and not objects.is_code(module.slicer.live[name]):
                unchecked[name] = f"the content of a {found.opaque[0]} cannot be read"
        same = [
            f"`{name}`"
            for name in finding.values
            if module and name not in unchecked and not objects.is_code(module.slicer.live[name])
        ]
        account.compared[1:1] = same
        account.not_compared[:0] = [f"`{name}`: {reason}" for name, reason in unchecked.items()]
        if (run := finding.set_up) and (run.forbidden or run.error):
            error = mask(run.error.partition("\n")[0], [*self.secrets(), *secrets_in("", run.error)])[:160]
            account.not_compared.append(
                f"its set-up, which {f'would {run.forbidden}' if run.forbidden else f'raised {error}'}, and so any answer"
            )
        for file in sorted(finding.locked):
            account.notes.append(
                f"The kernel holds {os.path.basename(file)} locked. No other process can open it until you close the connection."
            )
        pickled = "".join(f"import {name}\n" for name in finding.modules if name != "__main__" and is_library(name))
        secret = {
            name
            for name in finding.variables
            if secrets_in(name, environment(self.root).get(name, "")) and len(finding.variables) < 40
        }
        self.plan.entry = replace(
            entry,
            requirements=tuple(
                sorted(
                    {*entry.requirements, *(() if entry.runtime else requirements(pickled, self.root))}, key=str.lower
                )
            ),
            variables=tuple(sorted({*entry.variables, *(secret - {each.env for each in entry.inject})})),
        )

    @property
    def has_data(self) -> bool:
        """Whether any statement of its code does more than define something, or give a literal."""
        module = self.plan.module
        bodies = (step.body for step in (module.steps.values() if module else ()))
        return bool(module and module.groups) or any(body.calls or body.changes for body in bodies)

    def is_due(self, earlier: Entry | None) -> bool:
        """Whether it needs the check. One that is published already, and has nothing that could differ, does not."""
        entry = self.plan.entry
        is_published = (
            earlier is not None and replace(entry, files=earlier.files).same_tool(earlier) and not earlier.files
        )
        return (
            not is_published
            or self.has_data
            or bool(self.tool.trials.latest if not isinstance(self.tool, PublishedTool) else ())
        )

    def names_used(self) -> set[str]:
        """The variables and hidden arguments that can be frozen or recomputed."""
        module = self.plan.module
        steps = [step for name in module.slicer.values for step in module.slicer.whole_trace(name)] if module else []
        names = {*(module.slicer.values if module else ()), *(name for step in steps for name in step.outputs)}
        data = {
            name
            for name in names
            if module and name in module.slicer.live and not objects.is_code(module.slicer.live[name])
        }
        return data | {each.name for each in self.plan.entry.inject}

    def conclude(self, *, verify: bool) -> None:
        """Complete the entry, once any check is over."""
        if not verify:
            self.account.not_compared.append("anything, as you asked with verify=False")
        if self.plan.module is not None:
            entry, used = self.plan.entry, self.names_used()
            self.plan.entry = replace(
                entry, **{key: tuple(n for n in getattr(entry, key) if n in used) for key in ("freeze", "recompute")}
            )
        self._record_files()

    def _record_files(self) -> None:
        """Put into the entry the project's files that its values come from, as they are now."""
        module, entry = self.plan.module, self.plan.entry
        read, snapshots = set(map(Path, self._files)), set[Path]()
        if module is not None:
            slicer = module.slicer
            behind = [step for group in module.groups for name in group for step in slicer.whole_trace(name)]
            snapshots = {each for each in slicer.sources(behind) if isinstance(each, Path)}
            live = {each for each in slicer.sources(module.steps.values()) if isinstance(each, Path)}
            snapshots |= (
                read - live
                if not any(slicer.effects(step).reads for step in module.steps.values()) and behind
                else set()
            )
            read |= live
        files = {
            name: file
            for file in sorted(read | snapshots)
            if (name := inside(file, self.root)) and _is_data(name, file)
        }
        recorded = [InputFile(name, file_hash(file), file in snapshots or None) for name, file in files.items()]
        self.plan.entry = replace(
            entry, files=tuple(recorded) if recorded or self.account.load_seconds is not None else entry.files
        )


def _is_data(name: str, file: Path) -> bool:
    parts = name.split("/")
    is_ours = any(part.startswith(".") or part == "site-packages" for part in parts) or FILE_NAME.fullmatch(parts[-1])
    return file.is_file() and not is_ours and file.suffix not in (*_DATABASES, ".py", ".pyc") and name != "tools.toml"


def check(
    due: Sequence[Candidate],
    candidates: Sequence[Candidate],
    registry: Sequence[Entry],
    saver: Saver,
    notebooks: Notebooks,
    progress: Callable[[str], None],
) -> None:
    """Plan and check again until no tool has a difference left. Raises for all the tools that are refused."""
    pending, last = list(due), dict[str, tuple[object, Finding]]()
    for _ in range(_MOST_ROUNDS):
        entries = list(
            ({each.name: each for each in registry} | {c.tool.name: c.plan.entry for c in candidates}).values()
        )
        tasks = [(candidate, task) for candidate in pending if (task := candidate.task(entries))]
        again, findings = [], {}
        for runtime, same in groupby(
            sorted(tasks, key=lambda each: each[1].entry.runtime or ""), lambda each: each[1].entry.runtime
        ):
            fresh = []
            for candidate, task in same:  # a wider slice is often the same slice
                asked, finding = last.get(task.entry.name, (None, None))
                findings[candidate] = finding if asked == (task, candidate.repairs.needs_network) else None
                fresh += [] if findings[candidate] else [(candidate, task)]
            found = _run(fresh, entries, saver, progress) if fresh else []
            if isinstance(found, Stopped):
                again += _after_stop([candidate for candidate, _ in fresh], found)
                continue
            for (candidate, task), finding in zip(fresh, found, strict=True):
                findings[candidate], last[task.entry.name] = finding, ((task, candidate.repairs.needs_network), finding)
        again += for_each([c for c in findings if findings[c]], lambda candidate: candidate.revise(findings[candidate]))
        if not (pending := again):
            return
        for_each(pending, lambda candidate: candidate.make_plan(saver, notebooks))
    raise ToolError(f"Tool {pending[0].tool.name!r} still differs in a fresh process. Freeze the values that it uses.")


def for_each(candidates: Sequence[Candidate], action: Callable[[Candidate], object]) -> list[Candidate]:
    """Those for which the action gives something true. What it raises for several is reported in one error."""
    chosen, errors = [], []
    for candidate in candidates:
        try:
            chosen += [candidate] if action(candidate) else []
        except ToolError as error:
            errors.append(error)
    if len(errors) > 1:
        raise ToolError("\n".join([f"Nothing was published: {len(errors)} tools cannot be.", *map(str, errors)]))
    if errors:
        raise errors[0]
    return chosen


def _after_stop(candidates: list[Candidate], stopped: Stopped) -> list[Candidate]:
    if not [c for c in candidates if c.plan.module and c.repairs.after_stop(c.plan.module, stopped)]:
        place = code_line(stopped.statement)[:60]
        raise DefinitionError(
            f"Nothing was published, because a fresh process ended with status {stopped.status} at `{place}`."
        )
    return candidates


def _run(
    tasks: list[tuple[Candidate, Task]], entries: list[Entry], saver: Saver, progress: Callable[[str], None]
) -> list[Finding] | Stopped:
    first, task = tasks[0]
    modules = [(candidate.plan.module, task) for candidate, task in tasks if candidate.plan.module]
    setups = {task.entry.setup for _, task in tasks} - {None}
    variables = {name: text for candidate, _ in tasks for name, text in candidate.variables().items()}
    job = Job(
        str(first.root), [task for _, task in tasks], [e for e in entries if e.setup in setups], saver.files, variables
    )
    return launch.run_check(
        job,
        python=python_of(task.entry, first.root),
        has_network=any(candidate.repairs.needs_network for candidate, _ in tasks),
        set_here={name for module, _ in modules for name in module.slicer.notebook.variables_set(first.root)},
        meanwhile=lambda: [module.fingerprint(name) for module, task in modules for name in task.names],
        progress=progress,
    )


def python_of(entry: Entry, root: Path) -> Path | None:
    """The interpreter of a tool's runtime, whose environment this builds; None for the current one."""
    if entry.runtime is None:
        return None
    from notebook_tools.runtime.environments import build
    from notebook_tools.runtime.names import environment_for

    found = environment_for(entry.runtime, root, entry.requirements)
    return None if found is None else build(found)
