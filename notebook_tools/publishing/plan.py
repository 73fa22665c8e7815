"""The entry that a live tool would have, given the choices made so far. Nothing is run or checked here."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from notebook_tools.core.definition import Spec, ToolPermission
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.secrets import credentials_in_source, secrets_in
from notebook_tools.publishing.entries import with_schemas
from notebook_tools.publishing.hidden import StoredValue, held_secrets, position_of, store_values
from notebook_tools.publishing.module import Module, Notebooks
from notebook_tools.publishing.modules import file_text, project_file, requirements
from notebook_tools.publishing.refusals import PublishError
from notebook_tools.publishing.saved import FILE_NAME, SavedValues
from notebook_tools.publishing.saving import Saver
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.credentials import CREDENTIAL_FIX
from notebook_tools.publishing.slicing.history import listing_of
from notebook_tools.publishing.slicing.slicer import Choices
from notebook_tools.publishing.support import ROOT
from notebook_tools.publishing.syntax import bound_names, is_builtin
from notebook_tools.publishing.targets import Namer, module_of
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
        is_given: Whether any of the code is published as it stands: source text, or a module.
    """

    entry: Entry
    hidden: Sequence[StoredValue] = ()
    module: Module | None = field(default=None, repr=False)
    is_given: bool = True

    @property
    def made_up(self) -> set[str]:
        """The arguments whose environment variables we named."""
        return {value.injection.name for value in self.hidden if value.made_up}


def plan(tool: Tool, root: Path, choices: Choices, saver: Saver | None, notebooks: Notebooks) -> Plan:
    """Raises `PublishError`, naming each value that stands in the way. Without a `saver`, nothing is saved."""
    definition = tool.definition.offered()
    spec = definition.spec
    bare = Entry(
        definition.name,
        description=definition.description,
        action=spec.action,
        runtime=spec.actionRequirement,
        permissions=tuple(ToolPermission(permission).value for permission in spec.permissions),
        redact_fields=tuple(spec.redact_fields),
        timeout=spec.timeout,
        rate_limit=spec.rate_limit,
        examples=to_json(list(definition.examples) or None),
        freeze=tuple(sorted(choices.freeze)),
        recompute=tuple(sorted(choices.recompute)),
    )
    found = _with_code(bare, tool, tool.origin, spec, root, choices, saver, notebooks)
    found.entry = with_schemas(found.entry, definition, root)
    _check_text(found.entry, [*held_secrets(tool), *(found.module.secrets if found.module else ())])
    return found


def plan_for_worker(name: str, origin: Origin, spec: Spec, root: Path) -> tuple[Entry, dict[str, Any], list[str]]:
    """A live tool's code for its runtime, the values that go with it, and the notebook's names that it rests on."""
    saver = Saver(root, in_memory=True)
    found = _with_code(Entry(name), None, origin, spec, root, Choices(), saver, Notebooks())
    return found.entry, saver.files, list(found.module.slicer.values) if found.module else []


def _with_code(
    bare: Entry,
    tool: Tool | None,
    origin: Origin,
    spec: Spec,
    root: Path,
    choices: Choices,
    saver: Saver | None,
    notebooks: Notebooks,
) -> Plan:
    """Without a `tool`, the code is for a worker, and its caller sends the hidden values."""
    stored = origin.entry
    is_text = origin.style == "source" or (stored is not None and stored.source is not None) or _is_unreadable(origin)
    home = None if is_text else module_of(origin, spec, root)
    if home is not None and ROOT not in vars(home) and notebooks.has_changed(home, origin.owner):
        home = None
    given = (origin.namespace or {}) if is_text and origin.style != "cell" else vars(home) if home else {}
    while True:
        module = Module(bare.name, tool, origin, spec, root, choices, notebooks, is_whole=not (is_text or home))
        namer = Namer(given, module.start, root)
        target = stored.attribute if stored else origin.attribute if is_text else namer.target(origin)
        init = stored.init if stored else namer.init(origin, spec, target)
        hidden = store_values(tool, namer, root) if tool else list(_for_worker(spec, namer))
        entry = replace(
            bare,
            style=stored.style
            if stored
            else "function"
            if origin.style in ("source", "cell", "decorator")
            else origin.style,
            target=None if target == bare.name else target,
            init=init,
            input_schema=stored.input_schema if stored else to_json(origin.input_schema),
            inject=tuple(value.injection for value in hidden),
        )
        if home is not None and module.is_used:  # a part is the notebook's, so the tool is imported into its code
            home, given = None, {}
        elif home is not None:
            return Plan(_by_reference(entry, home, stored, root, is_stored=tool is not None), hidden)
        elif not (module.is_used or module.is_whole):
            return Plan(_as_given(entry, origin, root, "", is_stored=tool is not None), hidden)
        elif (entry := module.finish(entry, saver)) is not None:  # type: ignore[assignment]
            entry = _as_given(entry, origin, root, entry.source or "", is_stored=tool is not None) if is_text else entry
            hidden = [replace(value, injection=each) for value, each in zip(hidden, entry.inject, strict=True)]
            return Plan(_with_saved_in_source(entry, root), hidden, module, is_text)


def _is_unreadable(origin: Origin) -> bool:
    """Whether a cell is written for a newer Python than this one."""
    text = origin.source or ""
    return origin.target is None and not listing_of(text).tree.body and not re.search(r"(?m)^[%!]", text)


def _for_worker(spec: Spec, namer: Namer) -> Iterator[StoredValue]:
    for argument in spec.nonLlmKwargs:
        stored = getattr(argument.factory, "injection", None)
        yield StoredValue(stored or Injection(argument.name, factory=argument.factory and namer.factory(argument)))  # type: ignore[arg-type]


def _by_reference(entry: Entry, module: Any, stored: Entry | None, root: Path, *, is_stored: bool) -> Entry:
    file = stored.module if stored and (stored.module or "").endswith(".py") else project_file(module.__name__, root)
    if file is None:
        return replace(entry, module=module.__name__, requirements=requirements(f"import {module.__name__}", root))
    text = file_text(root / file)
    for credential in credentials_in_source(text) if is_stored else ():
        reason = f"is a credential, written in line {credential.line} of {file}. {CREDENTIAL_FIX}"
        raise PublishError(entry.name, {credential.name or entry.attribute: reason})
    return replace(entry, module=file, requirements=requirements(text, root, (root / file).parent))


def _as_given(entry: Entry, origin: Origin, root: Path, sliced: str, *, is_stored: bool) -> Entry:
    """Source text is stored exactly. What its factories and hidden values need from the notebook goes above it."""
    stored = origin.entry
    if stored is not None and stored.source is None:
        if sliced:
            problem = "its code is a module that only its runtime loads, so its factories must be in that module."
            raise DefinitionError.of(entry.name, [problem])
        return replace(entry, module=stored.module, requirements=stored.requirements)
    text = (stored.source if stored else origin.source) or ""
    reasons = {
        credential.name or entry.attribute: f"is a credential, written in line {credential.line}. {CREDENTIAL_FIX}"
        for credential in (credentials_in_source(text) if is_stored else ())
    }
    reasons |= dict.fromkeys(_defined_in(sliced) & _defined_in(text), _MEANS_TWO_THINGS)
    reasons |= dict.fromkeys(
        _undefined_in(origin) if is_stored else (), "is used by its source, which never defines it."
    )
    if reasons:
        raise PublishError(entry.name, reasons, is_stored=is_stored)
    futures = "".join(re.findall(r"(?m)^from __future__ import .*\n", text)) if sliced else ""
    source = f"{futures}{sliced}\n\n{text.replace(futures, '', 1)}" if sliced else text
    needs = tuple(dict.fromkeys([*entry.requirements, *(stored.requirements if stored else requirements(text, root))]))
    entry = replace(entry, source=source, requirements=needs, setup=None)
    if stored is None:
        return entry
    kept = {key: getattr(stored, key) for key in ("variables", "files", "folder", "freeze", "recompute")}
    return replace(
        entry,
        saved=entry.saved + stored.saved,
        **kept,
        **({} if sliced else {"setup": stored.setup, "recipe": stored.recipe}),
    )


_MEANS_TWO_THINGS = "is defined both in the notebook and in the tool's source. Rename one of them."


def _defined_in(source: str) -> set[str]:
    return bound_names(
        node for node in listing_of(source).tree.body if not isinstance(node, ast.Import | ast.ImportFrom)
    )


def _undefined_in(origin: Origin) -> list[str]:
    names = origin.namespace or {}
    functions = [
        each
        for each in objects.code_in(list(map(objects.function_of, names.values())), names)
        if hasattr(each, "__code__")
    ]
    assigned = {name for function in functions for name in objects.globals_of(function)[1]}
    read = objects.globals_of(origin.target)[0] if hasattr(origin.target, "__code__") else set()
    return sorted(name for name in read - assigned if name not in names and not is_builtin(name))


def _with_saved_in_source(entry: Entry, root: Path) -> Entry:
    """Code that `%tool_load` put back names saved values itself."""
    files = [file for file in FILE_NAME.findall(entry.source or "") if file not in {each.file for each in entry.saved}]
    if not files:
        return entry
    records = list(map(SavedValues.of_project(root).record, dict.fromkeys(files)))
    needs = {need for record in records for need in record.needs if not need.startswith("python==")}
    return replace(
        entry, saved=(*entry.saved, *records), requirements=tuple(sorted({*entry.requirements, *needs}, key=str.lower))
    )


def _check_text(entry: Entry, secrets: Sequence[str]) -> None:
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
