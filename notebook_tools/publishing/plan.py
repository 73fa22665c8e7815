"""The entry that a live tool would have, given the choices made so far. Nothing is checked here."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from notebook_tools.core.definition import Spec, ToolPermission
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.secrets import secrets_in
from notebook_tools.publishing import given_code
from notebook_tools.publishing.entries import StoredName, with_schemas
from notebook_tools.publishing.hidden import StoredValue, held_secrets, position_of, store_values
from notebook_tools.publishing.saved import FILE_NAME, SavedValues
from notebook_tools.publishing.saving import Saver
from notebook_tools.publishing.slicing.choices import Choices
from notebook_tools.publishing.targets import Namer
from notebook_tools.publishing.tool_module import ToolModule
from notebook_tools.publishing.tool_sources import Notebooks, SliceSubject
from notebook_tools.store.entry import Entry, Injection, to_json
from notebook_tools.store.toml_text import line_at
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.tool import Tool


@dataclass
class Plan:
    """An entry, with how it was made.

    Attributes:
        hidden: What became of each hidden argument.
        module: What was sliced from the notebook; None if all of the code is published as it stands.
    """

    entry: Entry
    hidden: Sequence[StoredValue] = ()
    module: ToolModule | None = field(default=None, repr=False)

    @property
    def sliced(self) -> ToolModule | None:
        """`module`, if the tool's own code was sliced too, and not only its factories or hidden values; else None."""
        return self.module if self.module and self.module.with_own_code else None

    @property
    def made_up(self) -> set[str]:
        """The hidden arguments for which publishing invented the name of an environment variable."""
        return {value.injection.name for value in self.hidden if value.made_up}


def plan(tool: Tool, root: Path, choices: Choices, saver: Saver | None, notebooks: Notebooks) -> Plan:
    """Make a tool's plan. Without a `saver`, nothing is saved.

    Raises `PublishError`, naming each value that stands in the way.
    """
    definition = tool.definition.offered()
    spec = definition.spec
    options = Entry(
        definition.name,
        description=definition.description,
        action=spec.action,
        runtime=spec.actionRequirement,
        permissions=tuple(ToolPermission(permission).value for permission in spec.permissions),
        redact_fields=tuple(spec.redact_fields),
        timeout=spec.timeout,
        rate_limit=spec.rate_limit,
        concurrency=spec.concurrency,
        examples=to_json(list(definition.examples) or None),
        freeze=tuple(sorted(choices.freeze)),
        recompute=tuple(sorted(choices.recompute)),
    )
    found = _with_code(options, SliceSubject(tool.name, tool.origin, spec, root, tool), choices, saver, notebooks)
    found.entry = with_schemas(_with_saved_in_source(found.entry, root), definition, root)
    _check_text(found.entry, [*held_secrets(tool), *(found.module.secrets if found.module else ())])
    return found


def plan_for_worker(
    name: str, origin: Origin, spec: Spec, root: Path
) -> tuple[Entry, dict[str, bytes | str], list[str]]:
    """For running a live tool in a worker: its entry, its saved values, and the notebook's globals that it uses."""
    saver = Saver(root, in_memory=True)
    found = _with_code(Entry(name), SliceSubject(name, origin, spec, root), Choices(), saver, Notebooks())
    names = list(found.module.slicer.values) if found.module else []
    return _with_saved_in_source(found.entry, root), saver.files, names


def _with_code(
    options: Entry, subject: SliceSubject, choices: Choices, saver: Saver | None, notebooks: Notebooks
) -> Plan:
    """Add the tool's code to an entry: as a reference to its module, as its source text, or as a slice."""
    origin = subject.origin
    is_text = given_code.is_text(origin)
    home = None if is_text else notebooks.module_of(subject)
    while True:
        module = ToolModule(subject, choices, notebooks, with_own_code=not (is_text or home))
        text_globals = origin.namespace if is_text and origin.style != "cell" else None
        given = vars(home) if home else text_globals
        namer = Namer(given or {}, lambda module=module: module.slicer, subject.root)  # type: ignore[misc]
        entry = _with_names(options, subject, namer, is_text=is_text)
        hidden = store_values(subject.tool, namer, subject.root) if subject.tool else list(_for_worker(subject, namer))
        entry = replace(entry, inject=tuple(value.injection for value in hidden))
        if home and module.is_used:  # a part is the notebook's, so the tool is imported into the notebook's code
            home = None
        elif home:
            return Plan(given_code.by_reference(entry, subject, home), hidden)
        elif is_text and not module.is_used:
            return Plan(given_code.with_text(entry, subject), hidden)
        elif finished := module.finish(entry, saver):
            return Plan(given_code.with_text(finished, subject) if is_text else finished, hidden, module)


def _with_names(options: Entry, subject: SliceSubject, namer: Namer, *, is_text: bool) -> Entry:
    """The entry with its style, and the names of its target and its init function."""
    origin, stored = subject.origin, subject.origin.entry
    if stored is not None:
        style, target, init, schema = stored.style, stored.attribute, stored.init, stored.input_schema
    else:
        style = "function" if origin.style in ("source", "cell", "decorator") else origin.style
        target = origin.attribute if is_text else namer.target(origin)
        init, schema = namer.init(origin, subject.spec, target), to_json(origin.input_schema)
    return replace(
        options, style=style, target=None if target == options.name else target, init=init, input_schema=schema
    )


def _for_worker(subject: SliceSubject, namer: Namer) -> Iterator[StoredValue]:
    """The hidden arguments for a worker. Only factories are named, since the caller sends all other values."""
    for argument in subject.spec.nonLlmKwargs:
        if isinstance(argument.factory, StoredName):
            yield StoredValue(argument.factory.injection)
        else:
            yield StoredValue(Injection(argument.name, factory=namer.factory(argument) if argument.factory else None))


def _with_saved_in_source(entry: Entry, root: Path) -> Entry:
    """Record the saved values that the source names itself, as code from `%tool_load` does."""
    files = sorted(set(FILE_NAME.findall(entry.source or "")) - {each.file for each in entry.saved})
    return entry.with_requirements((), map(SavedValues.of_project(root).record, files)) if files else entry


def _check_text(entry: Entry, secrets: Sequence[str]) -> None:
    """Refuse an entry that holds a secret, or text that cannot be written as UTF-8."""
    for key in ("source", "description", "parameters", "output_schema", "input_schema", "examples"):
        text = getattr(entry, key) or ""
        position = position_of(secrets if key == "source" else [*secrets, *secrets_in("", text)], text)
        if position is not None:
            line = f", on line {line_at(text, position)}" if key == "source" else ""
            problem = f"its {key} holds a secret{line}. Take it out, and inject it with `--env ARG=VAR`."
            raise DefinitionError.of(entry.name, [problem])
    try:
        json.dumps(entry.to_table(), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        problem = "its text holds half of a surrogate pair, which a file cannot. Write the character itself."
        raise DefinitionError.of(entry.name, [problem]) from None
