"""File names written as text. They meant a file beside the notebook, and the tool will run somewhere else."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_tools.source.bodies import called_name
from notebook_tools.source.cells import listing
from notebook_tools.source.literals import inside, one_line
from notebook_tools.source.pieces import Piece
from notebook_tools.source.syntax import words

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering

_OPENERS = words("open connect load loadtxt genfromtxt imread exists isfile listdir ExcelFile")
_WRITERS = words("""
    copy dump makedirs mkdir move remove rename save savefig savetxt to_csv to_excel to_parquet to_pickle touch unlink
    write write_bytes write_text writelines writer chdir
""")


def anchor_paths(gathering: Gathering, pieces: Iterable[Piece]) -> None:
    """Turn `open("rates.json")` into `open(project_path("notebooks/rates.json"))`, where that changes nothing else.

    That is when the file exists, the code only ever opens that name, and it writes no file. Others are reported.
    """
    nodes = {piece: list(ast.walk(listing(piece.text).tree)) for piece in pieces}
    calls = [node for found in nodes.values() for node in found if isinstance(node, ast.Call)]
    opened = {path for call in calls if (path := _opened_by(call))}
    anchored = {call.args[0] for call in calls if called_name(call) == "project_path" and call.args}
    may_edit = not gathering.request.whole and not any(called_name(call) in _WRITERS for call in calls)
    places: dict[str, list[tuple[Piece, ast.Constant]]] = {}
    for piece, found in nodes.items():
        for node in (node for node in found if isinstance(node, ast.Constant) and node not in anchored):
            if isinstance(node.value, str) and (node in opened or "." in node.value[-8:]):
                places.setdefault(node.value, []).append((piece, node))
    edits: dict[Piece, list[tuple[tuple[int, int], str]]] = {}
    for name, uses in places.items():
        if not _is_project_file(name, gathering.root):
            continue
        writer = gathering.writer(gathering.home)
        text = one_line(writer.write(Path(name).absolute()))
        if may_edit and all(node in opened or _only_opened(piece, node, nodes, opened) for piece, node in uses):
            gathering.import_early(text.partition("(")[0])
            gathering.report(name, "file", f"now {text}, to be found from any folder")
            for piece, node in uses:
                edits.setdefault(piece, []).append((listing(piece.text).span(node), text))
        else:
            gathering.report(name, "file", f"is looked for in the working directory; {text} is found from any")
    for piece, changes in edits.items():
        for (start, end), text in sorted(changes, reverse=True):
            piece.text = piece.text[:start] + text + piece.text[end:]


def _opened_by(call: ast.Call) -> ast.expr | None:
    """The expression that names the file which a call opens."""
    name, receiver = called_name(call), getattr(call.func, "value", None)
    if isinstance(receiver, ast.Call) and called_name(receiver) == "Path" and len(receiver.args) == 1:
        return receiver.args[0] if name in ("read_text", "read_bytes", "open", "exists") else None
    is_reader = name in _OPENERS or (name.startswith("read_") and name not in ("read_text", "read_sql"))
    return call.args[0] if is_reader and call.args else None


def _only_opened(piece: Piece, node: ast.Constant, nodes: dict[Piece, list[ast.AST]], opened: set[ast.expr]) -> bool:
    """Whether the text is the value of a global that is used for nothing but to be opened."""
    match listing(piece.text).tree.body:
        case [ast.Assign([ast.Name(name) as target], value)] if value is node:
            uses = [n for found in nodes.values() for n in found if isinstance(n, ast.Name) and n.id == name]
            return len(uses) > 1 and all(use is target or use in opened for use in uses)
    return False


def _is_project_file(name: str, root: Path) -> bool:
    is_named = 0 < len(name) < 256 and name.strip("./") != "" and name.isprintable()
    return is_named and os.path.exists(name) and inside(Path(name), root) is not None
