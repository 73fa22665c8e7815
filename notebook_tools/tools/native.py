"""Tools made from Python functions."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from notebook_tools import delegates
from notebook_tools.core import definition
from notebook_tools.core.bytecode import codes_in
from notebook_tools.core.definition import OPTIONS, is_elsewhere, name_problems
from notebook_tools.core.errors import DefinitionError, did_you_mean
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.modules import run_source
from notebook_tools.tools import catalogue
from notebook_tools.tools.origin import Origin, find_init
from notebook_tools.tools.tool import Tool


class NativePy(Tool):
    """A tool that is a Python function. `%%tool`, `@tool` and `createFromPySrc` make one."""

    Spec = definition.Spec

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise DefinitionError("Make a NativePy with NativePy.createFromPySrc(pySrc, toolName), @tool or %%tool.")

    @classmethod
    def createFromPySrc(
        cls, pySrc: str, toolName: str, actionRequirement: str | None = None, spec: definition.Spec | None = None
    ) -> "NativePy":
        """A new tool from the function `toolName` of the source, which runs in a fresh module of its own.

        With an `actionRequirement`, the source runs in that runtime alone, so it may import what only that has.
        """
        if not isinstance(pySrc, str):
            raise DefinitionError.of(toolName, ["pySrc must be source text. To make a tool of a function, use @tool."])
        if problems := name_problems(toolName):
            raise DefinitionError.of(toolName, problems)
        spec = checked_spec(toolName, spec)
        if actionRequirement is not None:
            spec = replace(spec, actionRequirement=actionRequirement)
        source = pySrc.removeprefix("\ufeff")
        if source.lstrip("\r\n")[:1] in (" ", "\t"):  # written as an indented block of the calling code
            source = textwrap.dedent(source)
        attribute = toolName.replace("-", "_")
        if is_elsewhere(spec.actionRequirement):
            return cls.from_function(toolName, spec, Origin("source", None, attribute, source))
        with catalogue.paused():
            namespace = vars(run_source(source, toolName))
        origin = Origin("source", function_named(toolName, attribute, namespace), attribute, source, namespace)
        return cls.from_function(toolName, spec, origin)

    @classmethod
    def from_function(
        cls,
        name: str,
        spec: definition.Spec,
        origin: Origin,
        *,
        local: Mapping[str, Any] | None = None,
        updating: "NativePy | None" = None,
        root: Path | None = None,
    ) -> "NativePy":
        """The tool of the function `origin.target`: a new one, or else `updating`, changed in place.

        Where the target is None, the origin's source has not run here, and a worker of the tool's runtime describes it.

        Args:
            local: Names that its quoted annotations may use, beside its module's.
            root: The project whose `.env` it reads.
        """
        if isinstance(origin.target, Tool):  # already under @tool, whose options hold unless these say otherwise
            inner, given = origin.target, {option: getattr(spec, option) for option in OPTIONS}
            spec = replace(inner.definition.spec, **{option: value for option, value in given.items() if value})
            origin = replace(origin, target=inner.origin.target)
        function = origin.target
        if spec.initFunction is not None and (function is not None or callable(spec.initFunction)):
            names = origin.namespace or getattr(inspect.unwrap(function), "__globals__", {})
            origin = replace(origin, init=find_init(name, spec, {**names, **(local or {})}.get))
        if function is None:
            implementation = delegates.implementation_in_runtime(name, spec, origin, root)
        else:
            implementation = Implementation.of(function, local)
        implementation.source = origin.source
        tool = cls.__new__(cls) if updating is None else updating
        tool._install(name, implementation, spec, origin, draft=True, root=root)
        # What code that inspects a function looks for.
        vars(tool).update(
            __name__=getattr(function, "__name__", name),
            __qualname__=getattr(function, "__qualname__", name),
            __module__=getattr(function, "__module__", None),
            __doc__=implementation.description if function is None else function.__doc__,
            __wrapped__=implementation.function,
        )
        tool._bind_in_source()
        return tool

    def _edit(self, option: str, value: Any) -> None:
        super()._edit(option, value)
        self._bind_in_source()

    def _bind_in_source(self) -> None:
        """In source given as text, bind the function's name to the tool if its code needs that, as a cell does."""
        origin = self.origin
        names = origin.namespace or {}
        if origin.style == "source" and origin.attribute in names and self._is_needed_in(names, origin.attribute):
            names[origin.attribute] = self

    def _is_needed_in(self, namespace: Mapping[str, Any], name: str) -> bool:
        if self.definition.spec.nonLlmKwargs or self.implementation.context:
            return True
        ways_in = {"call", "acall", "invoke", "ainvoke", "name", "parameters"}
        functions = [value for value in namespace.values() if getattr(value, "__globals__", None) is namespace]
        codes = [code for function in functions for code in codes_in(function.__code__)]
        return any(name in code.co_names and ways_in & set(code.co_names) for code in codes)


def checked_spec(tool: str, spec: object) -> definition.Spec:
    """The `spec` argument of a `createFrom...` method as a `Spec`. It may be None or a dict."""
    if spec is None or isinstance(spec, Mapping):
        return definition.Spec.of(spec or {})
    if not isinstance(spec, definition.Spec):
        raise DefinitionError.of(tool, ["spec must be a Spec, such as NativePy.Spec(nonLlmKwargs=[...])."])
    return spec


def function_named(tool: str, attribute: str, namespace: Mapping[str, Any]) -> Callable[..., Any]:
    """The function that a tool's source defines under this name."""
    function = namespace.get(attribute)
    if callable(function) and not isinstance(function, type):
        return function  # type: ignore[no-any-return]
    defined = [n for n, value in namespace.items() if getattr(value, "__globals__", None) is namespace]
    others = f"It defines: {', '.join(defined)}." if defined else f"Add `def {attribute}(...)` to it."
    raise DefinitionError.of(
        tool, [f"its source has no function {attribute!r}.{did_you_mean(attribute, defined)} {others}"]
    )
