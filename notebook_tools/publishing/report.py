"""Telling the author what `publish()` did, in a few lines."""

from __future__ import annotations

import html
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from notebook_tools.core.run_position import running_shell
from notebook_tools.core.sizes import size_text
from notebook_tools.publishing.candidate import Account
from notebook_tools.publishing.fingerprint import summary
from notebook_tools.publishing.literals import inside
from notebook_tools.publishing.plan import Plan
from notebook_tools.publishing.slicing.flow import Step, variables_read
from notebook_tools.publishing.slicing.objects import is_code
from notebook_tools.publishing.slicing.slicer import Slicer
from notebook_tools.store.entry import Entry, Injection
from notebook_tools.store.project import DATA_NAME, environment
from notebook_tools.store.source_text import code_line, is_definition, is_import, split

REPORT = "notebook_tools_report"
"""Marks a report among a cell's outputs."""

_MAX_IN_FULL = 10
_MAX_UPDATES = 200
_LONGEST_VALUE = 70


@dataclass(frozen=True)
class Publication:
    """One tool's publication: its entry now, the one that it had, and how the new one was made and checked."""

    entry: Entry
    earlier: Entry | None
    plan: Plan
    account: Account
    notes: list[str] = field(default_factory=list)

    @property
    def changed(self) -> bool:
        """Whether the tool is new or different."""
        return self.earlier is None or not self.entry.same_tool(self.earlier)


class Display:
    """Shows the check's progress and then the report in the same place: a cell's output, or outside IPython stderr."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._shown, self._count = 0.0, 0
        self._is_kernel = hasattr(running_shell(), "kernel")

    def progress(self, statement: str) -> None:
        """Show which statement is running. It is cut at its first `(`, since its arguments may hold a secret."""
        is_flood = self._count > _MAX_UPDATES and time.monotonic() - self._shown < 0.05
        if statement and (is_definition(statement) or is_flood):
            return
        self._shown, self._count = time.monotonic(), self._count + 1
        doing = code_line(statement).partition("(")[0][:60]
        text = f"Checking in a fresh process{f': {doing}' if doing else ''} ..."
        if self._is_kernel:
            self._display(text, {})
        elif sys.stderr.isatty():
            print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
            self._handle = True

    def finish(self, text: str) -> None:
        """Replace the progress line by `text`, which is empty if nothing was published."""
        if not self._is_kernel and self._handle:
            print("\r\033[K", end="", file=sys.stderr)
            self._handle = None
        if running_shell() and (text or self._handle):
            self._display(text, {REPORT: True} if text else {})
        elif text:
            print(text, file=sys.stderr)

    def _display(self, text: str, metadata: dict[str, bool]) -> None:
        from IPython.display import display

        data = {"text/plain": text} | ({"text/html": _as_html(text)} if metadata else {})
        if self._handle:
            self._handle.update(data, metadata=metadata, raw=True)
        else:
            self._handle = display(data, metadata=metadata, raw=True, display_id=self._is_kernel or None)  # type: ignore[no-untyped-call]


def _as_html(text: str) -> str:
    """The report as HTML, in which a long line wraps under the start of its last column."""
    indents = [(len(re.findall(r"^(?:.*  )?", line)[0]), html.escape(line) or " ") for line in text.split("\n")]
    lines = (f'<div style="padding-left: {n}ch; text-indent: -{n}ch">{line}</div>' for n, line in indents)
    style = "font-family: monospace; font-size: 13px; white-space: pre-wrap"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(lines)}</div>'


def report(outcomes: Sequence[Publication], registry: Path) -> str:
    """The report's text. Of many tools it gives a count, and only the lines that ask something of the author."""
    variables, place = environment(registry.parent), shown_path(registry)
    if 0 < len(outcomes) <= _MAX_IN_FULL:
        return "\n\n".join("\n".join(_in_full(outcome, place, registry.parent, variables)) for outcome in outcomes)
    heading = f"Published {len(outcomes)} tools to {place}: {sum(each.changed for each in outcomes)} new or changed."
    rows = [
        (each.entry.name, text)
        for each in outcomes
        for text in (*_warnings(each, registry.parent), *each.account.notes, *each.notes)
    ]
    rows += [
        (each.entry.name, f"{name}: {text}")
        for each in outcomes
        for name, text, asks in _hidden(each, variables)
        if asks
    ]
    return "\n".join([heading, *_aligned(rows)])


def shown_path(path: Path) -> str:
    """A path relative to the working directory, so that a saved notebook does not reveal the author's folders."""
    return os.path.relpath(path) if path.drive == Path.cwd().drive else str(path)


def _in_full(outcome: Publication, place: str, root: Path, variables: Mapping[str, str]) -> Iterator[str]:
    entry, account = outcome.entry, outcome.account
    done = f"Published {entry.name} to {place}, as version {entry.version}"
    heading = done if outcome.changed else f"{entry.name} is unchanged in {place}, at version {entry.version}"
    warnings = list(_warnings(outcome, root))
    yield f"{heading}, but {'; and '.join(warnings)}." if warnings else f"{heading}."
    if _is_left_out_of_git(entry, root):
        yield f"To share its saved values, copy {DATA_NAME}/, run `notebook-tools build`, or `git add -f` the files."
    rows = [("Module", f"{entry.module}, stored by reference")] if entry.module else []
    rows += _labelled("Values", list(_values(outcome)))
    rows += _labelled("Hidden", [f"{name}: {text}" for name, text, _ in _hidden(outcome, variables)])
    rows += _labelled("At load", list(_at_load(outcome)))
    rows += _labelled("Compared", [", ".join(account.compared)] if account.compared else [])
    rows += _labelled("Not compared", account.not_compared)
    rows += _labelled("Needs", list(_needs(entry)))
    rows += _labelled("Note", [*account.notes, *outcome.notes])
    yield from _aligned(rows)


def _warnings(outcome: Publication, root: Path) -> Iterator[str]:
    entry = outcome.entry
    if left := [f"`{each.name}`" for each in entry.inject if each.is_left_to_caller]:
        yield f"no server can call it, because {' and '.join(left)} must be supplied by the caller"
    if _is_left_out_of_git(entry, root):
        yield f"a clone cannot run it yet, because git ignores its saved values in {DATA_NAME}/"


def _is_left_out_of_git(entry: Entry, root: Path) -> bool:
    ignore = root / DATA_NAME / ".gitignore"
    return bool(entry.saved) and (not ignore.exists() or ignore.read_bytes().split() == [b"*"])


def _values(outcome: Publication) -> Iterator[str]:
    module = outcome.plan.module
    if module is None:
        return
    slicer = module.slicer
    values = [
        value for name, value in sorted(slicer.values.items()) if name in slicer.live and not is_code(slicer.live[name])
    ]
    width = max((len(value.name) for value in values), default=0)
    for value in values:
        held, steps = slicer.live[value.name], slicer.whole_trace(value.name)
        sources = _sources(module.slicer, steps)
        what = type(held).__name__ if isinstance(held, int | float) else summary(held).partition(" ")[2] or "None"
        if value.form == "saved":
            size = size_text(module.saved[value.name].record.size)
            how = f"saved ({size}), because {value.why}" + (f"; a snapshot of {sources}" if sources else "")
        elif value.form == "literal":
            how = "written out"
        elif slicer.is_set_by_init(value.name):
            how = "made by your set-up"
        elif count := sum(not is_import(step.statement.text) for step in steps):
            how = f"made by {_counted(count, 'statement')}" + (f"; follows {sources}" if sources else "")
        else:
            how = "imported"
        yield f"{value.name:{width}}  {what}: {how}"


def _sources(slicer: Slicer, steps: list[Step]) -> str:
    """What these steps read from outside, in words."""
    files = sorted(inside(file, slicer.root) or file.name for file in slicer.files(steps))
    kinds = {slicer.effects(step).reads for step in steps} - {"", "a file" if files else ""}
    more = [f"{len(files) - 3} more files"] if len(files) > 3 else []
    return ", ".join([*files[:3], *more, *sorted(kinds), *(f"${name}" for name in sorted(variables_read(steps)))])


def _at_load(outcome: Publication) -> Iterator[str]:
    entry, seconds = outcome.entry, outcome.account.load_seconds
    statements = [text for text in split(entry.source or "") if not is_import(text)]
    definitions = [text for text in statements if is_definition(text)]
    others, declared = len(statements) - len(definitions), [entry.init, *(each.factory for each in entry.inject)]
    counts = {"definition": len(definitions), "other statement": others}
    parts = [_counted(count, noun) for noun, count in counts.items() if count]
    parts += [f"{name}()" for name in declared if name]
    if parts and seconds is not None:
        folder = f", in the folder {entry.folder}" if entry.folder else ""
        yield f"{', '.join(parts)}: {seconds:.1f} s with its imports{folder}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _needs(entry: Entry) -> Iterator[str]:
    variables = sorted({*entry.variables, *(each.env for each in entry.inject if each.env)})
    files = [each.name for each in entry.files if not each.snapshot]
    if sizes := {each.file: each.size for each in entry.saved}:
        files.append(f"{len(sizes)} in {DATA_NAME}/ ({size_text(sum(sizes.values()))})")
    for noun, names in (("variables", variables), ("files", files), ("packages", entry.requirements)):
        if names:
            yield f"{noun}: {', '.join(names[:12])}" + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def _hidden(outcome: Publication, variables: Mapping[str, str]) -> Iterator[tuple[str, str, bool]]:
    """For each hidden argument: its name, what became of it, and whether the author has something to do."""
    for injection, value in zip(outcome.entry.inject, outcome.plan.hidden, strict=True):
        text = injection.describe()
        text = text if len(text) <= _LONGEST_VALUE or injection.env else text[:_LONGEST_VALUE] + "..."
        remark = value.remark or _about_variable(injection, value.text, variables)
        secret = "a secret, not stored: " if value.made_up else ""
        yield injection.name, secret + text + (f"; {remark}" if remark else ""), bool(remark)


def _about_variable(injection: Injection, wanted: str | None, variables: Mapping[str, str]) -> str:
    if injection.env is None:
        return ""
    as_json = injection.env_type in ("dict", "list", "tuple", "set", "frozenset")
    if held := variables.get(injection.env):
        return "" if wanted in (None, held) or as_json else "it is set, but to another value than the tool has now"
    return f"set it{', as JSON,' if as_json else ''} in the environment or in the project's .env"


def _labelled(label: str, lines: Sequence[str]) -> list[tuple[str, str]]:
    return [("" if index else label, line) for index, line in enumerate(lines)]


def _aligned(rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max((len(label) for label, _ in rows), default=0)
    return [f"  {label:{width}}  {text}" for label, text in rows]
