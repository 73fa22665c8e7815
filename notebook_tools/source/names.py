"""How generated source refers to functions, classes and modules, without colliding with the author's names."""

from __future__ import annotations

import builtins
import keyword
from collections.abc import Callable
from importlib import import_module
from itertools import count
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from notebook_tools.source import definitions
from notebook_tools.source.literals import Text, one_line
from notebook_tools.source.locate import has_class_statement
from notebook_tools.source.modules import home_of, is_library
from notebook_tools.source.pieces import Import
from notebook_tools.source.scope import Scope

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering
    from notebook_tools.source.objects import Objects

Job = Callable[[str], object]
"""Adds the pieces that bind the name which it is given."""


class Names:
    """Hands out names. The code behind one is gathered only once a piece that uses it is added."""

    def __init__(self, gathering: Gathering) -> None:
        self._gathering = gathering
        self.reserved: dict[str, tuple[Any, Job]] = {}

    def reserve(self, scope: Scope, wanted: str, value: Any, job: Job) -> str:
        """A name for the value that is like `wanted`, and means nothing else in any namespace that is in play."""
        wanted = wanted if wanted.isidentifier() and not keyword.iskeyword(wanted) else "function"
        options = (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
        name = next(option for option in options if self._is_free(scope, option, value))
        self.reserved.setdefault(name, (value, job))
        return name

    def _is_free(self, scope: Scope, name: str, value: Any) -> bool:
        if name in self.reserved:
            return self.reserved[name][0] is value
        namespaces = [vars(builtins), scope.namespace, self._gathering.values, self._gathering.home.namespace]
        return all(namespace.get(name, value) is value for namespace in namespaces)

    def imported(self, scope: Scope, module: str, attribute: str) -> str:
        """How to write a library's name."""
        value = getattr(import_module(module), attribute)
        if not self._is_free(scope, attribute, value) and "." not in module:
            return f"{self._module(scope, import_module(module))}.{attribute}"

        def job(name: str) -> None:
            if (module, name) != ("builtins", attribute):
                self._gathering.add_import(name, Import(module, attribute, "" if name == attribute else name))

        return self.reserve(scope, attribute, value, job)

    def _module(self, scope: Scope, module: ModuleType) -> str:
        full = module.__name__
        held = [name for name, value in scope.namespace.items() if value is module and not name.startswith("_")]
        if held := [name for name in held if scope.binding(name) is not None]:
            return min(held, key=lambda name: (len(name), name))

        def job(name: str) -> None:
            self._gathering.add_import(name, Import(full, "", "" if name == full else name))

        return self.reserve(scope, full.rpartition(".")[2], module, job)

    def of(self, writer: Objects, value: Any) -> Text | None:
        """How to write a module, a function or a class; None for anything else."""
        gathering, scope = self._gathering, writer.scope
        if isinstance(value, ModuleType):
            return self._module(scope, value)
        if not callable(value):
            return None
        if (home := home_of(value, gathering.root)) is not None:
            return self.imported(scope, *home)
        own = getattr(value, "__name__", None)
        if isinstance(own, str) and scope.namespace.get(own) is value and own != gathering.current:
            return own
        if isinstance(value, type | FunctionType) and (owner := _owner(value, gathering)) is not None:
            return f"{one_line(writer.write(owner))}.{own}"
        if isinstance(value, type):
            return None if is_library(value.__module__) else self._class(writer, value)
        if isinstance(value, FunctionType) and not is_library(value.__globals__.get("__name__", "")):
            return self._function(writer, value)
        return None

    def _class(self, writer: Objects, kind: type) -> str | None:
        gathering, scope = self._gathering, writer.scope
        if definitions.is_earlier_run(gathering, kind):
            return kind.__name__
        held = [name for name, value in scope.namespace.items() if value is kind and scope.binding(name)]
        if held := [name for name in held if name != gathering.current]:
            return held[0]
        if not has_class_statement(gathering.scope_of(kind), kind):
            return None
        return self.reserve(scope, kind.__name__, kind, lambda name: definitions.add_class(gathering, name, kind))

    def _function(self, writer: Objects, function: FunctionType) -> Text:
        gathering, scope, own = self._gathering, writer.scope, function.__code__.co_name
        decorated = scope.namespace.get(own)
        if own != gathering.current and gathering.host.function_of(decorated) is function:
            return f"{own}.__wrapped__"
        if own == "<lambda>" or function.__closure__:
            return definitions.closure(writer, function)
        return self.reserve(scope, own, function, lambda name: definitions.add_function(gathering, name, function))


def _owner(value: Any, gathering: Gathering) -> type | None:
    """The class of which a function is a static method, or in which a class is nested."""
    outer, _, name = value.__qualname__.rpartition(".")
    found: Any = gathering.scope_of(value).namespace.get(outer.partition(".")[0]) if outer else None
    for part in outer.split(".")[1:]:
        found = getattr(found, part, None)
    return found if isinstance(found, type) and getattr(found, name, None) is value else None
