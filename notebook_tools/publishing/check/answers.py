"""Judging the calls that the check has repeated."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from notebook_tools.core.trials import Trial
from notebook_tools.publishing.candidate import Candidate
from notebook_tools.publishing.check.messages import TOO_LONG, Answer, Observation
from notebook_tools.publishing.check.tasks import RoundRequest
from notebook_tools.tools import catalogue

_LACKS_SOMETHING = re.compile(r"NameError|ImportError|NotFoundError|Undefined").search
_ADVICE = (
    "Put what it depends on in a variable or in its `initFunction`. If this is as you want it, publish(verify=False)."
)


def is_all_replayed(request: RoundRequest, finding: Observation) -> bool:
    """Whether the check has repeated every call of every draft, so that the state they left must match too."""
    calls = sum(tool.trials.count for tool in catalogue.drafts().values())
    have_run = not any(answer.run.error or answer.run.forbidden for answer in finding.answers)
    is_steady = not (request.call.varies or request.call.reads)
    return request.task is not None and 0 < calls == len(request.task.trials) and have_run and is_steady


def excuse(
    candidate: Candidate, request: RoundRequest, finding: Observation, trial: Trial | None, answer: Answer
) -> str:
    """Why a differing or failed answer shows no fault; empty if it does show one. `trial` is None for an example."""
    run = answer.run
    if run.forbidden or re.search(r"(?i)read-only (file system|mode)", run.error):
        return f"the call would {run.forbidden or 'write'}"
    if TOO_LONG in run.error or "MISSING_INJECTED" in run.error:
        return candidate.masked(run.error.partition(": ")[2])
    if finding.locked and run.error:
        return "the kernel holds its database locked"
    if request.needs_network(request.call.reads):
        return "the call would use the network"
    if trial is None:  # how the notebook would have answered is not known
        if run.is_file_missing or _LACKS_SOMETHING(run.error):
            return ""
        return f"an example raised {run.error.split(': ')[1]}"
    return next(_reasons_to_differ(candidate, request, finding, trial, answer), "")


def _reasons_to_differ(
    candidate: Candidate, request: RoundRequest, finding: Observation, trial: Trial, answer: Answer
) -> Iterator[str]:
    module = candidate.plan.module
    has_state = finding.changed_by_calls or (module and module.slicer.state & module.slicer.values.keys())
    if has_state and not is_all_replayed(request, finding):
        yield "it depends on what earlier calls left"
    if answer.varies or request.call.varies:
        yield "it varies by itself"
    if candidate.unchecked or (finding.set_up and candidate.tool.trials.count > len(finding.answers)):
        yield "it rests on a value that was not compared"
    files = [*answer.run.files, *map(str, candidate.opened)]
    if module is not None:
        calls = (call for step in module.steps.values() for body in step.body.with_inner() for call in body.calls)
        files += map(str, module.slicer.paths.files_in(calls))
    for file in (each for name in files for each in (name, f"{name}-wal", f"{name}.wal")):
        if os.path.exists(file) and os.path.getmtime(file) > trial.time:
            yield f"{os.path.basename(file)} has changed since you made the call"
    saved = {name for group in module.groups for name in group} if module else set()
    for step in module.slicer.flow.steps if module and saved else ():
        if step.statement.moment > trial.moment and saved & step.body.reads:
            yield "a later cell may have changed its values"


def refusal(candidate: Candidate, trial: Trial | None, answer: Answer) -> str:
    """The error text for an answer that failed or differs. It follows the tool's name in a sentence."""
    if answer.run.error:
        call = "a call that worked in the notebook" if trial else "one of its examples"
        return f"fails in a fresh process, on {call}: {candidate.masked(answer.run.error)[:300]}\n  {_ADVICE}"
    here, there = map(candidate.masked, answer.difference or ("", ""))
    same = next((index for index, pair in enumerate(zip(here, there, strict=False)) if pair[0] != pair[1]), 0)
    shown = slice(max(same - 40, 0), max(same - 40, 0) + 120)
    return (
        "gives another answer in a fresh process.\n"
        f"    in the notebook:    {here[shown]}\n"
        f"    in a fresh process: {there[shown]}\n  {_ADVICE}"
    )
