"""What it takes to make a draft again in another kernel: its own source and options, with nothing gathered."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.masking import MASK
from notebook_tools.publishing.hidden import variable_name
from notebook_tools.publishing.plain import NotPlain, encode
from notebook_tools.store.drafts import Sheet
from notebook_tools.store.entry import Entry, Injection, to_json
from notebook_tools.tools.tool import Tool


def recipe_of(tool: Tool, sheet: Sheet, root: Path) -> dict[str, Any] | None:
    """A function's draft as an entry's table, built from what its sheet has masked. None for any other tool."""
    spec, origin = tool.definition.spec, tool.origin
    if origin.style not in ("cell", "source", "decorator") or not (sheet.source and origin.attribute.isidentifier()):
        return None
    shown = {argument["name"]: argument["shown"] for argument in sheet.injected}
    return Entry(
        sheet.name,
        description=sheet.description,
        action=spec.action,
        runtime=spec.actionRequirement,
        permissions=tuple(map(str, spec.permissions)),
        redact_fields=tuple(spec.redact_fields),
        timeout=spec.timeout,
        rate_limit=spec.rate_limit,
        concurrency=spec.concurrency,
        inject=tuple(_injection(sheet.name, argument, shown[argument.name], root) for argument in spec.nonLlmKwargs),
        examples=to_json(sheet.examples or None),
        target=None if origin.attribute == sheet.name else origin.attribute,
        init=spec.initFunction if isinstance(spec.initFunction, str) else _name_of(spec.initFunction),
        source=sheet.source,
    ).to_table()


def _injection(tool: str, argument: InjectedArg, shown: str, root: Path) -> Injection:
    """A value is kept only if the card shows all of it. A secret becomes a variable; the caller supplies the rest."""
    bare = Injection(argument.name, secret=argument.secret)
    if argument.namespace is not None:
        return replace(bare, value=argument.name)
    if not argument.has_value:
        default = None if argument.has_source else True
        return replace(
            bare, env=argument.env, env_type=argument.env_type, factory=_name_of(argument.factory), default=default
        )
    if MASK in shown:
        return Injection(argument.name, env=variable_name(tool, argument.name))
    if not shown.startswith("<") and "..." not in shown:
        with suppress(NotPlain):
            return replace(bare, value=encode(argument.current(), root))
    return bare


def _name_of(function: object) -> str | None:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else None
