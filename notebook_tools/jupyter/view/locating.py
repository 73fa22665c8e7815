"""Finding the cell that defines a tool. It goes by the code, since notebooks are renamed and their names reused."""

import ast
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from notebook_tools.core.errors import ToolError
from notebook_tools.jupyter.gallery_index import Item
from notebook_tools.publishing import syntax

_SAME_CODE, _SAME_NAME, _MADE_BY_NAME = 3, 2, 1


def locate(item: Item, unsaved: Mapping[str, Sequence[str]]) -> tuple[str, int]:
    """The notebook that defines a tool, and the index of the cell. `unsaved` has the cells of the open notebooks."""
    details, recorded = item.details, item.details.notebook or ""
    function, code = _definition(item)
    name = re.escape(details.name)
    defines = re.compile(rf"^[ \t]*(async )?(def|class) {re.escape(function)}\b|\A%%tool +{name}(?![\w-])", re.M).search
    makes = re.compile(rf"""(\btool\(|\bname *= *|createFrom\w+\((?s:.*?))["']{name}["']""").search

    def fit(cell: str) -> int:
        if code and function in cell and code in " ".join(cell.split()):
            return _SAME_CODE
        if defines(cell):
            return _SAME_NAME
        return _MADE_BY_NAME if makes(cell) else 0

    found = []
    for notebook in dict.fromkeys([recorded, *unsaved, *_notebooks(item.root)]):
        cells = unsaved[notebook] if notebook in unsaved else _cells(item.root, notebook)
        found += [(fit(cell), notebook == recorded, index, notebook) for index, cell in enumerate(cells)]
        if max(found, default=(0, False))[:2] == (_SAME_CODE, True):
            break
    best, _, index, notebook = max(found, default=(0, False, 0, ""))
    if not best:
        raise ToolError(f"No notebook of this project defines `{details.name}` any more. It came from {recorded}.")
    return notebook, index


def _definition(item: Item) -> tuple[str, str]:
    """The name of the tool's function or class, and its code with the spacing evened out."""
    details = item.details
    target = (details.recipe or {}).get("target") or (item.published and not item.is_draft and item.published.attribute)
    name, tree = (target or details.name.replace("-", "_")).partition(".")[0], syntax.parse(details.source)
    defined = [node for node in (tree.body if tree else ()) if isinstance(node, syntax.Definition)]
    node = next((each for each in reversed(defined) if each.name == name), defined[-1] if defined else None)
    return (node.name, " ".join((ast.get_source_segment(details.source, node) or "").split())) if node else (name, "")


def _notebooks(root: Path) -> Iterator[str]:
    for folder, inside, files in os.walk(root):
        inside[:] = [name for name in inside if name[0] != "." and name not in ("node_modules", "site-packages")]
        yield from (Path(folder, name).relative_to(root).as_posix() for name in files if name.endswith(".ipynb"))


def _cells(root: Path, notebook: str) -> list[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (root / notebook).resolve().is_relative_to(root):
            cells = json.loads((root / notebook).read_bytes())["cells"]
            return ["".join(cell["source"]) if cell["cell_type"] == "code" else "" for cell in cells]
    return []
