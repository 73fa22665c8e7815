"""Describing a tool for display. Every secret is taken out here, so nothing downstream has one to leak."""

import inspect
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

from notebook_tools.core.definition import Spec
from notebook_tools.core.errors import ToolError
from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.masking import MASK, mask, mask_answer
from notebook_tools.core.schema import masked_schema
from notebook_tools.core.secrets import secrets_in
from notebook_tools.core.typed_secrets import credentials_in_source, mask_source
from notebook_tools.jupyter.recipes import recipe_of
from notebook_tools.publishing import syntax
from notebook_tools.publishing.entries import code_of, definition_of
from notebook_tools.publishing.status import entry_as_published
from notebook_tools.publishing.tool_sources import Notebooks
from notebook_tools.store.drafts import ToolDetails
from notebook_tools.store.entry import Entry
from notebook_tools.store.notebooks import notebook_name
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.tools.tool import Tool, collector_of

_LONGEST = 200  # The longest value that an editor starts with.


def details_of(tool: Tool, root: Path) -> ToolDetails:
    """The details of a live tool. It runs no factory, and looks inside no large value."""
    definition, parameters = tool.definition, tool.implementation.inputs.parameters
    hidden = {argument.name: argument for argument in definition.spec.nonLlmKwargs}
    source = _source_of(tool)
    secrets = [*collector_of(tool).at_a_glance(), *secrets_in("", definition.description)]
    shown = mask_source(mask_answer(source, secrets))
    details = ToolDetails(
        name=definition.name,
        description=mask_answer(definition.description, secrets),
        schema=masked_schema(definition.parameters, secrets),
        action=definition.spec.action,
        examples=[{name: mask_answer(value, secrets) for name, value in each.items()} for each in definition.examples],
        order=list(parameters),
        injected=[_injected(argument, definition.spec, secrets) for argument in hidden.values()],
        unoffered=[
            {"name": name, "type": _type_name(parameter.annotation), "required": parameter.required}
            for name, parameter in parameters.items()
            if parameter.schema is None and name not in hidden
        ],
        facts=_facts(definition.spec),
        source=shown,
        masked=shown != source,
        first_line=2 if tool.origin.style == "cell" else 1,
        notebook=notebook_name(root),
    )
    return replace(details, recipe=recipe_of(tool, details, root))


def details_of_entry(entry: Entry, root: Path) -> ToolDetails:
    """The details of a stored tool."""
    definition = definition_of(entry, root)
    inside = (root / (entry.module or "")).resolve().is_relative_to(root.resolve())
    source = (code_of(entry, root) or "") if inside else ""
    secrets = secrets_of_entry(replace(entry, source=source))
    return ToolDetails(
        name=entry.name,
        description=mask(entry.description, secrets),
        schema=masked_schema(definition.parameters, secrets),
        action=entry.action,
        examples=[dict(example) for example in definition.examples],
        injected=[_injected(argument, definition.spec, secrets) for argument in definition.spec.nonLlmKwargs],
        facts=[f"version {entry.version}", *filter(None, [entry.module]), *_facts(definition.spec)],
        problems=[problem[0].upper() + problem[1:] for problem in definition.blockers],
        source=mask(source, secrets),
        masked=mask(source, secrets) != source,
        notebook=entry.notebook,
    )


def secrets_of_entry(entry: Entry) -> list[str]:
    """The secrets found in an entry's text. Publishing stores none, but someone may have typed one into the file."""
    values = [f"{injection.name} = {injection.value}" for injection in entry.inject if injection.value]
    typed = [credential.text for code in (entry.source or "", *values) for credential in credentials_in_source(code)]
    return [*typed, *secrets_in("", entry.description)]


def compared(
    details: ToolDetails, tool: Tool, registry: RegistryFile, histories: Notebooks | None = None
) -> ToolDetails:
    """`details` with the `entry` that publishing would write, if a tool of that name is published to compare with."""
    if tool.name not in registry.entries or tool.definition.blockers:
        return details
    try:
        return replace(details, entry=entry_as_published(tool, registry, histories).to_table())
    except ToolError as error:
        return replace(details, problems=[f"This version cannot be published. {error}"])


def _facts(spec: Spec) -> list[str]:
    facts = [
        spec.actionRequirement and f"runtime {spec.actionRequirement}",
        spec.timeout and f"timeout {spec.timeout:g} s",
        spec.rate_limit and f"{spec.rate_limit:g} calls a second",
        spec.concurrency and f"{spec.concurrency} at a time",
        *spec.permissions,
    ]
    return [str(fact) for fact in facts if fact]


def _source_of(tool: Tool) -> str:
    if tool.origin.source is not None:
        return tool.origin.source
    target = tool.origin.target
    # IPython can find a notebook's functions but not its classes, so a subclass may have to show `run` alone.
    for candidate in (type(target), getattr(target, "run", None)) if isinstance(target, Tool) else (target,):
        try:
            return _without_decorator(textwrap.dedent(inspect.getsource(candidate)))  # type: ignore[arg-type]
        except (OSError, TypeError):
            continue
    return ""


def _without_decorator(source: str) -> str:
    """`source` without `@tool(...)`, whose options are shown elsewhere and may hold a secret since replaced."""
    lines = source.splitlines(keepends=True)
    tree = syntax.parse(source)
    for decorator in reversed(getattr(tree.body[0], "decorator_list", ()) if tree else ()):
        if syntax.dotted(getattr(decorator, "func", decorator))[-1:] == ["tool"]:
            del lines[decorator.lineno - 1 : decorator.end_lineno]
    return "".join(lines)


def _injected(argument: InjectedArg, spec: Spec, secrets: list[str]) -> dict[str, str]:
    kind, text = _editor_start(argument, spec)
    shown = argument.preview(spec.redact_fields)
    value = argument.current()
    if isinstance(value, str) and argument.secret is not False and mask_answer(value, secrets) != value:
        kind, text, shown = "secret", "", MASK  # whole, since a preview may cut a secret short of being recognised
    elif argument.has_value and argument.secret is not False:
        shown = mask_answer(shown, secrets)
    if argument.namespace is not None:
        kind, text = "expression", argument.name
    return {"name": argument.name, "shown": shown, "kind": kind, "text": text}


def _editor_start(argument: InjectedArg, spec: Spec) -> tuple[str, str]:
    """The kind of source and the text with which the card's editor opens for a hidden argument."""
    if argument.env:
        return "env", argument.env
    if argument.caller:
        return "identity", argument.caller
    if argument.factory:
        return "factory", getattr(argument.factory, "__name__", "")
    if not argument.has_value:
        return "caller" if argument.noDefaults else "default", ""
    value = argument.current()
    if type(value) not in (str, int, float, bool, type(None)):
        return "expression", ""
    if argument.is_secret(spec.redact_fields):
        return "secret" if isinstance(value, str) else "expression", ""
    kind, text = ("text", value) if isinstance(value, str) else ("expression", repr(value))
    return kind, text if len(text) <= _LONGEST and text.isprintable() else ""


def _type_name(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else inspect.formatannotation(annotation)
