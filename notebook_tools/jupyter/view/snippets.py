"""The cells that the gallery inserts."""

from keyword import iskeyword
from typing import Any

from notebook_tools.core.masking import mask
from notebook_tools.jupyter.display_data import details_of_entry, secrets_of_entry
from notebook_tools.jupyter.gallery_index import Item, stock
from notebook_tools.jupyter.notebook_files import cell_of, overwrite_warning
from notebook_tools.jupyter.view.forms import type_text
from notebook_tools.publishing.literals import quoted
from notebook_tools.store.drafts import ToolDetails
from notebook_tools.store.entry import Entry

BLANK = "FILL_IN"
"""Stands for a value that the person must give. Left as it is, it stops the cell."""


def for_use(item: Item, *, is_own: bool) -> str:
    """A cell that calls the tool. Outside its own notebook, a changed tool is called as it is published."""
    details = item.details
    if item.status == "stock":
        kind = type(stock()[item.key]).__name__
        imported, tool = f"notebook_tools.builtin import {kind}", f"{kind}()"
    elif item.published and item.key == details.name and not (is_own and item.is_draft):
        imported, tool = "notebook_tools import Registry", f"Registry.open()[{quoted(item.key)}]"
        details = details_of_entry(item.published, item.root)
    elif is_own and details.variable:
        return f"{details.variable}.call({_arguments(details)})"
    else:
        imported, tool = "notebook_tools import Gallery", f"Gallery()[{quoted(item.key)}]"
    return f"from {imported}\n\n{tool}.call({_arguments(details)})"


def for_editing(entry: Entry) -> dict[str, str]:
    """The `code` of a cell that makes a tool again, with its options, and a `warning` of what else that changes."""
    return {"code": mask(cell_of(entry), secrets_of_entry(entry)), "warning": overwrite_warning(entry)}


def _arguments(details: ToolDetails) -> str:
    """The arguments of a sample call: the tool's first example, and a blank for each other required argument."""
    members, given = details.schema.get("properties", {}), details.examples[0] if details.examples else {}
    blanks = {name: type_text(members.get(name)) for name in details.schema.get("required", ()) if name not in given}
    blanks |= {each["name"]: "hidden from the model" for each in details.injected if each["kind"] == "caller"}
    known = [_keyword(name, _literal(value)) for name, value in given.items()]
    if not blanks:
        return ", ".join(known)
    lines = [f"{_keyword(name, BLANK)},  # {' '.join(kind.split())}" for name, kind in blanks.items()]
    return "".join(f"\n    {line}" for line in (*(f"{each}," for each in known), *lines)) + "\n"


def _literal(value: Any) -> str:
    return quoted(value) if isinstance(value, str) else repr(value)


def _keyword(name: str, text: str) -> str:
    return f"{name}={text}" if name.isidentifier() and not iskeyword(name) else f"**{{{quoted(name)}: {text}}}"
