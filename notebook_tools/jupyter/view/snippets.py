"""The cells that the gallery inserts."""

import re
from keyword import iskeyword
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import mask
from notebook_tools.jupyter.notebook_files import cell_of
from notebook_tools.jupyter.view.sheets import secrets_of_entry
from notebook_tools.jupyter.view.shelf import Item, stock
from notebook_tools.publishing.literals import quoted
from notebook_tools.store.entry import Entry

_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}


def for_use(item: Item) -> str:
    """A cell that calls the tool, with its first example or with blanks to fill in."""
    if item.status == "stock":
        kind = type(stock()[item.key]).__name__
        imported, tool = f"notebook_tools.builtin import {kind}", f"{kind}()"
    elif item.status == "published":
        imported, tool = "notebook_tools import Registry", f"Registry.open()[{quoted(item.key)}]"
    else:
        imported, tool = "notebook_tools import Gallery", f"Gallery()[{quoted(item.key)}]"
    sheet = item.sheet
    members = sheet.schema.get("properties", {})
    blanks = {name: _blank(members.get(name)) for name in sheet.schema.get("required", ())}
    supplied = {argument["name"]: ... for argument in sheet.injected if argument["kind"] == "caller"}
    arguments = {**(sheet.examples[0] if sheet.examples else blanks), **supplied}
    return f"from {imported}\n\n{tool}.call({', '.join(_keyword(*pair) for pair in arguments.items())})"


def for_editing(item: Item) -> str:
    """A cell that makes the tool again, with its options."""
    if item.status == "published" and item.published:
        return mask(cell_of(item.published), secrets_of_entry(item.published))
    if item.sheet.recipe is None:
        raise ToolError(f"{item.sheet.name!r} is not a plain function. Edit it where it was made.")
    return re.sub(r"(?<= --inject )(\w+)=\1(?=\s)", r"\1", cell_of(Entry.from_table(item.sheet.recipe)))


def _blank(schema: Any) -> Any:
    match schema:
        case {"enum": [first, *_]} | {"const": first} | {"minimum": first}:
            return first
        case {"type": str(kind)}:
            return _BLANKS.get(kind)
    return ...


def _keyword(name: str, value: Any) -> str:
    text = "..." if value is ... else quoted(value) if isinstance(value, str) else repr(value)
    return f"{name}={text}" if name.isidentifier() and not iskeyword(name) else f"**{{{quoted(name)}: {text}}}"
