"""What a live function uses without being given it: its helpers, and their globals, closures and literals.

Masking, action families and the choice of an event loop all follow the one walk in `functions_used_by`.
"""

import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from notebook_tools.core.bytecode import closure_of, codes_in, globals_read, operands

_ON_A_LOOP = frozenset({"get_running_loop", "get_event_loop", "create_task", "ensure_future", "current_task"})
_STARTS_A_LOOP = frozenset({"run", "Runner", "new_event_loop"})
_WITHOUT_HELPERS = (type(None), bool, int, float, str, bytes, list, tuple, set, dict)
_MAX_WRAPPERS = 20


class Variable(NamedTuple):
    """A name and the namespace that holds it, so that its value can be read again after it has been assigned."""

    holder: Mapping[str, Any]
    name: str

    @property
    def value(self) -> Any:
        return self.holder.get(self.name)

    def __repr__(self) -> str:
        return f"Variable({self.name!r})"


class UsedFunction(NamedTuple):
    """A function, the name by which it was reached (empty for the first), and the variables that it reads."""

    name: str
    function: Any  # mypy takes a field of `FunctionType` for a method
    variables: list[Variable]


def functions_used_by(target: Any) -> Iterator[UsedFunction]:
    """A function or method, then each helper that it may call, directly or through other helpers.

    A helper is a function of the same module or of the author's. It may be named as a variable, or as an attribute of
    a variable or of `self`.
    """
    owner, first = getattr(target, "__self__", None), function_behind(target)
    pending, seen = [("", first)] if first else [], {first}
    while pending:
        name, function = pending.pop()
        closure = closure_of(function)
        variables = [Variable(function.__globals__, read) for read in dict.fromkeys(globals_read(function.__code__))]
        variables += [Variable({free: value}, free) for free, value in closure.items()]
        yield UsedFunction(name, function, variables)
        for helper_name, helper in _helpers_of(function, variables, owner):
            if helper not in seen:
                seen.add(helper)
                pending.append((helper_name, helper))


def _helpers_of(function: FunctionType, variables: list[Variable], owner: object) -> Iterator[tuple[str, FunctionType]]:
    holders = [each for each in (owner, *(each.value for each in variables)) if type(each) not in _WITHOUT_HELPERS]
    for variable in variables:
        helper = function_behind(variable.value)
        if helper and (is_by_author(helper) or helper.__module__ == function.__module__):
            yield variable.name, helper
    for attribute in dict.fromkeys(operands(function.__code__, "LOAD_ATTR", "LOAD_METHOD")) if holders else ():
        for holder in holders:
            helper = function_behind(inspect.getattr_static(holder, attribute, None))
            if helper and is_by_author(helper):
                yield attribute, helper


def function_behind(value: Any) -> FunctionType | None:
    """The plain function inside a method, a `partial` or a decorator's wrapper. No code of the value's runs."""
    for _ in range(_MAX_WRAPPERS):
        if type(value) in _WITHOUT_HELPERS:
            return None
        if type(value) in (MethodType, staticmethod, classmethod):
            value = value.__func__
        elif type(value) is partial:
            value = value.func
        elif (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            value = wrapped
        else:
            break
    return value if type(value) is FunctionType else None


def is_by_author(function: FunctionType) -> bool:
    """Whether a function is from a notebook or the project, and not from Python, a library or this package."""
    module, file = str(function.__globals__.get("__name__")), str(function.__globals__.get("__file__"))
    is_ours = module.startswith("notebook_tools.") and not module.startswith("notebook_tools.published.")
    return not (is_ours or "-packages" in file or module.partition(".")[0] in sys.stdlib_module_names)


def variables_in_reach(function: Any) -> Iterator[Variable]:
    """The literals, globals and closures of a function and its helpers. Literals come as a tuple with no name."""
    for used in functions_used_by(function):
        for code in codes_in(used.function.__code__):
            yield Variable({"": tuple(each for each in code.co_consts if each is not used.function.__doc__)}, "")
        yield from used.variables


def variables_set_by(function: Any) -> Iterator[Any]:
    """The values that a function and its helpers may have assigned or filled: all that they name."""
    for used in functions_used_by(function):
        yield from map(used.function.__globals__.get, operands(used.function.__code__, "STORE_GLOBAL"))
        yield from (variable.value for variable in used.variables)


def needs_running_loop(function: Any) -> bool:
    """Whether a sync function, or a helper of it, asks asyncio for the running loop and starts none of its own."""
    if (asyncio := sys.modules.get("asyncio")) is None:
        return False
    from_asyncio = set[str]()
    for used in functions_used_by(function):
        for code in codes_in(used.function.__code__):
            if "run_until_complete" in code.co_names:
                return False
            if (_ON_A_LOOP | _STARTS_A_LOOP).isdisjoint(code.co_names):
                continue
            for first, second in pairwise(step.argval for step in dis.get_instructions(code)):
                value = used.function.__globals__.get(first) if isinstance(first, str) else None
                if first == "asyncio" or value is asyncio:
                    from_asyncio.add(str(second))
                elif value is not None and value is getattr(asyncio, first, None):
                    from_asyncio.add(first)
    return not _ON_A_LOOP.isdisjoint(from_asyncio) and _STARTS_A_LOOP.isdisjoint(from_asyncio)
