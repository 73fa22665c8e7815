"""From a live tool to its registry entry, and from an entry to a definition or a running tool."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.core.definition import Definition, JsonSchema, Spec, ToolPermission
from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.secrets import secrets_in
from notebook_tools.store.checksums import checksum, schema_may_differ
from notebook_tools.store.entry import Entry, RegistryError, to_json
from notebook_tools.store.toml_text import line_at
from notebook_tools.tools.stored_values import (
    StoredValue,
    held_secrets,
    position_of,
    restore,
    store_values,
    with_own_variables,
)

if TYPE_CHECKING:
    from notebook_tools.tools.portable import Portable
    from notebook_tools.tools.rebuild import Modules
    from notebook_tools.tools.tool import Tool

_WORDING = frozenset({"default", "description", "examples", "pattern", "title"})


@dataclass(frozen=True)
class Prepared:
    """An entry, with the account of how it was made. `gathered` has a name, a kind and a note for each thing."""

    entry: Entry
    values: Sequence[StoredValue] = ()
    gathered: Sequence[Any] = ()

    @property
    def made_up(self) -> set[str]:
        """The arguments whose variables we named."""
        return {value.injection.name for value in self.values if value.made_up}

    def succeeding(self, earlier: Entry | None, taken: set[str]) -> Entry:
        """The entry as it follows the `earlier` one, in a registry where these variables are `taken`."""
        entry = with_own_variables(self.entry, self.made_up, earlier, taken)
        if earlier and _as_in_a_cell(entry.source) == _as_in_a_cell(earlier.source) != "":
            kept = replace(entry, source=earlier.source, checksum=earlier.checksum)
            if kept.same_tool(earlier) and not schema_may_differ(
                kept.source or "", kept.attribute, kept.checksum or ""
            ):
                return kept
        return entry


def _as_in_a_cell(source: str | None) -> str:
    """A cell does not keep line ends, or blank lines at its edges, so they alone make no new version."""
    return (source or "").replace("\r\n", "\n").strip()


def entry_for(tool: "Tool", root: Path) -> Entry:
    """The entry of a tool in the project at `root`. It holds no secret. Nothing is written."""
    return prepare(tool, root).entry


def prepare(tool: "Tool", root: Path) -> Prepared:
    """Gather a tool's code, and decide how each of its injected values is stored."""
    from notebook_tools.tools.portable import make_portable
    from notebook_tools.tools.registry import PublishedTool

    if isinstance(tool, PublishedTool):
        if not tool.edited and (tool.root == root or tool.entry.source is not None):
            return Prepared(tool.entry, [StoredValue(injection) for injection in tool.entry.inject])
        tool = tool.load()
    definition = tool.definition.offered()
    spec, portable = definition.spec, make_portable(tool, root)
    values = store_values(tool, portable.factories, root)
    entry = Entry(
        definition.name,
        description=definition.description,
        action=spec.action,
        runtime=spec.actionRequirement,
        requirements=tuple(portable.requirements),
        permissions=tuple(ToolPermission(permission).value for permission in spec.permissions),
        redact_fields=tuple(spec.redact_fields),
        timeout=spec.timeout,
        rate_limit=spec.rate_limit,
        inject=tuple(value.injection for value in values),
        input_schema=to_json(portable.input_schema),
        examples=to_json(list(definition.examples) or None),
        style=portable.style,
        target=None if portable.target == definition.name else portable.target,
        init=portable.init,
        module=portable.module,
        source=portable.source,
    )
    entry = with_schemas(entry, definition, root)
    _check_text(entry, held_secrets(tool))
    return Prepared(entry, values, portable.report)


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
    """A default that is a path inside the project differs in each checkout, so the schema does not state it."""
    folder = json.dumps(str(root), ensure_ascii=False)[1:-1]

    def is_local(key: str, value: object) -> bool:
        return key == "default" and not isinstance(value, dict) and folder in json.dumps(value, ensure_ascii=False)

    text = json.dumps(schema, ensure_ascii=False)
    if folder not in text or root == root.parent:
        return schema
    return json.loads(text, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if not is_local(k, v)})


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
        spec, parameters = _spec(entry, root, inert=True), entry.json("parameters")
        problem = staleness(entry, root)
        if problem is None and not isinstance(parameters, dict):
            problem = f"its `parameters` are not a JSON object. {_how_to_refresh(entry)}"
        if problem is None:
            output = entry.json("output_schema")
            return Definition(entry.name, entry.description, parameters, output, spec, spec.examples)
    except ToolError as error:
        spec, problem = Spec(), str(error)
    return Definition(entry.name, entry.description, {"type": "object", "properties": {}}, None, spec, (), [problem])


def _spec(entry: Entry, root: Path, *, inert: bool) -> Spec:
    spec = Spec(
        nonLlmKwargs=[
            restore(injection, root, _Named(injection.factory) if inert and injection.factory else None)
            for injection in entry.inject
        ],
        initFunction=entry.init if inert else None,
        description=entry.description if entry.parameters or entry.description else None,
        action=entry.action,
        examples=entry.json("examples") or (),
        permissions=[ToolPermission(p) if p in tuple(ToolPermission) else p for p in entry.permissions],  # type: ignore[misc]
        redact_fields=entry.redact_fields,
        timeout=entry.timeout,
        rate_limit=entry.rate_limit,
        actionRequirement=entry.runtime if inert else None,
    )
    if problems := spec.problems():
        raise RegistryError(f"Correct the entry of {entry.name!r} in the registry: {' '.join(problems.values())}")
    return spec


class _Named:
    """Stands for a factory in an inert definition, which has its name but not its code."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self) -> Any:
        raise ToolError(f"The factory {self.__name__} is part of a published tool. Take it from tool.load().")


def portable_in(entry: Entry) -> "Portable":
    """The part of an entry that is its code."""
    from notebook_tools.tools.portable import Portable

    return Portable(
        style=entry.style,
        target=entry.attribute,
        source=entry.source,
        module=entry.module,
        init=entry.init,
        factories={injection.name: injection.factory for injection in entry.inject if injection.factory},
        input_schema=entry.json("input_schema"),
        requirements=entry.requirements,
    )


def rebuild_entry(entry: Entry, root: Path, modules: "Modules | None" = None) -> "Tool":
    """Run a stored tool's code in this process, whatever runtime it names and whatever schema was stored."""
    from notebook_tools.tools.rebuild import rebuild

    return rebuild(portable_in(entry), entry.name, _spec(entry, root, inert=False), root, modules)


def load_entry(entry: Entry, root: Path, modules: "Modules | None" = None) -> "Tool":
    """As `rebuild_entry`, but refuse code whose schema is not the stored one."""
    tool = rebuild_entry(entry, root, modules)
    stored = entry.json("parameters")
    actual = _without_local_defaults(tool.definition.parameters, root)
    # Releases of pydantic word a schema differently, which is no reason to refuse code that nobody touched.
    if isinstance(stored, dict) and stored != actual and (staleness(entry, root) or _shape(stored) != _shape(actual)):
        problem = f"its code no longer matches its stored schema{difference(stored, actual)}. {_how_to_refresh(entry)}"
        raise DefinitionError.of(entry.name, [problem])
    return tool


def _shape(schema: Any, are_names: bool = False) -> Any:
    if isinstance(schema, list):
        return [_shape(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if are_names or key not in _WORDING}
    return {key: _shape(value, not are_names and key in ("properties", "$defs")) for key, value in kept.items()}


def difference(one: JsonSchema, other: JsonSchema) -> str:
    """Words, to go after "schema", that name the parameters in which two schemas differ."""
    ones, others = [schema.get("properties", {}) for schema in (one, other)]
    names = [name for name in {**ones, **others} if ones.get(name) != others.get(name)]
    return f" (in {', '.join(names)})" if names else ""
