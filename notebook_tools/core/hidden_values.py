"""Supplying a call with what the model does not: injected values, fresh defaults, the context, and set-up."""

import inspect
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any, get_origin

from pydantic_core import SchemaValidator

from notebook_tools.core.annotations import json_form
from notebook_tools.core.collector import Collector
from notebook_tools.core.context import Ctx
from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import Refusal, ToolError, did_you_mean
from notebook_tools.core.identity import claim_of, current_identity
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.injection import UNSET, InjectedArg
from notebook_tools.core.inputs import Kwargs, Parameter
from notebook_tools.core.once import Once
from notebook_tools.core.secrets import Search

UNAVAILABLE = "A value that the tool needs from its host is not available. Other arguments will not help."


class Supplier:
    """Fills in the arguments of one tool that are withheld from the model.

    Attributes:
        withheld: The parameters that a caller may give values for.
        needed: Whether there is anything to do on a call that is given none.
    """

    def __init__(self, definition: Definition, implementation: Implementation, collector: Collector) -> None:
        self._collector = collector
        self._fields = definition.spec.redact_fields
        self._init, self._context = implementation.init, implementation.context
        self._parameters = implementation.inputs.parameters
        hidden = {argument.name: argument for argument in definition.spec.nonLlmKwargs}
        offered = definition.parameters["properties"]
        self.withheld = {
            name: hidden.get(name) or InjectedArg(name) for name in self._parameters if name not in offered
        }
        self.has_set_up = bool(self.set_up(None))
        self.needed = bool(self.withheld or self._init or self._context or self._fields or collector.has_any_in_code())

    def set_up(self, given: Collection[str] | None) -> list[Once]:
        """The factories and the `initFunction` that a call needs, if it is given values under these names."""
        made = [each.made for name, each in self.withheld.items() if not (given and name in given)]
        return [once for once in (*made, self._init) if once is not None]

    def fill(self, kwargs: Kwargs, given: Mapping[str, Any] | None, secrets: list[str]) -> None:
        """Add the withheld arguments to `kwargs` and run the set-up. `secrets` gets those that the call begins with."""
        __tracebackhide__ = True
        if self._fields:
            secrets += Search("`redact_fields`", fields=self._fields, guess=False).run("", kwargs)
        if given and not given.keys() <= self.withheld.keys():
            self._check_names(given)
        for name, argument in self.withheld.items():
            value = given[name] if given and name in given else self._value(argument, secrets)
            if value is not UNSET:
                kwargs[name] = value
                secrets += self._collector.of_value(name, value)
            elif argument.secret:
                secrets += self._collector.of_value(name, self._parameters[name].default)
        for name in self._context:
            kwargs[name] = given[name] if given and name in given else Ctx(secrets)
        if self._init is not None:
            self._init()
        secrets += self._collector.of_code()

    def _check_names(self, given: Mapping[str, Any]) -> None:
        for name in given.keys() - self.withheld.keys() - set(self._context):
            hint = did_you_mean(name, self.withheld)
            raise Refusal(
                "MISSING_INJECTED",
                UNAVAILABLE,
                f"{name!r} was injected, but is not a hidden argument.{hint}",
            )

    def _value(self, argument: InjectedArg, secrets: list[str]) -> Any:
        __tracebackhide__ = True
        if argument.defaultValue is not UNSET:
            return argument.defaultValue
        name, parameter = argument.name, self._parameters[argument.name]
        if argument.made is not None:
            return argument.made()
        if argument.env is not None:
            return self._from_environment(argument, argument.env, parameter, secrets)
        if argument.caller is not None:
            return _from_identity(argument.caller, parameter)
        if argument.namespace is not None:
            if name in argument.namespace:
                return argument.namespace[name]
            advice = f"{name!r} follows the notebook's variable of that name. Run the cell that defines it."
        elif argument.noDefaults or parameter.required:
            advice = f"The caller must supply {name!r}: call({name}=...), or invoke(..., injected={{{name!r}: ...}})."
        else:
            return parameter.fresh() if parameter.fresh else UNSET
        raise Refusal("MISSING_INJECTED", UNAVAILABLE, advice)

    def _from_environment(self, argument: InjectedArg, variable: str, parameter: Parameter, secrets: list[str]) -> Any:
        text = self._collector.environment()(variable)
        if not text:
            secrets += credentials_by_shape(variable)  # an earlier release stored a token that was pasted as the name
            raise Refusal(
                "MISSING_INJECTED",
                f"The environment variable {variable} is not set. Set it, or put it in the project's .env file.",
            )
        kind = _env_type(argument.env_type, parameter.annotation)
        try:
            return from_text(text, kind)
        except ValueError:
            secrets.append(text)
            message = f"The environment variable {variable} does not hold a value of the right type. Correct it."
            wanted = inspect.formatannotation(kind)
            raise Refusal("MISSING_INJECTED", message, f"{message} {argument.name!r} takes {wanted}.") from None


def _from_identity(claim: str, parameter: Parameter) -> Any:
    """The value of a claim of the caller's. Without it the call is denied, even if the function has a default."""
    claims = current_identity()
    if (value := claim_of(claims, claim)) is None:
        example = '"ada"' if claim == "sub" else f'"ada", {claim}=...'
        lack = f"The caller has no verified {claim!r}" if claims else "Nobody is known to be calling"
        advice = f"{lack}, and {parameter.name!r} needs that. To try the tool, use act_as({example}), or --as ada."
        raise Refusal("DENIED", f"This tool needs to know who is calling. {lack}.", advice)
    is_text = parameter.annotation is str and type(value) is int
    try:
        return from_text(str(value), parameter.annotation) if isinstance(value, str) or is_text else value
    except ValueError:
        advice = f"The caller's {claim!r} does not fit the type of {parameter.name!r}."
        raise Refusal("DENIED", f"The caller's {claim!r} is not one that this tool takes.", advice) from None


def _env_type(name: str | None, annotation: Any) -> Any:
    """The type that `name` stands for, or the annotation where that says more: `list[int]` rather than `list`."""
    if name is None:
        return annotation
    kind = getattr(import_module("pydantic" if name.startswith("Secret") else "builtins"), name)
    return annotation if get_origin(annotation) is kind else kind


def from_text(text: str, annotation: Any) -> Any:
    """Text as a parameter's type: as it stands if that fits, or else read as JSON. Raises `ValueError`."""
    if annotation is Any or annotation is str:
        return text
    form = json_form(annotation)
    if form is None:
        return text
    validator = SchemaValidator(form.core)
    try:
        return validator.validate_python(text)
    except ValueError:
        return validator.validate_json(text, strict=True)  # or "false" would be the number 0


def typed_value(parameter: Parameter, text: str) -> Any:
    """The value of a hidden argument that a person has typed. The error does not repeat it, since it may be secret."""
    try:
        return from_text(text, parameter.annotation)
    except ValueError:
        wanted = getattr(parameter.annotation, "__name__", None) or inspect.formatannotation(parameter.annotation)
        raise ToolError(f"`{parameter.name}` takes {wanted}, and that text is not one. Correct it.") from None
