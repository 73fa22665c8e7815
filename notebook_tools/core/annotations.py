"""From a type annotation to its JSON form: the schema that a model reads, and the validator that goes with it."""

import collections.abc
import sys
import typing
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, ForwardRef, Literal, NamedTuple, get_args, get_origin

from pydantic_core import core_schema

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.schema import inline, walk
from notebook_tools.core.secrets import secrets_in

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class JsonForm(NamedTuple):
    schema: JsonSchema
    definitions: dict[str, JsonSchema]
    core: Mapping[str, Any]


# These need no help from pydantic, whose import would be most of a short script's time.
_SCALARS = {
    kind: JsonForm({"type": name} if name else {}, {}, {"type": core})
    for kind, name, core in (
        (str, "string", "str"),
        (int, "integer", "int"),
        (float, "number", "float"),
        (bool, "boolean", "bool"),
        (Any, "", "any"),
    )
}
_NUMBER = r"^-?[0-9]+(\.[0-9]+)?$"
_KEY_PATTERNS = {"int": r"^-?[0-9]+$", "float": _NUMBER, "bool": "^(true|false)$"}
_STREAMS = {
    getattr(collections.abc, name)
    for name in ("Iterable", "Iterator", "Generator", "AsyncIterable", "AsyncIterator", "AsyncGenerator")
}


def resolve_annotation(annotation: Any, module: dict[str, Any], local: Mapping[str, Any] | None = None) -> Any:
    """Evaluate the quoted parts of an annotation. Raises what evaluating them raises."""
    if not _is_quoted(annotation):
        return annotation

    def holder() -> None: ...

    holder.__annotations__ = {"it": annotation}
    return typing.get_type_hints(holder, module, dict(local or {}), include_extras=True)["it"]


def _is_quoted(annotation: Any) -> bool:
    if isinstance(annotation, type):
        return False
    if isinstance(annotation, str | ForwardRef):
        return True
    return get_origin(annotation) is not Literal and any(map(_is_quoted, getattr(annotation, "__args__", ())))


def split_text(annotation: Any) -> tuple[Any, str]:
    """Take the describing text out of `Annotated[int, "text"]`, also where that is made optional."""
    if type(annotation) is type:
        return annotation, ""
    origin = get_origin(annotation)
    if origin is typing.Union and len(parts := annotation.__args__) == 2 and parts[1] is type(None):
        inner, text = split_text(parts[0])
        return (typing.Optional[inner], text) if text else (annotation, "")  # noqa: UP045 - any annotation takes it
    if origin is not Annotated:
        return annotation, ""
    text, rest = "", []
    for note in annotation.__metadata__:
        described = note if isinstance(note, str) else getattr(note, "documentation", None)
        if isinstance(described, str):
            text = described
        else:
            rest.append(note)
    return (Annotated[annotation.__origin__, *rest] if rest else annotation.__origin__), text


def json_form(annotation: Any, mode: Literal["validation", "serialization"] = "validation") -> JsonForm | None:
    """The JSON form of an annotation, or None if it has none. Raises pydantic's error if it is malformed."""
    try:
        scalar = _SCALARS.get(annotation)
    except TypeError:  # it holds something unhashable, so it cannot be cached
        return _form(annotation, mode)
    # Unions and literals that differ in order are equal, so the key holds their text too.
    return scalar or _cached_form(annotation, mode, isinstance(annotation, type) or repr(annotation))


@lru_cache(maxsize=2048)
def _cached_form(annotation: Any, mode: Literal["validation", "serialization"], _text: object) -> JsonForm | None:
    return _form(annotation, mode)


def _form(annotation: Any, mode: Literal["validation", "serialization"]) -> JsonForm | None:
    from pydantic import PydanticInvalidForJsonSchema, PydanticSchemaGenerationError

    origin = get_origin(annotation)
    if (origin or annotation) is type:
        return None
    if origin in _STREAMS:  # JSON has no lazy form, and checking one lazily would fail inside the tool
        annotation = list[(*get_args(annotation), Any)[0]]  # type: ignore[misc]
    try:
        adapter = type_adapter(annotation)
        schema = adapter.json_schema(mode=mode, schema_generator=quiet_generator())
    except (PydanticSchemaGenerationError, PydanticInvalidForJsonSchema):
        return None
    return JsonForm(*inline(schema, schema), _reading_members(adapter.core_schema))


def _reading_members(core: Any) -> Any:
    """Have `Literal[Colour.RED]` take the member's value. Pydantic's schema offers it, and its validator refuses it."""
    if isinstance(core, list):
        return [_reading_members(part) for part in core]
    if not isinstance(core, dict) or core.get("type") in ("model", "tagged-union"):
        return core
    if core.get("type") != "literal":
        return {key: part if key in ("default", "metadata") else _reading_members(part) for key, part in core.items()}
    members = [choice for choice in core["expected"] if isinstance(choice, Enum)]
    if not members:
        return core
    return core_schema.no_info_before_validator_function(
        lambda value: next((member for member in members if member.value == value), value), core
    )


@lru_cache(maxsize=1)
def quiet_generator() -> Any:
    """Pydantic's schema generator: silent, exact about numbers in text, and hiding defaults that are credentials."""
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def decimal_schema(self, schema: Any) -> JsonSchema:
            generated = super().decimal_schema(schema)
            for branch in generated.get("anyOf", ()):
                if branch["type"] == "string":  # not just any text is a number
                    branch.setdefault("pattern", _NUMBER)
            return generated

        def dict_schema(self, schema: Any) -> JsonSchema:
            generated = super().dict_schema(schema)
            if pattern := _KEY_PATTERNS.get(schema.get("keys_schema", {}).get("type")):
                generated.setdefault("propertyNames", {"pattern": pattern})
            return generated

        def generate(self, schema: Any, mode: Any = "validation") -> JsonSchema:
            generated = super().generate(schema, mode)
            for node in walk(generated):
                for name, part in node.get("properties", {}).items():
                    if "default" in part and secrets_in(name, part["default"]):
                        del part["default"]
            return generated

    return Generator


def type_adapter(annotation: Any) -> "TypeAdapter[Any]":
    """Pydantic's adapter for an annotation. Raises if it names a class that is still undefined."""
    from pydantic import TypeAdapter

    if sys.version_info < (3, 12):
        _admit_typed_dicts(annotation, set())
    adapter = TypeAdapter(annotation)
    if not adapter.pydantic_complete:
        adapter.rebuild()
    return adapter


def _admit_typed_dicts(annotation: Any, seen: set[type]) -> None:
    """Pydantic refuses Python 3.11's own `TypedDict`, so point each such class at a twin that it takes."""
    for part in get_args(annotation):
        _admit_typed_dicts(part, seen)
    if not isinstance(annotation, type) or annotation in seen or hasattr(annotation, "__get_pydantic_core_schema__"):
        return
    seen.add(annotation)
    if not (typing.is_typeddict(annotation) or hasattr(annotation, "__dataclass_fields__")):
        return
    hints = typing.get_type_hints(annotation, localns={annotation.__name__: annotation}, include_extras=True)
    if typing.is_typeddict(annotation):
        from typing_extensions import TypedDict

        optional = annotation.__optional_keys__  # type: ignore[attr-defined]
        marked = {
            key: typing.NotRequired[hint] if key in optional and get_origin(hint) is not typing.Required else hint
            for key, hint in hints.items()
        }
        twin = TypedDict(annotation.__name__, marked)  # type: ignore[misc]
        twin.__doc__ = annotation.__doc__
        annotation.__get_pydantic_core_schema__ = staticmethod(  # type: ignore[attr-defined]
            lambda _source, handler: handler.generate_schema(twin)
        )
    for hint in hints.values():
        _admit_typed_dicts(hint, seen)
