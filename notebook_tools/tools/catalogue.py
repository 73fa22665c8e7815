"""The drafts of this process: every tool that was made here, by name."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from notebook_tools.tools.tool import Tool

Listener = Callable[["Tool"], None]

_drafts: "dict[str, Tool]" = {}
_listeners: list[Listener] = []
_paused: ContextVar[bool] = ContextVar("paused", default=False)


def drafts() -> "dict[str, Tool]":
    """The drafts by name, oldest first."""
    return dict(_drafts)


def find(name: str) -> "Tool | None":
    """The draft of this name. While the catalogue is paused there is none."""
    return None if _paused.get() else _drafts.get(name)


def add(tool: "Tool") -> None:
    """Make `tool` the draft of its name."""
    if _paused.get():
        return
    if not _drafts and "ipykernel" in sys.modules:
        from notebook_tools.jupyter.session import start

        start()  # in a notebook, drafts outlive the kernel
    _drafts[tool.name] = tool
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
def paused() -> Iterator[None]:
    """Run code that makes tools, such as a published tool's source, without their becoming drafts."""
    token = _paused.set(True)
    try:
        yield
    finally:
        _paused.reset(token)
