"""The inputs of a tool that is a function: read from its signature and its docstring."""

import functools
import inspect
import re
import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Annotated, Any, get_origin

from pydantic_core import SchemaValidator, from_json, to_json

from notebook_tools.core.annotations import UNIONS, classes_in, json_form, resolve_annotation, split_text
from notebook_tools.core.content_blocks import is_block, is_result
from notebook_tools.core.context import Ctx
from notebook_tools.core.definition import Definition, JsonSchema
from notebook_tools.core.docstrings import parse_docstring
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.images import Image
from notebook_tools.core.injection import UNSET
from notebook_tools.core.inputs import Fill, Inputs, Kwargs, Parameter, Validators, exactly
from notebook_tools.core.inspecting import signature_of
from notebook_tools.core.secrets import secrets_in_code
from notebook_tools.core.typed_secrets import mask_prose

_PLAIN = (str, int, float, bool)
_FRAMEWORKS = (
    "agents",
    "fastmcp",
    "google",
    "langchain",
    "langchain_core",
    "langgraph",
    "llama_index",
    "mcp",
    "pydantic_ai",
    "workflows",
)
_EMPTY = inspect.Parameter.empty
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_SCALARS = frozenset({type(None), bool, int, float, str})


class SignatureInputs(Inputs):
    """The parameters of a function.

    Attributes:
        context: The parameters that take a `Ctx`.
        local: Names that quoted annotations may use, beside those of the function's module.
    """

    def __init__(self, function: Callable[..., Any], local: Mapping[str, Any] | None = None) -> None:
        try:
            self.signature = signature_of(function)
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"A tool needs a function whose signature can be read: {error}.") from None
        written = _written(function)
        self.docstring = parse_docstring(_documentation(function, written), self.signature.parameters)
        self._module = getattr(written, "__globals__", None) or vars(sys.modules.get(written.__module__, sys))
        self._local = local
        if variables := getattr(written, "__type_params__", ()):
            self._local = {**(local or {}), **{variable.__name__: variable for variable in variables}}
        self._cores: dict[str, Mapping[str, Any]] = {}
        self.context: list[str] = []
        self.parameters = {}
        for name, declared in self.signature.parameters.items():
            if declared.kind not in _VARIADIC and (parameter := self._read(declared)):
                self.parameters[name] = parameter
        if isinstance(function, functools.partial):
            for name in function.keywords.keys() & self.parameters.keys():
                self.parameters[name].schema, self.parameters[name].obstacle = None, "functools.partial has fixed it"
        if not self.parameters and self.signature.parameters and (lost := _lost_under_decorator(written)):
            raise DefinitionError.of(
                lost, [f"a decorator hides its parameters. Put @functools.wraps(...) on {written.__qualname__}."]
            )

    def _read(self, declared: inspect.Parameter) -> Parameter | None:
        name, default = declared.name, UNSET if declared.default is _EMPTY else declared.default
        hint, text = Any if declared.annotation is _EMPTY else declared.annotation, ""
        parameter = Parameter(name, default is UNSET, annotation=hint, default=default)
        try:
            if default is not UNSET or type(hint) is not type:  # a bare class says nothing more
                hint = Annotated[self.resolve(hint), default] if _is_field(default) else self.resolve(hint)
                parameter.annotation, text = split_text(hint)
                text = mask_prose(text or _field_text(parameter.annotation))
                _settle_default(parameter)
            if _is_context(parameter.annotation):
                self.context.append(name)
                return None
            if foreign := _foreign_type(parameter.annotation):
                parameter.fault = f"{name!r} takes {foreign}, or hide the argument."
                return parameter
            form = json_form(parameter.annotation)
        except Exception as error:  # an annotation is the author's code, and can raise anything
            parameter.annotation = Any
            reason = str(error).partition("\n")[0].rstrip(".")
            parameter.fault = f"the annotation of {name!r} cannot be used ({reason}). Correct it, or hide the argument."
            return parameter
        shown = _shown_default(parameter)
        if form is None or (parameter.annotation is Any and shown is None):
            kind = type(default) if form else parameter.annotation
            parameter.obstacle = f"its type, {inspect.formatannotation(kind)}, has no JSON form"
            return parameter
        parameter.schema = schema = dict(form.schema)
        schema.pop("default", None)
        schema.update(shown or ())
        if text := text or self.docstring.parameters.get(name, ""):
            schema["description"] = text
        parameter.definitions = form.definitions
        self._cores[name] = form.core
        return parameter

    def resolve(self, annotation: Any) -> Any:
        """Evaluate one of the function's annotations."""
        return resolve_annotation(annotation, self._module, self._local)

    def output_schema(self) -> JsonSchema | None:
        """The schema of the return type, if it has one that says anything."""
        if self.signature.return_annotation is _EMPTY:
            return None
        try:
            annotation, text = split_text(self.resolve(self.signature.return_annotation))
            return output_schema(annotation, text or self.docstring.returns)
        except Exception:  # nothing is checked against it, so a type that cannot be read only goes undescribed
            return None

    def validators(self, schema: JsonSchema) -> Validators:
        fields: dict[str, Any] = {}
        definitions: dict[str, Any] = {}
        for name in schema["properties"]:
            parameter, core = self.parameters[name], self._cores[name]
            if core["type"] == "definitions":
                definitions |= {part["ref"]: part for part in core["definitions"]}
                core = core["schema"]
            if core["type"] == "default":
                core = core["schema"]
            if parameter.fresh:
                core = {"type": "default", "schema": core, "default_factory": parameter.fresh}
            fields[name] = {"type": "typed-dict-field", "schema": core, "required": parameter.required}
        whole: Any = {"type": "typed-dict", "fields": fields, "extra_behavior": "forbid"}
        whole["config"] = {"allow_inf_nan": False}
        if definitions:
            whole = {"type": "definitions", "schema": whole, "definitions": list(definitions.values())}
        validator = SchemaValidator(whole)
        return Validators(
            exactly(validator.validate_json, schema),
            lambda data: validator.validate_json(to_json(data)),
            validator.validate_python,
        )

    def adapt(self, function: Callable[..., Any], schema: JsonSchema) -> Callable[..., Any]:
        last = inspect.Parameter.POSITIONAL_OR_KEYWORD if self._wants_positions(function) else 0
        leading = [p for p in self.signature.parameters.values() if p.kind <= last]
        if not leading:
            return function
        return lambda **kwargs: function(*[kwargs.pop(p.name, p.default) for p in leading], **kwargs)

    def _wants_positions(self, function: Any) -> bool:
        """Whether a decorator, such as `singledispatch` or a `wrapper(*args)`, cannot pass arguments on by name."""
        while inspect.isfunction(function) and hasattr(function, "__wrapped__"):
            own = signature_of(function, follow_wrapped=False).parameters.values()
            keywords = any(p.kind is p.VAR_KEYWORD for p in own)
            renames = any(p.kind < p.VAR_POSITIONAL and p.name not in self.signature.parameters for p in own)
            gathers = any(p.kind is p.VAR_POSITIONAL for p in own)
            if hasattr(function, "dispatch") or renames or (gathers and not keywords):
                return True
            function = function.__wrapped__
        return False

    def call_plainly(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Kwargs, definition: Definition, fill: Fill
    ) -> Any:
        __tracebackhide__ = True
        named = fill(self._bind(args, kwargs, {argument.name for argument in definition.spec.nonLlmKwargs}))
        for name, parameter in self.parameters.items():
            if (
                parameter.fresh
                and name not in named
                and self.signature.parameters[name].default is not parameter.default
            ):
                named[name] = parameter.fresh()  # the function's own default is a `Field`
        bound = inspect.BoundArguments(self.signature, named)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: Kwargs, hidden: set[str]) -> Kwargs:
        """Name the arguments as the function would; where that leaves one missing, pass over the hidden ones."""
        # In a context's place, a test may pass None or a stand-in.
        given = {n for n, v in zip(self.signature.parameters, args, strict=False) if v is None or hasattr(v, "logger")}
        passed_over = set(self.context) - given - kwargs.keys()
        try:
            return self._bind_without(passed_over, hidden, args, kwargs)
        except TypeError:
            return self._bind_without(passed_over | (hidden - kwargs.keys()), hidden, args, kwargs)

    def _bind_without(self, omitted: set[str], hidden: set[str], args: tuple[Any, ...], kwargs: Kwargs) -> Kwargs:
        kept = [parameter for name, parameter in self.signature.parameters.items() if name not in omitted]
        named = dict(self.signature.replace(parameters=kept).bind_partial(*args, **kwargs).arguments)
        for name, parameter in self.parameters.items():
            if parameter.required and name not in named and name not in hidden:
                raise TypeError(f"missing a required argument: {name!r}")
        return named


def output_schema(annotation: Any, description: str = "") -> JsonSchema | None:
    """The schema of a result of this type."""
    if any(is_block(kind) or is_result(kind) or kind is Image for kind in classes_in(annotation)):
        return None  # these become text and images
    form = json_form(annotation, "serialization")
    if form is None or not form.schema:
        return None
    schema = dict(form.schema)
    if description:
        schema["description"] = description
    if form.definitions:
        schema["$defs"] = form.definitions
    return schema


def _written(function: Any) -> Any:
    """The function that the author wrote, inside any decorators and partials."""
    if hasattr(function, "__wrapped__"):
        function = inspect.unwrap(function)
    return _written(function.func) if isinstance(function, functools.partial) else function


def _lost_under_decorator(written: Any) -> str | None:
    """The name of the function whose signature a `wrapper(*args, **kwargs)` hides, or None."""
    if not inspect.isfunction(written) or not written.__code__.co_flags & inspect.CO_VARARGS:
        return None
    with suppress(ValueError):  # a variable of the outer function has no value yet
        for held in inspect.getclosurevars(written).nonlocals.values():
            if inspect.isfunction(held) and signature_of(held).parameters:
                return held.__name__
    return None


def _is_context(annotation: Any) -> bool:
    if isinstance(annotation, type):
        return annotation is Ctx
    return get_origin(annotation) in (Annotated, *UNIONS) and any(map(_is_context, annotation.__args__))


def _foreign_type(annotation: Any) -> str:
    """Advice, if the type is another framework's context or a model of pydantic 1; otherwise empty."""
    for kind in () if annotation in _PLAIN else classes_in(annotation):
        library = kind.__module__.partition(".")[0]
        if library in _FRAMEWORKS and re.search(
            r"Context(Wrapper)?$|Runtime$|^RunnableConfig$|CallbackM", kind.__name__
        ):
            return f"{library}'s {kind.__name__}, which only that framework supplies. Annotate it with Ctx"
        if any(base.__module__ == "pydantic.v1.main" for base in kind.__mro__):
            return f"{kind.__name__}, a model of pydantic 1. Derive it from pydantic.BaseModel"
    return ""


def _documentation(function: Any, written: Any) -> str | None:
    if function.__doc__ and inspect.isroutine(function) and not isinstance(function, functools.partial):
        return str(function.__doc__)
    return inspect.getdoc(written) or (None if inspect.isroutine(written) else written.__call__.__doc__)


def _is_field(value: object) -> bool:
    return type(value).__name__ == "FieldInfo" and type(value).__module__.startswith("pydantic")


def _fields(annotation: Any) -> list[Any]:
    return list(filter(_is_field, getattr(annotation, "__metadata__", ())))


def _field_text(annotation: Any) -> str:
    for field in reversed(_fields(annotation)):
        if field.description:
            return str(field.description)
    return ""


def _settle_default(parameter: Parameter) -> None:
    """Find the real default behind a `Field`, and arrange for a mutable one to be fresh on each call."""
    if _is_field(parameter.default):
        parameter.default, parameter.required = UNSET, True
    for field in _fields(parameter.annotation):
        if parameter.default is UNSET and not field.is_required():
            parameter.required = False
            parameter.fresh = functools.partial(field.get_default, call_default_factory=True)
            parameter.default = UNSET if field.default_factory else field.default
    default = parameter.default
    if default is UNSET or type(default) in _SCALARS or parameter.fresh:
        return
    is_record = hasattr(default, "__dataclass_fields__") or hasattr(type(default), "model_fields")
    if isinstance(default, list | dict | set | bytearray | tuple | deque) or (
        is_record and not isinstance(default, type)
    ):
        parameter.fresh = functools.partial(_copy, default)


def _copy(default: Any) -> Any:
    try:
        return deepcopy(default)
    except TypeError:  # it holds a live object, such as a connection, which is meant to be shared
        return default


def _shown_default(parameter: Parameter) -> JsonSchema | None:
    """The schema's `default` keyword, where one is worth showing; None if the default has no JSON form."""
    default = parameter.default
    if default is UNSET:
        return {}
    if default is None or type(default) in (bool, int):
        return {"default": default}
    if secrets_in_code(parameter.name, default):
        return {}
    if type(default) is object or isinstance(default, type(...)):  # a stand-in for "not given"
        return {}
    if hasattr(default, "__next__"):
        return None
    try:
        text = to_json(default, inf_nan_mode="null")
    except ValueError:
        return None
    return {} if text == b"null" or len(text) > 1000 else {"default": from_json(text)}
