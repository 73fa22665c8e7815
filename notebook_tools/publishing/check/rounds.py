"""Checking tools until each is the same in a fresh process as in the notebook, or is refused."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.secrets import secrets_in
from notebook_tools.core.trials import Trial
from notebook_tools.publishing.candidate import Account, Candidate
from notebook_tools.publishing.check import answers, launch
from notebook_tools.publishing.check.messages import CheckJob, Execution, Observation, Stopped, Task
from notebook_tools.publishing.check.repair import Repairs
from notebook_tools.publishing.check.tasks import RoundRequest
from notebook_tools.publishing.entries import difference
from notebook_tools.publishing.modules import is_library, requirements
from notebook_tools.publishing.refusals import PublishError
from notebook_tools.publishing.saving import Saver
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.tool_sources import Notebooks
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import environment
from notebook_tools.store.source_text import code_line

T = TypeVar("T")

_MAX_ROUNDS = 20
_MAX_VARIABLES = 40  # Code that reads more has gone through the whole environment.


def check(
    due: Sequence[Candidate],
    others: Sequence[Entry],
    saver: Saver,
    notebooks: Notebooks,
    progress: Callable[[str], object] = str,
) -> None:
    """Plan and check again until no tool has a difference left. `others` are the rest of the registry."""
    pending = [_CandidateCheck(candidate) for candidate in due]
    for _ in range(_MAX_ROUNDS):
        entries = [*others, *(candidate.plan.entry for candidate in due)]
        pending = [each for each in pending if each.prepare_task(entries)]
        again = []
        for runtime in {each.candidate.plan.entry.runtime for each in pending}:
            again += _round([each for each in pending if each.task.entry.runtime == runtime], saver, progress)
        if not (pending := again):
            return
        for_each(pending, lambda each: each.candidate.make_plan(saver, notebooks))
    name = pending[0].candidate.tool.name
    raise ToolError(f"Tool {name!r} still differs in a fresh process. Freeze the values that it uses.")


def for_each(items: Sequence[T], action: Callable[[T], object]) -> list[T]:
    """Run `action` on every item, and return the items for which it returned true. All errors are raised as one."""
    chosen, errors = [], []
    for item in items:
        try:
            if action(item):
                chosen.append(item)
        except ToolError as error:
            errors.append(error)
    if len(errors) > 1:
        raise ToolError("\n".join([f"Nothing was published: {len(errors)} tools cannot be.", *map(str, errors)]))
    if errors:
        raise errors[0]
    return chosen


def _round(checks: list[_CandidateCheck], saver: Saver, progress: Callable[[str], object]) -> list[_CandidateCheck]:
    """Check tools of one runtime in one process. Returns the checks that need another round."""
    fresh = [each for each in checks if each.finding is None]
    found = _run(fresh, saver, progress) if fresh else []
    if not isinstance(found, Stopped):
        for each, finding in zip(fresh, found, strict=True):
            each.finding = finding
        return for_each(checks, _CandidateCheck.revise)
    if not [each for each in fresh if each.repairs.after_stop(found)]:
        place = code_line(found.statement).partition("(")[0]
        raise DefinitionError(f"Nothing was published: a fresh process ended with status {found.status} at `{place}`.")
    return checks


def _run(checks: list[_CandidateCheck], saver: Saver, progress: Callable[[str], object]) -> list[Observation] | Stopped:
    root, tasks = checks[0].candidate.root, [each.task for each in checks]
    modules = [(module, each.task) for each in checks if (module := each.candidate.plan.module)]
    variables = {name: text for each in checks for name, text in each.request.variables().items()}
    notebooks = {module.slicer.notebook for module, _ in modules}
    return launch.run_check(
        CheckJob(str(root), tasks, saver.files, variables),
        has_network=any(each.request.has_network for each in checks),
        set_here={name for notebook in notebooks for name in notebook.variables_set(root)},
        meanwhile=lambda: [module.fingerprint(name) for module, task in modules for name in task.names],
        progress=progress,
    )


class _CandidateCheck:
    """The state of one candidate's check, kept from round to round."""

    request: RoundRequest
    task: Task

    def __init__(self, candidate: Candidate) -> None:
        self.candidate, self.repairs = candidate, Repairs(candidate)
        self.finding: Observation | None = None
        self._asked: object = None

    def prepare_task(self, entries: Sequence[Entry]) -> bool:
        """Prepare this round's task. Returns whether there is one."""
        self.request = RoundRequest(self.candidate, entries, has_network=self.repairs.has_network)
        self.candidate.account = Account(not_compared=list(self.request.skipped))
        if self.request.task is None:
            return False
        self.task = self.request.task
        if self._asked != (asked := (self.task, self.request.has_network)):  # a wider slice is often the same slice
            self._asked, self.finding = asked, None
        return True

    def revise(self) -> bool:
        """Act on what the process found. Returns whether the tool must be checked again; raises if it is refused."""
        candidate, repairs, finding, module = self.candidate, self.repairs, self.finding, self.candidate.plan.module
        assert finding is not None
        runs = [finding.load, finding.set_up, *finding.statements.values()]
        candidate.opened |= {Path(file) for run in runs if run for file in run.files}
        if candidate.plan.sliced and repairs.repair_statements(candidate.plan.sliced, finding):
            return True
        others = [run for text, run in finding.statements.items() if not (module and text in module.steps)]
        if problem := next((run for run in (*others, finding.load) if run.error or run.forbidden), None):
            return self._not_loaded(problem, finding)
        if finding.set_up and repairs.supply(finding.set_up, is_loading=False):
            return True
        if module and repairs.repair_values(
            module, finding, is_replayed=answers.is_all_replayed(self.request, finding)
        ):
            return True
        self._compare_schemas(finding)
        if finding.disturbed and not candidate.choices.apart:
            candidate.choices.apart = True
            return True
        self._account_for_values(finding)
        if self._compare_answers(finding):
            return True
        self._record_needs(finding)
        return False

    def _not_loaded(self, run: Execution, finding: Observation) -> bool:
        """Deal with a tool that did not load. Returns whether to try again; raises if its code failed."""
        if self.repairs.supply(run):
            return True
        if run.forbidden or (finding.locked and "lock" in run.error):
            reason = f"would {run.forbidden}" if run.forbidden else "opens a database that the kernel holds locked"
            self.candidate.account = Account(not_compared=[f"anything: as it loads, its own code {reason}"])
            return False
        # Report the first failure. It may be in a statement that is kept whatever it does, such as the init function.
        error = next(each.error for each in (*finding.statements.values(), run) if each.error)
        problem = f"it does not load in a fresh process, so it was not published.\n{self.candidate.masked(error)}"
        raise DefinitionError.of(self.candidate.tool.name, [problem])

    def _compare_schemas(self, finding: Observation) -> None:
        stated, loaded = self.task.entry, finding.entry
        assert loaded is not None
        ours, theirs = stated.json("parameters"), loaded.json("parameters")
        if ours != theirs or stated.json("output_schema") != loaded.json("output_schema"):
            raise DefinitionError(
                f"Tool {stated.name!r} has another schema in a fresh process{difference(ours, theirs)}, so it was not "
                "published. Its signature may rest on a name that has changed since: run its cell again."
            )
        self.candidate.account.compared.append("the schema")

    def _account_for_values(self, finding: Observation) -> None:
        """Record, for the report, which values were compared and which were not."""
        candidate, account, module = self.candidate, self.candidate.account, self.candidate.plan.module
        account.load_seconds = finding.load.seconds + (finding.set_up.seconds if finding.set_up else 0)
        for name, found in finding.values.items():
            if module is None or objects.is_code(module.slicer.live[name]):
                continue
            opaque = found.opaque and f"the content of a {found.opaque[0]} cannot be read"
            if reason := candidate.unchecked.get(name) or opaque:
                account.not_compared.append(f"`{name}`: {reason}")
            else:
                account.compared.append(f"`{name}`")
        if (run := finding.set_up) and (run.forbidden or run.error):
            error = candidate.masked(run.error.partition("\n")[0])[:160]
            did = f"would {run.forbidden}" if run.forbidden else f"raised {error}"
            account.not_compared.append(f"its set-up, which {did}, and so any answer")
        for file in map(os.path.basename, sorted(finding.locked)):
            account.notes.append(f"The kernel holds {file} locked. No other process can open it until you close it.")

    def _compare_answers(self, finding: Observation) -> bool:
        """Judge the repeated calls. Returns whether a repair was made; raises if an answer cannot be repaired."""
        candidate, same = self.candidate, 0
        trials: Sequence[Trial | None] = self.task.trials or [None] * len(finding.answers)
        for trial, answer in zip(trials, finding.answers, strict=False):
            if not (answer.difference or answer.run.error or answer.run.forbidden):
                same += 1
            elif reason := answers.excuse(candidate, self.request, finding, trial, answer):
                if f"an answer: {reason}" not in candidate.account.not_compared:
                    candidate.account.not_compared.append(f"an answer: {reason}")
            elif self.repairs.supply(answer.run, is_loading=False) or self.repairs.widen():
                return True
            else:
                raise PublishError(
                    candidate.tool.name, {candidate.tool.name: answers.refusal(candidate, trial, answer)}
                )
        if same:
            words = "{} answer{} that you got" if self.task.trials else "that {} example{} ran"
            candidate.account.compared.append(words.format(same, "s" if same > 1 else ""))
        return False

    def _record_needs(self, finding: Observation) -> None:
        """Add the libraries that pickles needed, and the secrets that libraries read for themselves."""
        plan, root, known = self.candidate.plan, self.candidate.root, environment(self.candidate.root)
        modules = [name for name in finding.modules if is_library(name) and not plan.entry.runtime]
        read = finding.variables if len(finding.variables) < _MAX_VARIABLES else set()
        secrets = {name for name in read if secrets_in(name, known.get(name, ""))} - {e.env for e in plan.entry.inject}
        entry = plan.entry.with_requirements(requirements("".join(f"import {name}\n" for name in modules), root))
        plan.entry = replace(entry, variables=tuple(sorted({*entry.variables, *secrets})))
