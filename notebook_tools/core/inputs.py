"""What a tool takes, whichever way it was written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from notebook_tools.core.definition import Definition, JsonSchema
from notebook_tools.core.injection import UNSET
from notebook_tools.core.schema import merge_definitions, walk

Kwargs = dict[str, Any]
Fill = Callable[[Kwargs], Kwargs]


@dataclass(slots=True, repr=False)
class Parameter:
    """One parameter, hidden or not.

    Attributes:
        schema: What a model is shown of it, or None if it has no JSON form.
        definitions: The recursive `$defs` that the schema refers to.
        obstacle: Why it has no JSON form.
        fault: What is wrong with its annotation. That matters only while it is not hidden.
        fresh: Makes its default, where the function's own would not do: a mutable one, or a `Field`.
    """

    name: str
    required: bool
    schema: JsonSchema | None = None
    definitions: dict[str, JsonSchema] = field(default_factory=dict)
    annotation: Any = Any
    default: Any = UNSET
    obstacle: str = ""
    fault: str = ""
    fresh: Callable[[], Any] | None = None

    def __repr__(self) -> str:
        return f"Parameter({self.name!r})"


class Validators(NamedTuple):
    """Each gives the function's keyword arguments, or raises pydantic's `ValidationError` or `Invalid`.

    Attributes:
        exact: Takes JSON text that needs no repair, with `strict=True`. It is the fast way; None if there is none.
        from_json: Takes repaired JSON data.
        from_python: Takes the author's own objects.
    """

    exact: Callable[..., Kwargs] | None
    from_json: Callable[[Kwargs], Kwargs]
    from_python: Callable[[Kwargs], Kwargs]


def exactly(validate_json: Callable[..., Any], schema: JsonSchema) -> Callable[..., Any] | None:
    """A strict JSON validator that refuses unknown fields at any depth; None if `schema` allows some."""
    records = [node for node in walk(schema) if "properties" in node and node is not schema]
    if has_open_record(schema):
        return None
    return partial(validate_json, extra="forbid") if records else validate_json


def has_open_record(schema: JsonSchema) -> bool:
    """Whether a nested object may have fields that the schema does not list, which strict mode would miss."""
    records = (node for node in walk(schema) if "properties" in node and node is not schema)
    return any(node.get("additionalProperties") is not False for node in records)


class Inputs(ABC):
    """The parameters of a tool, and how values for them are checked and handed to its function."""

    parameters: dict[str, Parameter]
    root: JsonSchema = {"additionalProperties": False}  # noqa: RUF012 - shared, never changed
    """The schema's own keywords, beside its properties."""

    def schema(self, hidden: Collection[str]) -> JsonSchema:
        """The schema that a model sees."""
        properties: JsonSchema = {}
        definitions: dict[str, JsonSchema] = {}
        required = []
        for name, parameter in self.parameters.items():
            if parameter.schema is None or name in hidden:
                continue
            properties[name] = parameter.schema
            if parameter.definitions:
                properties[name] = merge_definitions(definitions, parameter.schema, parameter.definitions)
            if parameter.required:
                required.append(name)
        schema = {"type": "object", "properties": properties, "required": required, **self.root}
        if definitions:
            schema["$defs"] = schema.get("$defs", {}) | definitions
        return schema

    @abstractmethod
    def validators(self, schema: JsonSchema) -> Validators:
        """The validators of the arguments that `schema` offers."""

    def adapt(self, function: Callable[..., Any], schema: JsonSchema) -> Callable[..., Any]:
        """Wrap `function`, if need be, so that it takes the validated and hidden arguments as keywords."""
        return function

    def by_name(self, kwargs: Kwargs) -> Kwargs:
        """The validated arguments, as one value for each parameter."""
        return kwargs

    def call_plainly(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Kwargs, definition: Definition, fill: Fill
    ) -> Any:
        """Call `function` with the author's arguments, unchecked. `fill` adds the withheld ones to a dict of them."""
        __tracebackhide__ = True
        offered = definition.parameters["properties"]
        if len(args) > len(offered):
            raise TypeError(f"{definition.name}() takes {len(offered)} positional arguments but {len(args)} were given")
        return self.adapt(function, definition.parameters)(**fill(dict(zip(offered, args, strict=False), **kwargs)))
