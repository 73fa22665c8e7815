"""What gathering needs to know about tools: where each style keeps its code, and how one tool names another."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

from notebook_tools.core.definition import OPTIONS, Spec
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.secrets import credentials_in_source
from notebook_tools.source import targets
from notebook_tools.source.cells import listing
from notebook_tools.source.credentials import CREDENTIAL_FIX
from notebook_tools.source.errors import GatherError, NotPlain, Unportable
from notebook_tools.source.gather import Gathering, Request, gather
from notebook_tools.source.history import file_text
from notebook_tools.source.imports import settings_of
from notebook_tools.source.literals import CONSTRUCTORS, Group, Text, one_line, quoted
from notebook_tools.source.locate import inner_functions
from notebook_tools.source.modules import is_importable, is_library, project_file, requirements
from notebook_tools.source.objects import Objects, state_of
from notebook_tools.source.scope import Scope
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.tools.decorator import tool as decorator
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.plain import ROOT, SOURCE, write_file
from notebook_tools.tools.portable import Portable, portable_of
from notebook_tools.tools.stored_values import credentials_in_environment, store_values
from notebook_tools.tools.tool import Tool

_MACHINERY = ("_tool_state", "call_path", "nonLlmKwargs")


def by_module(bare: Portable, name: str, origin: Origin, spec: Spec, root: Path, stored: bool) -> Portable | None:
    """The tool by reference, if one module that can be imported holds all of its code."""
    if origin.source is not None or origin.target is None:
        return None
    for module in _modules_of(origin):
        if not is_importable(module.__name__, root) and ROOT not in vars(module):
            continue
        parts = [_name_in(module, part, origin) for part in _parts(origin, spec)]
        if all(parts) and not _was_changed(origin, module):
            found = _with_names(bare, origin, spec, parts)
            if SOURCE in vars(module):  # it was loaded from a registry
                return replace(
                    found, source=vars(module)[SOURCE], requirements=requirements(vars(module)[SOURCE], root)
                )
            return _as_module(found, name, module, root, stored)
    return None


def _as_module(found: Portable, name: str, module: ModuleType, root: Path, stored: bool) -> Portable | None:
    if (file := project_file(module.__name__, root)) is None:
        needs = requirements(f"import {module.__name__}", root)
        return (
            replace(found, module=module.__name__, requirements=needs) if is_importable(module.__name__, root) else None
        )
    text = file_text(root / file)
    for credential in credentials_in_source(text) if stored else ():
        problem = Unportable(f"is a credential, written in line {credential.line} of {file}", CREDENTIAL_FIX)
        raise GatherError(name, {credential.name or found.target: problem})
    return replace(found, module=file, requirements=requirements(text, root, (root / file).parent))


def _modules_of(origin: Origin) -> Iterator[ModuleType]:
    subject = origin.target if origin.owner is None else origin.owner
    names = [getattr(subject, "__module__", None), type(subject).__module__]
    names += [function.__globals__.get("__name__") for function in inner_functions(subject)]
    return (sys.modules[name] for name in dict.fromkeys(names) if name in sys.modules)


def _parts(origin: Origin, spec: Spec) -> list[Any]:
    """The tool's own code, then its init function if it has one, then its factories."""
    factories = [argument.factory for argument in spec.nonLlmKwargs if argument.factory]
    return [origin.target, *([origin.init] if origin.init else []), *factories]


def _with_names(bare: Portable, origin: Origin, spec: Spec, names: list[str]) -> Portable:
    target, *rest = names
    init = rest.pop(0) if origin.init or (origin.target is None and spec.initFunction) else None
    hidden = [argument.name for argument in spec.nonLlmKwargs if argument.factory]
    return replace(bare, target=target, init=init or bare.init, factories=dict(zip(hidden, rest, strict=True)))


def _name_in(module: ModuleType, value: Any, origin: Origin) -> str:
    """The dotted name under which a module has the value, or empty."""
    own = getattr(value, "__name__", "")
    if value is origin.target and origin.style == "method":
        owner = _name_in(module, origin.owner, replace(origin, target=None))
        return owner and f"{owner}.{origin.attribute}"
    held = [name for name, item in vars(module).items() if item is value or TOOLS.function_of(item) is value]
    if held:
        return own if own in held else held[0]
    if isinstance(value, MethodType):
        return (owner := _name_in(module, value.__self__, origin)) and f"{owner}.{own}"
    if isinstance(value, Tool) and _is_as_constructed(value):
        return _name_in(module, type(value), origin)
    outer = vars(module).get(getattr(value, "__qualname__", "").partition(".")[0])
    return f"{outer.__name__}.{own}" if isinstance(outer, type) and getattr(outer, own, None) is value else ""


def _was_changed(origin: Origin, module: ModuleType) -> bool:
    """Whether the notebook has set something in the module, which a reference to it would lose."""
    notebook = vars(sys.modules["__main__"])
    holders = [n for n, held in notebook.items() if held is module or (held is origin.owner and held is not None)]
    return bool(holders) and ROOT not in vars(module) and any(settings_of(Scope(notebook), n) for n in holders)


def _own_state(tool: Tool) -> dict[str, Any]:
    return {name: value for name, value in state_of(tool).items() if name not in _MACHINERY}


def _is_as_constructed(tool: Tool) -> bool:
    """Whether calling the class without arguments gives this tool, apart from the options in its entry."""
    takes = inspect.signature(type(tool).__init__).parameters
    state = _own_state(tool).keys() - {*OPTIONS, "name"}
    return not state and (type(tool).__init__ is Tool.__init__ or len(takes) == 1) and "name" not in vars(tool)


def by_source(bare: Portable, name: str, origin: Origin, spec: Spec, root: Path, stored: bool) -> Portable:
    def start(gathering: Gathering) -> list[str]:
        names = [_add_target(gathering, origin)]
        if origin.init is not None:
            names.append(targets.add_callable(gathering, origin.init, f"{origin.attribute or 'tool'}_init"))
            gathering.state.init = names[-1]
        elif origin.target is None and spec.initFunction:
            names.append(gathering.want(getattr(spec.initFunction, "__name__", str(spec.initFunction))))
            gathering.state.init = names[-1]
        factories = [(a.factory, f"make_{a.name}") for a in spec.nonLlmKwargs if a.factory]
        return names + [targets.add_callable(gathering, *factory) for factory in factories]

    if origin.target is None and (found := _as_given(bare, origin, spec)) is not None:
        return found
    entry = RegistryFile.read(root).entries.get(name) if stored else None
    published = entry.source if entry else None
    whole = origin.style == "source" or origin.target is None or _is_reloaded(origin.source, published)
    secrets = credentials_in_environment(root) if stored else []
    request = Request(name, root, TOOLS, _namespace_of(origin), origin.source, origin.attribute, whole, stored, secrets)
    source, report, names = gather(request, start)
    if published and origin.style != "source" and _is_reloaded(source, published):
        source = published
    found = _with_names(bare, origin, spec, names)
    return replace(found, source=source, requirements=requirements(source, root), report=report)


def _as_given(bare: Portable, origin: Origin, spec: Spec) -> Portable | None:
    """The code of a tool that only its runtime has, where there is nothing to gather or no way to."""
    factories = {a.name: a.factory.__name__ for a in spec.nonLlmKwargs if a.factory}
    if (known := origin.portable) is not None and set(factories.values()) <= set(known.factories.values()):
        return replace(known, factories=factories)
    if known is not None and known.source is None:
        problem = "its code is a module that only its runtime loads, so its factories must be in that module."
        raise DefinitionError.of(origin.attribute, [problem])
    if not listing(origin.source or "").tree.body and "\n%" not in f"\n{origin.source}".replace("\n!", "\n%"):
        init = spec.initFunction and str(spec.initFunction)  # it is written for a newer Python than this one
        return replace(bare, source=origin.source, init=init or None, factories=factories)
    return None


def _is_reloaded(source: str | None, published: str | None) -> bool:
    """Whether a text is what `%tool_load` made of the published one: that, with the imports that its options need."""
    if source is None or published is None:
        return False
    theirs = published.strip().splitlines()
    is_added = re.compile(r"from (notebook_tools|{}) import [\w, ]+".format("|".join(CONSTRUCTORS.values()))).fullmatch
    ours = [line for line in source.splitlines() if line in theirs or not is_added(line)]
    return "\n".join(ours).strip().splitlines() == theirs


def _namespace_of(origin: Origin) -> dict[str, Any]:
    if origin.namespace is not None or origin.target is None:
        return {} if origin.namespace is None else origin.namespace
    subject = origin.target if origin.owner is None else origin.owner
    kinds = (subject if isinstance(subject, type) else type(subject)).__mro__
    members = (
        [member for kind in kinds for member in vars(kind).values()] if origin.style in ("method", "subclass") else []
    )
    for function in (f for code in [origin.target, *members] for f in inner_functions(code)):
        if not is_library(function.__globals__.get("__name__", "")) and function.__code__.co_filename != "<string>":
            return function.__globals__
    return vars(sys.modules["__main__"])


def _add_target(gathering: Gathering, origin: Origin) -> str:
    if origin.target is None:
        gathering.want(origin.attribute.partition(".")[0])
        return origin.attribute
    if origin.style == "method":
        return f"{targets.add_owner(gathering, origin.owner)}.{origin.attribute}"
    if origin.style != "subclass":
        return targets.add_tool_function(gathering, origin.target, origin.attribute)
    gathering.state.note_entry(origin.target)
    is_simple = _is_as_constructed(origin.target) and origin.init is None
    return targets.add_owner(gathering, type(origin.target) if is_simple else origin.target)


class _Tools:
    """The `Host` of gathering."""

    def is_tool(self, value: object) -> bool:
        return Tool in type(value).__mro__

    def makes_tools(self, value: object) -> bool:
        return value is decorator

    def function_of(self, value: Any) -> Any:
        state = vars(value).get("_tool_state") if self.is_tool(value) else None
        return state.origin.target if state and state.origin.style in ("cell", "decorator") else None

    def companions(self, value: object, attribute: str) -> list[Any]:
        c3 = sys.modules.get("notebook_tools.tools.c3")
        return [vars(value)[attribute]] if c3 and value is c3.c3 and attribute in vars(value) else []

    def decorator(self, writer: Objects, tool: Any) -> Text:
        name = writer.name("notebook_tools", "tool")
        items = _options(writer, tool)
        if tool.name != tool.origin.attribute:
            items.insert(0, ("", quoted(tool.name)))
        return Group(f"{name}(", items, ")") if items else name

    def write(self, writer: Objects, value: Any) -> Text | None:
        if isinstance(value, type) and "__c3_declaration__" in vars(value):
            parts = [("", _long_text(vars(value)["__c3_declaration__"])), ("", writer.write(value.__bases__[0]))]
            return Group(writer.name("notebook_tools", "c3") + ".declare(", parts, ")")
        return self._tool(writer, value) if self.is_tool(value) else write_file(writer, value)

    def _tool(self, writer: Objects, tool: Any) -> Text:
        """Another tool that this one calls."""
        origin = tool.origin
        if origin.style == "subclass":
            state = _own_state(origin.target)
            if tool.name == writer.gathering.request.tool:  # its entry has its options
                return writer.instance(origin.target, {key: item for key, item in state.items() if key not in OPTIONS})
            instance = writer.instance(origin.target, state)
            if "nonLlmKwargs" not in vars(origin.target):
                return instance
            return Group(f"{one_line(instance)}.updateNonLlmKwargs(", [("", _hidden(writer, tool))], ")")
        if origin.style == "executor":
            given = {"name": tool.name, "input_schema": origin.input_schema, "executor": origin.target}
            items = [(f"{key}=", writer.write(item)) for key, item in given.items() if item is not None]
            return Group(writer.name("notebook_tools", "Tool") + "(", items + _options(writer, tool), ")")
        if origin.style == "method":
            maker = writer.name("notebook_tools", "C3Method")
            items = [("", writer.write(origin.owner)), ("", quoted(origin.attribute))]
            return Group(f"{maker}.createFromObjAndMethodName(", items + _spec(maker, _options(writer, tool)), ")")
        if origin.style == "source" and origin.attribute == tool.name.replace("-", "_"):
            return self._from_source(writer, tool)
        function = writer.gathering.names.of(writer, origin.target) or writer.write(origin.target)
        return Group(f"{one_line(self.decorator(writer, tool))}(", [("", function)], ")")

    def _from_source(self, writer: Objects, tool: Any) -> Text:
        origin, maker = tool.origin, writer.name("notebook_tools", "NativePy")
        request = writer.gathering.request
        bare = replace(tool.definition.spec, nonLlmKwargs=())
        try:
            inner = portable_of(tool.name, origin, bare, request.root, stored=request.stored)
        except GatherError as error:
            raise Unportable("is a tool that cannot be published itself", str(error)) from None
        items = [("", _long_text(inner.source or "")), ("", quoted(tool.name))]
        return Group(f"{maker}.createFromPySrc(", items + _spec(maker, _options(writer, tool, inner.init)), ")")


TOOLS = _Tools()


def _long_text(text: str) -> str:
    """A string literal that keeps its lines."""
    is_simple = "\n" in text and all(line.isprintable() for line in text.split("\n"))
    return (
        '"""' + text.replace("\\", "\\\\").replace('"', '\\"' if '""' in text + '"' else '"') + '"""'
        if is_simple
        else quoted(text)
    )


def _spec(maker: str, options: list[tuple[str, Text]]) -> list[tuple[str, Text]]:
    return [("spec=", Group(f"{maker}.Spec(", options, ")"))] if options else []


def _options(writer: Objects, tool: Any, init: str | None = None) -> list[tuple[str, Text]]:
    """The options of a tool that is called, as keyword arguments."""
    spec = tool.definition.spec
    given = {option: getattr(spec, option) for option in OPTIONS if option not in ("nonLlmKwargs", "examples")}
    given["initFunction"] = init or tool.origin.init
    given["permissions"] = [str(permission) for permission in spec.permissions]
    if tool.origin.init is not None:
        writer.gathering.state.note_entry(tool.origin.init)
    items = [(f"{option}=", writer.write(value)) for option, value in given.items() if value]
    return [("nonLlmKwargs=", _hidden(writer, tool)), *items] if spec.nonLlmKwargs else items


def _hidden(writer: Objects, tool: Any) -> Text:
    """Its injected arguments, stored as they would be in its own entry: a secret becomes a variable."""
    arguments: list[InjectedArg] = list(tool.definition.spec.nonLlmKwargs)
    factories = {argument.name: argument.name for argument in arguments if argument.factory}
    items: list[tuple[str, Text]] = []
    for argument, stored in zip(arguments, store_values(tool, factories, writer.root), strict=True):
        found, given = stored.injection, dict[str, Any]()
        if found.value is not None or (argument.has_value and not writer.gathering.request.stored):
            given = {"defaultValue": argument.current()}
        elif found.env:
            given = {"env": found.env, "env_type": found.env_type}
            writer.gathering.report(f"${found.env}", "variable", f"for `{argument.name}` of the tool '{tool.name}'")
        elif argument.has_value:
            raise NotPlain(f"its injected argument {argument.name!r} is not plain data, so give that a factory")
        else:
            given = {"factory": argument.factory, "noDefaults": argument.noDefaults or None}
        given = {
            key: value
            for key, value in {**given, "secret": found.secret}.items()
            if value is not None or key == "defaultValue"
        }
        items.append(("", writer.call("notebook_tools", "InjectedArg", name=argument.name, **given)))
    return Group("[", items, "]")
