"""Helpers for syntax trees: above all, which globals code reads, and whether as it loads or only when called.

`symtable` says which names are global, but not when they are read or with which attributes. LibCST's scopes do not say
when either, and take over ten times as long, which every `publish()` would spend on every cell.
"""

from __future__ import annotations

import ast
import builtins
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

NAME = r"[^\W\d]\w*"
EVALUATORS = ("eval", "evaluate")
_NAME_IN_TEXT = re.compile(rf"(?:(?<!\w)@|\b(?i:from|join)\s+)({NAME})")


@dataclass(frozen=True)
class Use:
    """One read of a global: `np.linalg.norm` has the name `np` and the attributes `linalg`, `norm`."""

    name: str
    attributes: tuple[str, ...] = ()
    eager: bool = False
    """Read as the statement runs, and not only when a function that it defines is called."""
    optional: bool = False
    """In an annotation or a string, so the code may run without it."""


def words(text: str) -> frozenset[str]:
    """The set of the whitespace-separated words in `text`."""
    return frozenset(text.split())


def parse(text: str) -> ast.Module | None:
    """The tree of a cell, or None if it is not Python. Warnings are suppressed, since they were shown when it ran."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def source_lines(source: str) -> list[str]:
    """The lines as Python counts them, each with its end. `str.splitlines` would also break at a form feed."""
    return [line.decode() for line in source.encode().splitlines(keepends=True)]


def dotted(node: ast.AST) -> list[str]:
    """`a.b.c` as a list; empty if the expression is anything but names and dots."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return [node.id, *reversed(parts)] if isinstance(node, ast.Name) else []


def access_path(node: ast.AST) -> list[str]:
    """The name that `a.b[0].c()` starts from, then its attributes; empty if it starts from no name."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Starred | ast.Await):
        if isinstance(node, ast.Attribute):
            parts.append(node.attr)
        node = node.func if isinstance(node, ast.Call) else node.value
    return [node.id, *reversed(parts)] if isinstance(node, ast.Name) else []


def called_name(call: ast.Call) -> str:
    """The last name of what is called: `read_csv` of `pd.read_csv(...)`."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def argument(call: ast.Call, position: int | None, *keywords: str) -> ast.expr | None:
    """The argument that a call gives at this position, or under one of these keywords."""
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg in keywords), None)


def text_of(node: ast.AST | None) -> str | None:
    """The value of a string literal."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def names_in_text(text: str) -> list[str]:
    """The variables that a library may look up in its caller: `@limit` for pandas, `FROM sales` for DuckDB."""
    return _NAME_IN_TEXT.findall(text) if "@" in text or "select" in text.lower() or text[:4].lower() == "from" else []


def is_builtin(name: str) -> bool:
    """Whether a name is one of Python's builtins. Those that IPython adds do not count."""
    return hasattr(builtins, name) and name not in ("display", "get_ipython", "_")


def imported_name(alias: ast.alias) -> str:
    """The name that an import binds: `np` for `import numpy as np`, and `os` for `import os.path`."""
    return alias.asname or alias.name.partition(".")[0]


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    starred = [arg for arg in (arguments.vararg, arguments.kwarg) if arg]
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *starred]


def defaults(arguments: ast.arguments) -> dict[str, ast.expr]:
    """The default of each parameter that has one."""
    positional = reversed([*arguments.posonlyargs, *arguments.args])
    pairs = [
        *zip(positional, reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return {arg.arg: default for arg, default in pairs if default}


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but without entering functions, classes or the targets of comprehensions."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, Definition | ast.Lambda):
            stack += ast.iter_child_nodes(node)


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that this code assigns, imports, defines or deletes in its own scope."""
    names: set[str] = set()
    declared: set[ast.AST] = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.expr) and type(getattr(node, "ctx", None)) not in (ast.Store, ast.Del):
            continue
        match node:
            case ast.AnnAssign(target=target, value=None):
                declared.add(target)
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if node not in declared:
                names.add(name)
            case ast.alias():
                names.add(imported_name(node))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                names.add(name)
            case ast.MatchMapping(rest=str(name)):
                names.add(name)
    return names


def declared_global(body: Iterable[ast.AST]) -> set[str]:
    """The names in the `global` statements of a function's body."""
    statements = (n for n in body if isinstance(n, ast.Global) or (isinstance(n, ast.stmt) and is_block(n)))
    return {name for node in walk_scope(statements) if isinstance(node, ast.Global) for name in node.names}


def local_names(function: Function | ast.Lambda) -> set[str]:
    body = function.body if isinstance(function.body, list) else [function.body]
    return {arg.arg for arg in parameters(function.args)} | bound_names(body) - declared_global(body)


def uses(node: ast.AST) -> list[Use]:
    """Every read of a name that the code does not bind in a function or class of its own, in order."""
    reader = _UseCollector()
    reader.read(node, _NodeContext())
    return list(dict.fromkeys(reader.found))


@dataclass(frozen=True)
class _NodeContext:
    """Where in the code a node stands.

    Attributes:
        enclosing: The local names of the functions and comprehensions around it.
        in_class: The names bound so far in the class body that it is directly in.
        eager: Whether it is evaluated as the statement runs.
        annotation: Whether it is in an annotation or a string.
    """

    enclosing: frozenset[str] = frozenset()
    in_class: frozenset[str] = frozenset()
    eager: bool = True
    annotation: bool = False

    def inner(self, names: Iterable[str], eager: bool) -> _NodeContext:
        return _NodeContext(self.enclosing | set(names), frozenset(), eager)


class _UseCollector:
    """Walks a tree, and collects each read of a global in `found`."""

    def __init__(self) -> None:
        self.found: list[Use] = []

    def read(self, start: ast.AST | None, place: _NodeContext) -> None:
        stack = [start] if start else []
        while stack:
            stack += reversed(self._visit(stack.pop(), place))

    def _visit(self, node: ast.AST, place: _NodeContext) -> list[ast.AST]:
        """Note what the node itself reads, and return its parts that are still to be read."""
        match node:
            case ast.Name(ctx=ast.Load() | ast.Del()) | ast.Attribute() if path := dotted(node):
                self._note(path, place)
            case ast.AugAssign(target=ast.Name(id=name)):
                self._note([name], place)
                return [node.value]
            case ast.AnnAssign():
                self._annotation(node.annotation, place)
                return [node.target, node.value] if node.value else [node.target]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                self._function(node, place)
            case ast.stmt() if hasattr(node, "type_params") and not hasattr(node, "body"):  # `type Pair[T] = ...`
                self._annotation(vars(node)["value"], self._generic(node, place))
            case ast.ClassDef():
                self._class(node, place)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                self._comprehension(node, place)
            case ast.Constant(value=str(text)) if place.annotation:
                self.read(parse(text.strip()), _NodeContext(place.enclosing, place.in_class, False, True))
            case ast.Subscript(value=generic) if dotted(generic)[-1:] in (["Annotated"], ["Literal"]):
                return self._literal_or_annotated(node, place)
            case ast.Constant(value=str(text)):
                self._mentioned(names_in_text(text), place)
            case ast.Call(args=[ast.Constant() | ast.JoinedStr() as code, *_]) if called_name(node) in EVALUATORS:
                self._mentioned(re.findall(NAME, ast.unparse(code)), place)
                return list(ast.iter_child_nodes(node))
            case _:
                return list(ast.iter_child_nodes(node))
        return []

    def _note(self, path: list[str], place: _NodeContext) -> None:
        if path[0] not in place.enclosing and path[0] not in place.in_class:
            self.found.append(Use(path[0], tuple(path[1:]), place.eager, place.annotation))

    def _mentioned(self, names: Iterable[str], place: _NodeContext) -> None:
        for name in names:
            self._note([name], _NodeContext(place.enclosing, place.in_class, place.eager, True))

    def _annotation(self, node: ast.expr | None, place: _NodeContext) -> None:
        self.read(node, _NodeContext(place.enclosing, place.in_class, place.eager, True))

    def _literal_or_annotated(self, node: ast.Subscript, place: _NodeContext) -> list[ast.AST]:
        """Read `Literal[...]` or `Annotated[...]`, whose strings are not types, except `Annotated`'s first item."""
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        types = items[:1] if dotted(node.value)[-1] == "Annotated" else []
        for item in items[len(types) :]:
            self.read(item, _NodeContext(place.enclosing, place.in_class, place.eager))
        return [node.value, *types]

    def _generic(self, node: ast.AST, place: _NodeContext) -> _NodeContext:
        """Read a node's type parameters, and return the context in which they are bound."""
        variables = getattr(node, "type_params", [])
        place = _NodeContext(place.enclosing | {variable.name for variable in variables}, place.in_class, place.eager)
        for variable in variables:
            self._annotation(variable, place)
        return place

    def _function(self, node: Function | ast.Lambda, place: _NodeContext) -> None:
        for part in [*getattr(node, "decorator_list", []), *reversed(defaults(node.args).values())]:
            self.read(part, _NodeContext(place.enclosing, place.in_class, place.eager))
        place = self._generic(node, place)
        for annotation in [*(arg.annotation for arg in parameters(node.args)), getattr(node, "returns", None)]:
            self._annotation(annotation, place)
        body = node.body if isinstance(node.body, list) else [node.body]
        inner = _NodeContext((place.enclosing - declared_global(body)) | local_names(node), eager=False)
        for statement in body:
            self.read(statement, inner)

    def _class(self, node: ast.ClassDef, place: _NodeContext) -> None:
        place = self._generic(node, place)
        for part in [*node.decorator_list, *node.bases, *node.keywords]:
            self.read(part, place)
        enclosing, bound = place.enclosing | {"__class__", "__module__", "__qualname__"}, frozenset[str]()
        for statement in node.body:
            own = bound_names([statement])
            self.read(statement, _NodeContext(enclosing, bound | own if is_block(statement) else bound, place.eager))
            bound |= own

    def _comprehension(self, node: Comprehension, place: _NodeContext) -> None:
        self.read(node.generators[0].iter, place)
        inner = place.inner(bound_names(generator.target for generator in node.generators), place.eager)
        for part in ast.iter_child_nodes(node):
            self.read(part, inner)


def is_block(node: ast.stmt) -> bool:
    """Whether a statement holds others that run in the same scope: `if`, `for`, `with`, `try`..."""
    return not isinstance(node, Definition) and (hasattr(node, "body") or isinstance(node, ast.Match))
