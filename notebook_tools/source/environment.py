"""The environment variables that gathered code reads, and where the notebook got them from."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_tools.core.secrets import secrets_in
from notebook_tools.source.bodies import called_name
from notebook_tools.source.cells import listing
from notebook_tools.source.errors import Unportable
from notebook_tools.source.history import file_text
from notebook_tools.source.literals import one_line
from notebook_tools.source.pieces import Piece
from notebook_tools.source.scope import Scope
from notebook_tools.source.syntax import dotted, walk

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering

_SETS = (
    r"""environ(\[["']NAME["']\] *=(?!=)|\.setdefault\(["']NAME["']|\.update\([^)]*\bNAME\b)"""
    r"""|_magic\('(set_)?env', ["']NAME[ =]"""
)


def variables_read(piece: Piece) -> Iterator[tuple[str, ast.expr | None]]:
    """Each variable that a piece reads (empty for a computed name), with the default that it gives, if any."""
    for node in walk(listing(piece.text).tree):
        match node:
            case ast.Subscript(value, key, ast.Load()) if dotted(value)[-1:] == ["environ"]:
                yield _constant(key), None
            case ast.Call(function, [key, *rest], keywords):
                if called_name(node) == "getenv" or dotted(function)[-2:] == ["environ", "get"]:
                    yield _constant(key), [*rest, *(keyword.value for keyword in keywords), ast.Constant(None)][0]


def _constant(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def check_variables(gathering: Gathering, pieces: Sequence[Piece]) -> None:
    """A variable that only the notebook has is unset elsewhere, where a read with a default would not notice."""
    code = "\n".join(piece.text for piece in pieces)
    for variable, default in (read for piece in pieces for read in variables_read(piece)):
        value = os.environ.get(variable)
        if default is None or not value or value == _constant(default) or secrets_in(variable, value):
            continue
        name, fix = re.escape(variable), f'read it with os.environ["{variable}"], which fails where it is unset.'
        sets = re.compile(_SETS.replace("NAME", name)).search
        cells = [cell for scope in gathering.notebook() for cell in scope.history.cells if sets(cell.text)]
        in_file = re.search(rf"(?m)^(export )?{name} *=", file_text(gathering.root / ".env"))
        if (cells and not sets(code)) or (in_file and not re.search(r"load_dotenv|\.env\b", code)):
            place = cells[-1].label if cells else ".env, which the tool does not load"
            gathering.refusals[f"${variable}"] = Unportable(
                f"is set in {place}, so anywhere else the tool would silently use its default",
                f"{'Make that value the default' if cells else 'Call dotenv.load_dotenv() in the notebook'}, or {fix}",
            )


def add_dotenv(gathering: Gathering, scope: Scope) -> Piece | None:
    """If the notebook loaded a `.env` before it read the environment, the tool does too."""
    calls = [call for event in scope.history.mentioning("load_dotenv") for call in event.step.calls]
    calls = [call for call in calls if called_name(call) == "load_dotenv"]
    if not calls and any(scope.history.matching(r"run_line_magic\('dotenv', ''\)")):
        calls = [ast.Call(ast.Name("load_dotenv"), [], [])]
    if not calls or "dotenv" not in sys.modules:
        return None
    given = calls[-1].args[0] if calls[-1].args else None
    named = given.value if isinstance(given, ast.Constant) and isinstance(given.value, str) else None
    file = named or sys.modules["dotenv"].find_dotenv(usecwd=True) or gathering.root / ".env"
    writer = gathering.writer(scope)
    options = {k.arg: k.value.value for k in calls[-1].keywords if k.arg and isinstance(k.value, ast.Constant)}
    path = Path(str(options.pop("dotenv_path", None) or file)).absolute()
    return Piece(one_line(writer.call("dotenv", "load_dotenv", path, **options)))
