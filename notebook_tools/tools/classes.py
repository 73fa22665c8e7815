"""The parts of a tool that subclasses `Tool`, and of one constructed from a schema and an executor."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from notebook_tools.core.arguments import problems_of, refuse
from notebook_tools.core.definition import OPTIONS, Spec
from notebook_tools.core.docstrings import parse_docstring
from notebook_tools.core.errors import DefinitionError, Refusal
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.signature import SignatureInputs, output_schema
from notebook_tools.tools.origin import Origin, find_init

if TYPE_CHECKING:
    from notebook_tools.tools.tool import Tool

Parts = tuple[str, Implementation, Spec, Origin]


def from_executor(
    name: str | None, schema: Mapping[str, Any] | None, executor: Callable[..., Any] | None, spec: Spec
) -> Parts:
    """The parts of `Tool(name, description, input_schema, executor)`. The executor takes keywords."""
    attribute = getattr(executor, "__name__", "")
    name = attribute if name is None else name
    if not callable(executor):
        raise DefinitionError.of(name, ["Tool(...) needs executor=, the function to run."])
    implementation = Implementation.of(executor)
    if schema is not None:
        from notebook_tools.core.schema_inputs import SchemaInputs

        try:
            implementation.inputs = SchemaInputs(schema, SignatureInputs(executor))
        except DefinitionError as error:
            raise DefinitionError.of(name, [str(error)]) from None
    init = find_init(name, spec, getattr(executor, "__globals__", {}).get)
    origin = Origin("executor", executor, attribute, init=init, input_schema=None if schema is None else dict(schema))
    return name, implementation, spec, origin


def from_subclass(tool: "Tool") -> Parts:
    """The parts of a subclass's instance, from its attributes and its `run`, which takes one pydantic model."""
    from pydantic import BaseModel

    from notebook_tools.core.model_inputs import AnyInput, ModelInputs

    kind, run = type(tool), getattr(tool, "run", None)
    problems = [] if tool.name else [f'it has no name. Give the class one: name = "{kind.__name__.lower()}".']
    if not callable(run):
        raise DefinitionError.of(tool.name or kind.__name__, [*problems, "give the class a method run(self, input)."])
    signature = SignatureInputs(run)
    taken = list(signature.parameters.values())
    if not taken or any(parameter.required for parameter in taken[1:]):
        problems.append("run must take its arguments as one model: run(self, input). For plain parameters, use @tool.")
    elif taken[0].fault and tool.input_model is None:
        problems.append(taken[0].fault)
    for option in ("input_model", "output_model"):
        if getattr(tool, option) not in (None, BaseModel) and not _is_model(getattr(tool, option)):
            problems.append(f"{option} must be a subclass of pydantic's BaseModel, or None.")
    if problems:
        raise DefinitionError.of(tool.name or kind.__name__, problems)

    spec = Spec.of({option: getattr(tool, option) for option in OPTIONS})
    description = parse_docstring(kind.__doc__).prose or signature.docstring.prose
    inputs = ModelInputs(next(filter(_is_model, (tool.input_model, taken[0].annotation, AnyInput))), signature.context)
    implementation = Implementation(run, inputs, description, signature.output_schema(), signature.context)
    if _is_model(tool.output_model):
        implementation.output_schema = output_schema(tool.output_model)
        implementation.check_output = partial(_check_output, tool.output_model)
    implementation.guard = getattr(tool, "approval_reason", None)
    implementation.asks_for_itself = implementation.guard is not None and getattr(tool, "asks_for_itself", False)
    implementation.stops_safely = getattr(tool, "_stops_safely", False)
    init = find_init(tool.name, spec, lambda name: getattr(tool, name, None))
    return tool.name, implementation, spec, Origin("subclass", tool, kind.__name__, init=init)


def _is_model(kind: object) -> bool:
    from pydantic import BaseModel

    return isinstance(kind, type) and issubclass(kind, BaseModel) and kind is not BaseModel


def _check_output(model: Any, value: Any) -> Any:
    from pydantic import ValidationError

    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = refuse(problems_of(error)).message
        raise Refusal("INVALID_RESULT", f"The tool's result does not fit {model.__name__}. {problems}") from None
