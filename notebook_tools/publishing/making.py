"""Making the tool of an entry, once its code has run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from notebook_tools.core.definition import OPTIONS, Spec
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.injection import InjectedArg
from notebook_tools.publishing.entries import StoredName
from notebook_tools.store.entry import Entry, Injection
from notebook_tools.tools.classes import from_executor, from_subclass
from notebook_tools.tools.method import C3Method
from notebook_tools.tools.native import NativePy
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.tool import Tool


class MissingName(DefinitionError):
    """An entry names something that its code, which ran in `namespace`, does not define."""

    namespace: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return DefinitionError, self.args


def make_tool(entry: Entry, spec: Spec, namespace: dict[str, Any], shared: dict[object, InjectedArg]) -> Tool:
    """Build an entry's tool from the `namespace` in which its code has run.

    `shared` holds the hidden arguments whose factory makes one value for several tools of that namespace.
    """
    finder = _PartFinder(entry, namespace)
    target, stored = finder.target(), {injection.name: injection for injection in entry.inject}
    hidden = [finder.argument(each, stored.get(each.name), shared) for each in spec.nonLlmKwargs]
    init = finder.find(entry.init) if entry.init else None
    spec = replace(spec, nonLlmKwargs=hidden, initFunction=init, actionRequirement=None)
    tool = _MAKERS[entry.style](entry, spec, namespace, target)
    tool._tool_state.origin = replace(tool.origin, namespace=namespace, entry=entry)
    return tool


class _PartFinder:
    """Looks up dotted names in a tool's code."""

    def __init__(self, entry: Entry, namespace: dict[str, Any]) -> None:
        self._entry, self._namespace, self._names = entry, namespace, dict(namespace)

    def find(self, name: str) -> Any:
        first, *rest = name.split(".")
        try:
            value = self._names[first]
            for attribute in rest:
                hidden = {each.name: each for each in value.nonLlmKwargs or ()} if isinstance(value, Tool) else {}
                value = hidden[attribute].current() if attribute in hidden else getattr(value, attribute)
        except (KeyError, AttributeError):
            problem = f"its {self._entry.module or 'source'} has no {name!r}. Restore that, or publish the tool again."
            error = MissingName(str(DefinitionError.of(self._entry.name, [problem])))
            error.namespace = self._namespace
            raise error from None
        return value

    def target(self) -> Any:
        """The function or the instance; for a method, its class or object."""
        entry = self._entry
        target = self.find(entry.attribute)
        if entry.style == "method":
            return self.find(entry.attribute.rpartition(".")[0])
        if entry.style != "subclass":
            return target.origin.target if isinstance(target, NativePy) else target
        if isinstance(target, type) and issubclass(target, Tool):  # its init function and factories may be methods
            target = self._names[entry.attribute] = target()
        if not isinstance(target, Tool):
            problem = f"{entry.attribute} is not a subclass of Tool. Publish the tool again."
            raise DefinitionError.of(entry.name, [problem])
        return target

    def argument(self, given: InjectedArg, stored: Injection | None, shared: dict[object, InjectedArg]) -> InjectedArg:
        """A hidden argument, with the factory or the variable that its entry names."""
        name, secret = given.name, given.secret
        if stored is None or not (given.noDefaults or isinstance(given.factory, StoredName)):
            return given
        if stored.variable == name:  # it follows the global, which set-up or another tool may assign
            return InjectedArg(name, namespace=self._namespace, secret=secret)
        if stored.variable:
            return InjectedArg(name, self.find(stored.variable), secret=secret, expression=stored.variable)
        if not stored.factory:
            return given
        argument = InjectedArg(name, factory=self.find(stored.factory), secret=secret)
        if stored.shared:
            object.__setattr__(argument, "made", shared.setdefault((stored.factory, stored.shared), argument).made)
        return argument


def _function_tool(entry: Entry, spec: Spec, namespace: dict[str, Any], function: Any) -> Tool:
    style: Any = "decorator" if entry.source is None else "source"
    return NativePy.from_function(entry.name, spec, Origin(style, function, entry.attribute, entry.source, namespace))


def _subclass_tool(entry: Entry, spec: Spec, namespace: dict[str, Any], tool: Tool) -> Tool:
    _, code, _, origin = from_subclass(tool)
    init: Any = spec.initFunction
    tool._install(entry.name, code, spec, replace(origin, init=init), draft=False)
    for option in ("name", *OPTIONS):
        if getattr(type(tool), option) is not None or option in vars(tool):  # the class has it as a plain attribute
            stored = getattr(tool.definition, option, None) or getattr(spec, option)
            if getattr(tool, option) != stored:
                vars(tool)[option] = stored
    return tool


def _executor_tool(entry: Entry, spec: Spec, namespace: dict[str, Any], executor: Any) -> Tool:
    return Tool.create(*from_executor(entry.name, entry.json("input_schema"), executor, spec))


def _method_tool(entry: Entry, spec: Spec, namespace: dict[str, Any], owner: Any) -> Tool:
    tool = C3Method.createFromObjAndMethodName(owner, entry.attribute.rpartition(".")[2], spec)
    return C3Method.create(entry.name, tool.implementation, spec, tool.origin)


_MAKERS: dict[str, Callable[[Entry, Spec, dict[str, Any], Any], Tool]] = {
    "function": _function_tool,
    "subclass": _subclass_tool,
    "executor": _executor_tool,
    "method": _method_tool,
}
