"""Threads for calls that their caller must be able to walk away from.

They are daemons, unlike those of `ThreadPoolExecutor`, so a tool that never returns cannot keep the process alive.
"""

import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MAX_IDLE = 32
_idle: "list[SimpleQueue[ThreadJob[Any]]]" = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class ThreadJob(Generic[T]):
    """A function that starts at once on another thread, with the caller's context variables."""

    def __init__(self, function: Callable[..., T], *args: Any) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()
        self._work = (contextvars.copy_context(), function, args)
        try:
            inbox = _idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=_serve, args=(inbox,), name="notebook-tools", daemon=True).start()
        inbox.put(self)

    def _run(self, inbox: "SimpleQueue[ThreadJob[Any]]") -> bool:
        """Do the work, and say whether the thread may take more."""
        context, function, args = self._work
        settle: Callable[[Any], None]
        outcome: Any
        try:
            settle, outcome = self.future.set_result, context.run(function, *args)
        except BaseException as error:
            settle, outcome = self.future.set_exception, error
        reusable = len(_idle) < _MAX_IDLE
        if reusable:
            _idle.append(inbox)  # before the caller wakes, so that its next call finds this thread
        settle(outcome)
        return reusable


def _serve(inbox: "SimpleQueue[ThreadJob[Any]]") -> None:
    while inbox.get()._run(inbox):
        pass


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Await a sync function on another thread. If the wait is cancelled, the function runs on."""
    import asyncio

    return await asyncio.wrap_future(ThreadJob(function, *args).future)
