"""A chat behind a widget. It runs as a task of the kernel's loop, so buttons and cells work while the model thinks."""

import asyncio
import json
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import Any

from notebook_tools.agents.chat import Chat
from notebook_tools.core.approval import ask_with_buttons
from notebook_tools.core.errors import ToolError
from notebook_tools.core.loops import running_loop
from notebook_tools.jupyter.timeline import timeline_html
from notebook_tools.jupyter.view.trying import caught_output
from notebook_tools.store.traces import Event

Data = dict[str, Any]

_REDRAW = 0.05  # seconds between redraws of streamed text


class ChatView:
    """Runs one chat, and sends its state to the widget.

    Args:
        send: Called with each new state of the answer that is under way.
    """

    def __init__(self, chat: Chat, send: Callable[[Data], object]) -> None:
        self.chat, self._send = chat, send
        self._under_way: Data | None = None
        self._decision: Future[str | None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def state(self) -> Data:
        """The whole conversation. Of each question, the last two answers are shown."""
        questions = [
            {
                "prompt": question.answers[0].trace[0]["prompt"],
                "answers": [timeline_html(run.trace, with_prompt=False) for run in question.answers[-2:]],
                "answered": question.answers[-1].outcome == "done",
            }
            for question in self.chat.questions
        ]
        model = self.chat.model or self.chat.agent.model_name
        return {"questions": questions, "underWay": self._under_way, "model": model}

    async def ask(self, model: str, prompt: str, again: int | None, *, hears_beside_cells: bool) -> None:
        """Ask a new question, or the one at the index `again`.

        Args:
            hears_beside_cells: Whether clicks arrive while the kernel's own thread is busy.
        """
        chat = self.chat
        if self._under_way is not None:
            raise ToolError("The model is still answering. Wait for it, or stop it.")
        question = chat.new_question(prompt) if again is None else chat.questions[again]
        chat.model = None if model == chat.agent.model_name else model
        self._loop, self._hears_beside_cells = asyncio.get_running_loop(), hears_beside_cells
        self._under_way = {"again": again, "prompt": "", "html": "", "approval": None}
        ask_with_buttons.set(self._ask_person)
        try:
            await chat.answer(question, self._watch, blocking=False, around_sync_calls=self._sync_call)
        finally:
            self._under_way = self._decision = None
            self._send(self.state())

    def _watch(self, get_events: Callable[[], list[Event]]) -> None:
        def draw() -> None:
            self._timer, events = None, get_events()
            self._update(prompt=events[0]["prompt"], html=timeline_html(events, with_prompt=False))

        if get_events()[-1]["event"] != "writing":
            draw()
        elif self._timer is None:
            self._timer = self._loop.call_later(_REDRAW, draw)

    def _update(self, **changes: Any) -> None:
        if self._under_way is not None:
            self._under_way |= changes
            self._send({"underWay": self._under_way})

    def _ask_person(self, question: str, may_last: bool) -> Future[str | None]:
        self._decision = decision = Future[str | None]()
        holds_up_kernel = threading.current_thread() is threading.main_thread() and running_loop() is not self._loop
        if holds_up_kernel and not self._hears_beside_cells:
            decision.set_result(None)
        else:
            self._update(approval={"question": question, "mayLast": may_last})
            decision.add_done_callback(lambda _: self._update(approval=None))
        return decision

    def decide(self, answer: str) -> None:
        """Answer the pending request for approval. It may be called from any thread."""
        with suppress(InvalidStateError):  # a second click
            if self._decision is not None:
                self._decision.set_result(answer)

    def stop(self) -> bool:
        """Stop the run, from any thread. Like an interrupt, the first request lets a declared write finish.

        Returns:
            Whether the run is to stop now.
        """
        stops_now = False
        if (interrupts := self.chat.interrupts) is not None:
            interrupts.tell = lambda text: self._update(notice=text.replace("Interrupt", "Stop"))
            stops_now = interrupts.interrupt()
        self.decide("refuse")
        return stops_now

    @contextmanager
    def _sync_call(self) -> Iterator[None]:
        """Wrap a tool call that blocks the kernel's thread.

        Clicks may not arrive meanwhile, so Stop sends an interrupt. A kernel ignores those between cells, so this
        installs a handler of its own.
        """

        def interrupt(*_: object) -> None:
            if self.stop():
                raise KeyboardInterrupt

        before = signal.signal(signal.SIGINT, interrupt)
        self._update(holdsKernel=True)
        try:
            with caught_output():  # or the output would land under some other cell
                yield
        finally:
            self._update(holdsKernel=False)
            signal.signal(signal.SIGINT, before)


class Chats:
    """The chats of one widget, keyed by their subject: `{"tools": [keys]}` or `{"agent": key}`.

    Args:
        send: Passes a message on to the widget's views.
    """

    def __init__(self, send: Callable[[Data], object]) -> None:
        self._send = send
        self._views: dict[str, ChatView] = {}

    def find(self, subject: Data) -> ChatView | None:
        return self._views.get(json.dumps(subject))

    def add(self, subject: Data, chat: Chat) -> ChatView:
        view = ChatView(chat, lambda state: self._send({"subject": subject, "chat": state}))
        return self._views.setdefault(json.dumps(subject), view)
