"""Reading a compiled function, which works also where its source is gone."""

import dis
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any


def codes_in(code: CodeType) -> list[CodeType]:
    """A code object, then those of the functions, classes and comprehensions inside it, at any depth."""
    codes = [code]
    for each in codes:  # grows
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
    return codes


def operands(code: CodeType, *operations: str) -> Iterator[Any]:
    """The operand of each of these operations, such as the name that `LOAD_GLOBAL` loads, in inner code too."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from operands(step.argval, *operations)
        elif step.opname in operations:
            yield step.argval


def globals_read(code: CodeType) -> Iterator[str]:
    """The name of each global that the code reads, as often as it does."""
    return operands(code, "LOAD_GLOBAL", "LOAD_NAME")


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables that a function has from enclosing functions. One that has no value yet is left out."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            variables[name] = cell.cell_contents
    return variables
