"""The action family that an undeclared tool's code plainly has."""

import ast
import inspect
import textwrap
from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.core.used_values import function_behind, functions_used_by, is_by_author
from notebook_tools.tools.origin import Origin

_ASKED_ABOUT = ("execute_code", "write_or_delete")


def family_of(origin: Origin) -> str | None:
    """`execute_code` or `write_or_delete`, if a live tool does that itself or through its author's helpers."""
    if origin.target is None:
        return family_in(origin.source or "", origin.attribute)
    target = origin.target.run if origin.style == "subclass" else origin.target
    imports, sources = surroundings(target)
    return _family("\n".join([*imports, *sources.values()]))


def family_in(module: str, target: str) -> str | None:
    """As `family_of`, from a module's text and the dotted name of the tool in it. Its set-up does not count."""
    try:
        statements = ast.parse(module).body
    except (SyntaxError, ValueError):
        return None
    kinds = ast.FunctionDef | ast.AsyncFunctionDef
    methods = [each for node in statements if isinstance(node, ast.ClassDef) for each in node.body]
    functions = [node for node in (*statements, *methods) if isinstance(node, kinds)]
    wanted, used = {target.rpartition(".")[2]}, list[ast.stmt]()
    wanted |= set() if any(each.name in wanted for each in functions) else {"run", "__call__"}
    while new := [each for each in functions if each.name in wanted and each not in used]:
        used += new
        wanted |= {getattr(node, "id", None) or getattr(node, "attr", "") for each in new for node in ast.walk(each)}
    imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
    return _family("\n".join(map(ast.unparse, [*imports, *used])))


@lru_cache(maxsize=1024)
def _family(source: str) -> str | None:
    from notebook_tools.safety import review

    return next((family for family in review(source).families if family in _ASKED_ABOUT), None) if source else None


def surroundings(target: Any) -> tuple[list[str], dict[str, str]]:
    """What the scanner needs to read a live function: import lines for the names that it uses, and source by name.

    The source is that of the function itself, under an empty name, and of its author's helpers. Secrets are masked.
    """
    imports: dict[str, str] = {}
    sources: dict[str, str] = {}
    for name, function, variables in functions_used_by(target):
        if not is_by_author(function):
            continue
        with suppress(OSError):
            sources[name] = sources.get(name, "") + mask_source(textwrap.dedent(inspect.getsource(function)))
        imports |= {each.name: line for each in variables if (line := _import_line(each.name, each.value))}
    return list(imports.values()), sources


def _import_line(name: str, value: Any) -> str | None:
    """The statement that would bind `name` to this module, class or library function."""
    if issubclass(type(value), ModuleType):
        return f"import {value.__name__} as {name}"
    if not issubclass(type(value), FunctionType | MethodType | BuiltinFunctionType | type):
        return None
    is_helper = (function := function_behind(value)) is not None and is_by_author(function)
    if is_helper or not value.__module__ or not getattr(value, "__name__", "").isidentifier():
        return None
    module = {"posix": "os", "nt": "os"}.get(value.__module__, value.__module__)
    return f"from {module} import {value.__name__} as {name}"
