"""Supplying a call with what the model does not: injected values, fresh defaults, the context, and set-up."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, get_origin

from pydantic_core import SchemaValidator

from notebook_tools.core.annotations import json_form
from notebook_tools.core.context import Ctx
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import Refusal, did_you_mean
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.injection import UNSET, InjectedArg
from notebook_tools.core.inputs import Kwargs, Parameter
from notebook_tools.core.reach import Variable, credential_attributes, variables_in_reach
from notebook_tools.core.secrets import WIDEST, credentials_in_source, is_credential_name, secrets_in, secrets_in_code

Environment = Callable[[str], str | None]
"""Gives the text of an environment variable."""

_WIDEST_ONCE = 20_000  # A mapping up to this size may still be settings, so it is searched when it is first met.
UNAVAILABLE = "A value that the tool needs from its host is not available. Other arguments will not help."


class Supplier:
    """Fills in the arguments of one tool that are withheld from the model.

    Attributes:
        withheld: The parameters that a caller may give values for.
        needed: Whether there is anything to do on a call that is given none.
    """

    def __init__(self, definition: Definition, implementation: Implementation, environment: Environment) -> None:
        self._environment = environment
        self._fields = definition.spec.redact_fields
        self._init, self._context = implementation.init, implementation.context
        self._parameters = implementation.inputs.parameters
        hidden = {argument.name: argument for argument in definition.spec.nonLlmKwargs}
        offered = definition.parameters["properties"]
        self.withheld = {
            name: hidden.get(name) or InjectedArg(name) for name in self._parameters if name not in offered
        }
        reached = list(variables_in_reach(implementation.function))
        self._public = self._declared_public()
        self._known = self._secrets_in_code(implementation, reached)
        # These are read again on each call: a key is rotated, or only set by the set-up.
        self._watched = [v for v in reached if is_credential_name(v.name) and not callable(v.value)]
        self._watched += credential_attributes(getattr(implementation.function, "__self__", None))
        self._searched: dict[str, tuple[Any, list[str]]] = {}
        self._wide: dict[str, tuple[Any, int, list[str]]] = {}
        self.needed = bool(self.withheld or self._init or self._context or self._known or self._fields or self._watched)

    def fill(self, kwargs: Kwargs, given: Mapping[str, Any] | None, secrets: list[str]) -> None:
        """Add the withheld arguments to `kwargs` and their secrets to `secrets`, then run the set-up."""
        __tracebackhide__ = True
        secrets += self._known
        if self._fields:
            secrets += secrets_in("", kwargs, fields=self._fields, widest=WIDEST, guess=False)
        if given and not given.keys() <= self.withheld.keys():
            self._check_names(given)
        for name, argument in self.withheld.items():
            value = given[name] if given and name in given else self._value(argument, secrets)
            if value is not UNSET:
                kwargs[name] = value
                secrets += self._secrets_of(argument, value)
        for name in self._context:
            kwargs[name] = given[name] if given and name in given else Ctx(secrets)
        if self._init is not None:
            self._init()
        if self._watched:
            secrets += self._held_by(self._watched)

    def secrets(self, given: Mapping[str, Any] | None) -> list[str]:
        """The secrets that a call would hold, and those that `given` replaces. Runs no factory."""
        found = [*self._known, *self._held_by(self._watched)]
        for name, argument in self.withheld.items():
            held = argument.made.value if argument.made is not None else argument.current()
            if argument.env is not None:
                with suppress(Refusal):
                    held = self._from_environment(argument, argument.env, self._parameters[name], found)
            for value in (held, given[name]) if given and name in given else (held,):
                if value is not UNSET:
                    found += self._secrets_of(argument, value)
        return found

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
        text = self._environment(variable)
        if not text:
            raise Refusal(
                "MISSING_INJECTED",
                f"The environment variable {variable} is not set. Set it, or put it in the project's .env file.",
            )
        kind = _env_type(argument.env_type, parameter.annotation)
        try:
            return _converted(text, kind)
        except ValueError:
            secrets.append(text)
            message = f"The environment variable {variable} does not hold a value of the right type. Correct it."
            wanted = inspect.formatannotation(kind)
            raise Refusal("MISSING_INJECTED", message, f"{message} {argument.name!r} takes {wanted}.") from None

    def _secrets_of(self, argument: InjectedArg, value: Any) -> list[str]:
        last = self._searched.get(argument.name)
        if last is not None and last[0] is value:
            return last[1]
        found = argument.secrets(value, self._fields, WIDEST)
        if type(value) in (str, int, float, bool, type(None)):  # anything else may change between calls
            self._searched[argument.name] = (value, found)
        elif argument.secret is not False:
            found += self._held_by(credential_attributes(value))
            if isinstance(value, Mapping) and WIDEST < len(value) <= _WIDEST_ONCE:
                found += self._searched_once(argument, value)
        return found

    def _searched_once(self, argument: InjectedArg, value: Mapping[Any, Any]) -> list[str]:
        last = self._wide.get(argument.name)
        if last is None or last[0] is not value or last[1] != len(value):
            found = [text for pair in value.items() for text in argument.secrets(dict([pair]), self._fields, WIDEST)]
            last = self._wide[argument.name] = (value, len(value), found)
        return last[2]

    def _held_by(self, variables: Iterable[Variable]) -> list[str]:
        found = [text for variable in variables for text in secrets_in_code(variable.name, variable.value, WIDEST)]
        return [text for text in found if text not in self._public]

    def _declared_public(self) -> set[str]:
        """What only looks like a credential, since its argument is marked `secret=False`."""
        return {
            text
            for name, argument in self.withheld.items()
            if argument.secret is False
            for text in secrets_in(name, [self._parameters[name].default, argument.current()], widest=WIDEST)
        }

    def _secrets_in_code(self, implementation: Implementation, reached: list[Variable]) -> list[str]:
        """Credentials that the function holds itself: in its source, its defaults, and the variables that it names."""
        found = [credential.text for credential in credentials_in_source(implementation.source or "")]
        found += self._held_by(reached)
        for name, parameter in self._parameters.items():
            argument = self.withheld.get(name)
            if argument is None or argument.has_source:
                found += secrets_in_code(name, parameter.default, WIDEST)
            else:
                found += argument.secrets(parameter.default, self._fields, WIDEST)
        return [text for text in dict.fromkeys(found) if text not in self._public]


def _env_type(name: str | None, annotation: Any) -> Any:
    """The type that `name` stands for, or the annotation where that says more: `list[int]` rather than `list`."""
    if name is None:
        return annotation
    kind = getattr(import_module("pydantic" if name.startswith("Secret") else "builtins"), name)
    return annotation if get_origin(annotation) is kind else kind


def _converted(text: str, annotation: Any) -> Any:
    """A variable's text as the parameter's type: as it stands if that fits, or else read as JSON."""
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
