"""What an entry says of its tool, without running any of its code: its schemas, its options and its definition."""

import json
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from notebook_tools.core.definition import Definition, JsonSchema, Spec, ToolPermission
from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.injection import InjectedArg, StoredVariable
from notebook_tools.publishing.plain import decode
from notebook_tools.store.checksums import checksum, schema_may_differ
from notebook_tools.store.entry import Entry, Injection, RegistryError, to_json

_WORDING = frozenset({"default", "description", "examples", "pattern", "title"})


def with_schemas(entry: Entry, definition: Definition, root: Path) -> Entry:
    """`entry` with the schemas of `definition`, and the checksum of the code that they belong to."""
    code = code_of(entry, root)
    return replace(
        entry,
        parameters=to_json(_without_local_defaults(definition.parameters, root)),
        output_schema=to_json(_without_local_defaults(definition.output_schema, root)),
        checksum=None if code is None else checksum(code, entry.attribute),
    )


def _without_local_defaults(schema: Any, root: Path) -> Any:
    """A schema without the defaults that are paths inside the project, which differ in each checkout."""
    folder = json.dumps(str(root), ensure_ascii=False)[1:-1]

    def is_local(key: str, value: object) -> bool:
        return key == "default" and not isinstance(value, dict) and folder in json.dumps(value, ensure_ascii=False)

    text = json.dumps(schema, ensure_ascii=False)
    if folder not in text or root == root.parent:
        return schema
    return json.loads(text, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if not is_local(k, v)})


def code_of(entry: Entry, root: Path) -> str | None:
    """The stored source, or the text of the project's module; None for an installed or a missing module."""
    if entry.module is None or not entry.module.endswith(".py"):
        return entry.source
    try:
        status = (root / entry.module).stat()
        return _module_text(root / entry.module, status.st_mtime_ns, status.st_size)
    except OSError:
        return None


@lru_cache(maxsize=64)
def _module_text(path: Path, *_version: int) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def staleness(entry: Entry, root: Path) -> str | None:
    """Why the stored schema cannot be trusted, with the fix; None if it can. Runs none of the tool's code."""
    if entry.parameters is None:
        return f"it has no stored schema. {_how_to_refresh(entry)}"
    code = code_of(entry, root)
    if code is not None and entry.checksum and schema_may_differ(code, entry.attribute, entry.checksum):
        return f"its {entry.module or 'source'} was edited after its schema was stored. {_how_to_refresh(entry)}"
    return None


def _how_to_refresh(entry: Entry) -> str:
    command = "describe" if entry.module else "publish --refresh"
    return f"Run `notebook-tools {command}`, or publish the tool again."


def definition_of(entry: Entry, root: Path) -> Definition:
    """The inert definition of a stored tool. If its schema is stale, it cannot be offered to a model."""
    try:
        spec, parameters = spec_of(entry, root), entry.json("parameters")
        problem = staleness(entry, root)
        if problem is None and not isinstance(parameters, dict):
            problem = f"its `parameters` are not a JSON object. {_how_to_refresh(entry)}"
        if problem is None:
            output = entry.json("output_schema")
            return Definition(entry.name, entry.description, parameters, output, spec, spec.examples)
    except ToolError as error:
        spec, problem = Spec(), str(error)
    return Definition(entry.name, entry.description, {"type": "object", "properties": {}}, None, spec, (), [problem])


def spec_of(entry: Entry, root: Path) -> Spec:
    """An entry's options. Its factories and variables are only named, since its code has not run."""
    spec = Spec(
        nonLlmKwargs=[_argument(injection, root) for injection in entry.inject],
        initFunction=entry.init,
        description=entry.description if entry.parameters or entry.description else None,
        action=entry.action,
        examples=entry.json("examples") or (),
        permissions=[ToolPermission(p) if p in tuple(ToolPermission) else p for p in entry.permissions],  # type: ignore[misc]
        redact_fields=entry.redact_fields,
        timeout=entry.timeout,
        rate_limit=entry.rate_limit,
        concurrency=entry.concurrency,
        actionRequirement=entry.runtime,
    )
    if problems := spec.problems():
        raise RegistryError(f"Correct the entry of {entry.name!r} in the registry: {' '.join(problems.values())}")
    return spec


def _argument(injection: Injection, root: Path) -> InjectedArg:
    name, secret = injection.name, injection.secret
    if injection.env:
        return InjectedArg(
            name, env=injection.env and StoredVariable(injection.env), env_type=injection.env_type, secret=secret
        )
    if injection.caller:
        return InjectedArg(name, caller=injection.caller, secret=secret)
    if injection.value is not None:
        try:
            return InjectedArg(name, decode(injection.value, root), secret=secret)
        except ToolError as error:
            raise DefinitionError(f"The injected argument {name!r}: {error}") from None
    if injection.factory or injection.variable:
        return InjectedArg(name, factory=StoredName(injection), secret=secret)
    return InjectedArg(name, noDefaults=not injection.default, secret=secret)


class StoredName:
    """Stands for a factory or a variable in an inert definition, which has its name but not its code."""

    def __init__(self, injection: Injection) -> None:
        self.injection = injection
        self.__name__ = injection.factory or injection.variable or ""
        self.shown = f"{self.__name__}()" if injection.factory else f"the variable {self.__name__}"

    def __call__(self) -> Any:
        raise ToolError(f"{self.__name__} is part of a published tool. Take it from tool.load().")


def check_schema(entry: Entry, definition: Definition, root: Path) -> None:
    """Refuse loaded code whose schema is not the stored one."""
    stored = entry.json("parameters")
    actual = _without_local_defaults(definition.parameters, root)
    # Releases of pydantic word a schema differently, which is no reason to refuse code that nobody touched.
    if isinstance(stored, dict) and stored != actual and (staleness(entry, root) or _shape(stored) != _shape(actual)):
        problem = f"its code no longer matches its stored schema{difference(stored, actual)}. {_how_to_refresh(entry)}"
        raise DefinitionError.of(entry.name, [problem])


def _shape(schema: Any, are_names: bool = False) -> Any:
    """A schema without its wording. With `are_names`, the keys are names of properties, and all are kept."""
    if isinstance(schema, list):
        return [_shape(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if are_names or key not in _WORDING}
    return {key: _shape(value, not are_names and key in ("properties", "$defs")) for key, value in kept.items()}


def difference(one: JsonSchema, other: JsonSchema) -> str:
    """The parameters in which two schemas differ, as " (in a, b)" for a message; else empty."""
    ones, others = [schema.get("properties", {}) for schema in (one, other)]
    names = [name for name in {**ones, **others} if ones.get(name) != others.get(name)]
    return f" (in {', '.join(names)})" if names else ""
