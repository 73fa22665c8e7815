"""The one widget class, behind a card, a gallery and a chat."""

import inspect
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from notebook_tools.core.context import progress_listener
from notebook_tools.jupyter.session import schedule
from notebook_tools.jupyter.view.chat_requests import ChatRequests
from notebook_tools.jupyter.view.requests import reply_for

_STATIC = Path(__file__).parent.parent / "static"
_LAB_RENDERER = "application/vnd.notebook-tools.view+json"


class View(anywidget.AnyWidget):
    """The widget. Its only state is `data`, which holds no secret; all else goes in messages, which are not saved."""

    _esm = (_STATIC / "widget.js").read_text(encoding="utf-8")
    _css = (_STATIC / "style.css").read_text(encoding="utf-8")

    data = traitlets.Dict().tag(sync=True)

    def __init__(self, requests: ChatRequests, data: dict[str, Any]) -> None:
        super().__init__(data=data)
        self._requests, requests.send_to_views = requests, self.send
        self.on_msg(self._receive)

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        """Handle a request from the front end, normally by scheduling it on the thread that runs cells.

        JupyterLab delivers messages on another thread, where an injected sqlite3 connection would not work.
        """
        self._requests.hears_beside_cells = threading.current_thread() is not threading.main_thread()
        if message["op"] in self._requests.AT_ONCE:
            self.send({"id": message["id"], **self._requests.answer(message["op"], message["args"])})
        else:
            schedule(self._answer, message)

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
        if inspect.iscoroutine(work := reply.get("result")):
            schedule(self._answer_later, message["id"], work)
        else:
            self.send({"id": message["id"], **reply})

    async def _answer_later(self, number: str, work: Coroutine[Any, Any, Any]) -> None:
        try:
            reply = {"result": await work}
        except Exception as error:
            reply = reply_for(error)
        self.send({"id": number, **reply})


@contextmanager
def _interruptible() -> Iterator[None]:
    """Let an interrupt stop the block. Between cells a kernel ignores them, so "Try it" could otherwise hang."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
