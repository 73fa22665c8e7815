"""One `[[tools]]` entry: all that is stored about a tool, as inert data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from notebook_tools.core.definition import name_problems
from notebook_tools.core.errors import ToolError, did_you_mean

STYLES = ("function", "subclass", "executor", "method")
BOOKKEEPING = ("version", "notebook", "described")
"""The keys that are about an entry, and not part of the tool."""


class RegistryError(ToolError):
    """A registry file, or one of its entries, cannot be used as it stands."""


@dataclass(frozen=True)
class Injection:
    """Where a hidden argument gets its value. With no `value`, `env` or `factory`, the caller supplies it."""

    name: str
    value: str | None = None
    """Plain data, as a Python expression. Never a secret."""
    env: str | None = None
    env_type: str | None = None
    """The type that the variable's text becomes, if not `str`."""
    factory: str | None = None
    """The name of a function in the tool's code."""
    default: bool | None = None
    """True if the function's own default is used."""
    secret: bool | None = None

    def describe(self) -> str:
        """Say in a few words where the value comes from."""
        if self.env:
            return f"environment variable {self.env}" + (f" (as {self.env_type})" if self.env_type else "")
        if self.factory:
            return f"factory {self.factory}()"
        if self.value is not None:
            return f"value {self.value}"
        return "the function's default" if self.default else "supplied by the caller"


@dataclass(frozen=True)
class Entry:
    """A stored tool. Fields are in the order in which they are written; schemas and examples are JSON text."""

    name: str
    version: int = 1
    description: str = ""
    action: str | None = None
    notebook: str | None = None
    """The notebook that published it, relative to the registry's folder."""
    runtime: str | None = None
    requirements: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
    redact_fields: tuple[str, ...] = ()
    timeout: float | None = None
    rate_limit: float | None = None
    inject: tuple[Injection, ...] = ()
    parameters: str | None = None
    """The schema that the model sees."""
    output_schema: str | None = None
    input_schema: str | None = None
    """The unfiltered schema of an executor, which has no signature to give one."""
    examples: str | None = None
    style: str = "function"
    target: str | None = None
    """The dotted name of the tool in its code, if that is not `name`."""
    init: str | None = None
    checksum: str | None = None
    described: str | None = None
    """The stamp that `describe` puts on the entries that it writes."""
    module: str | None = None
    source: str | None = None

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """Read a TOML table or JSON object, refusing unknown keys and values of the wrong type."""
        values = _checked(table, _ENTRY_TYPES)
        if "inject" in values:
            values["inject"] = tuple(Injection(**_checked(item, _INJECTION_TYPES)) for item in values["inject"])
        entry = cls(**values)
        if problems := name_problems(entry.name):
            raise RegistryError(problems[0])
        if (entry.source is None) == (entry.module is None):
            raise RegistryError("it needs either `source` or `module`, and not both.")
        if entry.style not in STYLES:
            raise RegistryError(f"`style` must be one of {', '.join(STYLES)}.")
        return entry

    def to_table(self) -> dict[str, Any]:
        """The entry as TOML-able and JSON-able data, without the keys that are at their defaults."""
        table = {"name": self.name, "version": self.version} | _without_defaults(self)
        if self.inject:
            table["inject"] = [_without_defaults(injection) for injection in self.inject]
        return table

    @property
    def attribute(self) -> str:
        """The dotted name of the tool in its code."""
        return self.target or self.name

    def same_tool(self, other: "Entry") -> bool:
        """Whether two entries differ at most in their version and in where they came from."""
        return replace(self, **{key: getattr(other, key) for key in BOOKKEEPING}) == other

    def json(self, key: str) -> Any:
        """Parse one of the fields that hold JSON text; None if it is absent."""
        text = getattr(self, key)
        try:
            return None if text is None else json.loads(text)
        except ValueError as error:
            raise RegistryError(
                f"`{key}` of the published tool {self.name!r} is not valid JSON ({error}). Publish the tool again."
            ) from None


def to_json(value: object) -> str | None:
    """The text that an entry keeps for a schema or a list of examples."""
    return None if value is None else json.dumps(value, ensure_ascii=False)


_TEXT = ((str,), None, "a string")
_TEXTS = ((list, tuple), str, "a list of strings")
_NUMBER = ((int, float), None, "a number")
_FLAG = ((bool,), None, "true or false")
_Types = Mapping[str, tuple[tuple[type, ...], type | None, str]]

_INJECTION_TYPES: _Types = {field.name: _TEXT for field in fields(Injection)} | {"secret": _FLAG, "default": _FLAG}
_ENTRY_TYPES: _Types = {
    **{field.name: _TEXT for field in fields(Entry)},
    "version": ((int,), None, "a whole number"),
    "requirements": _TEXTS,
    "permissions": _TEXTS,
    "redact_fields": _TEXTS,
    "timeout": _NUMBER,
    "rate_limit": _NUMBER,
    "inject": ((list, tuple), dict, "a list of tables"),
}


def _checked(table: Mapping[str, Any], types: _Types) -> dict[str, Any]:
    values = dict(table)
    for key, value in table.items():
        if key not in types:
            raise RegistryError(f"unknown key `{key}`.{did_you_mean(key, types)}")
        kinds, item_kind, wanted = types[key]
        if type(value) not in kinds or (item_kind and not all(type(item) is item_kind for item in value)):
            raise RegistryError(f"`{key}` must be {wanted}.")
        if item_kind:
            values[key] = tuple(value)
    if "name" not in values:
        raise RegistryError("`name` is missing.")
    return values


def _without_defaults(record: Entry | Injection) -> dict[str, Any]:
    return {field.name: value for field in fields(record) if (value := getattr(record, field.name)) != field.default}
