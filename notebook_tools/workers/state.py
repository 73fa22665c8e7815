"""Whether code may remember anything from one call to the next, as far as its text tells.

Such code must run in one worker. To think so wrongly only makes its calls take turns, while the opposite mistake gives
wrong answers. So this lists what is known to be harmless, and all else counts as state.
"""

import ast
from collections.abc import Collection, Iterator
from datetime import date, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath

from notebook_tools.publishing.syntax import Function, access_path, bound_names, called_name, parse, words

_HARMLESS = words("""
    tool Tool Spec InjectedArg createFromMethodName project_path Path resolve joinpath expanduser getenv
    getLogger basicConfig filterwarnings simplefilter load_dotenv use insert join format strip lower upper
    bool int float str bytes tuple frozenset range len Decimal Fraction date time datetime timedelta timezone ZoneInfo
    staticmethod classmethod property setter abstractmethod overload contextmanager dataclass field auto unique
    Enum namedtuple NamedTuple TypedDict TypeVar NewType Field ConfigDict field_validator model_validator computed_field
    re.compile os.environ.get
""")
"""The calls and decorators that leave nothing to change when they run as a module loads."""
_READERS = words("len sorted sum min max any all list tuple set frozenset dict enumerate zip join str repr choice")
_READING_METHODS = words("get keys values items index count copy")
_CHANGEABLE = ast.List | ast.Set | ast.Dict | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def holds_state(source: str | None, *, keeps_self: bool = False, is_imported: bool = False) -> bool:
    """True also for source that is missing, or that this Python cannot read.

    Args:
        keeps_self: The object that its methods get outlives a call.
        is_imported: Other modules may change its tables, and its variables that are not named as constants.
    """
    tree = None if source is None else parse(source)
    if tree is None:
        return True
    on_load = list(_run_on_load(tree))
    if not all(_is_harmless(node) for node in on_load if isinstance(node, ast.Call)):
        return True
    shared = {"cls", *bound_names(tree.body), *(["self"] if keeps_self else [])}
    functions = (node for node in on_load if isinstance(node, Function | ast.Lambda))
    if any(_writes(node, shared) for function in functions for node in ast.walk(function)):
        return True
    tables = _tables(on_load)
    if is_imported and (tables.keys() - {"__all__"} or any(map(_is_a_variable, on_load))):
        return True
    return any(
        (name := _name_of(child)) in tables and not (tables[name] and _only_reads(parent))
        for parent in ast.walk(tree)
        for child in ast.iter_child_nodes(parent)
    )


def is_constant(value: object) -> bool:
    """Whether no code can change the value in place."""
    if isinstance(value, tuple | frozenset):
        return all(map(is_constant, value))
    return value is None or isinstance(value, str | bytes | Number | PurePath | date | timedelta | Enum)


def _run_on_load(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes outside functions' bodies, with each decorator as the call that it is."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        return
    yield node
    for decorator in getattr(node, "decorator_list", ()):
        yield decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    if not isinstance(node, Function | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _run_on_load(child)


def _is_harmless(call: ast.Call) -> bool:
    return called_name(call) in _HARMLESS or ast.unparse(call.func) in _HARMLESS


def _writes(node: ast.AST, shared: Collection[str]) -> bool:
    match node:
        case ast.Global() | ast.Nonlocal():
            return True
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            path = access_path(node)
            return not path or path[0] in shared or "__class__" in path
    return isinstance(node, ast.Name) and node.id in ("globals", "setattr", "vars")


def _tables(on_load: list[ast.AST]) -> dict[str, bool]:
    """The globals and attributes that hold a list, set or dict, and whether that is flat: it holds no other."""
    tables: dict[str, bool] = {}
    for node in on_load:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if parts := [part for part in ast.walk(node.value) if isinstance(part, _CHANGEABLE)]:
                whole = node.value.args if isinstance(node.value, ast.Call) else [node.value]
                is_flat = parts == whole and not isinstance(node.value, ast.GeneratorExp)
                names = [*bound_names(targets), *(each.attr for each in targets if isinstance(each, ast.Attribute))]
                tables |= dict.fromkeys(names, is_flat)
    return tables


def _is_a_variable(node: ast.AST) -> bool:
    is_plain = isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
    return is_plain and not all(name.isupper() or name.startswith("__") for name in bound_names([node]))


def _name_of(node: ast.AST) -> str:
    """The variable or attribute whose object a node takes, if any."""
    match node:
        case ast.Name(id=name, ctx=ast.Load()) | ast.Attribute(attr=name, ctx=ast.Load()):
            return name
        case ast.AugAssign(target=ast.Attribute(attr=name)):
            return name
    return ""


def _only_reads(user: ast.AST) -> bool:
    """Whether the node around a flat table neither changes it nor hands it on."""
    match user:
        case ast.Subscript(ctx=ast.Load()) | ast.Compare() | ast.FormattedValue() | ast.comprehension():
            return True
        case ast.Attribute(attr=method):
            return method in _READING_METHODS
    return isinstance(user, ast.For) or (isinstance(user, ast.Call) and called_name(user) in _READERS)
