"""A tool's card."""

from typing import Any

from notebook_tools.jupyter import session
from notebook_tools.jupyter.view import forms
from notebook_tools.jupyter.view.sheets import sheet_of
from notebook_tools.store.project import project_root
from notebook_tools.tools.tool import Tool


def prepare() -> None:
    """Start to follow the catalogue."""
    session.start()


def mimebundle(tool: Tool) -> dict[str, Any]:
    """The card in each form that this front end can show."""
    card = {**vars(sheet_of(tool, project_root())), "status": "draft", "warnings": []}
    if not session.kernel_shell():
        return {"text/plain": forms.card_text(card)}
    return {"text/plain": forms.card_text(card), "text/html": forms.card_html(card)}
