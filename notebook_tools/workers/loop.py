"""The event loop that runs this process's pools and workers, and how other threads submit work to it."""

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

_POLL_INTERVAL = 0.1  # seconds; on Windows, a longer wait would not notice Ctrl-C
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""The loop of each process id, since a forked child must neither use nor close its parent's."""
_tasks: set[asyncio.Task[Any]] = set()
_starting = threading.Lock()


def use_running_loop() -> None:
    """Make the running loop the workers' loop, so that a server's calls need no thread switch.

    Call this before any worker starts.
    """
    _loops[os.getpid()] = asyncio.get_running_loop()


def soon(function: Callable[[], object]) -> None:
    """Schedule a function on the workers' loop, from any thread.

    Does nothing if the loop, and so every worker, is gone.
    """
    if (loop := _loops.get(os.getpid())) is not None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(function)


def in_background(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task on the running loop, and keep a reference to it until it ends."""
    _tasks.add(task := asyncio.create_task(coroutine))
    task.add_done_callback(_tasks.discard)
    return task


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="notebook-tools-workers", daemon=True).start()
    return _loops[os.getpid()]


class LoopTask(Generic[T]):
    """A coroutine submitted to the workers' loop from another thread.

    It starts at once, in order of submission, with its caller's context variables.
    """

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()
        (_loops.get(os.getpid()) or _loop()).call_soon_threadsafe(self._start, coroutine)

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task = in_background(coroutine)
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[T]) -> None:
        error = InterruptedError() if task.cancelled() else task.exception()
        if error is None:
            self.future.set_result(task.result())
        else:
            self.future.set_exception(error)

    def cancel(self) -> None:
        """Cancel the coroutine. `future` completes once it has stopped."""
        soon(lambda: self._task.cancel())

    async def result(self) -> T:
        """Await the result from another event loop."""
        try:
            return await asyncio.wrap_future(self.future)
        except asyncio.CancelledError:
            self.cancel()
            raise


class Listener:
    """Delivers a worker's output and questions to a caller: on the caller's own thread, if it is in `wait_for`.

    Args:
        secrets: Returns the secrets to mask in the output.
        answer: Answers a question that the worker asks during a call, such as a request for approval.
    """

    def __init__(self, secrets: Callable[[], Collection[str]], answer: Callable[[Any], Any] | None = None) -> None:
        self.secrets, self.answer = secrets, answer
        self._context = contextvars.copy_context()
        self._inbox: SimpleQueue[Callable[[], object]] | None = None

    def post(self, function: Callable[[], object]) -> None:
        """Run something quick for the caller, such as a `print` that belongs under its cell."""
        if self._inbox is None:
            self._context.copy().run(function)
        else:
            self._inbox.put(function)

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Run something slow for the caller, such as a question to a person."""
        if (inbox := self._inbox) is None:
            return await in_thread(self._context.copy().run, function, *args)
        future: Future[T] = Future()
        inbox.put(partial(_settle, future, partial(function, *args)))
        return await asyncio.wrap_future(future)

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the workers' loop, and block until it ends.

        An interrupt cancels it, and a second interrupt stops it by force.
        """
        __tracebackhide__ = True
        self._inbox = inbox = SimpleQueue[Callable[[], object]]()
        visit = LoopTask(coroutine)
        visit.future.add_done_callback(lambda _: inbox.put(lambda: None))  # wakes `_work_until`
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
            work = inbox.get(timeout=_POLL_INTERVAL)
        except Empty:
            continue
        work()


def _settle(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
