"""Names that came by import, and what the notebook has set in those modules since."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from notebook_tools.source.bodies import called_name, mutated_paths
from notebook_tools.source.cells import Step, listing
from notebook_tools.source.errors import Unportable
from notebook_tools.source.history import Event
from notebook_tools.source.modules import is_importable, is_library, resolve
from notebook_tools.source.pieces import Import, Piece
from notebook_tools.source.scope import Scope
from notebook_tools.source.syntax import Definition, Use, access_path, dotted, words

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering

_SETTERS = words("""
    field_size_limit register_dialect set_config set_option set_printoptions seterr setlocale setrecursionlimit
""")
# The process's own business, which whoever runs the tool decides.
_NOT_SETTINGS = ("os.", "sys.", "logging.", "warnings.", "notebook_tools.")


def import_for(gathering: Gathering, scope: Scope, name: str, value: Any) -> Import | None:
    """The import that gives the value under this name, if it came by one and another process can repeat that."""
    target = scope.imported(name)
    event = scope.binding(name)
    if isinstance(value, ModuleType) and (target is None or resolve(target) is not value):
        target, event = value.__name__, None
    if target is None or (resolve(target) is not value and not _is_reloaded(target, value)):
        return None
    module, _, attribute = target.rpartition(".")
    is_from = not isinstance(value, ModuleType) or (event is not None and isinstance(event.step.node, ast.ImportFrom))
    if is_importable(module if is_from else target, gathering.root):
        found = Import(module, attribute) if is_from else Import(target)
        return found if name == found.item else found._replace(alias=name)
    if isinstance(value, ModuleType):
        raise Unportable(
            f"is the module {target}, which is neither in the project nor installed",
            "Move it into the project, install it, or import the names that the tool needs with `from`.",
        )
    return None


def _is_reloaded(target: str, value: Any) -> bool:
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '')}" == target


def submodules(scope: Scope, use: Use) -> Iterator[Import]:
    """`import a.b`, where the code says `a.b.c`: importing `a` alone may not load it."""
    module = scope.namespace.get(use.name)
    if not isinstance(module, ModuleType):
        return
    names = [".".join([module.__name__, *use.attributes[:count]]) for count in range(len(use.attributes), 0, -1)]
    for name in (name for name in names if getattr(sys.modules.get(name), "__name__", "") == name):
        statements = (event.step.node for event in scope.history.mentioning(name.rpartition(".")[2]))
        is_named = any(isinstance(node, ast.Import | ast.ImportFrom) for node in statements)
        if is_named or (use.name == module.__name__ and name.partition(".")[0] in sys.stdlib_module_names):
            yield Import(name)
        return


def add_settings(gathering: Gathering) -> None:
    """Repeat what the notebook set in modules that the tool imports: `config.RATE = 0.19`, `np.seterr(all="raise")`."""
    if gathering.own is not None and not gathering.home.is_live:  # source of its own owes nothing to the notebook
        return
    packages = {module.partition(".")[0] for module in imported_modules(gathering)}
    uses_project = any(not is_library(package) for package in packages)
    for scope in dict.fromkeys([*gathering.notebook(), *([gathering.home] if gathering.home.is_live else [])]):
        lines = {line for cell in scope.history.cells for line in re.findall(r"import\s*(?:\([^)]*|.*)", cell.text)}
        for name in sorted(set(re.findall(r"\w+", " ".join(lines))) & scope.namespace.keys()):
            target = scope.imported(name) or ""
            package = target.partition(".")[0]
            if target and (package in packages or (uses_project and not is_library(package))):
                with gathering.working_on(name):
                    _add_settings_of(gathering, scope, name, target)


def imported_modules(gathering: Gathering) -> list[str]:
    """The modules that the gathered code imports, also inside its functions."""
    own = gathering.own.kept.values() if gathering.own else ()
    pieces = {*own, *(piece for pieces in gathering.pieces.values() for piece in pieces)}
    nodes = [node for piece in pieces if "import" in piece.text for node in ast.walk(listing(piece.text).tree)]
    return [
        *(item.module for item in gathering.imports),
        *(alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names),
        *(node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module),
    ]


def _add_settings_of(gathering: Gathering, scope: Scope, name: str, target: str) -> None:
    if target.partition(".")[0] == "decimal" and name in gathering.values:
        _refuse_decimal_context(gathering)
    changes = [] if f"{target}.".startswith(_NOT_SETTINGS) else settings_of(scope, name)
    latest = {_subject(event): event for event in changes}
    for event in sorted((e for e in latest.values() if not gathering.is_own(e)), key=lambda event: event.at):
        if not event.ran or len(event.statement.steps) > 1 or scope.stale_reads(event, {name}):
            raise Unportable(
                f"was changed in line {event.step.node.lineno} of {event.cell.label}, in a way that cannot be repeated",
                "Make that change in `initFunction`, and run the notebook afresh.",
            )
        gathering.provenance(None, None).add_events(scope, [event]).from_environment()
        gathering.settings.append(piece := Piece(event.statement.text, event))
        gathering.add(f"{name} (setting)", piece, scope, "setting", "made again as in the notebook")


def settings_of(scope: Scope, name: str) -> list[Event]:
    """The steps that changed what was imported under a name."""
    if isinstance(scope.namespace.get(name), ModuleType):
        starts_a_statement = rf"""(?m)(?:^|[;:'"]|\\n)[ \t]*{re.escape(name)}\."""
        steps = (
            event for event in scope.history.matching(starts_a_statement) if not isinstance(event.step.node, Definition)
        )
        return [event for event in steps if _sets(event.step, name)]
    return [event for event in scope.writes(name) if scope.imported(name, event.at) and name not in event.step.binds]


def _sets(step: Step, name: str) -> bool:
    node = step.node
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        path = dotted(node.value.func)
        changes = any(found[0] == name and len(found) > 1 for found in mutated_paths(step))
        return path[:1] == [name] and (called_name(node.value) in _SETTERS or changes)
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", node)]
    return any(access_path(target)[:1] == [name] and not isinstance(target, ast.Name) for target in targets)


def _subject(event: Event) -> object:
    """Equal for steps of which only the last counts."""
    node = event.step.node
    return ast.dump(node.targets[0]) if isinstance(node, ast.Assign) else event


def _refuse_decimal_context(gathering: Gathering) -> None:
    decimal = sys.modules["decimal"]
    settings = [(context.prec, context.rounding) for context in (decimal.getcontext(), decimal.DefaultContext)]
    sets_its_own = gathering.own is not None and any(
        "getcontext" in piece.text for piece in gathering.own.kept.values()
    )
    if settings[0] != settings[1] and not sets_its_own:
        raise Unportable(
            "depends on the precision or rounding that was set with getcontext(), which holds for this thread alone",
            "Set it inside the tool, with `with decimal.localcontext(prec=...)`, and restore the notebook's.",
        )
