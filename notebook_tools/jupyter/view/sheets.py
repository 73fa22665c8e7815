"""Describing a tool for display. Every secret is taken out here, so nothing downstream has one to leak."""

import inspect
import textwrap
from pathlib import Path
from typing import Any

from notebook_tools.core.definition import JsonSchema, Spec
from notebook_tools.core.injection import UNSET, InjectedArg
from notebook_tools.core.schema import map_subschemas
from notebook_tools.core.secrets import credentials_in_source, mask, mask_json, secrets_in
from notebook_tools.store.drafts import Sheet
from notebook_tools.store.notebooks import notebook_name
from notebook_tools.tools.tool import Tool

_WIDEST = 256  # A larger container is data, and is neither searched nor shown.
_LONGEST = 200  # The longest value that an editor starts with.
_VALUE_KEYWORDS = ("default", "description", "examples", "enum", "const")


def sheet_of(tool: Tool, root: Path) -> Sheet:
    """The sheet of a live tool. It runs no factory, and looks inside no large value."""
    definition, parameters = tool.definition, tool.implementation.inputs.parameters
    hidden = {argument.name: argument for argument in definition.spec.nonLlmKwargs}
    source = _source_of(tool)
    secrets = _secrets_of(tool, source)
    return Sheet(
        name=definition.name,
        description=mask(definition.description, secrets),
        schema=_masked_schema(definition.parameters, secrets),
        action=definition.spec.action,
        examples=[{name: mask_json(value, secrets) for name, value in each.items()} for each in definition.examples],
        order=list(parameters),
        injected=[_injected(argument, definition.spec, secrets) for argument in hidden.values()],
        unoffered=[
            {"name": name, "type": _type_name(parameter.annotation), "required": parameter.required}
            for name, parameter in parameters.items()
            if parameter.schema is None and name not in hidden
        ],
        facts=facts_of(definition.spec),
        source=mask(source, secrets),
        notebook=notebook_name(root),
    )


def facts_of(spec: Spec) -> list[str]:
    """Short notes on the options that change how a tool runs."""
    facts = [
        spec.actionRequirement and f"runtime {spec.actionRequirement}",
        spec.timeout and f"timeout {spec.timeout:g} s",
        spec.rate_limit and f"{spec.rate_limit:g} calls a second",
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
            return textwrap.dedent(inspect.getsource(candidate))  # type: ignore[arg-type]
        except (OSError, TypeError):
            continue
    return ""


def _secrets_of(tool: Tool, source: str) -> list[str]:
    spec = tool.definition.spec
    hidden = {argument.name: argument for argument in spec.nonLlmKwargs}
    found = [credential.text for credential in credentials_in_source(source)]
    found += secrets_in("", tool.definition.description)
    for name, parameter in tool.implementation.inputs.parameters.items():
        argument = hidden.get(name) or InjectedArg(name)
        for value in (argument.current(), parameter.default):
            if value is not UNSET:
                found += argument.secrets(value, spec.redact_fields, _WIDEST)
    return found


def _masked_schema(schema: JsonSchema, secrets: list[str]) -> JsonSchema:
    """Mask what the author wrote, and leave the schema's own words, which a short secret may happen to equal."""
    if not secrets:
        return schema
    written = {keyword: mask_json(schema[keyword], secrets) for keyword in _VALUE_KEYWORDS if keyword in schema}
    return map_subschemas(schema, lambda part: _masked_schema(part, secrets)) | written


def _injected(argument: InjectedArg, spec: Spec, secrets: list[str]) -> dict[str, str]:
    kind, text = _editor_start(argument, spec)
    shown = argument.preview(spec.redact_fields)
    if argument.has_value and argument.secret is not False:
        shown, text = mask(shown, secrets), text if mask(text, secrets) == text else ""
    return {"name": argument.name, "shown": shown, "kind": kind, "text": text}


def _editor_start(argument: InjectedArg, spec: Spec) -> tuple[str, str]:
    if argument.env:
        return "env", argument.env
    if argument.factory:
        return "factory", getattr(argument.factory, "__name__", "")
    if argument.namespace is not None:
        return "expression", argument.name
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
