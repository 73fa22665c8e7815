"""The inputs of a tool whose `run` takes one pydantic model."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from notebook_tools.core.annotations import quiet_generator
from notebook_tools.core.arguments import Invalid, problems_of, refuse
from notebook_tools.core.definition import Definition, JsonSchema
from notebook_tools.core.errors import Refusal
from notebook_tools.core.inputs import Fill, Inputs, Kwargs, Parameter, Validators, has_open_record
from notebook_tools.core.schema import inline, resolve, walk

_NO_JSON = "x-no-json-form"
_BUILT = "built model"  # no field can have this name


class AnyInput(BaseModel):
    """The input of a tool that declares no model: it holds whatever was sent."""

    model_config = ConfigDict(extra="allow")


@cache
def _generator() -> Any:
    class Generator(quiet_generator()):  # type: ignore[misc]
        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchema:
            return {_NO_JSON: True}

    return Generator


class ModelInputs(Inputs):
    """The fields of a model, as parameters. `context` names the parameters of `run` that take a `Ctx`."""

    def __init__(self, model: type[BaseModel], context: list[str]) -> None:
        self._model, self._context = model, context
        whole = model.model_json_schema(schema_generator=_generator())
        top = resolve(whole, whole["$ref"]) if "$ref" in whole else whole
        self.root = {"additionalProperties": top.get("additionalProperties", False)}
        annotations = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
        self.parameters = {}
        for name, part in top.get("properties", {}).items():
            schema, definitions = inline(part, whole)
            parameter = Parameter(name, name in top.get("required", ()), annotation=annotations.get(name, Any))
            if any(_NO_JSON in node for node in walk({**schema, "$defs": definitions})):
                parameter.obstacle = "its type has no JSON form"
            else:
                parameter.schema, parameter.definitions = schema, definitions
            self.parameters[name] = parameter

    def validators(self, schema: JsonSchema) -> Validators:
        withheld = self.parameters.keys() - schema["properties"].keys()
        if withheld:
            return self._partial_validators(withheld)
        from_text, from_python = self._model.model_validate_json, self._model.model_validate
        collects = schema.get("additionalProperties") or has_open_record(schema) or self._model.__pydantic_custom_init__
        return Validators(
            None if collects else lambda text, strict: {_BUILT: from_text(text, strict=strict, extra="forbid")},
            lambda data: {_BUILT: from_text(to_json(data))},
            lambda data: {_BUILT: from_python(data)},
        )

    def _partial_validators(self, withheld: set[str]) -> Validators:
        """The model can only be built once the hidden fields are supplied, so check the others and pass them on."""
        # A model that takes any name must not let these through, by alias or by name.
        closed = withheld | {name for name, field in self._model.model_fields.items() if field.alias in withheld}
        closed |= set(self._context)

        def check(data: Kwargs) -> Kwargs:
            data = {name: value for name, value in data.items() if name not in closed}
            try:
                self._model.model_validate(data, strict=False)
            except ValidationError as error:
                if problems := {at: text for at, text in problems_of(error).items() if at and at[0] not in withheld}:
                    raise Invalid(problems) from None
            except Exception:  # its own validators may need the hidden values; they run again with them
                pass
            return data

        return Validators(None, check, check)

    def adapt(self, function: Callable[..., Any], schema: JsonSchema) -> Callable[..., Any]:
        def run(**kwargs: Any) -> Any:
            __tracebackhide__ = True
            context = {name: kwargs.pop(name) for name in self._context}
            return function(kwargs[_BUILT] if _BUILT in kwargs else self._build(kwargs, schema), **context)

        return run

    def by_name(self, kwargs: Kwargs) -> Kwargs:
        return kwargs[_BUILT].model_dump(by_alias=True, exclude_unset=True) if _BUILT in kwargs else kwargs

    def call_plainly(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Kwargs, definition: Definition, fill: Fill
    ) -> Any:
        __tracebackhide__ = True
        if len(args) == 1 and isinstance(args[0], self._model):  # as `run` takes it
            filled = fill(kwargs)
            context = {name: filled.pop(name) for name in self._context}
            unset = {name: value for name, value in filled.items() if name not in args[0].model_fields_set}
            return function(args[0].model_copy(update=unset) if unset else args[0], **context)
        return super().call_plainly(function, args, kwargs, definition, fill)

    def _build(self, values: Kwargs, schema: JsonSchema) -> BaseModel:
        try:
            return self._model.model_validate(values, strict=False)
        except ValidationError as error:
            problems = problems_of(error)
        if all(not at or at[0] in schema["properties"] for at in problems):
            raise refuse(problems)
        advice = f"An injected value does not fit {self._model.__name__}. {refuse(problems).message}"
        raise Refusal("EXECUTION_FAILED", "The tool is set up wrongly. Other arguments will not help.", advice)
