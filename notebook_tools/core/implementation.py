"""The code behind a tool, and how a definition is drawn from it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from notebook_tools.core.arguments import ArgumentReader
from notebook_tools.core.definition import Definition, JsonSchema, Spec, name_problems
from notebook_tools.core.errors import DefinitionError, Refusal, did_you_mean
from notebook_tools.core.inputs import Inputs
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.once import Once
from notebook_tools.core.secrets import secrets_in
from notebook_tools.core.signature import SignatureInputs

if TYPE_CHECKING:
    from notebook_tools.core.call import CallPath
    from notebook_tools.core.collector import Collector
    from notebook_tools.core.limits import RateLimiter


class RemoteRunner(Protocol):
    """Takes the calls of a tool to another process."""

    def call_path(self, definition: Definition, code: "Implementation", collector: "Collector") -> "CallPath": ...

    def close(self) -> None: ...


@dataclass(repr=False, eq=False)
class Implementation:
    """A function with what is needed to call it. It outlives edits of the tool's options, and so does its state.

    Attributes:
        context: The function's parameters that take a `Ctx`.
        check_output: Gives the value to pass on for one that the function returned, or raises a `Refusal`.
        source: The text that it came from, where there is one. Credentials typed there are masked in results.
        guard: A sync function that takes what `function` takes, and runs before it, outside its timeout. It gives the
            reason why the call needs approval, or None, or raises to refuse it.
        asks_for_itself: The guard alone says which calls need approval, whatever the action family.
        stops_safely: It is written to be stopped at any point, even if it changes something, as stock tools are.
        runner: What runs it, if it has a runtime.
    """

    function: Callable[..., Any]
    inputs: Inputs
    description: str = ""
    output_schema: JsonSchema | None = None
    context: Sequence[str] = ()
    init: Once | None = None
    check_output: Callable[[Any], Any] | None = None
    source: str | None = None
    limiters: "dict[float, RateLimiter]" = field(default_factory=dict)
    guard: Callable[..., str | None] | None = None
    asks_for_itself: bool = False
    stops_safely: bool = False
    runner: RemoteRunner | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], local: Mapping[str, Any] | None = None) -> "Implementation":
        """The implementation of a function that describes itself, by its signature and its docstring."""
        inputs = SignatureInputs(function, local)
        return cls(function, inputs, inputs.docstring.prose, inputs.output_schema(), inputs.context)

    @property
    def is_async(self) -> bool:
        function = self.function
        forms = (function, inspect.unwrap(function), type(function).__call__)
        return any(inspect.iscoroutinefunction(form) or inspect.isasyncgenfunction(form) for form in forms)

    @property
    def is_coroutine(self) -> bool:
        """Whether calling the function gives something to await."""
        return self.is_async and not inspect.isasyncgenfunction(inspect.unwrap(self.function))


def define(name: str, implementation: Implementation, spec: Spec, *, check_examples: bool = True) -> Definition:
    """The definition of this code under these options. Raises one error for all that is wrong with them.

    Without `check_examples`, an example that does not fit is left out: revealing an argument can outdate one.
    """
    faulty = spec.problems()
    problems = [*name_problems(name), *faulty.values()]
    if faulty:
        spec = replace(spec, **{option: getattr(Spec, option) for option in faulty})
    inputs = implementation.inputs
    hidden = {argument.name for argument in spec.nonLlmKwargs}
    if hidden:
        problems += _injection_problems(spec, inputs)
    blockers = []
    for parameter in inputs.parameters.values():
        if parameter.schema is not None or parameter.name in hidden:
            continue
        if parameter.fault:
            problems.append(parameter.fault)
        elif parameter.required:
            blockers.append(
                f"a model cannot supply {parameter.name!r}: {parameter.obstacle}. Hide it, with `--inject "
                f"{parameter.name}` or `updateNonLlmKwargs([InjectedArg(name={parameter.name!r}, defaultValue=...)])`."
            )
    schema = inputs.schema(hidden)
    examples, unfit = _examples(spec, inputs, schema) if spec.examples else ([], [])
    if check_examples:
        problems += unfit
    if problems:
        raise DefinitionError.of(name, problems)
    description = implementation.description if spec.description is None else spec.description
    return Definition(name, description, schema, implementation.output_schema, spec, examples, blockers)


def _injection_problems(spec: Spec, inputs: Inputs) -> list[str]:
    problems, seen = [], set()
    for argument in spec.nonLlmKwargs:
        name = argument.name
        if name in seen:
            problems.append(f"{name!r} is hidden twice. Keep one InjectedArg for it.")
        elif name not in inputs.parameters:
            problems.append(
                f"there is no parameter {name!r} to hide.{did_you_mean(name, inputs.parameters)} "
                f"The parameters are: {', '.join(inputs.parameters) or 'none'}."
            )
        elif inputs.parameters[name].required and not argument.has_source:
            problems.append(
                f"{name!r} is required, so hiding it needs a value. Give defaultValue, env or factory, "
                "or noDefaults=True if the caller will supply it."
            )
        seen.add(name)
    return problems


def _examples(spec: Spec, inputs: Inputs, schema: JsonSchema) -> tuple[list[dict[str, Any]], list[str]]:
    """The examples that fit, as a model may see them, and what is wrong with the others."""
    reader = ArgumentReader(schema, inputs.validators(schema))
    withheld = inputs.parameters.keys() - schema["properties"].keys()
    fitting, problems = [], []
    for number, example in enumerate(spec.examples, 1):
        try:
            shown = reader.repaired({name: value for name, value in example.items() if name not in withheld})
        except Refusal as refusal:
            problems.append(f"example {number} does not fit the schema. {' '.join(refusal.message.splitlines())}")
        else:
            fitting.append(mask_answer(shown, secrets_in("", shown, fields=spec.redact_fields)))
    return fitting, problems
