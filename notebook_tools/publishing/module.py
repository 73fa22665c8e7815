"""The module that is published for a tool: its slice, with saved values and other tools in place, as source."""

from __future__ import annotations

import ast
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from notebook_tools.core.definition import Spec
from notebook_tools.core.moments import Moment
from notebook_tools.core.secrets import secrets_in, secrets_in_code
from notebook_tools.publishing import databases
from notebook_tools.publishing.export.tool_code import Imports, construction
from notebook_tools.publishing.fingerprint import Fingerprint, Setting, fingerprint
from notebook_tools.publishing.hidden import StoredValue, credentials_in_environment, held_secrets, store_values
from notebook_tools.publishing.literals import inside, quoted
from notebook_tools.publishing.modules import is_importable, requirements
from notebook_tools.publishing.plain import imports_for
from notebook_tools.publishing.refusals import PublishError
from notebook_tools.publishing.saving import Saver, Unsaveable, Written
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.code import body_of
from notebook_tools.publishing.slicing.credentials import CREDENTIAL_FIX, typed_credentials, used_as_credentials
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import ANY_VARIABLE, END, Step, Version, library_of
from notebook_tools.publishing.slicing.history import Statement
from notebook_tools.publishing.slicing.notebook import Notebook, compiled
from notebook_tools.publishing.slicing.render import Line, module_text
from notebook_tools.publishing.slicing.slicer import Choices, Slicer, line_of
from notebook_tools.publishing.syntax import Definition, called_name
from notebook_tools.publishing.targets import Namer, functions_in, main_namespace, name_in, parts_of
from notebook_tools.store.entry import Entry, Injection
from notebook_tools.store.source_text import split
from notebook_tools.tools import catalogue
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.tool import Tool

READING = ("read", "read_personal")
_DISTINCTIVE = 8


class Notebooks:
    """The histories that one publication reads, each once."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Notebook] = {}

    def of(self, home: dict[str, Any], local: FunctionType | None = None, tool_cell: str | None = None) -> Notebook:
        """The arguments are those of `Notebook`."""
        key = id(home), local, tool_cell
        if key not in self._known:
            self._known[key] = Notebook(home, local, tool_cell)
        return self._known[key]

    def has_changed(self, module: ModuleType, owner: object) -> bool:
        """Whether the notebook has set something in a module or in its object, which a reference to it would lose."""
        home = main_namespace()
        holders = [name for name, held in home.items() if held is module or (held is owner and owner is not None)]
        return bool(holders) and self.of(home).flow().at(library_of(module.__name__)) is not None


class Module:
    """Slices for one tool. It starts only when a part of the tool is asked for.

    Args:
        tool: None if the code goes straight to a worker.
        is_whole: Whether the tool's own code is part of the slice.

    Attributes:
        steps: The kept steps, by their text as published.
        call: A step that stands for a call of the tool.
        secrets: The credentials among its values, which must be in no file.
    """

    slicer: Slicer
    call: Step

    def __init__(
        self,
        name: str,
        tool: Tool | None,
        origin: Origin,
        spec: Spec,
        root: Path,
        choices: Choices,
        notebooks: Notebooks,
        *,
        is_whole: bool,
    ) -> None:
        self.name, self.tool, self.origin, self.spec, self.root = name, tool, origin, spec, root
        self.choices, self.is_whole, self._notebooks = choices, is_whole, notebooks
        self.steps: dict[str, Step] = {}
        self.saved: dict[str, Written] = {}
        self.secrets: list[str] = []
        self.recipe = ""
        self.hidden: list[StoredValue] = []
        """The hidden arguments of the other tools that it calls."""
        self.groups: list[list[str]] = []
        """The saved values, with those that share objects together."""
        self._tools: dict[Step, Version] = {}
        self._imports: list[str] = []
        self._fingerprints: dict[str, Fingerprint] = {}

    @property
    def is_used(self) -> bool:
        """Whether anything has been asked of the notebook."""
        return "slicer" in vars(self) and self.slicer.has_wishes

    def is_cell(self, source: str) -> bool:
        """Whether the tool's cell is this source, and nothing else has gone into its values."""
        cell = self.slicer.own_cell
        is_all_own = all(step.statement.tool_cell == cell or not step.statement.label for step in self.steps.values())
        return cell is not None and not self.groups and is_all_own and split(cell) == split(source)

    def start(self) -> Slicer:
        """The slicer, over the namespace in which the tool was written."""
        if "slicer" not in vars(self):
            notebook = self._notebook()
            own_cell = self.origin.source if self.origin.style == "cell" and self.is_whole else None
            inits = self._inits(notebook)
            flow = notebook.flow(wide=self.choices.wide, inits=tuple(inits.values()))
            label = name_in(notebook.home, self.tool) if self.tool else ""
            self.slicer = Slicer(notebook, flow, self.choices, self.root, own_cell=own_cell, is_stored=bool(self.tool))
            self.slicer.label, self.slicer.tool, self.slicer.make_tool = label or "tool", self.tool, self._make_tool
            if self.origin.init in inits:
                text = inits[self.origin.init][0]
                self.slicer.declared = next(s for s in flow.steps if s.statement.text == text and not s.statement.label)
        return self.slicer

    def _notebook(self) -> Notebook:
        origin = self.origin
        own = origin.namespace if origin.style == "cell" else None
        parts = parts_of(origin, self.spec)[not self.is_whole and origin.target is not None :]
        functions = [
            f for part in parts for f in functions_in(part) if self.is_whole or f.__globals__ is not origin.namespace
        ]
        for function in functions if own is None else ():
            is_local = "<locals>" in function.__code__.co_qualname and function.__code__.co_name != "<lambda>"
            is_held = name_in(function.__globals__, function) if is_local else ""
            is_tool = objects.is_tool(function.__globals__.get(is_held))
            if is_local and (is_tool or not is_held) and not self._is_made_by_a_statement(function):
                return self._notebooks.of(function.__globals__, function)
            if (
                not is_importable(function.__globals__.get("__name__"), self.root)
                or "<" in function.__code__.co_qualname
            ):
                own = function.__globals__
                break
        is_running = origin.style == "cell" and self.tool is None
        notebook = self._notebooks.of(
            main_namespace() if own is None else own, None, origin.source if is_running else None
        )
        if functions and origin.style == "decorator":
            notebook.open_block(functions[0])
        return notebook

    def _is_made_by_a_statement(self, function: FunctionType) -> bool:
        """Whether a local function is only a decorator's wrapper, or part of an object that a variable holds."""
        subject = self.origin.target if self.origin.owner is None else self.origin.owner
        return self.origin.style != "decorator" and bool(name_in(function.__globals__, subject))

    def _inits(self, notebook: Notebook) -> dict[Any, tuple[str, Moment | None]]:
        """The set-up that has run for any tool, and this tool's own, each as a call at its place in the history."""
        found = {}
        others = [
            (tool.origin.init, tool.implementation.init) for tool in catalogue.drafts().values() if tool.origin.init
        ]
        for function, once in [*others, (self.origin.init, self.tool and self.tool.implementation.init)]:
            moment = once.moment if once and not notebook.lifted else None
            if (
                function is not None
                and (moment or function is self.origin.init)
                and (name := name_in(notebook.live, function))
            ):
                found[function] = f"{name}()", moment
        return found

    def finish(self, entry: Entry, saver: Saver | None) -> Entry | None:
        """The entry with its source. None if a value turned out not to be saveable, so that all must be done again."""
        slicer = self.start()
        for injection in (each for each in entry.inject if each.variable):
            for names in (self.choices.freeze, self.choices.recompute):
                names.update([injection.variable] if injection.name in names and injection.variable else [])
        self.call = slicer.flow.aside(
            Statement.of(_call_of(entry.attribute, entry.style, entry.inject, entry.init)), END
        )
        slicer.state = self._state()
        self._keep_own_cell(entry)
        kept = slicer.decide(self.call)
        while (more := self._save(saver)) is not None and more - slicer.values.keys():
            for name in more:
                slicer.want(name)
            kept = slicer.decide(self.call)
        if more is None:
            return None
        kept, init = self._with_init(kept, entry.init)
        self._refuse(kept)
        if slicer.refusals:
            raise PublishError(self.name, slicer.refusals, is_stored=self.tool is not None)
        source = module_text(self._lines(kept), entry.attribute, self.call.body.reads, self.root)
        records = list(dict.fromkeys(written.record for written in self.saved.values()))
        needs = {
            *requirements(source, self.root),
            *(n for r in records for n in r.needs if not n.startswith("python==")),
        }
        self.recipe = self._recipe(kept)
        return replace(
            entry,
            source=source,
            init=init,
            saved=tuple(records),
            requirements=tuple(sorted(needs, key=str.lower)),
            variables=self.variables([*kept, self.call]),
            inject=tuple(self._with_sharing(each) for each in entry.inject),
        )

    def _state(self) -> set[str]:
        """The variables that calls of tools have changed."""
        slicer, changed, by_others = self.slicer, set[str](), set[str]()
        for tool in {*catalogue.drafts().values(), *filter(None, [self.tool])}:
            is_other = tool.name != self.name
            if tool.trials.count or (is_other and self.tool is None):
                step = self._call_of_other(tool) if is_other else self.call
                names = slicer.flow.changed_by(step, step.runs) if step else set()
                (changed if self.tool else by_others).update(name for name in names if name.isidentifier())
        self._changed_by_others = by_others
        if slicer.declared is not None:
            changed -= slicer.declared.outputs.keys() - slicer.flow.changed_by(self.call, self._runs_without_init())
        return changed | {alias for name in changed for alias in slicer.notebook.aliases.get(name, ())}

    def _runs_without_init(self) -> list[Any]:
        declared = self.slicer.declared
        return [body for body in self.call.runs if declared is None or body not in declared.runs]

    def _call_of_other(self, tool: Tool) -> Step | None:
        live, origin = self.slicer.notebook.live, tool.origin
        name = name_in(live, origin.target if origin.owner is None else origin.owner) if origin.target else ""
        hidden = [
            Injection(each.name, variable=name_in(live, each.current()) if objects.holdings(each.current()) else None)
            for each in tool.definition.spec.nonLlmKwargs
        ]
        target = f"{name}.{origin.attribute}" if origin.style == "method" else name
        return self.slicer.flow.aside(Statement.of(_call_of(target, origin.style, hidden, None)), END) if name else None

    def _keep_own_cell(self, entry: Entry) -> None:
        """A `%%tool` cell keeps its imports, definitions and constants, used or not. For a runtime it keeps all."""
        slicer = self.slicer
        steps = [step for step in slicer.flow.steps if step.statement.tool_cell == slicer.own_cell is not None]
        for step in (step for step in steps if step.statement.moment == steps[-1].statement.moment):
            body = step.body
            is_plain = not body.calls and all(given is None or given.step in steps for given in step.inputs.values())
            if self.origin.target is None and "get_ipython" not in body.reads:
                slicer.as_written.add(step)
            if step in slicer.as_written or (is_plain and not body.changes and not isinstance(body.node, ast.Assert)):
                is_whole = step in slicer.as_written or not isinstance(body.node, Definition)
                slicer.starts += [Version("", step, None)] if is_whole else []
                for name in () if is_whole else body.binds:
                    slicer.starts.append(step.outputs[name])
        if self.origin.target is None and self.is_whole:
            inputs = (name for step in [self.call, *slicer.as_written] for name, given in step.inputs.items() if given)
            for name in [entry.attribute, *filter(str.isidentifier, inputs)]:
                slicer.want(name, as_function=True)

    def _make_tool(self, tool: Tool, definition: Step) -> Version:
        """The statement that makes a function a tool again, with the options and the hidden arguments that it has now."""
        if definition not in self._tools:
            slicer, name = self.slicer, tool.origin.attribute
            self._tools[definition] = definition.outputs[name]  # for a part that leads back to it
            namer, spec = Namer({}, self.start, self.root), tool.definition.spec
            stored = store_values(tool, namer, self.root, is_stored=self.tool is not None)
            self.hidden += stored
            hidden = [each.injection for each in stored]
            init = namer.init(tool.origin, spec, name)
            entry = Entry(
                tool.name,
                description=tool.description,
                inject=tuple(hidden),
                init=init,
                timeout=spec.timeout,
                target=None if name == tool.name else name,
                rate_limit=spec.rate_limit,
                action=spec.action,
                redact_fields=tuple(spec.redact_fields),
                source=definition.statement.text,
            )
            imports = Imports(
                "",
                (
                    n
                    for n, v in slicer.live.items()
                    if not str(getattr(v, "__module__", "")).startswith("notebook_tools.") or objects.is_tool(v)
                ),
            )
            text = construction(entry, name, imports)
            lines = [
                f"from {module} import {each}"
                for line in imports.lines
                for module in line.split()[1:2]
                for each in line.partition(" import ")[2].split(", ")
            ]
            self._imports += lines
            needed = [part.partition(".")[0] for part in (init, *(each.factory for each in hidden)) if part]
            needed += [each.variable for each in hidden if each.variable and each.variable != each.name]
            position = max([definition.position, *(v.step.position for n in needed if (v := slicer.flow.at(n)))]) + 0.7
            step = Step(Statement.of(text), position, body_of(text))
            step.inputs = {name: definition.outputs[name], **{each: slicer.flow.at(each) for each in needed}}
            step.runs = [body_of("pass")]
            self._tools[definition] = step.outputs[name] = Version(name, step, None, definition.outputs[name].code)
            self.secrets += held_secrets(tool)
        return self._tools[definition]

    def sources_of(self, steps: list[Step]) -> str:
        """What these steps read from outside, in words."""
        files = sorted(
            inside(each, self.root) or each.name for each in self.slicer.sources(steps) if isinstance(each, Path)
        )
        kinds = {self.slicer.effects(step).reads for step in steps} - {"", "a file" if files else ""}
        variables = [f"${name}" for name in self.variables(steps)]
        return ", ".join([*files[:3], *[f"{len(files) - 3} more files"] * (len(files) > 3), *sorted(kinds), *variables])

    def fingerprint(self, name: str) -> Fingerprint:
        """That of a live value."""
        if name not in self._fingerprints:
            self._fingerprints[name] = fingerprint(self.slicer.live[name], self.setting(), self.slicer.notebook.home)
        return self._fingerprints[name]

    def setting(self) -> Setting:
        """How the live values are to be read, so that they can equal the published ones."""
        published: dict[str, str] = {}
        for text, step in self.steps.items():
            if text != step.statement.text:
                pairs = zip(compiled(step.statement.text), compiled(text), strict=False)
                published |= {objects.code_key(old): objects.code_key(new) for old, new in pairs}
        return Setting(
            str(self.root),
            os.getcwd(),
            None if self.slicer.notebook.lifted or self.spec.actionRequirement else published,
        )

    def _save(self, saver: Saver | None) -> set[str] | None:
        """Save the values that have that form. Gives the author's names that they need; None if one cannot be saved."""
        slicer = self.slicer
        groups: list[list[str]] = []
        for name in sorted(name for name, value in slicer.values.items() if value.form == "saved"):
            held = objects.holdings(slicer.live[name])
            joined = [group for group in groups if any(held & objects.holdings(slicer.live[other]) for other in group)]
            groups = [group for group in groups if group not in joined] + [
                sorted([name, *(n for g in joined for n in g)])
            ]
        self.groups, self.saved = groups, {}
        for group in groups if saver else ():
            assert saver is not None
            try:
                content, secrets = self._examined(group) if self.tool else ("", [])
                written = saver.save({name: slicer.live[name] for name in group}, slicer.live, content, secrets)
            except Unsaveable as problem:
                self.choices.unsaveable |= dict.fromkeys(group, str(problem))
                return None
            self.saved |= dict.fromkeys(group, written)
        return {name for written in self.saved.values() for name in written.names}

    def _examined(self, group: list[str]) -> tuple[str, list[str]]:
        """The fingerprint of values that are to be saved together, and the texts that must not be in them."""
        slicer = self.slicer
        setting = Setting(str(self.root), os.getcwd(), {})
        found = fingerprint([slicer.live[name] for name in group], setting, slicer.notebook.home)
        steps = [step for name in group for step in slicer.whole_trace(name)]
        marked = [each for each in self.spec.nonLlmKwargs if each.secret and not objects.is_data(each.current())]
        is_named = any(secrets_in_code(name, slicer.live[name], 256) for name in group)
        is_typed_in = any(called_name(call) == "getpass" for step in steps for call in step.calls()) and _is_text(
            slicer.live[group[0]]
        )
        if (
            found.secrets
            or is_named
            or is_typed_in
            or any(each.current() is slicer.live[n] for each in marked for n in group)
        ):
            raise Unsaveable("it holds a secret")
        variables = {name: os.environ.get(name, "") for name in self.variables(steps, all_of_them=True)}
        if variables and any(_is_text(slicer.live[name]) for name in group):
            raise Unsaveable("it comes from the environment")
        is_data = all(
            objects.is_data(slicer.live[name]) and type(slicer.live[name]).__module__ != "builtins" for name in group
        )
        read = [
            text
            for name, text in variables.items()
            if not os.path.exists(text) and (not is_data or secrets_in(name, text))
        ]
        typed = [each.text for step in steps for each in typed_credentials(step.statement.text, slicer.live)]
        named = [
            text
            for name, held in slicer.notebook.live.items()
            if type(held) is str
            for text in secrets_in_code(name, held)
        ]
        assert self.tool is not None
        known = [*credentials_in_environment(self.root), *held_secrets(self.tool), *typed, *named]
        return found.digest if not found.opaque else "", [*read, *(text for text in known if len(text) >= _DISTINCTIVE)]

    def variables(self, steps: list[Step], *, all_of_them: bool = False) -> tuple[str, ...]:
        """The environment variables that these steps read, but for those that kept statements set."""
        read = {name for step in steps for name in step.inputs if name[0] == "$" and name != ANY_VARIABLE}
        given = {name for step in steps for name, version in step.outputs.items() if not version.earlier}
        return tuple(
            sorted(
                {
                    *(name[1:] for name in (read if all_of_them else read - given)),
                    *(v.injection.env for v in self.hidden if v.injection.env),
                }
            )
        )

    def _with_init(self, kept: list[Step], init: str | None) -> tuple[list[Step], str | None]:
        """Set-up that the notebook went on from runs at its place. Otherwise it stays the tool's `initFunction`."""
        slicer, declared = self.slicer, self.slicer.declared
        if declared is None:
            return kept, init
        given = set(declared.outputs.values())
        is_built_on = any(given & {*step.inputs.values(), *(v.earlier for v in step.outputs.values())} for step in kept)
        is_replaced = any(
            name in slicer.values and (not slicer.is_declared(name) or slicer.values[name].form != "statements")
            for name in declared.outputs
        )
        if is_built_on or is_replaced:
            return kept, None
        return [step for step in kept if step is not declared], init

    def _refuse(self, kept: list[Step]) -> None:
        """Add what no form of a value can mend."""
        slicer, refusals = self.slicer, self.slicer.refusals
        for name in (n for n in self._changed_by_others & slicer.values.keys() if not objects.is_code(slicer.live.get(n))):
            refusals[name] = (
                "is changed by another tool, and tools in a runtime share no globals. Make both tools methods of one object."
            )
        if self.tool is None:
            return
        for step in kept:
            for credential in typed_credentials(step.statement.text, slicer.live):
                name = min(step.body.binds, default=credential.name or self.name)
                called = f", `{credential.name}`," if credential.name not in ("", name) else ""
                refusals[name] = f"has a credential{called} in {line_of(step)}. {CREDENTIAL_FIX}"
        handed_over = {name for step in kept for name in used_as_credentials(step.statement.text, slicer.live)}
        for name in (name for name in slicer.values if name in slicer.live):
            held, steps = slicer.live[name], slicer.whole_trace(name)
            found = [held] if name in handed_over else [] if objects.is_code(held) else secrets_in_code(name, held, 256)
            is_read = slicer.sources(steps) or any(key[0] == "$" for step in steps for key in step.inputs)
            is_literal = slicer.values[name].form == "literal"
            if name not in refusals and ((found and not is_read) or (is_literal and slicer.is_from_credential(name))):
                place = f", and written in {line_of(steps[-1])}" if steps else ""
                refusals[name] = f"is or holds a credential{place}. {CREDENTIAL_FIX}"
            self.secrets += [text for text in found if len(text) >= _DISTINCTIVE]
            if databases.has_uncommitted_changes(held):
                refusals[name] = f"has changes that only this kernel sees. Run {name}.commit(), or roll them back."
        for body in (body for body in self.call.runs[1:] if Effects(self.call, [body], {}).looks_up_names):
            refusals[body.name or self.name] = "looks globals up by name, so what it needs is not known. Use a dict."

    def _lines(self, kept: list[Step]) -> Iterator[Line]:
        slicer = self.slicer
        self.steps = {
            slicer.paths.anchored(step.statement.text) if self.tool else step.statement.text: step for step in kept
        }
        texts = {step.statement.text: text for text, step in self.steps.items()}
        own = slicer.own_cell
        yield from (
            Line(step.position, texts[step.statement.text], own is not None and step.statement.tool_cell == own)
            for step in kept
        )
        yield from (Line(-1, text) for text in self._imports)
        futures = (
            step for step in slicer.flow.steps if "from __future__ import" in step.statement.text and step.statement.ran
        )
        yield from (Line(-1, step.statement.text) for step in futures if isinstance(step.body.node, ast.ImportFrom))
        for name, value in slicer.values.items():
            if value.form == "literal":
                version = slicer.flow.at(name)
                comments = re.match(r"(#.*\n)*", version.binding.step.statement.text if version else "")
                yield Line(self._position([name]), (comments[0] if comments else "") + value.text)
                yield from (Line(-1, text) for text in imports_for(value.text.partition(" = ")[2]))
        for group in self.groups:
            written = self.saved.get(group[0])
            file = written.record.file if written else "..."
            yield Line(
                self._position([*group, *(written.names if written else ())]),
                f"{', '.join(group)} = load_saved({quoted(file)})",
            )
            yield from (Line(-1, f"import {module}") for module in (written.modules if written else ()))

    def _position(self, names: list[str]) -> float:
        return (
            max((version.step.position for name in names if (version := self.slicer.flow.at(name))), default=-1) + 0.1
        )

    def _recipe(self, kept: list[Step]) -> str:
        """A digest of the statements behind all values, whatever their forms. A value without any counts as itself."""
        slicer = self.slicer
        saved = [name for group in self.groups for name in group] if self.tool else []
        steps = {*kept, *(step for name in saved for step in slicer.whole_trace(name))}
        texts = [step.statement.text for step in steps] + [value.text for value in slicer.values.values() if value.text]
        texts += [self.fingerprint(name).digest for name in saved if slicer.flow.at(name) is None]
        return hashlib.sha256(repr(sorted(texts)).encode()).hexdigest()[:12]

    def _with_sharing(self, injection: Injection) -> Injection:
        """Tools get one value from a factory if they do in the notebook, or if they only read it."""
        if not injection.factory or self.tool is None:
            return injection
        [argument] = (each for each in self.spec.nonLlmKwargs if each.name == injection.name)
        holders = [
            f"{tool.name}.{each.name}"
            for tool in catalogue.drafts().values()
            for each in tool.definition.spec.nonLlmKwargs
            if each.made is argument.made
        ]
        label = name_in(self.slicer.notebook.live, argument) or (min(holders) if len(holders) > 1 else None)
        is_read = self.spec.action in READING and not any(b.changes_parameter(injection.name) for b in self.call.runs)
        return replace(injection, shared=label or ("read" if is_read else None))


def _call_of(target: str, style: str, hidden: Any, init: str | None) -> str:
    """A statement that runs all of a tool's code."""
    given = ", ".join(f"{each.name}={each.variable}" for each in hidden if each.variable and each.name.isidentifier())
    others = [name for name in (init, *(each.factory for each in hidden)) if name]
    return ", ".join([f"{target}{'.run' * (style == 'subclass')}({given})", *(f"{name}()" for name in others)])


def _is_text(value: object) -> bool:
    return isinstance(value, str | bytes | int | float) and not isinstance(value, bool)
