"""Where a tool was written: the notebook or script whose history made its parts, or the module that holds them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

from notebook_tools.core.definition import OPTIONS, Spec
from notebook_tools.core.inspecting import signature_of
from notebook_tools.core.run_position import running_shell
from notebook_tools.publishing.modules import is_importable, is_library
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.flow import library_of
from notebook_tools.publishing.slicing.notebook import Notebook, is_history
from notebook_tools.publishing.support import ROOT
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.tool import Tool


@dataclass(frozen=True)
class SliceSubject:
    """The tool that a slice is made for, in the project at `root`. `tool` is None if the slice is for a worker."""

    name: str
    origin: Origin
    spec: Spec
    root: Path
    tool: Tool | None = None

    @property
    def set_up(self) -> list[Any]:
        """Its init function and its factories."""
        return [part for part in (self.origin.init, *(each.factory for each in self.spec.nonLlmKwargs)) if part]

    @property
    def holder(self) -> Any:
        """Its function or its instance; for a method, the object."""
        return self.origin.target if self.origin.owner is None else self.origin.owner


class Notebooks:
    """Finds where tools were written, and caches each `Notebook`, so that a publication reads a history only once."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Notebook] = {}

    def _of(self, home: dict[str, Any], local: FunctionType | None = None, tool_cell: str | None = None) -> Notebook:
        key = id(home), local, tool_cell
        if key not in self._known:
            self._known[key] = Notebook(home, local, tool_cell)
        return self._known[key]

    def module_of(self, subject: SliceSubject) -> ModuleType | None:
        """The module that holds all of a tool's code, if any process that has the project can import it as it is."""
        origin = subject.origin
        if origin.source is not None or origin.target is None:
            return None
        names = [getattr(subject.holder, "__module__", None), type(subject.holder).__module__]
        names += [function.__globals__.get("__name__") for function in _functions_in(subject.holder)]
        for module in (sys.modules[name] for name in dict.fromkeys(names) if name in sys.modules):
            if not all(name_in(vars(module), part) for part in (origin.target, *subject.set_up)):
                continue
            if ROOT in vars(module):  # a registry has loaded it
                return module
            if is_importable(module.__name__, subject.root) and not self._has_changed(module, origin.owner):
                return module
        return None

    def _has_changed(self, module: ModuleType, owner: object) -> bool:
        """Whether the notebook has set something in a module or in its object, which a reference to it would lose."""
        home = main_namespace()
        is_held = any(held is module or (held is owner and owner is not None) for held in home.values())
        return is_held and self._of(home).flow().at(library_of(module.__name__)) is not None

    def for_subject(self, subject: SliceSubject, *, with_own_code: bool) -> Notebook:
        """The notebook that made a tool's parts. Without `with_own_code`, only its set-up is looked at."""
        origin = subject.origin
        if origin.style == "cell" and origin.namespace is not None:
            return self._of(origin.namespace, None, None if subject.tool else origin.source)
        parts = [origin.target, *subject.set_up] if with_own_code else subject.set_up
        functions = [function for part in parts for function in _functions_in(part)]
        notebook = None
        for function in (each for each in functions if with_own_code or each.__globals__ is not origin.namespace):
            home, qualified = function.__globals__, function.__code__.co_qualname
            if _is_only_local(function, subject):
                return self._of(home, function)
            if "<" in qualified or not is_importable(home.get("__name__"), subject.root):
                notebook = self._of(home)
                break
        notebook = notebook or self._of(main_namespace())
        if functions and origin.style == "decorator":
            notebook.open_block(functions[0])
        return notebook


def _is_only_local(function: FunctionType, subject: SliceSubject) -> bool:
    """Whether a function was defined inside another, and no statement at the top level leads to it."""
    home, code = function.__globals__, function.__code__
    if "<locals>" not in code.co_qualname or code.co_name == "<lambda>":
        return False
    name = name_in(home, function)
    if subject.origin.style != "decorator" and name_in(home, subject.holder):
        return False
    return not name or objects.is_tool(home.get(name))


def _functions_in(part: Any) -> Iterator[FunctionType]:
    """The author's functions in a part, starting with the part's own function, without its decorators."""
    holder = part.__self__ if isinstance(part, MethodType) else part
    kind = holder if isinstance(holder, type | FunctionType) else type(holder)
    module = sys.modules.get(kind.__module__ or "")
    home = vars(module) if module and not is_library(module.__name__) else {}
    written = inspect.unwrap(part) if type(part) is FunctionType else part
    for code in [getattr(written, "__func__", written), *objects.code_in(holder, home)]:
        if type(code) is FunctionType and not is_library(code.__globals__.get("__name__")):
            yield code


def main_namespace() -> dict[str, Any]:
    """The variables of the running notebook or script."""
    return shell.user_ns if (shell := running_shell()) else vars(sys.modules["__main__"])


def name_in(namespace: Mapping[str, Any], value: Any) -> str:
    """The dotted name under which a namespace has a value, or empty."""
    own = getattr(value, "__name__", "") if objects.is_code(value) else ""
    if own in namespace and objects.function_of(namespace[own]) is objects.function_of(value):
        return own
    for name, item in namespace.items():
        if (item is value or objects.function_of(item) is value) and name.isidentifier() and not is_history(name):
            return name
    if objects.is_tool(value):
        return name_in(namespace, type(value)) if is_as_constructed(value) else ""
    if isinstance(value, MethodType):
        return (owner := name_in(namespace, value.__self__)) and f"{owner}.{own}"
    outer = namespace.get(getattr(value, "__qualname__", "").partition(".")[0]) if own else None
    return f"{outer.__name__}.{own}" if isinstance(outer, type) and getattr(outer, own, None) is value else ""


def own_attributes(tool: Tool) -> dict[str, Any]:
    """What a subclass has set on its instance, beside the options that its entry has."""
    return {name: part for name, part in vars(tool).items() if name not in (*OPTIONS, "_tool_state", "call_path")}


def is_as_constructed(tool: Tool) -> bool:
    """Whether calling a subclass without arguments gives this tool, apart from the options in its entry."""
    takes_nothing = type(tool).__init__ is Tool.__init__ or len(signature_of(type(tool).__init__).parameters) == 1
    return takes_nothing and not own_attributes(tool)
