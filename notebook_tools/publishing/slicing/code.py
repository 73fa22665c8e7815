"""What one statement reads, binds and changes in place, as far as its text tells.

All of the slicer takes its idea of a change from here. If a method is missing from the lists below, the check finds
the difference, so the cost is a wider slice or a saved value, and not a wrong answer.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from notebook_tools.publishing.syntax import (
    Definition,
    Function,
    access_path,
    argument,
    bound_names,
    called_name,
    declared_global,
    is_block,
    local_names,
    parameters,
    parse,
    uses,
    words,
)

DRAWS = words("""
    beta binomial bytes choice choices dirichlet expovariate exponential gamma gauss getrandbits integers lognormal
    multinomial multivariate_normal normal normalvariate permutation poisson rand randint randn random random_sample
    randrange sample shuffle standard_normal triangular uniform
""")
"""Functions and methods that draw random numbers."""
MUTATING_METHODS = words("""
    add append appendleft clear discard extend fill insert put register remove resize reverse rotate sort
    subtract update
""")
"""Methods that count as changing their object only if the result is unused, since a table's often return a copy."""
_CHANGE_ALWAYS = (DRAWS - {"sample"}) | words("""
    fit fit_predict fit_transform partial_fit set_params pop popitem popleft setdefault send post
    fetchall fetchmany fetchone readline seek removeNonLlmKwargs updateNonLlmKwargs
""")
_CHANGE_ARGUMENT = {  # functions that change an argument, with its position
    **dict.fromkeys(words("setattr delattr next shuffle heapify heappop heappush insort fill_diagonal copyto"), 0),
    **dict.fromkeys(("to_sql", "write_database"), 1),
}


@dataclass(eq=False)
class Body:
    """A summary of one scope: a top-level statement, or a function without the functions inside it.

    Attributes:
        name: The function's name; empty for a statement or a lambda.
        nodes: The syntax nodes that are evaluated when it runs.
        reads: The globals that it reads. For a function, this includes what its inner functions read.
        binds: The globals that it may bind.
        replaces: The globals that it always binds.
        local: The local names of the function, and of the functions around it.
        changes: Each object that it changes in place, as a name and attributes.
        calls: Its calls. A decorator counts as one.
        bare_calls: The calls whose result is not used.
        inner: The functions that it defines, its classes' methods among them.
    """

    name: str
    node: ast.AST
    nodes: list[ast.AST]
    reads: set[str]
    binds: set[str]
    replaces: set[str]
    local: set[str] = field(default_factory=set)
    parameters: list[str] = field(default_factory=list)
    is_method: bool = False
    changes: list[list[str]] = field(default_factory=list)
    calls: list[ast.Call] = field(default_factory=list)
    bare_calls: list[ast.Call] = field(default_factory=list)
    inner: list[Body] = field(default_factory=list)

    def changes_parameter(self, name: str) -> bool:
        """Whether the function changes the argument `name` in place."""
        return any(path[0] == name for path in self.changes)

    def with_inner(self) -> Iterator[Body]:
        """This body, and that of every function inside it at any depth."""
        yield self
        for inner in self.inner:
            yield from inner.with_inner()


@lru_cache(maxsize=16384)
def body_of(statement: str) -> Body:
    """The summary of a statement's text."""
    tree = parse(statement)
    node = tree.body[0] if tree and tree.body else ast.Pass()
    binds = bound_names([node])
    is_certain = not is_block(node) or isinstance(node, ast.With)
    replaces = binds if is_certain else _loop_variables(node)
    reads = {use.name for use in uses(node) if use.eager} - _set_before_use(node)
    return _with_details(Body("", node, _evaluated_nodes([node]), reads, binds, replaces))


def _function_body(node: Function | ast.Lambda, enclosing: set[str], is_method: bool) -> Body:
    code = node.body if isinstance(node.body, list) else [node.body]
    declared, local = declared_global(code), enclosing | local_names(node)
    certain = [part for part in code if isinstance(part, ast.Assign | ast.AnnAssign | ast.With)]
    reads = {use.name for use in uses(node) if not use.eager} - enclosing
    binds, replaces = bound_names(code) & declared, bound_names(certain) & declared
    names = [each.arg for each in parameters(node.args)]
    name = getattr(node, "name", "")
    return _with_details(
        Body(name, node, _evaluated_nodes(code), reads, binds, replaces, local - declared, names, is_method)
    )


def _with_details(body: Body) -> Body:
    """Fill in a body's inner functions, calls and changes from its nodes, and return it."""
    nodes = body.nodes
    methods = {part for node in nodes if isinstance(node, ast.ClassDef) for part in node.body}
    functions = (node for node in nodes if isinstance(node, Function | ast.Lambda))
    body.inner = [_function_body(node, body.local, node in methods) for node in functions]
    decorators = (part for node in nodes if isinstance(node, Definition) for part in node.decorator_list)
    applied = [ast.Call(part, [], []) for part in decorators]
    bare = [
        getattr(node.value, "value", None) if isinstance(node.value, ast.Await) else node.value
        for node in nodes
        if isinstance(node, ast.Expr)
    ]
    body.calls = [node for node in nodes if isinstance(node, ast.Call)] + applied
    body.bare_calls = [node for node in bare if isinstance(node, ast.Call)] + applied
    changed = [path for target in _changed_in(body) if (path := access_path(target))]
    body.changes = changed + list(_changed_through(nodes, {path[0] for path in changed}))
    return body


def _evaluated_nodes(code: Sequence[ast.AST]) -> list[ast.AST]:
    """These nodes and their descendants, except the bodies of functions."""
    found = list(code)
    for node in found:  # grows
        if isinstance(node, Function | ast.Lambda):
            found += [*getattr(node, "decorator_list", ()), *node.args.defaults, *filter(None, node.args.kw_defaults)]
        else:
            found += ast.iter_child_nodes(node)
    return found


def _loop_variables(node: ast.stmt) -> set[str]:
    return bound_names([node.target]) if isinstance(node, ast.For) else set()


def _set_before_use(node: ast.stmt) -> set[str]:
    """The names that a loop or a `with` binds before it reads them, so that no earlier `i` or `file` is needed."""
    if not isinstance(node, ast.For | ast.While | ast.With):
        return set()
    head = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.stmt)]
    read = {use.name for part in head for use in uses(part)}
    own = bound_names(head) - read
    for part in node.body:
        read |= {use.name for use in uses(part)} - _set_before_use(part)
        own |= (bound_names([part]) if isinstance(part, ast.Assign) else _set_before_use(part)) - read
    return own


def _changed_in(body: Body) -> Iterator[ast.AST]:
    """The expressions whose objects the code changes in place."""
    for node in body.nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield node
        elif isinstance(node, ast.AugAssign):
            yield node.target
    for call in body.calls:
        name = called_name(call)
        in_place = getattr(argument(call, None, "inplace", "in_place"), "value", False) is True
        if in_place or name in _CHANGE_ALWAYS or (name in MUTATING_METHODS and call in body.bare_calls):
            inner = [called_name(node) for node in ast.walk(call.func) if isinstance(node, ast.Call)]
            if isinstance(call.func, ast.Attribute) and set(inner) <= {"get", "setdefault"}:  # or it is a new object
                yield call.func
        given = argument(call, _CHANGE_ARGUMENT[name], "con") if name in _CHANGE_ARGUMENT else None
        if changed := given or argument(call, None, "out"):
            yield changed


def _changed_through(nodes: Iterable[ast.AST], changed: set[str]) -> Iterator[list[str]]:
    """The containers that are changed through one of the `changed` names.

    `for row in rows: row["x"] = 1` changes `rows`, and `item = table[key]; item.append(1)` changes `table`.
    """
    for node in nodes:
        match node:
            case ast.For(target, source) | ast.Assign(
                [target], ast.Name() | ast.Attribute() | ast.Subscript() as source
            ):
                if bound_names([target]) & changed:
                    inside = source.args if isinstance(source, ast.Call) and isinstance(source.func, ast.Name) else []
                    yield from filter(None, map(access_path, inside or [source]))
            case ast.Assign([target], ast.Call(ast.Attribute(attr="get") as source)) if bound_names([target]) & changed:
                yield from filter(None, [access_path(source)])
