"""What a step or a function changes, as far as its text alone tells."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property, lru_cache

from notebook_tools.source.cells import Step, flatten
from notebook_tools.source.syntax import (
    Function,
    access_path,
    declared_global,
    dotted,
    local_names,
    parameters,
    uses,
    walk,
    walk_scope,
    words,
)

MUTATORS = words("""
    add append appendleft clear difference_update discard extend extendleft fill insert intersection_update
    move_to_end pop popitem popleft put remove reverse rotate setdefault sort subtract symmetric_difference_update
    update __delitem__ __setattr__ __setitem__
""")
_MUTATE_FIRST_ARGUMENT = words("""
    delattr heapify heappop heappush heappushpop heapreplace insort insort_left insort_right next setattr setitem
    shuffle __setattr__
""")
_VIEWS = frozenset({"get", "setdefault", "values", "items"})
_PASS_THROUGH = frozenset({"enumerate", "zip", "sorted", "reversed", "list", "tuple", "vars", "getattr"})


@lru_cache(maxsize=16384)
def mutated_paths(step: Step) -> list[list[str]]:
    """What the step changes in place, each as a name and its attributes: `a.b[0] = 1`, `a.append(1)`, `a += [1]`."""
    found = [
        access_path(node)
        for part in step.evaluated
        for node in walk(part)
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
    ]
    if isinstance(step.node, ast.AugAssign):
        found.append(access_path(step.node.target))
    for call in step.calls:
        if called_name(call) in _MUTATE_FIRST_ARGUMENT and call.args:
            found.append(access_path(call.args[0]))
        elif isinstance(call.func, ast.Attribute) and call.func.attr in MUTATORS:
            found.append(access_path(call.func.value))
    return [path for path in found if path]


def called_name(call: ast.Call) -> str:
    """`f` for `f()` and for `a.b.f()`."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def shared_with(node: ast.AST | None) -> Iterator[list[str]]:
    """The variables whose objects the expression's value may be, be part of, or hold, uncopied."""
    match node:
        case ast.Name() | ast.Attribute() if dotted(node):
            yield dotted(node)
        case ast.Attribute(value=value) | ast.Subscript(value=value) | ast.Starred(value=value):
            yield from shared_with(value)
        case ast.Call(func=ast.Attribute(value=value, attr=method)) if method in _VIEWS:
            yield from shared_with(value)
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if (
            name in _PASS_THROUGH or name in ("dict", "partial") or name[0].isupper()
        ):
            for part in [*args, *(keyword.value for keyword in keywords)]:
                yield from shared_with(part)
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Dict(values=parts) | ast.BoolOp(values=parts):
            for part in parts:
                yield from shared_with(part)
        case ast.IfExp(body=body, orelse=other):
            yield from (*shared_with(body), *shared_with(other))


def assigned_value(step: Step) -> ast.expr | None:
    return step.node.value if isinstance(step.node, ast.Assign | ast.AnnAssign) else None


@lru_cache(maxsize=16384)
def handed_on(step: Step) -> list[str]:
    """The variables whose objects the step assigns, returns or puts into another, so that two then hold them."""
    value = step.node.value if isinstance(step.node, ast.Return | ast.AugAssign) else assigned_value(step)
    stored = [
        part
        for call in step.calls
        if called_name(call) in MUTATORS
        for part in [*call.args, *(k.value for k in call.keywords)]
    ]
    return list(dict.fromkeys(path[0] for part in [value, *stored] for path in shared_with(part)))


class Body:
    """A function's steps, taken in any order."""

    def __init__(self, node: Function) -> None:
        self.node = node
        self.steps = list(flatten(node.body))
        self.locals = local_names(node)
        self.parameters = [arg.arg for arg in parameters(node.args)]
        self.assigns = {name for name in declared_global(node.body) if any(name in step.binds for step in self.steps)}

    @cached_property
    def mutations(self) -> list[tuple[list[str], Step]]:
        """What each step changes in place, also through a local name for it."""
        found = [(path, step) for step in self.steps for path in mutated_paths(step) if not self._counts(path, step)]
        seen = {(tuple(path), step) for path, step in found}
        for path, step in found:  # grows
            for origin in (other for other in self.steps if path[0] in other.binds and path[0] in self.locals):
                for shared in shared_with(assigned_value(origin)):
                    if (tuple(shared), step) not in seen:
                        seen.add((tuple(shared), step))
                        found.append((shared, step))
        return found

    def _counts(self, path: list[str], step: Step) -> bool:
        """`total += x` on a local is nearly always arithmetic, and leaves what `total` started from alone."""
        node = step.node
        is_sum = isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
        return is_sum and path[0] in self.locals and not isinstance(getattr(node, "value", None), ast.List)

    def writing(self, name: str) -> list[Step]:
        """The steps that assign or change a name."""
        changed = {step for path, step in self.mutations if path[0] == name}
        return [step for step in self.steps if name in step.binds or step in changed]

    @cached_property
    def names(self) -> set[str]:
        return {node.id for node in walk(self.node) if isinstance(node, ast.Name)} | self.assigns

    @cached_property
    def written_globals(self) -> set[str]:
        return self.assigns | {path[0] for path, _ in self.mutations} - self.locals

    @cached_property
    def changed_parameters(self) -> set[str]:
        return {path[0] for path, _ in self.mutations} & set(self.parameters)

    @cached_property
    def results(self) -> list[Step]:
        exits = ast.Return | ast.Yield | ast.YieldFrom
        return [step for step in self.steps if any(isinstance(node, exits) for node in walk_scope([step.node]))]

    @cached_property
    def reads(self) -> set[str]:
        """The outer names that a call reads, leaving out those that only its inner functions do."""
        return {use.name for statement in self.node.body for use in uses(statement) if use.eager} - self.locals

    def parameter_of(self, call: ast.Call, name: str, is_method: bool) -> set[str]:
        """The parameters that receive the variable `name`, or a part of it, in this call."""
        positional = self.parameters[1:] if is_method else self.parameters
        given = [*zip(positional, call.args, strict=False), *((k.arg or "", k.value) for k in call.keywords)]
        return {parameter for parameter, value in given if any(path[0] == name for path in shared_with(value))}


def body_of(node: Function) -> Body:
    """Always the same one for a node, which keeps it."""
    if "body_of" not in vars(node):
        vars(node)["body_of"] = Body(node)
    return vars(node)["body_of"]  # type: ignore[no-any-return]


@lru_cache(maxsize=16384)
def bodies_in(node: ast.AST) -> list[Body]:
    """Every function defined in the node, at any depth, the node itself included."""
    return [body_of(inner) for inner in walk(node) if isinstance(inner, Function)]
