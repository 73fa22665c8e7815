"""From a live function or class to the very statement that made it, however often its name was defined."""

from __future__ import annotations

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from notebook_tools.source.cells import Listing, first_line, last_line, text_key
from notebook_tools.source.errors import Unportable
from notebook_tools.source.history import Event, shell_of
from notebook_tools.source.scope import Scope
from notebook_tools.source.syntax import Definition, Function, bound_names, children

RERUN = "Run the cell that defines it again."


@dataclass(frozen=True)
class Located:
    """A definition, the step that holds it, and the functions and classes around it, innermost last."""

    node: Definition | ast.Lambda
    event: Event
    enclosing: tuple[Definition | ast.Lambda, ...]

    @property
    def listing(self) -> Listing:
        return self.event.statement.listing


def locate_function(scope: Scope, function: FunctionType) -> Located:
    code = function.__code__
    is_lambda = code.co_name == "<lambda>"
    named = [
        found
        for found in _definitions(scope, "lambda" if is_lambda else code.co_name)
        if (isinstance(found.node, ast.Lambda) if is_lambda else isinstance(found.node, Function))
    ]
    text = "".join(linecache.getlines(code.co_filename))
    key, line = text_key(text), code.co_firstlineno - _blank_lines(text)
    exact = [f for f in named if f.listing.key == key and first_line(f.node) - _blank_lines(f.listing.text) == line]
    if is_lambda:  # several may share a line
        exact = sorted((found for found in exact if _spans(found.node, code)), key=lambda f: -len(f.enclosing))
    # A cell's text cannot change, but a file's can; and `%%time` keeps no text for its code.
    if exact and shell_of(scope.namespace) is not None and not is_lambda:
        return exact[0]
    for found in exact + named:
        if _compiles_to(found, code):
            return found
    if named:
        raise Unportable("was made from other text than its file has now", "Run or import the file again.")
    raise Unportable("has no source that can be found", "Define it in a cell, or in a module of the project.")


def locate_class(scope: Scope, kind: type) -> Located:
    for member in vars(kind).values():
        for function in inner_functions(member):
            if function.__code__.co_qualname.rpartition(".")[0] == kind.__qualname__ and _is_written(function, scope):
                method = locate_function(scope, function)
                return Located(method.enclosing[-1], method.event, method.enclosing[:-1])
    named = [f for f in _definitions(scope, kind.__name__) if _qualified(f) == kind.__qualname__ and _fits(f, kind)]
    is_current = scope.namespace.get(kind.__name__) is kind
    if named and is_current and named[0].event.certain and named[0].event is scope.binding(kind.__name__):
        return named[0]
    if len({ast.dump(found.node) for found in named}) == 1:
        return named[0]
    raise Unportable(f"uses a class {kind.__name__} whose definition cannot be told from its others", RERUN)


def has_class_statement(scope: Scope, kind: type) -> bool:
    """False for a class that a call made, such as `namedtuple(...)`."""
    return any(isinstance(found.node, ast.ClassDef) for found in _definitions(scope, kind.__name__))


def inner_functions(value: object, depth: int = 12) -> Iterator[FunctionType]:
    """The value if it is a function, and the functions that it wraps, outermost first."""
    layer, seen = [value], set[int]()
    for _ in range(depth):
        layer = [item for item in layer if id(item) not in seen]
        seen.update(map(id, layer))
        yield from (item for item in layer if isinstance(item, FunctionType))
        layer = [inner for item in layer for inner in _wrapped(item) if callable(inner) and not isinstance(inner, type)]


def _wrapped(value: Any) -> list[Any]:
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, partial):
        return [value.func, *value.args]
    held = list(closure_of(value).values()) if isinstance(value, FunctionType) else []
    is_wrapper = not isinstance(value, type) and (callable(value) or hasattr(type(value), "__get__"))
    return [*(getattr(value, "__dict__", {}).values() if is_wrapper else ()), *held]


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables that a function has captured, but for those that are not assigned yet."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


def _is_written(function: FunctionType, scope: Scope) -> bool:
    """Not generated, as a dataclass's `__init__` is."""
    return function.__globals__ is scope.namespace and function.__code__.co_filename != "<string>"


def _definitions(scope: Scope, word: str) -> list[Located]:
    """Every definition of that name, at any depth, latest first."""
    found = []
    for event in reversed(scope.history.mentioning(word)):
        stack: list[tuple[ast.AST, tuple[Definition | ast.Lambda, ...]]] = [(event.step.node, ())]
        while stack:
            node, enclosing = stack.pop()
            if isinstance(node, Definition | ast.Lambda):
                if getattr(node, "name", "lambda") == word:
                    found.append(Located(node, event, enclosing))
                enclosing = (*enclosing, node)
            stack += [(child, enclosing) for child in children(node)]
    return found


def _qualified(found: Located) -> str:
    outer = [
        getattr(n, "name", "<lambda>") + ("" if isinstance(n, ast.ClassDef) else ".<locals>") for n in found.enclosing
    ]
    return ".".join([*outer, getattr(found.node, "name", "<lambda>")])


def _fits(found: Located, kind: type) -> bool:
    """Whether a class statement has the members that the live class has."""
    if not isinstance(found.node, ast.ClassDef):
        return False
    annotated = {
        n.target.id for n in found.node.body if isinstance(n, ast.AnnAssign) and isinstance(n.target, ast.Name)
    }
    annotations = set(vars(kind).get("__annotations__", ()))
    members = {name for name in bound_names(found.node.body) - annotated if not name.startswith("_")}
    if hasattr(kind, "__members__"):
        return set(kind.__members__) <= members and all(hasattr(kind, name) for name in members)
    inherits = hasattr(kind, "__required_keys__")  # a TypedDict lists its bases' keys too
    public = {name for name in annotations ^ annotated if not name.startswith("_")}
    return annotated <= annotations if inherits else not public


def _blank_lines(text: str) -> int:
    return text.count("\n", 0, len(text) - len(text.lstrip()))


def _spans(node: Definition | ast.Lambda, code: CodeType) -> bool:
    """Whether the columns of the code's instructions lie within the lambda."""
    shift = node.lineno - code.co_firstlineno
    start, end = (node.lineno, node.col_offset), (last_line(node), node.end_col_offset or 0)
    return all(
        start <= (line + shift, column or 0) and (end_line + shift, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and end_column
    )


def _compiles_to(found: Located, code: CodeType) -> bool:
    import __future__

    if any(name.startswith("@") for name in code.co_names):  # pytest has rewritten its assertions
        return first_line(found.node) == code.co_firstlineno
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | (code.co_flags & __future__.annotations.compiler_flag)
    try:
        with warnings.catch_warnings(action="ignore"):
            pending = [compile(ast.Module([found.event.statement.node], []), "", "exec", flags, dont_inherit=True)]
    except SyntaxError:
        return False
    for candidate in pending:  # grows
        same_place = (candidate.co_name, candidate.co_firstlineno) == (code.co_name, first_line(found.node))
        if same_place and _fingerprint(candidate) == _fingerprint(code):
            return True
        pending += [constant for constant in candidate.co_consts if isinstance(constant, CodeType)]
    return False


def _fingerprint(code: CodeType) -> list[object]:
    """The instructions, without what depends on the other statements that were compiled along with them."""
    found: list[object] = [code.co_varnames, code.co_freevars]
    for step in dis.get_instructions(code):
        value = step.argval
        if isinstance(value, CodeType):
            found.append(_fingerprint(value))
        elif step.opcode in dis.hasconst:
            found.append(value if isinstance(value, frozenset) else repr(value))
        elif step.opname not in ("PUSH_NULL", "EXTENDED_ARG", "NOP"):
            found.append((step.opname.replace("METHOD", "ATTR"), None if step.opcode in dis.hasjrel else value))
    return found
