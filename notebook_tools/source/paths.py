"""File names written as text. They meant a file beside the notebook, and the tool will run somewhere else."""

from __future__ import annotations

import ast
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_tools.source.bodies import called_name
from notebook_tools.source.cells import listing
from notebook_tools.source.errors import Unportable
from notebook_tools.source.literals import inside, one_line
from notebook_tools.source.pieces import Piece
from notebook_tools.source.syntax import (
    Function,
    access_path,
    children,
    declared_global,
    defaults,
    dotted,
    parameters,
    walk,
    words,
)

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering

_OPENERS = words("open connect load loadtxt genfromtxt imread exists isfile isdir getsize listdir ExcelFile")
_PATH_READERS = words("read_text read_bytes open exists is_file is_dir iterdir glob rglob stat")
_SEARCHES = (["glob", "glob"], ["glob", "iglob"], ["glob"], ["iglob"], ["os", "walk"])
_WRITERS = words("""
    dump makedirs mkdir save savefig savetxt to_csv to_excel to_parquet to_pickle touch unlink write write_bytes
    write_text writelines writer chdir
""")
_MOVERS = words("os.remove os.rename os.replace shutil.copy shutil.copyfile shutil.move")
_DATABASES = (".db", ".duckdb", ".sqlite", ".sqlite3")  # what else the code writes is not one of these


def anchor_paths(gathering: Gathering, pieces: Mapping[Piece, str]) -> None:
    """Turn `open("rates.json")` into `open(project_path("notebooks/rates.json"))`, where that changes nothing else.

    That is when the file exists, the code only ever opens that name, and it writes no file. Others are reported.
    """
    nodes = {piece: walk(listing(piece.text).tree) for piece in pieces}
    calls = [node for found in nodes.values() for node in found if isinstance(node, ast.Call)]
    flow = _Flow([found[0] for found in nodes.values()], {*gathering.roots[:1]})  # the tool's defaults are its schema
    anchored = {call.args[0] for call in calls if called_name(call) == "project_path" and call.args}
    writes = any(called_name(call) in _WRITERS or ".".join(dotted(call.func)) in _MOVERS for call in calls)
    may_edit = not gathering.request.whole and not writes
    places: dict[str, list[tuple[Piece, ast.Constant]]] = {}
    for piece, found in nodes.items():
        for node in (node for node in found if isinstance(node, ast.Constant) and node not in anchored):
            if isinstance(node.value, str) and (node in flow.opened or "." in node.value[-8:]):
                places.setdefault(node.value, []).append((piece, node))
    edits: dict[Piece, list[tuple[tuple[int, int], str]]] = {}
    for name, uses in places.items():
        if not is_project_file(name, gathering.root):
            continue
        writer = gathering.writer(gathering.home)
        text = one_line(writer.write(Path(name).absolute()))
        is_safe = may_edit or (name.endswith(_DATABASES) and not gathering.request.whole)
        if is_safe and all(flow.is_only_opened(node) for _, node in uses):
            gathering.import_early(text.partition("(")[0])
            gathering.report(name, "file", f"now {text}, to be found from any folder")
            for piece, node in uses:
                edits.setdefault(piece, []).append((listing(piece.text).span(node), text))
        else:
            gathering.report(name, "file", f"is looked for in the working directory; {text} is found from any")
    for piece, changes in edits.items():
        _edit(piece, changes)
    constants = _constants([node for piece in pieces for node in walk(listing(piece.text).tree)])
    for piece, name in pieces.items():
        with gathering.working_on(name):
            _anchor_folders(gathering, piece, constants, may_edit)


def _edit(piece: Piece, changes: list[tuple[tuple[int, int], str]]) -> None:
    for (start, end), text in sorted(changes, reverse=True):
        piece.text = piece.text[:start] + text + piece.text[end:]


def _anchor_folders(
    gathering: Gathering, piece: Piece, constants: Mapping[str, ast.expr | None], may_edit: bool
) -> None:
    """The same for a name that is put together, as in `open(f"data/{name}.csv")`, in a folder of the project."""
    source, changes = listing(piece.text), []
    for call in (node for node in walk(source.tree) if isinstance(node, ast.Call)):
        if constants.keys() & access_path(call.func)[:1]:  # the author's own `open`
            continue
        searched = _searched_by(call)
        if (path := searched or _opened_by(call)) is None or any(k.arg == "root_dir" for k in call.keywords):
            continue
        start = _start_of(path, constants)
        folder = re.split(r"[*?[{]", start)[0]
        folder = folder if os.path.isdir(folder) else os.path.dirname(folder)
        is_here = is_project_file(folder, gathering.root) or (searched and folder in ("", "."))
        if not start or os.path.isabs(start) or not is_here:
            continue
        writer = gathering.writer(gathering.home)
        here, there = (one_line(writer.write(Path(name).absolute())) for name in (".", folder))
        if searched:  # the names that it finds would change, and without that it would find nothing and not say so
            raise Unportable(
                f"searches the working directory for {start!r}, and would not find the same from another folder",
                f"Search {there} instead, with `project_path` from notebook_tools.",
            )
        if may_edit and not isinstance(path, ast.Constant):
            gathering.import_early(here.partition("(")[0])
            gathering.report(folder, "file", f"now under {here}, to be found from any folder")
            text = source.text_of(path)
            changes.append((source.span(path), f"{here} / " + (f"({text})" if isinstance(path, ast.BinOp) else text)))
        else:
            gathering.report(folder, "file", f"is looked for in the working directory; {there} is found from any")
    _edit(piece, changes)


def _constants(nodes: list[ast.AST]) -> dict[str, ast.expr | None]:
    """The code's own names. One that is assigned once in all of it has its expression."""
    bound = Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    bound.update(node.arg for node in nodes if isinstance(node, ast.arg))
    bound.update(node.name for node in nodes if isinstance(node, Function))
    assigned = ((node.targets[0], node.value) for node in nodes if isinstance(node, ast.Assign))
    once = {name.id: value for name, value in assigned if isinstance(name, ast.Name) and bound[name.id] == 1}
    return {name: once.get(name) for name in bound}


def _start_of(node: ast.expr | None, constants: Mapping[str, ast.expr | None]) -> str:
    """The text with which a path begins, or empty if that is not known."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name) if name in constants:
            return _start_of(constants[name], {key: value for key, value in constants.items() if key != name})
        case ast.JoinedStr([first, *_]) | ast.FormattedValue(first) | ast.BinOp(first):
            return _start_of(first, constants)
        case ast.Call(function, [first, *_]) if dotted(function)[-2:] in (["path", "join"], ["Path"]):
            return _start_of(first, constants)
    return ""


def _searched_by(call: ast.Call) -> ast.expr | None:
    """The pattern or folder of a search that finds nothing, or other files, where the folder is another."""
    first = call.args[0] if call.args else ast.Constant(".")
    lists_here = dotted(call.func) == ["os", "listdir"] and getattr(first, "value", None) == "."
    return first if dotted(call.func) in _SEARCHES or lists_here else None


def _opened_by(call: ast.Call) -> ast.expr | None:
    """The expression that names the file which a call opens, or the folder that the file's path starts from."""
    name, receiver = called_name(call), getattr(call.func, "value", None)
    while isinstance(receiver, ast.BinOp):
        receiver = receiver.left
    if isinstance(receiver, ast.Call) and called_name(receiver) == "Path" and receiver.args:
        return receiver.args[0] if name in _PATH_READERS else None
    is_reader = name in _OPENERS or (name.startswith("read_") and name not in ("read_text", "read_sql"))
    return call.args[0] if is_reader and call.args else None


class _Flow:
    """Where a value goes in the gathered code: into variables, and into the parameters of its helpers."""

    def __init__(self, trees: list[ast.AST], tools: set[str]) -> None:
        self.nodes = [node for tree in trees for node in walk(tree)]
        self.opened = {path for node in self.nodes if isinstance(node, ast.Call) and (path := _opened_by(node))}
        self._parents = {part: node for node in self.nodes for part in children(node)}
        functions = (node for tree in trees for node in children(tree) if isinstance(node, Function))
        self._helpers = {node.name: node for node in functions if node.name not in tools}

    def is_only_opened(self, node: ast.AST, seen: frozenset[ast.AST] = frozenset()) -> bool:
        """Whether the value of an expression is used for nothing but to open a file."""
        if node in self.opened or node in seen:
            return True
        name, code = self._receiver(node)
        uses = [use for use in code if isinstance(use, ast.Name) and use.id == name and isinstance(use.ctx, ast.Load)]
        return bool(uses) and all(self.is_only_opened(use, seen | {node}) for use in uses)

    def _receiver(self, node: ast.AST) -> tuple[str, list[ast.AST]]:
        """The variable or parameter that is given the value, and the code that may use that."""
        parent = self._parents[node]
        match parent, self._parents.get(parent):
            case ast.Assign([ast.Name(name)]), ast.Module():
                return name, self.nodes
            case ast.Assign([ast.Name(name)]), ast.FunctionDef() as function if not declared_global(function.body):
                return name, walk(function)
            case ast.arguments() as given, ast.FunctionDef() as function if function in self._helpers.values():
                return next(name for name, value in defaults(given).items() if value is node), walk(function)
            case ast.keyword(str(name)), ast.Call(ast.Name(callee)) if callee in self._helpers:
                return name, walk(self._helpers[callee])
            case ast.Call(ast.Name(callee), args), _ if callee in self._helpers:
                pairs = zip(parameters(self._helpers[callee].args), args, strict=False)
                return next((arg.arg for arg, value in pairs if value is node), ""), walk(self._helpers[callee])
        return "", []


def is_project_file(name: str, root: Path) -> bool:
    """Whether the text names a file or folder that exists inside the project."""
    is_named = 0 < len(name) < 256 and name.strip("./") != "" and name.isprintable()
    return is_named and os.path.exists(name) and inside(Path(name), root) is not None
