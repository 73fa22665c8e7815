"""One `[[tools]]` entry: all that is stored about a tool, as inert data."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.definition import name_problems
from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.core.masking import MASK

STYLES = ("function", "subclass", "executor", "method")
BOOKKEEPING = ("version", "notebook", "described")
"""The keys that say where an entry came from. They are ignored when two tools are compared."""


class RegistryError(ToolError):
    """A registry file, or one of its entries, cannot be used as it stands."""


@dataclass(frozen=True)
class Injection:
    """Where a hidden argument gets its value. With no source, the caller supplies it."""

    name: str
    value: str | None = None
    """Plain data, as a Python expression. Never a secret."""
    variable: str | None = None
    """The global of the tool's code that holds the value."""
    env: str | None = None
    env_type: str | None = None
    """The type to convert the environment variable's text to, if not `str`."""
    caller: str | None = None
    """The claim of the authenticated caller that gives the value."""
    factory: str | None = None
    """The name of a function in the tool's code."""
    shared: str | None = None
    """A label. Tools whose factories have the same label share one value."""
    default: bool | None = None
    """True if the function's own default is used."""
    secret: bool | None = None

    @property
    def is_left_to_caller(self) -> bool:
        """Whether the caller must supply the value, because the entry stores no source for it."""
        return self.value is None and not (self.variable or self.env or self.caller or self.factory or self.default)

    def describe(self) -> str:
        """Say in a few words where the value comes from."""
        if self.variable:
            return f"variable {self.variable}"
        if self.env:
            return f"environment variable {MASK if credentials_by_shape(self.env) else self.env}" + (
                f" (as {self.env_type})" if self.env_type else ""
            )
        if self.caller:
            return f"who is calling ({self.caller})"
        if self.factory:
            return f"factory {self.factory}()"
        if self.value is not None:
            return f"value {self.value}"
        return "the function's default" if self.default else "supplied by the caller"


@dataclass(frozen=True)
class SavedValue:
    """A value that was saved at publishing, as a file in `tools.data/` named after the start of its hash."""

    name: str
    """The variable that the file holds; several, if they share objects."""
    file: str = ""
    sha256: str = ""
    size: int = 0
    content: str = ""
    """The fingerprint of the value, which unlike its bytes is the same each time that it is saved."""
    needs: tuple[str, ...] = ()
    """The distributions that wrote the file, as `name==version`, and `python==3.x` if it holds compiled code."""


@dataclass(frozen=True)
class InputFile:
    """A file of the project that a tool's values come from, as it was when the tool was published."""

    name: str
    sha256: str = ""
    snapshot: bool | None = None
    """True if a saved value was made from the file, so that the tool does not see later changes to it."""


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
    variables: tuple[str, ...] = ()
    """The environment variables that its code reads."""
    permissions: tuple[str, ...] = ()
    redact_fields: tuple[str, ...] = ()
    timeout: float | None = None
    rate_limit: float | None = None
    concurrency: int | None = None
    inject: tuple[Injection, ...] = ()
    freeze: tuple[str, ...] = ()
    recompute: tuple[str, ...] = ()
    saved: tuple[SavedValue, ...] = ()
    files: tuple[InputFile, ...] = ()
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
    setup: str | None = None
    """Tools with the same name here store their common code once, and share its objects."""
    folder: str | None = None
    """The working directory while its code loads, if it needs one."""
    recipe: str | None = None
    """A digest of the statements behind the tool's values. Set if any were saved, or the check changed the source."""
    checksum: str | None = None
    described: str | None = None
    """The stamp that `describe` puts on the entries that it writes."""
    module: str | None = None
    source: str | None = None

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """Read a TOML table or JSON object, refusing unknown keys and values of the wrong type."""
        values = _checked(table, _ENTRY_TYPES)
        for key in _RECORDS.keys() & values.keys():
            kind, types = _RECORDS[key]
            values[key] = tuple(kind(**_checked(item, types)) for item in values[key])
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
        table: dict[str, Any] = {"name": self.name, "version": self.version} | _without_defaults(self)
        return table | {key: list(map(_without_defaults, table[key])) for key in _RECORDS if key in table}

    @property
    def format(self) -> int:
        """The earliest registry format that can hold this entry."""
        newer = (self.variables, self.freeze, self.recompute, self.saved, self.files, self.setup, self.folder)
        hidden = (each.variable or each.shared or each.caller for each in self.inject)
        return 2 if any((*newer, self.recipe, self.concurrency, *hidden)) else 1

    @property
    def attribute(self) -> str:
        """The dotted name of the tool in its code."""
        return self.target or self.name

    def with_requirements(self, requirements: Iterable[str], saved: Iterable[SavedValue] = ()) -> Self:
        """A copy of the entry with these requirements and saved values added, and the requirements of those values."""
        values = tuple(dict.fromkeys([*self.saved, *saved]))
        for_values = (need for value in values for need in value.needs if not need.startswith("python=="))
        needs = sorted({*self.requirements, *requirements, *for_values}, key=str.lower)
        return replace(self, requirements=tuple(needs), saved=values)

    def same_tool(self, other: "Entry") -> bool:
        """Whether two entries differ at most in their version and in where they came from."""
        return replace(self, **{key: getattr(other, key) for key in BOOKKEEPING}) == other

    def same_recipe(self, other: "Entry") -> bool:
        """As `same_tool`, but saved values may differ if the same code made them from the same files."""
        if not (self.recipe and self.recipe == other.recipe and self.saved and other.saved):
            return self.same_tool(other)
        return replace(self, source=other.source, saved=other.saved, checksum=other.checksum).same_tool(other)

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
    """The JSON text that an entry keeps for a schema or a list of examples; None for None."""
    return None if value is None else json.dumps(value, ensure_ascii=False)


_TEXT = ((str,), None, "a string")
_TEXTS = ((list, tuple), str, "a list of strings")
_NUMBER = ((int, float), None, "a number")
_FLAG = ((bool,), None, "true or false")
_Types = Mapping[str, tuple[tuple[type, ...], type | None, str]]

_NOT_TEXT: _Types = {
    **dict.fromkeys(("version", "size", "concurrency"), ((int,), None, "a whole number")),
    **dict.fromkeys(("requirements", "variables", "permissions", "redact_fields"), _TEXTS),
    **dict.fromkeys(("freeze", "recompute", "needs"), _TEXTS),
    **dict.fromkeys(("timeout", "rate_limit"), _NUMBER),
    **dict.fromkeys(("secret", "default", "snapshot"), _FLAG),
    **dict.fromkeys(("inject", "saved", "files"), ((list, tuple), dict, "a list of tables")),
}


def _types_of(kind: type) -> _Types:
    return {field.name: _NOT_TEXT.get(field.name, _TEXT) for field in fields(kind)}


_ENTRY_TYPES = _types_of(Entry)
_RECORDS: dict[str, tuple[type, _Types]] = {
    key: (kind, _types_of(kind)) for key, kind in [("inject", Injection), ("saved", SavedValue), ("files", InputFile)]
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


def _without_defaults(record: Any) -> dict[str, Any]:
    return {field.name: value for field in fields(record) if (value := getattr(record, field.name)) != field.default}
