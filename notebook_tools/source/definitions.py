"""Functions and classes: their text as written, corrected where the live object has since come to differ."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Container, Iterator
from enum import Enum
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, ForwardRef

from notebook_tools.source.bodies import bodies_in, body_of, mutated_paths
from notebook_tools.source.cells import Edit, Step, listing
from notebook_tools.source.errors import NotPlain, Unportable
from notebook_tools.source.history import Event
from notebook_tools.source.literals import Text, laid_out, one_line
from notebook_tools.source.locate import (
    RERUN,
    Located,
    closure_of,
    inner_functions,
    locate_class,
    locate_function,
)
from notebook_tools.source.modules import MISSING, home_of, lookup, resolve
from notebook_tools.source.pieces import Import, Piece
from notebook_tools.source.scope import Scope, import_target
from notebook_tools.source.syntax import Definition, Function, access_path, defaults, local_names, uses

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering
    from notebook_tools.source.objects import Objects


def written_function(gathering: Gathering, value: Any, name: str) -> tuple[FunctionType, Located] | None:
    """The function called `name` that the author wrote and that the value is, or that its decorators wrapped."""
    for function in inner_functions(value):
        if function.__code__.co_name == name and gathering.is_authors(function):
            found = locate_function(gathering.scope(function.__globals__), function)
            if function is value or getattr(found.node, "decorator_list", None):
                return function, found
    return None


def add_function(gathering: Gathering, name: str, value: Any, own: str = "", decorator: str = "") -> None:
    """Bind `name` to a function, or to what its decorators made of it. `own` is the name that it was defined under.

    `@tool` is left out, or replaced with `decorator`.
    """
    written = written_function(gathering, value, own or value.__code__.co_name)
    assert written is not None
    function, found = written
    scope, node = gathering.scope(function.__globals__), found.node
    assert isinstance(node, Function)
    dropped = _dropped_decorators(gathering, scope, found, is_bare=function is value)
    edits: list[Edit] = [(part, "") for part in dropped]
    for part in node.decorator_list[len(dropped) :]:
        _require_fresh(gathering, scope, found, part)
    edits += _default_edits(gathering, scope, found, function)
    if found.enclosing:
        _hoist_variables(gathering, scope, found, function)
    text = _renamed(found.listing.text_of(node, edits), node.name, name, decorator)
    gathering.state.note_code(node, function)
    gathering.add(name, Piece(text, found.event), scope, "function", f"copied from {found.event.cell.label}")
    if function is value:
        kept = node.decorator_list[len(dropped) :]
        changed = [event for event in scope.chain(node.name) if event.at > found.event.at and node.name == name]
        if changed or not kept:
            _add_attributes(gathering, scope, name, {k: v for k, v in vars(function).items() if k[:2] != "__"}, changed)
    elif hasattr(value, "dispatch"):  # the other implementations of a single-dispatch function
        later = [event for event in scope.chain(node.name) if event.at > found.event.at]
        gathering.replay(scope, name, later)


def _dropped_decorators(gathering: Gathering, scope: Scope, found: Located, is_bare: bool) -> list[ast.expr]:
    """`@tool` with all above it; and decorators that only register the function, since the registry is copied."""
    assert isinstance(found.node, Definition)
    parts = found.node.decorator_list
    heads = [lookup(part.func if isinstance(part, ast.Call) else part, scope.namespace) for part in parts]
    count = max((index + 1 for index, head in enumerate(heads) if gathering.host.makes_tools(head)), default=0)
    if is_bare and all(_registers(scope, part, head) for part, head in zip(parts[count:], heads[count:], strict=True)):
        return parts
    return parts[:count]


def _registers(scope: Scope, part: ast.expr, head: Any) -> bool:
    """Whether a decorator that returned its function as it was is there to enter it somewhere."""
    if not isinstance(head, FunctionType):
        return head is MISSING
    called = scope.functions(access_path(part)[0])
    is_ours = head.__module__.startswith("notebook_tools.")
    return is_ours or any(body.written_globals for outer in called for body in bodies_in(outer.node))


def _renamed(text: str, own: str, name: str, decorator: str = "") -> str:
    node = listing(text).tree.body[0]
    lines = listing(text).lines.copy()
    assert isinstance(node, Definition)
    if name != own:
        lines[node.lineno - 1] = re.sub(rf"\b(def|class)\s+{own}\b", rf"\1 {name}", lines[node.lineno - 1], count=1)
    if decorator:
        lines.insert(min(part.lineno for part in [node, *node.decorator_list]) - 1, f"@{decorator}\n")
    return "".join(lines)


def _stale(scope: Scope, found: Located, part: ast.expr) -> list[str]:
    """The names in an expression of a definition that no longer mean what they did when it ran."""
    local = {name for outer in found.enclosing if not isinstance(outer, ast.ClassDef) for name in local_names(outer)}
    event = found.event
    if found.enclosing or isinstance(found.node, ast.Lambda):  # it ran at some later time, or many times
        names = [use.name for use in uses(part) if use.eager]
        return [
            name
            for name in names
            if (_local_import(found, name) is MISSING if name in local else not _is_constant(scope, name))
        ]
    step = Step(ast.copy_location(ast.Expr(part), part))
    return scope.stale_reads(Event(event.at, event.cell, event.statement, step, event.ran), set())


def _is_constant(scope: Scope, name: str) -> bool:
    first = next(iter(scope.bindings(name)), None)
    return first is None or (first.certain and scope.unchanged(name, (*first.at[:2], first.at[2] + 1)))


def _require_fresh(gathering: Gathering, scope: Scope, found: Located, part: ast.expr) -> None:
    if not found.enclosing and (stale := _stale(scope, found, part)):
        raise Unportable(f"was defined with an earlier value of `{stale[0]}`", RERUN)


def _default_edits(gathering: Gathering, scope: Scope, found: Located, function: FunctionType) -> Iterator[Edit]:
    """A default was worked out when the function was defined. If that would now give another, write the live one."""
    assert not isinstance(found.node, ast.ClassDef)
    code = function.__code__
    positional = reversed(code.co_varnames[: code.co_argcount])
    live = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False)) | (function.__kwdefaults__ or {})
    for parameter, part in defaults(found.node.args).items():
        yield from _value_edit(gathering, scope, found, part, live.get(parameter, MISSING), f"default of {parameter}")


def _value_edit(
    gathering: Gathering, scope: Scope, found: Located, part: ast.expr, value: Any, label: str
) -> Iterator[Edit]:
    if not (stale := _stale(scope, found, part)):
        return
    try:
        writer = gathering.writer(scope)
        text = None if value is MISSING else one_line(writer.write(value))
        reads_environment = gathering.provenance(value, writer).add_definition(scope, part, found).from_environment()
    except NotPlain as error:
        raise Unportable(f"has a {label} in which {error}") from None
    if text is None or reads_environment:
        raise Unportable(f"has a {label} that was made from an earlier value of `{stale[0]}`", RERUN)
    yield part, text


def _hoist_variables(gathering: Gathering, scope: Scope, found: Located, value: Any) -> None:
    """A definition that was made inside a function moves to the top level, and what it captured moves along."""
    captured = set(value.__code__.co_freevars) if isinstance(value, FunctionType) else set()
    if any(isinstance(node, ast.Nonlocal) and captured & set(node.names) for node in ast.walk(found.node)):
        raise Unportable("assigns a variable of the function that made it", "Keep that state in a global or an object.")
    members = [value] if isinstance(value, FunctionType) else list(vars(value).values())
    functions = [function for member in members for function in inner_functions(member, depth=3)]
    held = {name: item for function in functions for name, item in closure_of(function).items()}
    held = {**_classes_in([*getattr(value, "__mro__", ()), *_annotations(value, *functions)]), **held}
    for member in found.node.body if isinstance(found.node, ast.ClassDef) else ():
        match member:  # what a class's body read is not captured, but the class may still have it
            case ast.Assign([ast.Name(name)], ast.Name(read)) | ast.AnnAssign(ast.Name(name), _, ast.Name(read)):
                held |= {read: vars(value)[name]} if name in vars(value) else {}
    local = {name for outer in found.enclosing if not isinstance(outer, ast.ClassDef) for name in local_names(outer)}
    for use in uses(found.node):
        if use.name in local and use.name in held:
            gathering.capture(scope, use.name, held[use.name], found)
        elif use.name in local and (target := _local_import(found, use.name)) is not MISSING:
            gathering.capture(scope, use.name, target, found)


def add_captured(gathering: Gathering, scope: Scope, name: str, value: Any, found: Located) -> None:
    """A variable of an enclosing function, as a global."""
    written = written_function(gathering, value, name) if callable(value) else None
    if written is not None and written[1].enclosing:
        return add_function(gathering, name, value, name)
    if isinstance(value, type) and "<locals>" in value.__qualname__:
        return add_class(gathering, name, value)
    if isinstance(value, ModuleType):
        return gathering.add_import(name, Import(value.__name__, "", "" if name == value.__name__ else name))
    if home := home_of(value, gathering.root):
        return gathering.add_import(name, Import(*home, "" if name == home[1] else name))
    writer = gathering.writer(scope)
    text = laid_out(writer.write(value), len(name) + 3)
    provenance = gathering.provenance(value, writer).add_definition(scope, ast.Name(name, ast.Load()), found)
    if not gathering.host.is_tool(value) and provenance.from_environment():
        raise Unportable("was read from the environment by the function that made the tool")
    gathering.add(name, Piece(f"{name} = {text}"), scope, "constant", "captured, with its current value")


def _has_postponed(node: ast.ClassDef, kind: type) -> bool:
    """Whether a class keeps as text an annotation that was not written as text."""
    live = vars(kind).get("__annotations__", {})
    fields = [n for n in node.body if isinstance(n, ast.AnnAssign) and not isinstance(n.annotation, ast.Constant)]
    return any(isinstance(live.get(getattr(field.target, "id", "")), str | ForwardRef) for field in fields)


def _local_import(found: Located, name: str) -> Any:
    steps = [step for outer in found.enclosing if isinstance(outer, Function) for step in body_of(outer).writing(name)]
    target = next(filter(None, (import_target(step.node, name) for step in steps)), None)
    return resolve(target) if target else MISSING


def _annotations(*values: Any) -> list[Any]:
    return [annotation for value in values for annotation in inspect.get_annotations(value).values()]


def _classes_in(annotations: list[Any]) -> dict[str, type]:
    for annotation in annotations:  # grows
        annotations += getattr(annotation, "__args__", ()) if not isinstance(annotation, type) else ()
    return {kind.__name__: kind for kind in annotations if isinstance(kind, type)}


def closure(writer: Objects, function: FunctionType) -> Text:
    """A lambda or an inner function, made again around the values that it captured."""
    gathering = writer.gathering
    scope = gathering.scope(function.__globals__)
    found, captured = locate_function(scope, function), closure_of(function)
    node = found.node
    assert not isinstance(node, ast.ClassDef)
    if any(isinstance(part, ast.Nonlocal) for part in ast.walk(node)):
        raise NotPlain("a function with variables of its own that it assigns cannot be written as source")
    edits = list(_default_edits(gathering, scope, found, function))
    gathering.state.note_code(node, function)
    writer.nodes.add(node)
    if isinstance(node, ast.Lambda):
        text = found.listing.text_of(node, edits)
        text = f"({text})" if "\n" in text else text
        if scope is not writer.scope and {use.name for use in uses(node)} & scope.namespace.keys():
            raise NotPlain("a lambda that uses the globals of another module cannot be written as source")
        return writer.applied(f"(lambda {', '.join(captured)}: {text})", captured.values(), {}) if captured else text
    if captured.get(node.name) is function:
        del captured[node.name]
    outer = {name for part in found.enclosing if not isinstance(part, ast.ClassDef) for name in local_names(part)}
    inner = found.listing.text_of(node, edits)
    if any(use.name in outer - {*captured, node.name} for use in listing(inner).statements[0].uses):
        raise NotPlain("an inner function whose signature uses the variables around it cannot be written as source")

    def job(name: str) -> None:
        text = f"def {name}({', '.join(captured)}):\n{listing(inner).indented()}\n\n    return {node.name}"
        gathering.add(name, Piece(text), scope, "function", f"copied from {found.event.cell.label}")

    key = gathering.makers.setdefault(inner, object())
    return writer.applied(gathering.names.reserve(scope, f"_make_{node.name}", key, job), (), captured)


def is_earlier_run(gathering: Gathering, kind: type) -> bool:
    """Whether the class of that name is now another object, but made by the same code."""
    scope = gathering.scope_of(kind)
    current = scope.namespace.get(kind.__name__)
    if not isinstance(current, type) or current.__qualname__ != kind.__qualname__ or current is kind:
        return False
    return ast.dump(locate_class(scope, kind).node) == ast.dump(locate_class(scope, current).node)


def add_class(gathering: Gathering, name: str, kind: type) -> None:
    scope = gathering.scope_of(kind)
    found = locate_class(scope, kind)
    node = found.node
    assert isinstance(node, ast.ClassDef)
    for part in [*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)]:
        _require_fresh(gathering, scope, found, part)
    edits: list[Edit] = []
    for member in node.body:
        edits += _member_edits(gathering, scope, found, kind, member)
    if found.enclosing:
        _hoist_variables(gathering, scope, found, kind)
    gathering.state.note_code(
        node,
        next((m for m in vars(kind).values() if isinstance(m, FunctionType) and m.__module__ == kind.__module__), None),
    )
    gathering.state.postpones_annotations |= _has_postponed(node, kind)
    text = _renamed(found.listing.text_of(node, edits), node.name, name)
    gathering.add(name, Piece(text, found.event), scope, "class", f"copied from {found.event.cell.label}")
    if changed := [
        e for e in gathering.state.settled(scope, node.name) if e.at > found.event.at and not found.enclosing
    ]:
        _add_attributes(gathering, scope, name, _changed_members(kind, node, changed), changed)


def _member_edits(gathering: Gathering, scope: Scope, found: Located, kind: type, member: ast.stmt) -> Iterator[Edit]:
    if found.enclosing:
        return
    match member:
        case ast.Assign([ast.Name(name)], part) | ast.AnnAssign(ast.Name(name), _, ast.expr() as part):
            live = vars(kind).get(name, MISSING)
            is_field = hasattr(kind, "model_fields") or hasattr(kind, "_fields") or isinstance(part, ast.Call)
            live = MISSING if is_field else live.value if isinstance(live, Enum) and isinstance(live, kind) else live
            yield from _value_edit(gathering, scope, found, part, live, f"member {name}")
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            for part in member.decorator_list:
                _require_fresh(gathering, scope, found, part)
            for function in inner_functions(vars(kind).get(member.name)):
                if function.__code__.co_name == member.name:
                    yield from _default_edits(gathering, scope, Located(member, found.event, ()), function)
                    break
    if isinstance(member, ast.AnnAssign):
        require_same_types(scope, found.event, member.annotation)


def require_same_types(scope: Scope, event: Event, node: ast.AST, but: Container[str] = ()) -> None:
    """Annotations that are put to work, as a tool's and a model's are, hold the classes of their time."""
    for use in uses(node):
        is_checked = use.eager and use.optional and use.name not in but and scope.binding(use.name, event.at)
        if is_checked and not scope.unchanged(use.name, event.at):
            raise Unportable(f"was defined with an earlier value of `{use.name}`", RERUN)


def _changed_members(kind: type, node: ast.ClassDef, events: list[Event]) -> dict[str, Any]:
    """The attributes that later steps, or methods that they called, may have set."""
    paths = [path for event in events for path in mutated_paths(event.step)]
    if len(paths) < len(events):
        methods = (body_of(member) for member in node.body if isinstance(member, Function))
        paths += [path for body in methods for path, _ in body.mutations]
    return {path[1]: vars(kind)[path[1]] for path in paths if len(path) > 1 and path[1] in vars(kind)}


def _add_attributes(gathering: Gathering, scope: Scope, name: str, values: dict[str, Any], events: list[Event]) -> None:
    for attribute, value in values.items():
        writer = gathering.writer(scope)
        try:
            text = laid_out(writer.write(value), len(name + attribute) + 4)
        except NotPlain as error:
            raise Unportable(f"has an attribute {attribute} in which {error}") from None
        if gathering.provenance(value, writer).add_events(scope, events).from_environment():
            if not all(event.ran and not scope.stale_reads(event, {name}) for event in events):
                raise Unportable(f"has an attribute {attribute} from the environment that cannot be made again")
            return gathering.replay(scope, name, events)
        gathering.add(name, Piece(f"{name}.{attribute} = {text}"), scope)
