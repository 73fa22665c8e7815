"""What a function and its helpers use without being given it: values, which may be credentials, and an event loop."""

import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_ON_A_LOOP = frozenset({"get_running_loop", "get_event_loop", "create_task", "ensure_future", "current_task"})
_STARTS_A_LOOP = frozenset({"run", "Runner", "new_event_loop"})


class Variable(NamedTuple):
    holder: Mapping[str, Any]
    name: str

    @property
    def value(self) -> Any:
        return self.holder.get(self.name)

    def __repr__(self) -> str:
        return f"Variable({self.name!r})"


def variables_in_reach(function: Any) -> Iterator[Variable]:
    """The literals, globals and closure of a function and of its helpers in the same module.

    Literals come as a tuple under an empty name.
    """
    return (variable for _, variables in _functions_in_reach(function) for variable in variables)


def variables_set_by(function: Any) -> Iterator[Any]:
    """The values that a function and its helpers may have assigned or filled: all that they name."""
    for each, variables in _functions_in_reach(function):
        yield from map(each.__globals__.get, each.__code__.co_names)
        yield from (variable.value for variable in variables)


def needs_running_loop(function: Any) -> bool:
    """Whether a sync function, or a helper of it, asks asyncio for the running loop and starts none of its own."""
    used = set[str]()
    for each, _ in _functions_in_reach(function) if "asyncio" in sys.modules else ():
        names = each.__globals__
        for code in _codes_of(each):
            if "run_until_complete" in code.co_names:
                return False
            if not _ON_A_LOOP.isdisjoint(code.co_names) or not _STARTS_A_LOOP.isdisjoint(code.co_names):
                for first, second in pairwise(step.argval for step in dis.get_instructions(code)):
                    value = names.get(first) if isinstance(first, str) else None
                    if first == "asyncio" or value is sys.modules["asyncio"]:
                        used.add(str(second))
                    elif value is not None and value is getattr(sys.modules["asyncio"], first, None):
                        used.add(first)
    return not _ON_A_LOOP.isdisjoint(used) and _STARTS_A_LOOP.isdisjoint(used)


def _functions_in_reach(function: Any) -> Iterator[tuple[FunctionType, list[Variable]]]:
    pending, seen = [inspect.unwrap(function)], set()
    while pending:
        current = pending.pop()
        current = getattr(current, "__func__", current)
        if not inspect.isfunction(current) or current in seen:
            continue
        seen.add(current)
        yield current, (variables := list(_variables_of(current)))
        for helper in (variable.value for variable in variables):
            if inspect.isfunction(helper) and inspect.unwrap(helper).__module__ == current.__module__:
                pending.append(inspect.unwrap(helper))


def _codes_of(function: FunctionType) -> list[CodeType]:
    codes = [function.__code__]
    for code in codes:  # it grows by each comprehension and inner function
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return codes


def _variables_of(function: Any) -> Iterator[Variable]:
    for code in _codes_of(function):
        yield Variable({"": tuple(constant for constant in code.co_consts if constant is not function.__doc__)}, "")
        read = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
        yield from (Variable(function.__globals__, name) for name in read)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable of the outer function has no value yet
            yield Variable({name: cell.cell_contents}, name)
