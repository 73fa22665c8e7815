"""Whether running a statement again, in another process, would give what it gave in the notebook."""

from __future__ import annotations

import ast
import re
from typing import Any

from notebook_tools.source.bodies import called_name, mutated_paths
from notebook_tools.source.history import Event
from notebook_tools.source.literals import CONSTRUCTORS
from notebook_tools.source.modules import MISSING, lookup, resolve
from notebook_tools.source.scope import Scope
from notebook_tools.source.state import State
from notebook_tools.source.syntax import dotted, words

_LITERAL = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.BinOp, ast.UnaryOp, ast.Call, ast.keyword)
_LITERAL_NAMES = [
    *(f"{module}.{name}" for name, module in CONSTRUCTORS.items()),
    *("re.compile", "datetime.UTC", "notebook_tools.project_path"),
]
_REMARKS = words("print debug info warning warn error")


def literal_value(scope: Scope, events: list[Event], name: str) -> Any:
    """The value of a lone `name = <literals, arithmetic and the constructors of plain data>`, or `MISSING`."""
    match [event.statement.node for event in events]:
        case [ast.Assign([ast.Name(target)], node) | ast.AnnAssign(ast.Name(target), _, ast.expr() as node)]:
            is_cheap = events[0].ran or isinstance(node, ast.Constant | ast.Dict | ast.List)
            try:
                if target == name and is_cheap and _is_literal(node, scope):
                    return eval(compile(ast.Expression(node), "<literal>", "eval"), scope.namespace)
            except (ArithmeticError, TypeError, ValueError, LookupError, RecursionError, re.error):
                pass  # then it is not the statement that gave the value
    return MISSING


def _is_literal(node: ast.AST, scope: Scope) -> bool:
    if path := dotted(node):
        value = lookup(node, scope.namespace)
        is_library = scope.imported(path[0]) is not None or path[0] not in scope.namespace
        is_known = isinstance(value, re.RegexFlag) or any(value is resolve(name) for name in _LITERAL_NAMES)
        return value is not MISSING and is_library and is_known
    children = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr | ast.keyword))
    return isinstance(node, _LITERAL) and all(_is_literal(part, scope) for part in children)


def hitch(scope: Scope, state: State, name: str, events: list[Event]) -> str:
    """Why the statements of these steps might not give `name` its value again; empty if they would."""
    if not events or not scope.starts(events[0], name) or name in scope.reads(events[0]):
        return "the statement that began it is not known"
    chosen, needed = {event.at[:2] for event in events}, set(events)
    if len(chosen) > 1 and (unsure := [event for event in events[1:] if not event.ran]):
        return f"{unsure[0].cell.label} failed part of the way"
    cells = sorted({cell for cell, _ in chosen})
    steps = [event for cell in cells for event in scope.history.events(cell) if event.at[:2] in chosen]
    first = {bound: event for event in reversed(steps) for bound in event.step.binds}
    for event in steps:
        changed = {path[0] for path in mutated_paths(event.step)} | event.step.binds
        is_contained = all(other in first and scope.starts(first[other], other) for other in changed)
        if not is_contained or (event not in needed and not changed and _acts(event)):
            return f"{event.cell.label} does other things in the same statement"
        if _cannot_load(event):
            return f"{event.cell.label} does there what a module cannot do as it loads"
        for read in sorted((scope.reads(event) & first.keys()) - {name}):
            if any(other.at[:2] not in chosen for other in scope.chain(read, event.at)):
                return f"`{read}` was also set elsewhere"
        for read in scope.stale_reads(event, {*first}):
            since = [later for later in state.settled(scope, read) if later.at > event.at]
            if read not in state.linked or any(read in later.step.binds for later in since):
                return f"`{read}` has changed since"
    return ""


def _acts(event: Event) -> bool:
    """Whether the step is a call for its effect, other than a remark."""
    node = event.step.node
    is_test = any(
        getattr(block, "test", None) is getattr(node, "value", node) for block in ast.walk(event.statement.node)
    )
    is_call = (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and called_name(node.value) not in _REMARKS
    )
    return is_call and not is_test


def _cannot_load(event: Event) -> bool:
    awaits = any(isinstance(node, ast.Await) for part in event.step.evaluated for node in ast.walk(part))
    return awaits or any(called_name(call) in ("get_ipython", "display") for call in event.step.calls)
