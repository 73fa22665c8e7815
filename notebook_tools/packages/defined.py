"""The tools that a module defines, as far as its text shows."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from notebook_tools.packages.code import PackedCode
from notebook_tools.publishing.syntax import dotted, imported_name, text_of

_FACTORIES = {"createFromPySrc", "createFromMethodName", "createFromObjAndMethodName", "from_object"}


class Defined(NamedTuple):
    """A tool in a module. `name` is None where only running the code would tell; `attribute` is what it is bound to."""

    name: str | None
    attribute: str
    line: int


def defined_tools(code: PackedCode) -> list[Defined]:
    """What a module makes with `@tool`, `Tool` or the factories as it is imported."""
    return list(_DefinedToolFinder(code).find(code.tree.body)) if "notebook_tools" in code.text else []


class _DefinedToolFinder:
    def __init__(self, code: PackedCode) -> None:
        self._ours: dict[str, str] = {}  # what the module imports from notebook_tools, by local name
        self._classes = {"Tool"}
        self._bases = {ast.unparse(base) for n in code.nodes if isinstance(n, ast.ClassDef) for base in n.bases}
        for node in code.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if f"{getattr(node, 'module', alias.name)}.".startswith("notebook_tools."):
                        star = {name: name for name in ("tool", "Tool", "Toolset", "NativePy", "C3Method", "c3")}
                        self._ours |= star if alias.name == "*" else {imported_name(alias): alias.name}

    def find(self, statements: Iterable[ast.AST]) -> Iterator[Defined]:
        for node in statements:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield from self._decorated(node)
            elif isinstance(node, ast.ClassDef):
                yield from self._subclass(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                yield from self._made(node.value, ast.unparse(target))
            elif not isinstance(node, ast.expr | ast.If):  # whether a condition holds is not known here
                yield from self.find(ast.iter_child_nodes(node))

    def _our_name(self, node: ast.expr) -> str | None:
        path = dotted(node)
        if not path or path[0] not in self._ours:
            return None
        return path[-1] if len(path) > 1 else self._ours[path[0]]

    def _decorated(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[Defined]:
        for decorator in node.decorator_list:
            call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
            if self._our_name(call.func) == "tool":
                given = _argument(call, 0, "name")
                yield Defined(text_of(given) if given else node.name, node.name, node.lineno)

    def _subclass(self, node: ast.ClassDef) -> Iterator[Defined]:
        if not any((self._our_name(base) or ast.unparse(base)) in self._classes for base in node.bases):
            return
        self._classes.add(node.name)
        if node.name in self._bases:
            return
        assignments = (item for item in node.body if isinstance(item, ast.Assign | ast.AnnAssign))
        for item in assignments:
            if dotted(item.targets[0] if isinstance(item, ast.Assign) else item.target) == ["name"] and item.value:
                yield Defined(text_of(item.value), node.name, node.lineno)

    def _made(self, call: ast.Call, attribute: str) -> Iterator[Defined]:
        maker = self._our_name(call.func.func if isinstance(call.func, ast.Call) else call.func)
        if maker == "Tool":
            yield Defined(text_of(_argument(call, 0, "name")), attribute, call.lineno)
        elif maker == "tool":
            naming = call.func if isinstance(call.func, ast.Call) else call
            given = _argument(naming, 0, "name") or _argument(call, 0, "name")
            yield Defined(text_of(given) or getattr(given, "id", None), attribute, call.lineno)
        elif maker in _FACTORIES:
            yield Defined(text_of(_argument(call, 1, "toolName", "methodName")), attribute, call.lineno)


def _argument(call: ast.Call, position: int, *names: str) -> ast.expr | None:
    by_name = (keyword.value for keyword in call.keywords if keyword.arg in names)
    return call.args[position] if len(call.args) > position else next(by_name, None)
