"""Giving a global of a piece of source another name, keeping the comments and the layout."""

import re

import libcst as cst
from libcst import matchers
from libcst.helpers import get_full_name_for_node
from libcst.metadata import Assignment, GlobalScope, MetadataWrapper, ScopeProvider

from notebook_tools.core.errors import ToolError


def renamed(source: str, old: str, new: str) -> str:
    """`source` with the global `old` called `new`. Parameters, fields and locals of that name are left alone."""
    parsed = MetadataWrapper(cst.parse_module(source))
    mentions: set[cst.CSTNode] = set()
    for scope in filter(None, set(parsed.resolve(ScopeProvider).values())):
        for access in scope.accesses[old]:
            bindings = [each for each in access.referents if isinstance(each, Assignment)]
            if all(isinstance(each.scope, GlobalScope) for each in bindings):
                mentions.add(access.node)
        for binding in scope.assignments[old] if isinstance(scope, GlobalScope) else ():
            if isinstance(binding, Assignment):
                is_definition = isinstance(binding.node, cst.FunctionDef | cst.ClassDef)
                mentions.add(binding.node.name if is_definition else binding.node)  # type: ignore[attr-defined]
    return parsed.module.visit(_Renamer(mentions, old, new)).code


class _Renamer(cst.CSTTransformer):
    """Rewrites `mentions`: the names, quoted annotations and import statements that read or bind the global."""

    def __init__(self, mentions: set[cst.CSTNode], old: str, new: str) -> None:
        self._mentions, self._old, self._new = mentions, old, new
        self._in_import = False

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
        return updated_node.with_changes(value=self._new) if original_node in self._mentions else updated_node

    def visit_Subscript(self, node: cst.Subscript) -> None:
        """The strings of `Literal` and of `Annotated`'s metadata are data, which LibCST can take for annotations."""
        generic = (get_full_name_for_node(node.value) or "").rpartition(".")[2]
        for element in {"Literal": node.slice, "Annotated": node.slice[1:]}.get(generic, ()):
            self._mentions.difference_update(matchers.findall(element, matchers.SimpleString()))

    def leave_SimpleString(self, original_node: cst.SimpleString, updated_node: cst.SimpleString) -> cst.SimpleString:
        if original_node not in self._mentions:
            return updated_node
        return updated_node.with_changes(value=re.sub(rf"(?<![\w.]){self._old}(?!\w)", self._new, updated_node.value))

    def leave_Global(self, original_node: cst.Global, updated_node: cst.Global) -> cst.Global:
        for item in updated_node.names:
            if item.name.value == self._old:
                return updated_node.with_deep_changes(item.name, value=self._new)
        return updated_node

    def visit_Import(self, node: cst.Import | cst.ImportFrom) -> None:
        self._in_import = node in self._mentions

    visit_ImportFrom = visit_Import

    def leave_ImportAlias(self, original_node: cst.ImportAlias, updated_node: cst.ImportAlias) -> cst.ImportAlias:
        bound = original_node.evaluated_alias or original_node.evaluated_name
        if not self._in_import or bound.partition(".")[0] != self._old:
            return updated_node
        if "." in bound:  # `import os.path` binds `os`, and no alias does the same
            raise ToolError(f"Two tools mean different things by `{self._old}`. Export them one at a time, by name.")
        return updated_node.with_changes(asname=cst.AsName(cst.Name(self._new)))
