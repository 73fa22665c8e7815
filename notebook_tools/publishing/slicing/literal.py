"""Whether a value is plain data that the author's own code made, and so may be written into the registry."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from notebook_tools.publishing.modules import MISSING
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import Step
from notebook_tools.publishing.syntax import words

_PURE_MODULES = words("""
    bisect collections copy dataclasses datetime decimal enum fractions functools heapq itertools json math operator
    pathlib re statistics string textwrap typing
""")
_IMPURE_BUILTINS = words("""
    __import__ breakpoint compile display eval exec exit get_ipython globals hash help id input locals open quit vars
""")
_MOST_LINES = 200_000


def made_again(name: str, steps: Sequence[Step]) -> Any:
    """The value that these steps give a name, run by themselves; `MISSING` unless they only compute, and briefly."""
    if not all(map(_only_computes, steps)):
        return MISSING
    namespace: dict[str, Any] = {"__name__": "__main__", "print": lambda *_, **__: None}
    lines = iter(range(_MOST_LINES))

    def count(*_: object) -> Any:
        if next(lines, None) is None:
            raise TimeoutError
        return count

    tracer = sys.gettrace()
    sys.settrace(count)
    try:
        with suppress(Exception):
            for step in steps:
                exec(step.statement.text, namespace)
            return namespace[name]
    finally:
        sys.settrace(tracer)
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


def is_typed(value: object, trees: Iterable[ast.AST]) -> bool:
    """Whether each text in plain data, and each number in a container, stands as a constant in this code."""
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
