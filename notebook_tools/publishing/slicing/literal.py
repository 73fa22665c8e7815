"""Whether a value is plain data that the author's own code made, and so may be written into the registry."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from notebook_tools.publishing.literals import CONSTRUCTORS
from notebook_tools.publishing.modules import MISSING
from notebook_tools.publishing.plain import NotPlain, assignment
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import Step
from notebook_tools.publishing.slicing.tracing import Tracer
from notebook_tools.publishing.syntax import words

_PURE_MODULES = words("""
    bisect collections copy dataclasses datetime decimal enum fractions functools heapq itertools json math operator
    pathlib re statistics string textwrap typing
""")
_IMPURE_BUILTINS = words("""
    __import__ breakpoint compile display eval exec exit get_ipython globals hash help id input locals open quit vars
""")
_MAX_LINES = 200_000


def written_out(name: str, value: object, tracer: Tracer) -> str:
    """The statement that gives a value as a literal; empty if it is not plain data, or needs a name that is taken."""
    try:
        text = assignment(name, value, tracer.root)
    except NotPlain:
        return ""
    for node in ast.walk(ast.parse(text.partition(" = ")[2])):
        if isinstance(node, ast.Name) and node.id in tracer.live:
            home = sys.modules.get(CONSTRUCTORS.get(node.id, "notebook_tools"))
            if tracer.live[node.id] is not getattr(home, node.id, None):
                return ""
    return text


def own_literal(name: str, tracer: Tracer, *, is_state: bool = False) -> str:
    """The statement that gives a variable as a literal, if the author's code alone makes its value; else empty.

    With `is_state`, calls of tools have changed the value, and the literal is the value from before those calls.
    """
    held = tracer.live[name]
    if not (text := written_out(name, held, tracer)):
        return ""
    trace = tracer.walk([tracer.flow.at(name)], lambda name: False)
    made = MISSING if trace.stops or tracer.init_step in trace.steps else _made_again(name, trace.steps)
    again = "" if made is MISSING else written_out(name, made, tracer)
    if again and again != text and not is_state:  # the slice is wrong, which is no matter if the author typed it all
        return text if is_hard_coded([held], tracer.notebook.trees()) else ""
    return again


def _made_again(name: str, steps: Sequence[Step]) -> Any:
    """Run `steps` in an empty namespace and return `name`; `MISSING` if they have effects, fail or take too long."""
    if not all(map(_only_computes, steps)):
        return MISSING
    namespace: dict[str, Any] = {"__name__": "__main__", "print": lambda *_, **__: None}
    lines = iter(range(_MAX_LINES))

    def count(*_: object) -> Any:
        if next(lines, None) is None:
            raise TimeoutError
        return count

    previous_trace = sys.gettrace()
    sys.settrace(count)
    try:
        with suppress(Exception):
            for step in steps:
                exec(step.statement.text, namespace)
            return namespace[name]
    finally:
        sys.settrace(previous_trace)
    return MISSING


def _only_computes(step: Step) -> bool:
    bodies = list(step.body.with_inner())
    imports = (node for body in bodies for node in body.nodes if isinstance(node, ast.Import | ast.ImportFrom))
    modules = {getattr(node, "module", None) or alias.name for node in imports for alias in node.names}
    names = {name for body in bodies for name in body.reads}
    effects = Effects(step, [*step.runs, *bodies], {})
    is_setting = not all(name.isidentifier() for name in step.outputs)
    is_plain = {module.partition(".")[0] for module in modules} <= _PURE_MODULES and not names & _IMPURE_BUILTINS
    return is_plain and not (is_setting or effects.acts or effects.reads or effects.clock)


def is_hard_coded(value: object, trees: Iterable[ast.AST]) -> bool:
    """Whether each string in plain data, and each number in a container, appears as a constant in these trees."""
    if value is None or isinstance(value, int | float):
        return True
    missing = {leaf for leaf in _leaves(value) if not (isinstance(leaf, int) and abs(leaf) < 10)}
    for tree in trees:
        constants = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        missing = {leaf for leaf in missing if (abs(leaf) if isinstance(leaf, int | float) else leaf) not in constants}
        if not missing:
            return True
    return not missing


def _leaves(value: Any) -> Iterator[str | bytes | float]:
    if isinstance(value, str | bytes | int | float):
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _leaves(part)
    elif type(value).__module__ not in ("builtins", "datetime", "pathlib", "pathlib._local", "notebook_tools.tools.c3"):
        yield str(value)
