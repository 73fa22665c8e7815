"""`@tool`."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, Unpack, overload

from notebook_tools.core.definition import NO_OPTIONS, Options, Spec
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.inspecting import signature_of
from notebook_tools.tools import catalogue
from notebook_tools.tools.native import NativePy
from notebook_tools.tools.origin import Origin

Function = Callable[..., Any]


@overload
def tool(name: Function, description: str | None = None, **options: Unpack[Options]) -> NativePy: ...
@overload
def tool(
    name: str | None = None, description: str | None = None, **options: Unpack[Options]
) -> Callable[[Function], NativePy]: ...
def tool(name: Function | str | None = None, description: str | None = None, **options: Unpack[Options]) -> Any:
    """Make a sync or async function a tool, which can still be called as the function was.

    Use it bare, or give a name, a description and any option of `Spec`. By default the name and the description
    are the function's own.
    """
    spec = Spec.of({"description": description, **options}) if options or description is not None else NO_OPTIONS
    if callable(name):
        return _decorate(name, None, spec, _callers_locals())
    return lambda function: _decorate(function, name, spec, _callers_locals())


def _callers_locals() -> Mapping[str, Any] | None:
    """The names of the function in which `@tool` is used, since quoted annotations may refer to them."""
    frame = sys._getframe(2)
    return dict(frame.f_locals) if frame.f_code.co_flags & inspect.CO_NEWLOCALS else None


def _decorate(function: Function, name: str | None, spec: Spec, local: Mapping[str, Any] | None) -> NativePy:
    attribute = getattr(function, "__name__", "")
    name = attribute if name is None else name
    if not callable(function) or isinstance(function, type):
        raise DefinitionError.of(name, ["@tool goes on a function. For a class, subclass Tool or use C3Method."])
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    in_class = inspect.isfunction(function) and scope and not scope.endswith("<locals>")
    if in_class and next(iter(signature_of(function).parameters), "") in ("self", "cls"):
        raise DefinitionError.of(
            name,
            ["a method needs its object. Use C3Method.createFromObjAndMethodName or Toolset.from_object."],
        )
    origin = Origin("decorator", function, attribute)
    return NativePy.from_function(name, spec, origin, local=local, updating=None if scope else _earlier(name, function))


def _earlier(name: str, function: Function) -> NativePy | None:
    """The tool that an earlier run of the same cell or module made."""
    draft = catalogue.find(name)
    if not isinstance(draft, NativePy) or draft.origin.style == "source" or draft.origin.target is function:
        return None
    homes = [getattr(inspect.unwrap(f), "__globals__", None) for f in (function, draft.origin.target)]
    same_place = homes[0] is not None and homes[0] is homes[1]
    return draft if same_place and draft.origin.attribute == function.__name__ != "<lambda>" else None
