"""The action family that an undeclared tool's code plainly has."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.tools.origin import Origin

_ASKED_ABOUT = ("execute_code", "write_or_delete")


def family_of(origin: Origin) -> str | None:
    """`execute_code` or `write_or_delete`, if a live tool does that itself or through its author's helpers."""
    if origin.target is None:
        return family_in(origin.source or "", origin.attribute)
    target = origin.target.run if origin.style == "subclass" else origin.target
    imports, helpers = surroundings(target, "", with_own=True)
    return _family("\n".join([*imports, *helpers.values()]))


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


def surroundings(target: Any, source: str, *, with_own: bool = False) -> tuple[list[str], dict[str, str]]:
    """The import lines behind the names that a function uses, and the source of its author's other functions.

    Those that `source` defines are left empty.
    """
    imports: dict[str, str] = {}
    helpers: dict[str, str] = {}
    owner, pending = getattr(target, "__self__", None), list[FunctionType]()

    def follow(name: str, value: Any) -> bool:
        function = inspect.unwrap(getattr(value, "__func__", value)) if _is_function(value) else None
        if not isinstance(function, FunctionType) or not _is_authors(function.__globals__):
            return False
        if name not in helpers:
            helpers[name] = ""
            pending.append(function)
            with suppress(OSError):
                text = textwrap.dedent(inspect.getsource(function))
                helpers[name] = "" if f"def {name}(" in source else mask_source(text)
        return True

    follow("", target.func if hasattr(target, "keywords") else target)
    while pending:
        user = pending.pop()
        names, holders = list(_names(user.__code__)), [owner]
        cells = dict(zip(user.__code__.co_freevars, user.__closure__ or (), strict=True))
        for name in [*names, *cells]:
            value: Any = user.__globals__.get(name)
            with suppress(ValueError):  # a variable of the outer function has no value yet
                value = cells[name].cell_contents if name in cells else value
            if issubclass(type(value), ModuleType):
                imports[name] = f"import {value.__name__} as {name}"
            elif not follow(name, value) and _is_importable(value):
                home = {"posix": "os", "nt": "os"}.get(value.__module__, value.__module__)
                imports[name] = f"from {home} import {value.__name__} as {name}"
            holders.append(value)
        for holder in (each for each in holders if each is not None):  # its methods, or a module's functions
            for member in names:
                follow(member, inspect.getattr_static(holder, member, None))
    return list(imports.values()), {name: text for name, text in helpers.items() if name or with_own}


def _is_function(value: object) -> bool:
    return type(value) in (FunctionType, MethodType, BuiltinFunctionType, staticmethod, classmethod)


def _is_importable(value: Any) -> bool:
    is_code = _is_function(value) or issubclass(type(value), type)
    return is_code and getattr(value, "__name__", "").isidentifier() and bool(value.__module__)


def _is_authors(namespace: dict[str, Any]) -> bool:
    name, file = str(namespace.get("__name__")), str(namespace.get("__file__"))
    is_ours = name.startswith("notebook_tools.") and not name.startswith("notebook_tools.published.")
    return not (is_ours or "-packages" in file or name.partition(".")[0] in sys.stdlib_module_names)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
