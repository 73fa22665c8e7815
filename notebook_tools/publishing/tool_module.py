"""Building a tool's published source from its slice, its literals and its saved values."""

from __future__ import annotations

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from notebook_tools.core.definition import READING
from notebook_tools.core.run_position import Moment
from notebook_tools.publishing import databases, secret_checks
from notebook_tools.publishing.fingerprint import Fingerprint, FingerprintContext, fingerprint
from notebook_tools.publishing.hidden import distinctive_secrets
from notebook_tools.publishing.inner_tools import InnerTools
from notebook_tools.publishing.literals import quoted
from notebook_tools.publishing.modules import requirements
from notebook_tools.publishing.plain import imports_for
from notebook_tools.publishing.refusals import PublishError
from notebook_tools.publishing.saving import SavedFile, Saver, Unsaveable
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.choices import Choices
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import END, Step, variables_read
from notebook_tools.publishing.slicing.history import Statement
from notebook_tools.publishing.slicing.notebook import compiled
from notebook_tools.publishing.slicing.render import Line, module_text
from notebook_tools.publishing.slicing.slicer import Slicer
from notebook_tools.publishing.tool_sources import Notebooks, SliceSubject, name_in
from notebook_tools.store.entry import Entry, Injection
from notebook_tools.store.source_text import split
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool


class ToolModule:
    """Slices the notebook for one tool, and builds its source. The history is read at the first use of `slicer`.

    Args:
        with_own_code: Whether the tool's own code is part of the slice, and not published as it stands.

    Attributes:
        steps: The kept steps, by their text as published.
        call: A step that stands for a call of the tool, with its set-up.
        groups: The names of the saved values, with those that share objects together.
        saved: The file of each saved value.
        secrets: The credentials among the values, which must be in no file.
        recipe: A digest of the statements behind all values, whatever their forms.
    """

    call: Step

    def __init__(self, subject: SliceSubject, choices: Choices, notebooks: Notebooks, *, with_own_code: bool) -> None:
        self.subject, self.choices, self.with_own_code = subject, choices, with_own_code
        self.steps: dict[str, Step] = {}
        self.groups: list[list[str]] = []
        self.saved: dict[str, SavedFile] = {}
        self.secrets: list[str] = []
        self.recipe = ""
        self.inner = InnerTools(lambda: self.slicer)
        self._notebooks = notebooks
        self._fingerprints: dict[str, Fingerprint] = {}

    @cached_property
    def slicer(self) -> Slicer:
        """The slicer for the notebook in which the tool was written."""
        subject, origin = self.subject, self.subject.origin
        notebook = self._notebooks.for_subject(subject, with_own_code=self.with_own_code)
        inits = self._inits(notebook.live, are_placed=not notebook.lifted)
        flow = notebook.flow(wide=self.choices.wide, inits=tuple(inits.values()))
        slicer = Slicer(notebook, flow, self.choices, subject.root, subject.tool, self.inner.version_of)
        slicer.label = (subject.tool and name_in(notebook.home, subject.tool)) or "tool"
        slicer.own_cell = origin.source if origin.style == "cell" and self.with_own_code else None
        if origin.init in inits:
            text = inits[origin.init][0]
            slicer.init_step = next(s for s in flow.steps if s.statement.text == text and not s.statement.label)
        return slicer

    @property
    def is_used(self) -> bool:
        """Whether the tool needs anything from the notebook."""
        return "slicer" in vars(self) and bool(self.slicer.wanted)

    def _inits(self, live: Mapping[str, Any], *, are_placed: bool) -> dict[Any, tuple[str, Moment | None]]:
        """This tool's init function, and any other tool's that has run, each with a call's text and when it ran."""
        own, found = self.subject.origin.init, {}
        tools = [tool for tool in (*catalogue.drafts().values(), self.subject.tool) if tool and tool.origin.init]
        for function, once in [(own, None), *((tool.origin.init, tool.implementation.init) for tool in tools)]:
            moment = once.moment if once and are_placed else None
            if function is not None and (moment or function is own) and (name := name_in(live, function)):
                found[function] = f"{name}()", moment
        return found

    def finish(self, entry: Entry, saver: Saver | None) -> Entry | None:
        """The entry with its source. None if a value could not be saved, so that slicing must start again."""
        slicer = self.slicer
        for names in (self.choices.freeze, self.choices.recompute):  # an argument's name stands for its variable
            names.update([each.variable for each in entry.inject if each.variable and each.name in names])
        self.call = self._call_of(entry.attribute, entry.style, entry.inject, entry.init)
        slicer.state = self._changed_by_trials() | self.choices.changed_by_calls
        self._keep_own_cell(entry)
        while True:
            kept = slicer.decide(self.call)
            if not self._save(saver):
                return None
            if not (more := {name for each in self.saved.values() for name in each.names} - slicer.wanted):
                break
            for name in more:
                slicer.want(name)
        kept, init = self._with_init(kept, entry.init)
        if refusals := slicer.refusals | dict(self._refusals(kept)):
            in_order = dict(sorted(refusals.items()))
            raise PublishError(entry.name, in_order, is_stored=self.subject.tool is not None)
        source = module_text(self._lines(kept), entry.attribute, self.call.body.reads, slicer.root)
        self.recipe = self._recipe(kept)
        entry = replace(
            entry,
            source=source,
            init=init,
            variables=self._variables([*kept, self.call]),
            inject=tuple(map(self._with_sharing, entry.inject)),
        )
        return entry.with_requirements(requirements(source, slicer.root), (each.record for each in self.saved.values()))

    def _call_of(self, target: str, style: str, hidden: Iterable[Injection], init: str | None = None) -> Step:
        """A step that runs all of a tool's code."""
        given = [f"{each.name}={each.variable}" for each in hidden if each.variable and each.name.isidentifier()]
        set_up = [f"{name}()" for name in (init, *(each.factory for each in hidden)) if name]
        function = f"{target}.run" if style == "subclass" else target
        call = f"{function}({', '.join(given)})"
        return self.slicer.flow.aside(Statement.of(", ".join([call, *set_up])), END)

    def _changed_by(self, tool: Tool) -> set[str]:
        """The variables that a call of `tool` may change, apart from what its set-up changes."""
        slicer, origin, step = self.slicer, tool.origin, self.call
        if tool.name != self.subject.name:
            name = origin.target and name_in(slicer.live, origin.target if origin.owner is None else origin.owner)
            if not name:
                return set()
            held = [each for each in tool.definition.spec.nonLlmKwargs if objects.mutable_ids(each.current())]
            hidden = [Injection(each.name, variable=name_in(slicer.live, each.current())) for each in held]
            step = self._call_of(
                f"{name}.{origin.attribute}" if origin.style == "method" else name, origin.style, hidden
            )
        set_up = slicer.init_step.runs if slicer.init_step else []
        return set(filter(str.isidentifier, slicer.flow.changed_by(step, [b for b in step.runs if b not in set_up])))

    def _changed_by_trials(self) -> set[str]:
        """The variables that calls of tools have changed."""
        tools = {*catalogue.drafts().values(), self.subject.tool} if self.subject.tool else ()
        changed = {name for tool in tools if tool.trials.count for name in self._changed_by(tool)}
        return changed | {alias for name in changed for alias in self.slicer.notebook.aliases.get(name, ())}

    def _keep_own_cell(self, entry: Entry) -> None:
        """Keep the imports, definitions and constants of a `%%tool` cell, used or not. For a runtime, keep it all."""
        slicer = self.slicer
        own = list(filter(slicer.is_own, slicer.flow.steps))
        own = [step for step in own if step.statement.moment == own[-1].statement.moment]  # its latest run
        if self.subject.origin.target is None and self.with_own_code:
            slicer.as_written = {step for step in own if "get_ipython" not in step.body.reads}
            read = {name for step in (self.call, *slicer.as_written) for name, given in step.inputs.items() if given}
            for name in {entry.attribute, *filter(str.isidentifier, read)}:
                slicer.want(name, as_function=True)
        for step in own:
            is_inert = not (step.body.calls or step.body.changes or isinstance(step.body.node, ast.Assert))
            stands_alone = all(given is None or given.step in own for given in step.inputs.values())
            if step in slicer.as_written or (is_inert and stands_alone and not slicer.obstacle(step)):
                slicer.also_keep.append(step)

    def is_cell(self, source: str) -> bool:
        """Whether the tool's `%%tool` cell is exactly this source, and needs nothing from other cells."""
        cell = self.slicer.own_cell
        is_all_own = all(self.slicer.is_own(step) or not step.statement.label for step in self.steps.values())
        return cell is not None and not self.groups and is_all_own and split(cell) == split(source)

    def fingerprint(self, name: str) -> Fingerprint:
        """The fingerprint of a live variable, computed once."""
        if name not in self._fingerprints:
            self._fingerprints[name] = fingerprint(self.slicer.live[name], self.setting, self.slicer.notebook.home)
        return self._fingerprints[name]

    @cached_property
    def setting(self) -> FingerprintContext:
        """The context in which to fingerprint live values, so that they can equal the published ones."""
        published: dict[str, str] = {}
        for text, step in self.steps.items():
            pairs = (
                zip(compiled(step.statement.text), compiled(text), strict=False) if text != step.statement.text else ()
            )
            published |= {objects.code_key(old): objects.code_key(new) for old, new in pairs}
        is_other_code = self.slicer.notebook.lifted or self.subject.spec.actionRequirement  # compiled differently
        return FingerprintContext(str(self.subject.root), os.getcwd(), None if is_other_code else published)

    def _save(self, saver: Saver | None) -> bool:
        """Save the values whose form is "saved". Returns False if one cannot be, and notes that in `choices`."""
        slicer, tool = self.slicer, self.subject.tool
        saved = {name: slicer.live[name] for name, value in sorted(slicer.values.items()) if value.form == "saved"}
        self.groups = objects.groups_that_share(saved)
        for group in (group for group in self.groups if not all(name in self.saved for name in group)):
            values = {name: saved[name] for name in group}
            try:
                if saver and tool:
                    found = fingerprint(
                        list(values.values()),
                        FingerprintContext(str(slicer.root), os.getcwd(), {}),
                        slicer.notebook.home,
                    )
                    secrets = secret_checks.secrets_to_keep_out(slicer, tool, group, found)
                    written = saver.save(values, slicer.live, "" if found.opaque else found.digest, secrets)
                    self.saved |= dict.fromkeys(group, written)
                elif saver:
                    self.saved |= dict.fromkeys(group, saver.save(values, slicer.live))
            except Unsaveable as problem:
                self.choices.unsaveable |= dict.fromkeys(group, str(problem))
                return False
        return True

    def _variables(self, steps: list[Step]) -> tuple[str, ...]:
        """The environment variables that whoever runs the tool must set."""
        given = {name[1:] for step in steps for name, version in step.outputs.items() if not version.earlier}
        of_inner_tools = {each.injection.env for each in self.inner.hidden if each.injection.env}
        return tuple(sorted((variables_read(steps) - given) | of_inner_tools))

    def _with_init(self, kept: list[Step], init: str | None) -> tuple[list[Step], str | None]:
        """Decide where the init function runs. Returns the steps to keep, and the entry's `init`.

        If later statements build on what it made, it runs among them. Otherwise it stays the tool's `initFunction`.
        """
        slicer, declared = self.slicer, self.slicer.init_step
        if declared is None:
            return kept, init
        used = {
            version for step in kept for version in (*step.inputs.values(), *(v.earlier for v in step.outputs.values()))
        }
        values = [slicer.values[name] for name in declared.outputs if name in slicer.values]
        is_overruled = any(value.form != "statements" or not slicer.is_set_by_init(value.name) for value in values)
        if is_overruled or not used.isdisjoint(declared.outputs.values()):
            return kept, None
        return [step for step in kept if step is not declared], init

    def _refusals(self, kept: list[Step]) -> Iterator[tuple[str, str]]:
        """The names that cannot be published in any form, each with the reason."""
        slicer, subject = self.slicer, self.subject
        data = {name: slicer.live[name] for name in slicer.values if not objects.is_code(slicer.live.get(name, type))}
        if subject.tool is None:
            others = [tool for tool in catalogue.drafts().values() if tool.name != subject.name]
            strangers = [
                tool for tool in others if tool.origin.owner is None or tool.origin.owner is not subject.origin.owner
            ]
            for name in data.keys() & {name for tool in strangers for name in self._changed_by(tool)}:
                yield name, _SHARED_IN_A_RUNTIME
            return
        among = secret_checks.credentials_among(slicer, kept)
        typed = list(secret_checks.typed_into(slicer, kept, subject.name, among))
        yield from reversed(typed)  # the first reason is the best
        self.secrets = [*self.inner.secrets, *distinctive_secrets(text for texts in among.values() for text in texts)]
        for name in (name for name, held in data.items() if databases.has_uncommitted_changes(held)):
            yield name, f"has changes that only this kernel sees. Run {name}.commit(), or roll them back."
        for body in (body for body in self.call.runs[1:] if Effects(self.call, [body], {}).looks_up_names):
            yield body.name or subject.name, "looks globals up by name, so what it needs is not known. Use a dict."

    def _lines(self, kept: list[Step]) -> Iterator[Line]:
        slicer = self.slicer
        for step in kept:
            text = slicer.paths.anchored(step.statement.text) if self.subject.tool else step.statement.text
            self.steps[text] = step
            yield Line(step.position, text, slicer.is_own(step))
        futures = [each.text for each in slicer.notebook.statements if each.text.startswith("from __future__")]
        modules = [f"import {module}" for each in self.saved.values() for module in each.modules]
        yield from (Line(-1, text) for text in (*self.inner.imports, *futures, *modules))
        for value in (value for value in slicer.values.values() if value.form == "literal"):
            yield Line(self._position_after([value.name]), self._with_comments(value.name, value.text))
            yield from (Line(-1, text) for text in imports_for(value.text.partition(" = ")[2]))
        for group in self.groups:
            written = self.saved.get(group[0])
            file, needs = (written.record.file, written.names) if written else ("...", ())
            yield Line(self._position_after([*group, *needs]), f"{', '.join(group)} = load_saved({quoted(file)})")

    def _with_comments(self, name: str, literal: str) -> str:
        """A literal's statement, with the comments of the statement that assigned its variable."""
        version = self.slicer.flow.at(name)
        text = version.binding.step.statement.text if version else ""
        above, after = re.match(r"(#.*\n)*", text), re.search(r"""  # [^"'\n]*\Z""", text)
        return (above[0] if above else "") + literal + (after[0] if after else "")

    def _position_after(self, names: list[str]) -> float:
        """A position just after the last step that set any of these names."""
        positions = (version.step.position for name in names if (version := self.slicer.flow.at(name)))
        return max(positions, default=-1) + 0.1

    def _recipe(self, kept: list[Step]) -> str:
        """A digest of the statements behind all values. A value that no statement made counts by its fingerprint."""
        slicer = self.slicer
        saved = [name for group in self.groups for name in group] if self.subject.tool else []
        steps = {*kept, *(step for name in saved for step in slicer.whole_trace(name))}
        texts = {step.statement.text for step in steps} | {value.text for value in slicer.values.values()}
        texts |= {self.fingerprint(name).digest for name in saved if slicer.flow.at(name) is None}
        return hashlib.sha256(repr(sorted(texts)).encode()).hexdigest()[:12]

    def _with_sharing(self, injection: Injection) -> Injection:
        """Mark a factory's value as shared if tools share it in the notebook, or if this tool only reads it."""
        spec = self.subject.spec
        if not injection.factory or self.subject.tool is None:
            return injection
        [argument] = (each for each in spec.nonLlmKwargs if each.name == injection.name)
        hidden = (
            (tool.name, each) for tool in catalogue.drafts().values() for each in tool.definition.spec.nonLlmKwargs
        )
        holders = [f"{name}.{each.name}" for name, each in hidden if each.made is argument.made]
        label = name_in(self.slicer.notebook.live, argument) or (min(holders) if len(holders) > 1 else None)
        is_read = spec.action in READING and not any(body.changes_parameter(injection.name) for body in self.call.runs)
        return replace(injection, shared=label or ("read" if is_read else None))


_SHARED_IN_A_RUNTIME = (
    "is changed by another tool, and tools in a runtime share no globals. Make both tools methods of one object."
)
