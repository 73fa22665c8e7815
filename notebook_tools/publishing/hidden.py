"""How hidden arguments are stored: plain data as a literal, a secret as an environment variable, the rest by name."""

import itertools
import json
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.injection import ENV_TYPES, UNSET, InjectedArg
from notebook_tools.core.secrets import is_guess
from notebook_tools.publishing.entries import StoredName
from notebook_tools.publishing.plain import NotPlain, encode
from notebook_tools.store.entry import Entry, Injection
from notebook_tools.store.project import environment_of
from notebook_tools.tools.tool import Tool, collector_of

if TYPE_CHECKING:
    from notebook_tools.publishing.targets import Namer

_SHORTEST_SECRET = 8  # A shorter secret turns up in other text by chance.


@dataclass(frozen=True)
class StoredValue:
    """How one hidden argument is stored.

    Attributes:
        made_up: Whether publishing invented its environment variable's name, which may then be changed if it clashes.
        remark: What the author should know or do about it.
        text: The secret that its variable should hold, where that is plain text. It is compared, and never shown.
    """

    injection: Injection
    made_up: bool = False
    remark: str = ""
    text: str | None = field(default=None, repr=False)


def held_secrets(tool: Tool) -> list[str]:
    """The secrets in a tool's hidden arguments that are distinctive enough to search for."""
    return distinctive_secrets(collector_of(tool).of_arguments())


def known_secrets(root: Path) -> list[str]:
    """The distinctive secrets that this process knows: from its environment, the project's `.env` and all tools."""
    return distinctive_secrets(environment_of(root).secrets())


def distinctive_secrets(secrets: Iterable[str]) -> list[str]:
    """The secrets that are distinctive enough not to turn up in other text by chance."""
    return [text for text in secrets if len(text) >= _SHORTEST_SECRET and not is_guess(text)]


def store_values(tool: Tool, namer: "Namer", root: Path, *, is_stored: bool = True) -> list[StoredValue]:
    """Decide how each hidden argument of a tool is stored. Without `is_stored`, for a worker, secrets stay values."""
    arguments = tool.definition.spec.nonLlmKwargs
    if not is_stored:
        return [
            StoredValue(Injection(each.name, variable=namer.variable(each, tool), secret=each.secret))
            if each.has_value
            else _store(tool, each, namer, (), root)
            for each in arguments
        ]
    known = [*held_secrets(tool), *known_secrets(root)] if arguments else []
    return [_store(tool, argument, namer, known, root) for argument in arguments]


def _store(tool: Tool, argument: InjectedArg, namer: "Namer", known: Collection[str], root: Path) -> StoredValue:
    name, value = argument.name, argument.current()
    bare = Injection(name, secret=argument.secret)
    if argument.env:
        return StoredValue(
            replace(
                bare, env=argument.env, env_type=argument.env_type, secret=False if argument.secret is False else None
            )
        )
    if argument.caller:
        return StoredValue(replace(bare, caller=argument.caller))
    if isinstance(argument.factory, StoredName):
        return StoredValue(argument.factory.injection)
    if argument.factory:
        return StoredValue(replace(bare, factory=namer.factory(argument)))
    if argument.noDefaults or not argument.has_source:
        return StoredValue(replace(bare, default=None if argument.noDefaults else True))
    if value is UNSET:
        problem = f"{name!r} follows a variable that is not defined. Run the cell that defines it, or use --supplied."
        raise DefinitionError.of(tool.name, [problem])
    try:
        text = encode(os.path.abspath(value) if _names_a_file(name, value, root) else value, root)
    except NotPlain:
        text = ""
    is_text = text or hasattr(type(value), "get_secret_value") or type(value) in (dict, list, tuple)
    is_known = argument.secret is None and position_of(known, text) is not None
    if is_text and (is_known or argument.is_secret(tool.definition.spec.redact_fields)):
        return _store_secret(tool, argument, value)
    if text and namer.is_own_data(argument, tool):
        return StoredValue(replace(bare, value=text))
    return StoredValue(replace(bare, variable=namer.variable(argument, tool)))


def _names_a_file(name: str, value: object, root: Path) -> bool:
    """Whether text such as `db_path="shop.db"` stands for a file of the project, seen from the working directory."""
    from notebook_tools.publishing.slicing.paths import is_project_file

    is_for_paths = re.search(r"(?i)(path|file(_?name)?|dir(ectory)?|folder|db|database|csv)$", name)
    return isinstance(value, str) and bool(is_for_paths) and is_project_file(value, root)


def _store_secret(tool: Tool, argument: InjectedArg, value: object) -> StoredValue:
    """Store a secret as an environment variable, or leave it to the caller if text cannot give it back."""
    kind, parameter = type(value).__name__, _parameter(tool, argument)
    variable = Injection(argument.name, env=variable_name(tool.name, argument.name))
    if value is None or isinstance(value, str):
        return StoredValue(variable, made_up=True, text=value)
    if kind in ENV_TYPES and _survives_as_text(value):
        is_json = not isinstance(value, bytes) and not kind.startswith("Secret")
        text = json.dumps(list(value) if isinstance(value, set | frozenset) else value) if is_json else None
        return StoredValue(replace(variable, env_type=kind), made_up=True, text=text or _plain_text(value))
    if parameter.schema is not None and _is_fully_typed(parameter.annotation):
        return StoredValue(variable, made_up=True)
    remark = f"a variable's text cannot give back this {kind}; annotate the parameter, or give it a factory"
    return StoredValue(Injection(argument.name, secret=True), remark=remark)


def _plain_text(secret: Any) -> str:
    value = secret.get_secret_value() if hasattr(secret, "get_secret_value") else secret
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _survives_as_text(value: object) -> bool:
    """Whether a container's contents come back equal from JSON. True for any other value."""
    if not isinstance(value, dict | list | tuple | set | frozenset):
        return True
    content = value if isinstance(value, dict) else list(value)
    try:
        return bool(json.loads(json.dumps(content)) == content)
    except (TypeError, ValueError, RecursionError):
        return False


def _is_fully_typed(annotation: Any) -> bool:
    """Whether validating JSON against an annotation restores the types of nested values too."""
    parts = getattr(annotation, "__args__", ())
    return annotation not in (Any, object, dict, list, tuple, set, frozenset) and all(map(_is_fully_typed, parts))


def _parameter(tool: Tool, argument: InjectedArg) -> Any:
    return tool.implementation.inputs.parameters[argument.name]


def position_of(secrets: Iterable[str], text: str) -> int | None:
    """Where one of the secrets stands in `text`, other than as part of a longer word; None if none does."""
    found = (re.search(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", text) for secret in secrets if secret in text)
    return next((match.start() for match in found if match), None)


def variable_name(tool: str, argument: str) -> str:
    """`<TOOL>_<ARG>`, as a name that every shell takes."""
    name = re.sub(r"[^A-Z0-9_]", "_", f"{tool}_{argument}".upper())
    return f"_{name}" if name[0].isdigit() else name


def variables_of(entries: Iterable[Entry]) -> set[str]:
    """The environment variables that these tools' hidden arguments read."""
    return {injection.env for entry in entries for injection in entry.inject if injection.env}


def with_own_variables(entry: Entry, made_up: Collection[str], earlier: Entry | None, taken: set[str]) -> Entry:
    """`entry`, with a number added to each invented environment variable whose name is `taken`.

    Argument `c` of tool `a_b` and argument `b_c` of tool `a` would both get `A_B_C`. A name that the `earlier` entry
    has is kept. The chosen names are added to `taken`.
    """
    before = {injection.name: injection.env or "" for injection in earlier.inject} if earlier else {}
    taken |= {injection.env for injection in entry.inject if injection.env and injection.name not in made_up}
    injections = []
    for injection in entry.inject:
        if injection.name in made_up:
            base, variable = variable_name(entry.name, injection.name), before.get(injection.name, "")
            if not re.fullmatch(rf"{base}(_\d+)?", variable):
                numbered = (f"{base}_{number}" for number in itertools.count(2))
                variable = next(name for name in itertools.chain([base], numbered) if name not in taken)
            taken.add(variable)
            injection = replace(injection, env=variable)
        injections.append(injection)
    return replace(entry, inject=tuple(injections))
