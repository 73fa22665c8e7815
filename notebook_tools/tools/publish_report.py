"""Telling the author what `publish()` took along, and what it did with each thing."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from notebook_tools.store.entry import Entry, Injection
from notebook_tools.store.notebooks import running_shell
from notebook_tools.store.project import environment
from notebook_tools.tools.entries import Prepared

REPORT = "notebook_tools_report"
"""Marks a report among a cell's outputs."""

_MOST_IN_FULL = 10
_WIDEST = 70


@dataclass(frozen=True)
class Outcome:
    """One tool's publication: its entry now, the one that it had, and how the new one was made."""

    entry: Entry
    earlier: Entry | None
    prepared: Prepared

    @property
    def changed(self) -> bool:
        """Whether the tool is new or different."""
        return self.earlier is None or not self.entry.same_tool(self.earlier)


def show_report(outcomes: Sequence[Outcome], registry: Path) -> None:
    """Show the report as a cell's output, or outside IPython on stderr, which leaves stdout to the program."""
    text = report(outcomes, registry)
    if running_shell():
        from IPython.display import display

        display({"text/plain": text}, metadata={REPORT: True}, raw=True)  # type: ignore[no-untyped-call]
    else:
        print(text, file=sys.stderr)


def report(outcomes: Sequence[Outcome], registry: Path) -> str:
    """The report's text. Of many tools it gives a count, and only the lines that ask something of the author."""
    hides = any(outcome.entry.inject for outcome in outcomes)
    variables, place = environment(registry.parent) if hides else {}, shown_path(registry)
    if 0 < len(outcomes) <= _MOST_IN_FULL:
        return "\n".join(line for outcome in outcomes for line in _in_full(outcome, place, variables))
    changed = sum(outcome.changed for outcome in outcomes)
    rows = [
        (outcome.entry.name, name, text)
        for outcome in outcomes
        for name, text, needs_action in _injected(outcome, variables)
        if needs_action
    ]
    heading = f"Published {len(outcomes)} tools to {place}: {changed} new or changed."
    return "\n".join([heading, *_aligned(rows)])


def shown_path(path: Path) -> str:
    """A path from the working directory, so that a saved notebook does not hold the author's own folders."""
    return os.path.relpath(path) if path.drive == Path.cwd().drive else str(path)


def _in_full(outcome: Outcome, place: str, variables: Mapping[str, str]) -> list[str]:
    entry = outcome.entry
    if outcome.changed:
        heading = f"Published {entry.name} to {place}, as version {entry.version}."
    else:
        heading = f"{entry.name} is unchanged in {place}, at version {entry.version}."
    rows = [("module", entry.module, "stored by reference")] if entry.module else []
    rows += [(item.kind, item.name, item.note) for item in outcome.prepared.gathered]
    rows += [("hidden", name, text) for name, text, _ in _injected(outcome, variables)]
    rows += [("requires", requirement, "") for requirement in entry.requirements]
    return [heading, *_aligned(rows)]


def _injected(outcome: Outcome, variables: Mapping[str, str]) -> Iterator[tuple[str, str, bool]]:
    """For each hidden argument: its name, what became of it, and whether the author has something to do."""
    for injection, value in zip(outcome.entry.inject, outcome.prepared.values, strict=True):
        text = injection.describe()
        text = text if len(text) <= _WIDEST or injection.env else text[:_WIDEST] + "..."
        remark = value.remark or _about_variable(injection, value.text, variables)
        secret = "a secret, not stored: " if value.made_up else ""
        yield injection.name, secret + text + (f"; {remark}" if remark else ""), bool(remark)


def _about_variable(injection: Injection, wanted: str | None, variables: Mapping[str, str]) -> str:
    if injection.env is None:
        return ""
    if held := variables.get(injection.env):
        return "" if wanted in (None, held) else "it is set, but to another value than the tool has now"
    as_json = injection.env_type in ("dict", "list", "tuple", "set", "frozenset")
    return f"set it{', as JSON,' if as_json else ''} in the environment or in the project's .env"


def _aligned(rows: Sequence[tuple[str, str, str]]) -> list[str]:
    first, second = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    return [f"  {kind:{first}}  {name:{second}}  {text}".rstrip() for kind, name, text in rows]
