"""Values that are more than plain data, as source: instances, partials, closures, and references to code."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
import sys
import threading
from collections.abc import Mapping
from enum import Enum, EnumType
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodDescriptorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from notebook_tools.source.credentials import CREDENTIAL_FIX
from notebook_tools.source.errors import NotPlain, Unportable
from notebook_tools.source.literals import MAX_ITEMS, Group, Text, Writer, inside, kind_of, one_line
from notebook_tools.source.locate import locate_function
from notebook_tools.source.modules import is_library
from notebook_tools.source.scope import Scope
from notebook_tools.source.syntax import dotted

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


class Opaque(NotPlain):
    """An object that has no form as an expression."""

    def __init__(self, value: object) -> None:
        super().__init__(f"{kind_of(type(value))} cannot be written as source")
        self.kind = type(value)


class Outdated(Unportable):
    """A value that its statements would not give again, though they and their inputs read the same."""


class Objects(Writer):
    """Writes a value from the live object. Code that it holds is referred to by name, and gathered if that is used.

    Attributes:
        code: The callables that the value holds. To hold one is not to have called it.
        nodes: The definitions of those among them that have no global name.
        is_anchored: Whether a path was made relative to the project.
        known: The globals by which objects that are told apart by identity can be named.
    """

    def __init__(self, gathering: Gathering, scope: Scope, known: Mapping[int, str] | None = None) -> None:
        super().__init__(gathering.root)
        self.gathering = gathering
        self.scope = scope
        self.known = known or {}
        self.code: list[Any] = []
        self.nodes: set[ast.AST] = set()
        self.is_anchored = False

    def name(self, module: str, attribute: str) -> str:
        return self.gathering.names.imported(self.scope, module, attribute)

    def path(self, value: Path) -> Text:
        # A relative path that leads nowhere yet may be a fragment, to be joined to another.
        if inside(value, self.root) is None or not (value.is_absolute() or _exists(value)):
            return self.call("pathlib", "Path", value.as_posix())
        self.is_anchored = True
        return super().path(value)

    def other(self, value: Any) -> Text:
        if callable(value):
            self.code.append(value)
        if id(value) in self.known:
            return self.known[id(value)]
        if (text := self.gathering.host.write(self, value) or self._library(value)) is not None:
            return text
        if isinstance(value, MethodType | BuiltinFunctionType) and not isinstance(value.__self__, ModuleType | None):
            if (home := _home_of_method(value)) is not None:
                return self.name(*home)
            return f"{one_line(self.write(value.__self__))}.{value.__name__}"
        if isinstance(value, MethodDescriptorType):
            return f"{one_line(self.write(value.__objclass__))}.{value.__name__}"
        if (text := self.gathering.names.of(self, value)) is not None:
            return text
        if isinstance(value, Enum):
            _require_current(value, self.scope.namespace)
            owner = one_line(self.write(type(value)))
            is_named = value.name in type(value).__members__ and value.name.isidentifier()
            return f"{owner}.{value.name}" if is_named else self.applied(owner, [value.value], {})
        if isinstance(value, type) or is_library(type(value).__module__):
            raise Opaque(value)
        return self.instance(value, state_of(value))

    def _library(self, value: Any) -> Text | None:
        kind = type(value)
        if value is Ellipsis:
            return "..."
        if kind is re.Pattern:
            flags = re.RegexFlag(value.flags & ~re.UNICODE)
            compile = one_line(self.write(re)) + ".compile"
            return self.applied(compile, [value.pattern, *([flags] if flags else [])], {})
        if kind is re.RegexFlag and value:
            return " | ".join(f"{one_line(self.write(re))}.{flag.name}" for flag in value)
        if get_origin(value) is Literal:
            return Group(
                self.name("typing", "Literal") + "[", [("", self.write(item)) for item in get_args(value)], "]"
            )
        if kind is partial:
            return self.applied(self.name("functools", "partial"), [value.func, *value.args], value.keywords)
        if kind in _LOCKS:
            return self.call("threading", _LOCKS[kind])
        if kind.__module__ == "logging" and kind.__name__ in ("Logger", "RootLogger"):
            names = [] if kind.__name__ == "RootLogger" else [value.name]
            return self.applied(one_line(self.write(sys.modules["logging"])) + ".getLogger", names, {})
        if hasattr(kind, "get_secret_value"):
            raise Unportable("holds a secret", CREDENTIAL_FIX)
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
            if value.size > MAX_ITEMS or value.size == 0 or value.dtype.kind not in "biufU":
                raise Opaque(value)
            array = one_line(self.write(sys.modules["numpy"])) + ".array"
            return self.applied(array, [value.tolist()], {"dtype": str(value.dtype)})
        return None

    def instance(self, value: Any, state: dict[str, Any]) -> Text:
        """A call of the class where that does nothing but store its arguments, and otherwise `restore`."""
        kind = type(value)
        if isinstance(value, tuple) and hasattr(kind, "_fields") and "__new__" not in _written_members(kind):
            return self.applied(one_line(self.write(kind)), (), dict(zip(kind._fields, value, strict=True)))
        if any(is_library(base.__module__) and not _is_stateless(base) for base in kind.__mro__):
            raise Opaque(value)
        owner = one_line(self.write(kind))
        if hasattr(kind, "model_fields"):
            return self._model(value, owner)
        if (arguments := self._arguments(kind, state)) is not None:
            return self.applied(owner, (), arguments)
        return self.call("notebook_tools", "restore", kind, **state)

    def _model(self, value: Any, owner: str) -> Text:
        """Validators have done their work on a pydantic model's fields, and must not do it again."""
        fields = type(value).model_fields
        if value.__pydantic_private__ or "model_post_init" in _written_members(type(value)):
            raise Opaque(value)
        given = {
            name: item
            for name, item in value
            if name in value.model_fields_set or fields[name].default_factory or item is not fields[name].default
        }
        return self.applied(f"{owner}.model_construct", (), given)

    def _arguments(self, kind: type, state: dict[str, Any]) -> dict[str, Any] | None:
        """The arguments from which the class surely makes this state, if it is simple enough to tell."""
        written = _written_members(kind)
        if written & {"__new__", "__setattr__", "__post_init__"}:
            return None
        if any(hasattr(type(getattr(kind, name, None)), "fset") for name in state):
            return None
        if "__init__" not in written:
            takes = list(inspect.signature(kind).parameters) if dataclasses.is_dataclass(kind) else []
            return state if list(state) == takes else None
        init = inspect.getattr_static(kind, "__init__")
        if not isinstance(init, FunctionType) or init.__code__.co_posonlyargcount or init.__code__.co_flags & _VARIADIC:
            return None
        node = locate_function(self.gathering.scope(init.__globals__), init).node
        assert not isinstance(node, ast.Lambda)
        this, *takes = inspect.signature(init).parameters
        stored = [_stored(statement, this) for statement in node.body[bool(ast.get_docstring(node)) :]]
        if sorted(name for name, _ in stored) != sorted(state):
            return None
        given = {value.id: state[name] for name, value in stored if isinstance(value, ast.Name)}
        fixed = [(name, value) for name, value in stored if not isinstance(value, ast.Name)]
        is_simple = sorted(given) == sorted(takes) and len(given) + len(fixed) == len(stored)
        return given if is_simple and all(_still_is(state[name], value) for name, value in fixed) else None


_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def _require_current(member: Enum, namespace: dict[str, Any]) -> None:
    """A member of an enum whose cell has run again equals none of the new class, but would once published."""
    kind = type(member)
    newer = namespace.get(kind.__qualname__, kind)
    is_replaced = newer is not kind and isinstance(newer, EnumType) and newer.__module__ == kind.__module__
    if is_replaced and member not in list(newer):
        raise Outdated(
            f"holds a member of `{kind.__name__}` from before that class was defined again",
            "Run the cell that makes it again.",
        )


def state_of(value: object) -> dict[str, Any]:
    """An object's attributes, whether in its `__dict__` or in slots."""
    slots = [n for base in type(value).__mro__ for n, m in vars(base).items() if isinstance(m, MemberDescriptorType)]
    held = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return {**held, **getattr(value, "__dict__", {})}


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False


def _home_of_method(method: Any) -> tuple[str, str] | None:
    """`random.choice` is a method of a hidden object, and yet has a home."""
    module, name = type(method.__self__).__module__, method.__name__
    return (module, name) if getattr(sys.modules.get(module), name, None) is method else None


def _written_members(kind: type) -> set[str]:
    """The members that the author wrote, as opposed to those that a library gave or generated."""
    return {
        name
        for base in kind.__mro__
        if not is_library(base.__module__)
        for name, member in vars(base).items()
        if (code := getattr(getattr(member, "__func__", member), "__code__", None)) and code.co_filename != "<string>"
    }


def _is_stateless(base: type) -> bool:
    """Whether a library's base class keeps nothing beside the attributes that `state_of` sees."""
    top = base.__module__.partition(".")[0]
    return (
        base is object or top in ("abc", "typing", "pydantic", "notebook_tools") or base.__module__ == "collections.abc"
    )


def _stored(statement: ast.stmt, this: str) -> tuple[str, ast.expr | None]:
    """The attribute and the value of `self.name = value`."""
    match statement:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if dotted(target)[:-1] == [this]:
            return dotted(target)[-1], value
    return "", None


def _still_is(value: object, node: ast.expr | None) -> bool:
    """Whether a value is the constant or the empty container that an expression makes."""
    if isinstance(node, ast.Constant):
        return type(value) is type(node.value) and value == node.value
    return node is not None and type(value) in (list, dict, set) and not value and ast.unparse(node) == repr(value)
