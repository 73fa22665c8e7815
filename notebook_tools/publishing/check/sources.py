"""Telling whether a value differs because what it was read from has changed."""

from __future__ import annotations

import ast
import os
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from notebook_tools.core.run_position import running_shell
from notebook_tools.publishing.slicing.effects import CLOCK
from notebook_tools.publishing.slicing.flow import Step, may_draw, variables_read
from notebook_tools.publishing.slicing.slicer import Slicer

_IMPORTED = time.time()


def changed_source(slicer: Slicer, step: Step, trace: Sequence[Step], opened: Iterable[str]) -> str:
    """The outside input of a step that may have changed since it ran, in words; else empty.

    A file that the notebook itself wrote does not count.

    Args:
        trace: All the steps behind the value. If they fit a model, that explains a difference as well.
        opened: The files that the check saw the step open.
    """
    is_fitted, kind = any(map(may_draw, trace)), slicer.effects(step).reads
    is_timed = any(step.qualified(call.func) == "time.time" for call in step.calls())
    if _names_the_clock(step) or (is_timed and not is_fitted):
        return "the clock"
    for name in sorted(variables_read([step])):
        if not is_fitted or slicer.flow.at(f"${name}") is not step.inputs[f"${name}"]:
            return f"the environment variable {name}"
    if not kind:
        return ""
    calls = (call for each in (trace if kind == "a database" else [step]) for call in each.calls())
    files = slicer.paths.files_in(calls) | set(map(Path, opened))
    if kind == "the network" or (kind == "a database" and not files):
        return "" if is_fitted else kind
    changed = (file for file in sorted(files) if _changed_at(file) > (step.statement.ended or _started()))
    return next((os.path.relpath(file) for file in changed if not _was_written(slicer, file, step)), "")


def _names_the_clock(step: Step) -> bool:
    """Whether a step mentions the clock, even in a class that it uses, as `default_factory=datetime.now` does."""
    classes = (version.step.body for version in step.inputs.values() if version)
    bodies = [*step.runs, *(body for body in classes if isinstance(body.node, ast.ClassDef))]
    return any(isinstance(node, ast.Attribute) and node.attr in CLOCK for body in bodies for node in body.nodes)


def _was_written(slicer: Slicer, file: Path, read: Step) -> bool:
    """Whether the notebook itself wrote a file after a read; or at all, if the time of that read is not known."""
    is_database = slicer.effects(read).reads == "a database"
    steps = (step for step in slicer.flow.steps if step.position > read.position or not read.statement.ended)
    for step in (step for step in steps if slicer.effects(step).acts):
        calls = (call for each in (step.ancestors() if is_database else [step]) for call in each.calls())
        if file in slicer.paths.files_in(calls):
            return True
    return False


def _changed_at(file: Path) -> float:
    return max(
        (each.stat().st_mtime for each in (file, Path(f"{file}-wal"), Path(f"{file}.wal")) if each.exists()), default=0
    )


def _started() -> float:
    """When this process began, as far as is known."""
    psutil = sys.modules.get("psutil")
    return float(psutil.Process().create_time()) if psutil and running_shell() else _IMPORTED
