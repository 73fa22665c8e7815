"""The values that a function can read without being given them, so that credentials among them can be masked."""

import dis
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any, NamedTuple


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
    pending, seen = [inspect.unwrap(function)], set()
    while pending:
        current = pending.pop()
        current = getattr(current, "__func__", current)
        if not inspect.isfunction(current) or current in seen:
            continue
        seen.add(current)
        for variable in _variables_of(current):
            yield variable
            helper = variable.value
            if inspect.isfunction(helper) and inspect.unwrap(helper).__module__ == current.__module__:
                pending.append(inspect.unwrap(helper))


def _variables_of(function: Any) -> Iterator[Variable]:
    codes = [function.__code__]
    for code in codes:  # it grows by each comprehension and inner function
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield Variable({"": tuple(constant for constant in code.co_consts if constant is not function.__doc__)}, "")
        read = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
        yield from (Variable(function.__globals__, name) for name in read)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable of the outer function has no value yet
            yield Variable({name: cell.cell_contents}, name)
