"""What a card says of a tool's action family: the one to declare, or that the code does more than it declares."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType

from notebook_tools.core.secrets import mask_source
from notebook_tools.safety import review
from notebook_tools.store.drafts import Sheet
from notebook_tools.tools.tool import Tool


def action_review(sheet: Sheet, tool: Tool | None) -> tuple[list[str], str]:
    """The warnings, and the suggestion. A live tool is read with the imports and helpers of its other cells."""
    if not sheet.source:
        return [], ""
    imports, helpers = _surroundings(tool.origin.target, sheet.source) if tool else ([], {})
    places = [f"line {sheet.first_line + index}" for index in range(len(sheet.source.splitlines()))]
    places = [*imports, *places, *(f"`{name}`" for name, text in helpers.items() for _ in text.splitlines())]
    code = [*imports, *(line for text in (sheet.source, *helpers.values()) for line in text.splitlines())]
    found = review("\n".join(code), sheet.action)

    def located(match: re.Match[str]) -> str:
        place = places[min(int(match[2]), len(places)) - 1]
        if place.startswith("line"):
            return f"on {place}" if match[1] else place.capitalize()
        return f"in {place}" if match[1] else f"In {place}"

    *warnings, reason = (
        re.sub(r"(on )?\b[Ll]ine (\d+)", located, text, count=1) for text in (*found.warnings, found.reason)
    )
    suggest = found.suggested and not sheet.action
    return warnings, f"No action family is declared. Suggested: `{found.suggested}`. {reason}" if suggest else ""


def _surroundings(target: object, source: str) -> tuple[list[str], dict[str, str]]:
    """The import lines behind the names that a function uses, and the source of its notebook's other functions."""
    imports: dict[str, str] = {}
    helpers: dict[str, str] = {}
    function = inspect.unwrap(target) if callable(target) else None
    pending = [function] if isinstance(function, FunctionType) else []
    while pending:
        user = pending.pop()
        for name in _names(user.__code__):
            value = user.__globals__.get(name)
            if isinstance(value, ModuleType):
                imports[name] = f"import {value.__name__} as {name}"
            elif isinstance(value, FunctionType) and value.__globals__ is user.__globals__:
                if name not in helpers:
                    helpers[name] = ""
                    pending.append(value)
                    with suppress(OSError):
                        text = inspect.cleandoc(f"\n{inspect.getsource(value)}")
                        helpers[name] = "" if f"def {name}(" in source else mask_source(text)
            elif (inspect.isroutine(value) or inspect.isclass(value)) and getattr(value, "__name__", "").isidentifier():
                home = {"posix": "os", "nt": "os"}.get(value.__module__, value.__module__)
                imports[name] = f"from {home} import {value.__name__} as {name}"
    return list(imports.values()), helpers


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
