"""The event loop that this process's pools and workers belong to, and the ways onto it from other threads."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from notebook_tools.core.threads import in_thread

T = TypeVar("T")

_LOOK_UP = 0.1  # seconds; on Windows, a longer wait would not notice Ctrl-C
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process, since a forked copy must neither use nor close its parent's."""
_tasks: set[asyncio.Task[Any]] = set()
_starting = threading.Lock()


def use_running_loop() -> None:
    """Have a server's own loop be the one, before any worker starts, so that its calls change no thread."""
    _loops[os.getpid()] = asyncio.get_running_loop()


def soon(function: Callable[[], object]) -> None:
    """From any thread, have the loop call a function. If there is no loop any more, there are no workers either."""
    if (loop := _loops.get(os.getpid())) is not None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(function)


def in_background(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """On the loop, start a task that nobody need hold."""
    _tasks.add(task := asyncio.create_task(coroutine))
    task.add_done_callback(_tasks.discard)
    return task


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="notebook-tools-workers", daemon=True).start()
    return _loops[os.getpid()]


class Visit(Generic[T]):
    """A coroutine that starts at once on the loop, with its caller's context variables. Visits start in order."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()
        (_loops.get(os.getpid()) or _loop()).call_soon_threadsafe(self._start, coroutine)

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task = in_background(coroutine)
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[T]) -> None:
        error = InterruptedError() if task.cancelled() else task.exception()
        self.future.set_result(task.result()) if error is None else self.future.set_exception(error)

    def cancel(self) -> None:
        """Its future is done once it has stopped."""
        soon(lambda: self._task.cancel())

    async def result(self) -> T:
        """For a caller on another loop."""
        try:
            return await asyncio.wrap_future(self.future)
        except asyncio.CancelledError:
            self.cancel()
            raise


class Listener:
    """Who a worker's output and questions are for. A caller that waits in `wait_for` gets them on its own thread.

    Args:
        secrets: Gives what to mask in the output.
        answer: Gives the reply to something that the worker asks along the way.
    """

    def __init__(self, secrets: Callable[[], Collection[str]], answer: Callable[[Any], Any] | None = None) -> None:
        self.secrets, self.answer = secrets, answer
        self._context = contextvars.copy_context()
        self._inbox: SimpleQueue[Callable[[], object]] | None = None

    def post(self, function: Callable[[], object]) -> None:
        """Run something quick for the caller, such as a `print` that belongs under its cell."""
        self._context.copy().run(function) if self._inbox is None else self._inbox.put(function)

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Run something slow for the caller, such as a question to a person."""
        if (inbox := self._inbox) is None:
            return await in_thread(self._context.copy().run, function, *args)
        future: Future[T] = Future()
        inbox.put(partial(_settle, future, partial(function, *args)))
        return await asyncio.wrap_future(future)

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Visit the loop from sync code. An interrupt stops the visit, and a second one stops it by force."""
        __tracebackhide__ = True
        self._inbox = inbox = SimpleQueue[Callable[[], object]]()
        visit = Visit(coroutine)
        visit.future.add_done_callback(lambda _: inbox.put(tuple))
        try:
            _work_until(visit.future, inbox)
        except BaseException:
            visit.cancel()
            try:
                _work_until(visit.future, inbox)
            finally:
                visit.cancel()
            raise
        finally:
            self._inbox = None
        return visit.future.result()


def _work_until(future: Future[Any], inbox: SimpleQueue[Callable[[], object]]) -> None:
    while not (future.done() and inbox.empty()):
        try:
            work = inbox.get(timeout=_LOOK_UP)
        except Empty:
            continue
        work()


def _settle(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
