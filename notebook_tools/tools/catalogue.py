"""The drafts of this process: every tool that was made here, by name."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from notebook_tools import delegates

if TYPE_CHECKING:
    from notebook_tools.tools.tool import Tool

Listener = Callable[["Tool"], None]

_drafts: "dict[str, Tool]" = {}
_listeners: list[Listener] = []
_set_aside: "ContextVar[list[Tool] | None]" = ContextVar("set_aside", default=None)


def drafts() -> "dict[str, Tool]":
    """The drafts by name, oldest first."""
    return dict(_drafts)


def find(name: str) -> "Tool | None":
    """The draft of this name. While the catalogue is paused there is none."""
    return _drafts.get(name) if _set_aside.get() is None else None


def is_paused() -> bool:
    """Whether this code is inside `paused`, so that new tools do not become drafts."""
    return _set_aside.get() is not None


def add(tool: "Tool") -> None:
    """Make `tool` the draft of its name."""
    if (made := _set_aside.get()) is not None:
        made.append(tool)
        return
    if not _drafts and "ipykernel" in sys.modules:
        delegates.start_session()  # in a notebook, drafts outlive the kernel
    _drafts[tool.definition.name] = tool
    announce(tool)


def discard(name: str) -> None:
    """Forget a draft. Whoever holds the tool can still use it."""
    if (tool := _drafts.pop(name, None)) is not None:
        announce(tool)


def announce(tool: "Tool") -> None:
    """Tell the listeners that a tool, draft or not, was made, edited, published or discarded."""
    for listener in tuple(_listeners):
        listener(tool)


def subscribe(listener: Listener) -> Callable[[], None]:
    """Have `listener` told of each change, until the function that is returned is called."""
    _listeners.append(listener)
    return lambda: _listeners.remove(listener)


@contextmanager
def paused() -> "Iterator[list[Tool]]":
    """Run code that makes tools, such as a published tool's source. They join the given list, not the drafts."""
    made: list[Tool] = []
    token = _set_aside.set(made)
    try:
        yield made
    finally:
        _set_aside.reset(token)
