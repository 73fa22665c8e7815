"""The one widget class, behind both a card and a gallery."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from notebook_tools.core.context import progress_listener
from notebook_tools.jupyter.session import schedule
from notebook_tools.jupyter.view.requests import Requests

_STATIC = Path(__file__).parent.parent / "static"
_LAB_RENDERER = "application/vnd.notebook-tools.view+json"


class View(anywidget.AnyWidget):
    """Its only state is `data`, which holds no secret. All else travels as messages, which notebooks never save."""

    _esm = (_STATIC / "widget.js").read_text(encoding="utf-8")
    _css = (_STATIC / "style.css").read_text(encoding="utf-8")

    data = traitlets.Dict().tag(sync=True)

    def __init__(self, requests: Requests, data: dict[str, Any]) -> None:
        super().__init__(data=data)
        self._requests = requests
        # JupyterLab delivers messages on a thread of their own, where an injected sqlite3 connection would not work.
        self.on_msg(lambda _, message, __: schedule(self._answer, message))

    @property
    def closed(self) -> bool:
        return self.comm is None

    def forms(self) -> dict[str, Any]:
        """The live part of a mime bundle."""
        bundle, _ = self._repr_mimebundle_() or ({}, {})
        return {**bundle, _LAB_RENDERER: {}}

    def _answer(self, message: dict[str, Any]) -> None:
        listening = progress_listener.set(lambda report: self.send({"id": message["id"], "update": report._asdict()}))
        try:
            with _interruptible():
                reply = self._requests.answer(message["op"], message["args"])
        except KeyboardInterrupt:
            reply = {"error": "Interrupted."}
        finally:
            progress_listener.reset(listening)
        self.send({"id": message["id"], **reply})


@contextmanager
def _interruptible() -> Iterator[None]:
    """Between cells a kernel ignores interrupts, so a tool that hangs under "Try it" could not be stopped."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
