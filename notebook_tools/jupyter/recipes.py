"""What it takes to make a draft again in another kernel, and whether that would work there."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.masking import MASK
from notebook_tools.publishing import syntax
from notebook_tools.publishing.outside_names import imported_paths
from notebook_tools.publishing.plain import NotPlain, decode, encode
from notebook_tools.store.drafts import ToolDetails
from notebook_tools.store.entry import Entry, Injection, to_json
from notebook_tools.tools.tool import Tool


def recipe_of(tool: Tool, details: ToolDetails, root: Path) -> dict[str, Any] | None:
    """A function's draft as an entry's table, built from its masked details. None for any other tool."""
    spec, origin = tool.definition.spec, tool.origin
    if origin.style not in ("cell", "source", "decorator") or not (details.source and origin.attribute.isidentifier()):
        return None
    shown = {argument["name"]: argument["shown"] for argument in details.injected}
    return Entry(
        details.name,
        description=details.description,
        action=spec.action,
        runtime=spec.actionRequirement,
        permissions=tuple(map(str, spec.permissions)),
        redact_fields=tuple(spec.redact_fields),
        timeout=spec.timeout,
        rate_limit=spec.rate_limit,
        concurrency=spec.concurrency,
        inject=tuple(_injection(argument, shown[argument.name], root) for argument in spec.nonLlmKwargs),
        examples=to_json(details.examples or None),
        target=None if origin.attribute == details.name else origin.attribute,
        init=spec.initFunction if isinstance(spec.initFunction, str) else _name_of(spec.initFunction),
        source=details.source,
    ).to_table()


def _injection(argument: InjectedArg, shown: str, root: Path) -> Injection:
    """A value is kept only if the card shows all of it. Any other is left out, so the draft stays in its notebook."""
    bare = Injection(argument.name, caller=argument.caller, secret=argument.secret)
    if not argument.has_value:
        default = None if argument.has_source else True
        return replace(
            bare, env=argument.env, env_type=argument.env_type, factory=_name_of(argument.factory), default=default
        )
    if MASK not in shown and not shown.startswith("<") and "..." not in shown:
        with suppress(NotPlain):
            return replace(bare, value=encode(argument.current(), root))
    return bare


def _name_of(function: object) -> str | None:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else None


def why_not_portable(details: ToolDetails, root: Path) -> str:
    """Why a stored draft would not work in another notebook, or would change something there; else empty."""
    if details.recipe is None or (tree := syntax.parse(details.source)) is None:
        return "it is not a plain function"
    if details.masked:
        return "a secret is typed into its source"
    entry, defined = Entry.from_table(details.recipe), syntax.bound_names(tree.body)
    needed = {use.name for statement in tree.body for use in syntax.uses(statement) if not use.optional or use.eager}
    needed |= {use.name for use in _in_annotations(tree)} | {entry.init or "", *_values_left_out(details, entry, root)}
    needed |= {injection.factory or "" for injection in entry.inject}
    if missing := sorted(name for name in needed - defined if name and not syntax.is_builtin(name)):
        return f"it needs {', '.join(f'`{name}`' for name in missing)} from its notebook"
    if any(isinstance(node, ast.Call | ast.Await) for node in syntax.walk_scope(_actions(tree))):
        return "its cell does more than define it"
    folder = (root / (details.notebook or ".")).parent if details.notebook else root
    if beside := next((name for name in _files_named(tree) if os.path.lexists(folder / name)), None):
        return f"it needs `{beside}` beside its notebook"
    return ""


def _in_annotations(tree: ast.Module) -> Iterator[syntax.Use]:
    for node in ast.walk(tree):
        if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
            quoted = syntax.parse(syntax.text_of(annotation) or "")
            yield from syntax.uses(quoted if quoted and quoted.body else annotation)


def _values_left_out(details: ToolDetails, entry: Entry, root: Path) -> Iterator[str]:
    kinds = {argument["name"]: argument["kind"] for argument in details.injected}
    for injection in entry.inject:
        try:
            decode(injection.value or "None", root)
        except NotPlain:
            yield f"{injection.name}=..."
        is_made_up = injection.env and kinds[injection.name] != "env"
        if is_made_up or (injection.is_left_to_caller and kinds[injection.name] != "caller"):
            yield f"{injection.name}=..."


def _actions(tree: ast.Module) -> list[ast.stmt]:
    return [statement for statement in tree.body if not isinstance(statement, syntax.Definition)]


def _files_named(tree: ast.Module) -> Iterator[str]:
    """The relative paths and the modules that the code may mean."""
    for node in ast.walk(tree):
        if modules := imported_paths(node):
            yield from (module.partition(".")[0] + end for module in modules for end in (".py", "/__init__.py"))
        elif (text := syntax.text_of(node)) and text.strip("./") and text.isprintable() and not os.path.isabs(text):
            yield text
