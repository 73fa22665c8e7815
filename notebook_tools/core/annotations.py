"""From a type annotation to its JSON form: the schema that a model reads, and the validator that goes with it."""

import sys
import threading
import types
import typing
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, ForwardRef, Literal, NamedTuple, get_args, get_origin

from pydantic_core import PydanticSerializationError, SchemaError, core_schema, to_jsonable_python

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.schema import inline, walk
from notebook_tools.core.secrets import secrets_in
from notebook_tools.core.stand_ins import with_stand_ins

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_making_adapter = threading.RLock()


class JsonForm(NamedTuple):
    """A type's JSON Schema, the recursive `$defs` that it refers to, and pydantic's core schema for validating."""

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
UNIONS = (typing.Union, types.UnionType)
_NUMBER = r"^-?[0-9]+(\.[0-9]+)?$"
_KEY_PATTERNS = {"int": r"^-?[0-9]+$", "float": _NUMBER, "bool": "^(true|false)$"}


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
    if type(annotation).__name__ == "TypeAliasType" and not _is_quoted(annotation.__value__):
        return split_text(annotation.__value__)
    origin = get_origin(annotation)
    if origin in UNIONS and len(parts := annotation.__args__) == 2 and type(None) in parts:
        inner, text = split_text(next(part for part in parts if part is not type(None)))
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

    if (get_origin(annotation) or annotation) is type:
        return None
    annotation = with_stand_ins(annotation)
    engine: Literal["python-re"] | None = None
    try:
        try:
            adapter = type_adapter(annotation)
        except SchemaError:  # the default engine has no look-around, which JSON Schema's patterns do
            adapter = type_adapter(annotation, engine := "python-re")
        by_alias = mode == "validation" or not any(map(declines_aliases, classes_in(annotation)))
        schema = adapter.json_schema(by_alias=by_alias, mode=mode, schema_generator=quiet_generator())
    except (PydanticSchemaGenerationError, PydanticInvalidForJsonSchema, PydanticSerializationError):
        return None
    return JsonForm(*inline(schema, schema), _adjusted(adapter.core_schema, engine))


def classes_in(annotation: Any) -> list[type]:
    """The classes that an annotation names, at any depth of its arguments."""
    outer = get_origin(annotation) or annotation
    inner = [kind for part in get_args(annotation) for kind in classes_in(part)]
    return [outer, *inner] if isinstance(outer, type) else inner


def declines_aliases(kind: Any) -> bool:
    """Whether a pydantic model sets `serialize_by_alias=False`. Any other model is serialised by alias."""
    return getattr(kind, "model_config", {}).get("serialize_by_alias") is False


def _adjusted(core: Any, engine: str | None) -> Any:
    """Adjust pydantic's core schema so that it accepts every value that the JSON Schema allows."""
    if isinstance(core, list):
        return [_adjusted(part, engine) for part in core]
    if not isinstance(core, dict):
        return core
    match core.get("type"):
        case "model" | "tagged-union":
            return core
        case "str" if engine:
            return core | {"regex_engine": engine}
        case "literal":
            return _reading_members(core, [choice for choice in core["expected"] if isinstance(choice, Enum)])
        case "enum":
            return _reading_members(core, [m for m in core["members"] if not isinstance(m.value, str | int | float)])
    return {key: part if key in ("default", "metadata") else _adjusted(part, engine) for key, part in core.items()}


def _reading_members(core: Any, members: list[Enum]) -> Any:
    """Make a core schema accept enum members in JSON form: those in a `Literal`, or with a tuple or date as value."""
    if not members:
        return core
    forms = [(to_jsonable_python(member), member) for member in members]
    return core_schema.no_info_before_validator_function(
        lambda value: next((member for form, member in forms if form == value), value),
        {key: part for key, part in core.items() if key != "ref"},
        ref=core.get("ref"),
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

        def model_schema(self, schema: Any) -> JsonSchema:
            return _finished_record(super().model_schema(schema), schema, self.mode)

        def dataclass_schema(self, schema: Any) -> JsonSchema:
            return _finished_record(super().dataclass_schema(schema), schema, self.mode)

        def typed_dict_schema(self, schema: Any) -> JsonSchema:
            return _finished_record(super().typed_dict_schema(schema), schema, self.mode)

        def generate(self, schema: Any, mode: Any = "validation") -> JsonSchema:
            generated = super().generate(schema, mode)
            for node in walk(generated):
                for name, part in node.get("properties", {}).items():
                    if "default" in part and (part.get("writeOnly") or secrets_in(name, part["default"])):
                        del part["default"]
            return generated

    return Generator


def _finished_record(generated: JsonSchema, core: Any, mode: str) -> JsonSchema:
    """Add the descriptions from `Annotated` to a class's schema, and forbid unknown fields, which may be typos."""
    kind = core.get("cls")
    if kind is None or "properties" not in generated:
        return generated
    for name, hint in _hints(kind).items():
        if name in generated["properties"] and (text := split_text(hint)[1]):
            generated["properties"][name].setdefault("description", text)
    if mode == "validation" and not core.get("custom_init") and not _takes_other_names(kind):
        generated.setdefault("additionalProperties", False)
    return generated


def _hints(kind: Any) -> dict[str, Any]:
    """The annotations of a class's fields, by the names that its schema gives them."""
    if hasattr(kind, "model_fields"):
        return {
            field.alias or name: Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
            for name, field in kind.model_fields.items()
        }
    with suppress(NameError):  # pydantic can find names that we cannot
        hints = typing.get_type_hints(kind, include_extras=True).items()
        marks = (typing.Required, typing.NotRequired)
        return {name: get_args(hint)[0] if get_origin(hint) in marks else hint for name, hint in hints}
    return {}


def _takes_other_names(kind: Any) -> bool:
    """Whether a class may accept field names that its schema does not list, through aliases or validators."""
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    decorators = getattr(kind, "__pydantic_decorators__", None)
    validators = [*decorators.model_validators.values(), *decorators.root_validators.values()] if decorators else []
    return (
        any(config.get(option) for option in ("extra", "populate_by_name", "validate_by_name"))
        or any(validator.info.mode != "after" for validator in validators)
        or any(not isinstance(f.validation_alias, str | None) for f in getattr(kind, "model_fields", {}).values())
    )


def type_adapter(annotation: Any, regex_engine: Literal["python-re"] | None = None) -> "TypeAdapter[Any]":
    """Pydantic's adapter for an annotation. Raises if it names a class that is still undefined."""
    from pydantic import TypeAdapter

    with _making_adapter, ExitStack() as undo:
        if sys.version_info < (3, 12):
            _admit_typed_dicts(annotation, set(), undo)
        adapter = TypeAdapter(annotation, config={"regex_engine": regex_engine} if regex_engine else None)
        if not adapter.pydantic_complete:
            adapter.rebuild()
    return adapter


def _admit_typed_dicts(annotation: Any, seen: set[type], undo: ExitStack) -> None:
    """Make pydantic accept Python 3.11's `typing.TypedDict`: until `undo`, each such class points at a copy."""
    for part in get_args(annotation):
        _admit_typed_dicts(part, seen, undo)
    annotation = get_origin(annotation) or annotation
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
        variables = getattr(annotation, "__parameters__", ())
        bases = (TypedDict, typing.Generic[variables]) if variables else (TypedDict,)  # type: ignore[index]
        body = {"__annotations__": marked, "__doc__": annotation.__doc__, "__module__": annotation.__module__}
        twin: Any = types.new_class(annotation.__name__, bases, exec_body=lambda names: names.update(body))
        twin.__pydantic_config__ = getattr(annotation, "__pydantic_config__", {})
        annotation.__get_pydantic_core_schema__ = staticmethod(  # type: ignore[attr-defined]
            lambda source, handler: handler.generate_schema(twin[get_args(source)] if get_args(source) else twin)
        )
        undo.callback(delattr, annotation, "__get_pydantic_core_schema__")
    for hint in hints.values():
        _admit_typed_dicts(hint, seen, undo)
