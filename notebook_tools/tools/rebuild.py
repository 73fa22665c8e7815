"""From what the registry stores back to a live tool, in a module of its own."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from notebook_tools.core.definition import OPTIONS, Spec
from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.modules import run_source
from notebook_tools.tools import catalogue
from notebook_tools.tools.native import NativePy
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.plain import ROOT, SOURCE
from notebook_tools.tools.portable import Portable
from notebook_tools.tools.tool import Tool

Modules = dict[str, ModuleType]
"""Code that has been loaded. Tools that are given the same one share the object behind their methods."""


def rebuild(portable: Portable, name: str, spec: Spec, root: Path, modules: Modules | None = None) -> Tool:
    """Run the code, and make the tool. It is no draft. `spec` need not have the init function or the factories."""
    with catalogue.paused():
        module = _load(portable, name, root, {} if modules is None else modules)
        finder = _Finder(name, module, portable.module or "source")
        target = finder.target(portable)
        hidden = [
            replace(argument, noDefaults=False, factory=finder.find(portable.factories[argument.name]))
            if argument.name in portable.factories
            else argument
            for argument in spec.nonLlmKwargs
        ]
        spec = replace(spec, nonLlmKwargs=hidden, initFunction=finder.find(portable.init) if portable.init else None)
        tool = _MAKERS[portable.style](portable, name, spec, module, target)
    for made in [tool, *vars(module).values()] if portable.source is not None else [tool]:
        if Tool in type(made).__mro__ and "_tool_state" in vars(made):
            made._tool_state.folder = str(root)  # whose `.env` it reads
    return tool


def _load(portable: Portable, name: str, root: Path, modules: Modules) -> ModuleType:
    _search(root)
    key = portable.module or portable.source or ""
    if key not in modules or (portable.source is not None and portable.style != "method"):
        if portable.source is not None:
            modules[key] = run_source(portable.source, name, {ROOT: root, SOURCE: portable.source})
        else:
            modules[key] = _import(key, name, root)
    return modules[key]


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _import(module: str, name: str, root: Path) -> ModuleType:
    file = root / module
    if module.endswith(".py") and not file.is_file():
        raise DefinitionError.of(
            name, [f"its module {module} is not in {root}. Restore it, or publish the tool again."]
        )
    try:
        return import_file(module, root) if module.endswith(".py") else import_module(module)
    except ToolError:
        raise
    except (Exception, SystemExit) as error:
        raise DefinitionError.of(name, [f"importing {module} raised {type(error).__name__}: {error}"]) from error


def import_file(path: str, root: Path) -> ModuleType:
    """Run a file of the project afresh. Its neighbours can be imported by their names, or relatively."""
    _search(root)
    file = root / path
    top = file.parent
    while (top / "__init__.py").is_file() and top != root:
        top = top.parent
    _search(top)
    package = (
        ".".join(file.parent.relative_to(top if top != file.parent else root).parts)
        if file.is_relative_to(root)
        else ""
    )
    name = f"notebook_tools_module_{len(sys.modules)}_{file.stem.replace('.', '_')}"
    return run_file(file, f"{package}.{name}" if package else name, root)


def run_file(file: Path, name: str, root: Path) -> ModuleType:
    """Run a project's file as the module `name`."""
    _search(root)
    spec = spec_from_file_location(name, file, submodule_search_locations=None)
    if spec is None:
        raise ToolError(f"{file} is not a Python module. Give it a name that ends in .py.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    vars(module)[ROOT] = root
    # Compiled from the text: cached bytecode misses an edit that keeps the size, within the same second.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


class _Finder:
    """Looks up dotted names in a tool's code."""

    def __init__(self, tool: str, module: ModuleType, where: str) -> None:
        self._tool, self._where = tool, where
        self._names = dict(vars(module))

    def find(self, name: str) -> Any:
        first, *rest = name.split(".")
        try:
            value = self._names[first]
            for attribute in rest:
                value = getattr(value, attribute)
        except (KeyError, AttributeError):
            problem = f"its {self._where} has no {name!r}. Restore that, or publish the tool again."
            raise DefinitionError.of(self._tool, [problem]) from None
        return value

    def target(self, portable: Portable) -> Any:
        """The function or the instance; for a method, its class or object."""
        target = self.find(portable.target)
        if portable.style == "method":
            return self.find(portable.target.rpartition(".")[0])
        if portable.style != "subclass":
            return target.origin.target if isinstance(target, NativePy) else target
        if isinstance(target, type) and issubclass(target, Tool):  # its init function and factories may be methods
            target = self._names[portable.target] = target()
        if not isinstance(target, Tool):
            raise DefinitionError.of(
                self._tool, [f"{portable.target} is not a subclass of Tool. Publish the tool again."]
            )
        return target


def _function(portable: Portable, name: str, spec: Spec, module: ModuleType, function: Any) -> Tool:
    namespace = vars(module)
    style: Any = "decorator" if portable.source is None else "source"
    return NativePy.from_function(name, spec, Origin(style, function, portable.target, portable.source, namespace))


def _subclass(portable: Portable, name: str, spec: Spec, module: ModuleType, tool: Tool) -> Tool:
    from notebook_tools.tools.classes import from_subclass

    _, code, _, origin = from_subclass(tool)
    init: Any = spec.initFunction
    tool._install(name, code, spec, replace(origin, init=init, namespace=vars(module)), draft=False)
    for option in ("name", *OPTIONS):
        if getattr(type(tool), option) is not None or option in vars(tool):  # the class has it as a plain attribute
            stored = getattr(tool.definition, option, None) or getattr(spec, option)
            if getattr(tool, option) != stored:
                vars(tool)[option] = stored
    return tool


def _executor(portable: Portable, name: str, spec: Spec, module: ModuleType, executor: Any) -> Tool:
    from notebook_tools.tools.classes import from_executor

    name, code, spec, origin = from_executor(name, portable.input_schema, executor, spec)
    return Tool.create(name, code, spec, replace(origin, namespace=vars(module)))


def _method(portable: Portable, name: str, spec: Spec, module: ModuleType, owner: Any) -> Tool:
    from notebook_tools.tools.method import C3Method

    tool = C3Method.createFromObjAndMethodName(owner, portable.target.rpartition(".")[2], spec)
    return C3Method.create(name, tool.implementation, spec, replace(tool.origin, namespace=vars(module)))


_MAKERS: dict[str, Callable[[Portable, str, Spec, ModuleType, Any], Tool]] = {
    "function": _function,
    "subclass": _subclass,
    "executor": _executor,
    "method": _method,
}
