"""A tool's card: a live widget, with static forms for the places that cannot show one."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from notebook_tools.core.extras import MissingExtraError, require
from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.jupyter import session
from notebook_tools.jupyter.gallery_index import stock
from notebook_tools.jupyter.view import forms
from notebook_tools.jupyter.view.live import CardRequests
from notebook_tools.safety import review
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool

if TYPE_CHECKING:
    from notebook_tools.jupyter.view.widget import View

# A name has one widget for its draft and one for any other tool, however often a cell makes the tool anew.
_cards: "dict[tuple[str, bool], tuple[View, CardRequests]]" = {}


def prepare() -> None:
    """Start the session and preload what the widgets need, so that the first card is as quick as later ones."""
    session.start()
    if session.kernel_shell():
        _view_class()
        stock()
        import_module("filelock")
        review(mask_source("print('This compiles the patterns of both.')"))


def mimebundle(tool: Tool) -> dict[str, Any]:
    """The card's MIME bundle: plain text and, in a kernel, also HTML and the widget."""
    slot = (tool.name, tool is catalogue.find(tool.name))
    view, requests = _cards.get(slot, (None, None))
    if view is None or requests is None or view.closed:
        view, requests = None, CardRequests(tool)
    requests.subject = tool
    requests.refresh()
    card = requests.card(tool.name)
    text = {"text/plain": forms.card_text(card)}
    if not session.kernel_shell():
        return text
    if view is not None:
        view.data = card
    elif view_class := _view_class():
        _cards[slot] = (view := view_class(requests, card)), requests
    return {**(view.forms() if view else {}), **text, "text/html": forms.card_html(card)}


@cache
def _view_class() -> "type[View] | None":
    """The widget class; None without the `notebook` extra, in which case a card has only its static forms."""
    with suppress(MissingExtraError):
        require("anywidget", "notebook")
        from notebook_tools.jupyter.view.widget import View

        session.start().watchers.append(_update_cards)
        return View
    return None


def _update_cards(names: Collection[str]) -> None:
    for (name, is_draft), (view, requests) in _cards.items():
        if name in names:
            if is_draft and (draft := catalogue.find(name)):
                requests.subject = draft
            view.data = requests.card(name)
