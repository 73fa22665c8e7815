"""Timeouts and rate limits."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from notebook_tools.core.context import current_caller
from notebook_tools.core.errors import Refusal
from notebook_tools.core.loops import run_sync
from notebook_tools.core.threads import ThreadJob

T = TypeVar("T")

GRACE = 0.1
"""Seconds that a cancelled tool gets to clean up before its caller moves on."""
_RUNS_ON = (
    "The tool is still running: with a timeout it runs on another thread, which Python cannot stop. "
    "Restart the kernel to end it. With the runtime `isolated`, or with no timeout, an interrupt stops it."
)


class RateLimiter:
    """Hands out evenly spaced turns, across threads and tasks."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._next = 0.0
        self._lock = threading.Lock()

    def reserve(self, patience: float | None) -> float:
        """Take the next turn and give the seconds until it, unless they are more than `patience`."""
        with self._lock:
            now = time.monotonic()
            delay = max(self._next - now, 0.0)
            if patience is not None and delay > patience:
                raise Refusal(
                    "RATE_LIMITED",
                    f"This tool takes {self._per_second:g} calls a second. Try again in {delay:.1f} s.",
                )
            self._next = now + delay + 1 / self._per_second
            return delay


class Deadline:
    """The time that a call has left. The count stops while the call is inside `off_the_clock`."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.end, self.is_paused = seconds, time.monotonic() + seconds, False

    def left(self, grace: float = 0) -> float:
        """The seconds left, or 0 once the deadline and `grace` have passed. While paused, the whole timeout."""
        return self.seconds if self.is_paused else max(self.end + grace - time.monotonic(), 0)


_deadline: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


@contextmanager
def off_the_clock() -> Iterator[None]:
    """In an async tool, time that does not count against its timeout, such as a wait for a person."""
    deadline, started = _deadline.get() or Deadline(0), time.monotonic()
    deadline.is_paused = True
    try:
        yield
    finally:
        deadline.end += time.monotonic() - started
        deadline.is_paused = False


def timed_out(seconds: float, *, stopped: bool) -> Refusal:
    """The failure of a call that passed its deadline."""
    outcome = "It was cancelled." if stopped else "It could not be stopped and may still be running."
    return Refusal("TIMEOUT", f"The tool did not finish within {seconds:g} s. {outcome}")


def wait_for_job(job: ThreadJob[T], seconds: float) -> T:
    """The job's value, or a timeout. Python cannot stop a thread, so after that or an interrupt the job runs on."""
    __tracebackhide__ = True
    try:
        return _wait(job, Deadline(seconds), 0.0)
    except KeyboardInterrupt as interrupt:
        if not job.future.done():
            interrupt.add_note(_RUNS_ON)
        raise


def wait_for_coroutine(start: Callable[[], Coroutine[Any, Any, T]], seconds: float) -> T:
    """Run a coroutine under a deadline, from sync code. It gets a thread, since it may block its own loop."""
    __tracebackhide__ = True
    if _is_write():
        return wait_for_job(ThreadJob[T](run_sync, start()), seconds)
    running: list[asyncio.Task[Any]] = []
    deadline = Deadline(seconds)

    async def timed() -> T:
        __tracebackhide__ = True
        running.extend(filter(None, [asyncio.current_task()]))
        return await _cancel_at(start, deadline)

    job: ThreadJob[T] = ThreadJob(run_sync, timed())
    try:
        return _wait(job, deadline, 2 * GRACE)
    except KeyboardInterrupt:
        for task in running:
            task.get_loop().call_soon_threadsafe(task.cancel)
        wait([job.future], GRACE)
        raise


def _wait(job: ThreadJob[T], deadline: Deadline, grace: float) -> T:
    __tracebackhide__ = True
    try:
        while not job.future.done() and (left := deadline.left(grace)):
            wait([job.future], left)
    finally:
        is_done = _is_done(job.future)
    if not is_done:
        raise timed_out(deadline.seconds, stopped=False)
    return job.future.result()


def _is_write() -> bool:
    call = current_caller().timed_call
    return call is not None and call.is_write


def _is_done(work: "Future[Any] | asyncio.Future[Any]") -> bool:
    """Whether the work has ended. If not, it is noted as still running, so that a later call waits for it."""
    if not (is_done := work.done()) and (call := current_caller().timed_call):
        call.leave_running(work)
    return is_done


async def await_job(job: ThreadJob[T], seconds: float) -> T:
    """As `wait_for_job`, leaving the loop free."""
    __tracebackhide__ = True
    future = asyncio.wrap_future(job.future)
    try:
        await asyncio.wait([future], timeout=seconds)
    finally:
        future.cancel()
        is_done = _is_done(job.future)
    if not is_done:
        raise timed_out(seconds, stopped=False)
    return job.future.result()


async def cancel_after(start: Callable[[], Coroutine[Any, Any, T]], seconds: float) -> T:
    """Await a coroutine, and cancel it at the deadline. A write, or one that ignores cancelling, runs on."""
    __tracebackhide__ = True
    return await _cancel_at(start, Deadline(seconds))


async def _cancel_at(start: Callable[[], Coroutine[Any, Any, T]], deadline: Deadline) -> T:
    __tracebackhide__ = True
    seconds = deadline.seconds

    async def contained() -> T | SystemExit | KeyboardInterrupt:
        __tracebackhide__ = True
        _deadline.set(deadline)
        try:
            value = await start()
        except (SystemExit, KeyboardInterrupt) as error:  # out of a task, it would end the whole loop
            return error
        if not deadline.left(GRACE):  # it blocked the loop, so nothing could cancel it
            raise Refusal("TIMEOUT", f"The tool did not finish within {seconds:g} s. It ran to its end, too late.")
        return value

    task = asyncio.create_task(contained())
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be left to ask for it
    try:
        while not task.done() and (left := deadline.left()):
            await asyncio.wait([task], timeout=left)
    finally:
        overdue = not _is_done(task)
        if not _is_write():
            task.cancel()
    if overdue:
        await asyncio.wait([task], timeout=GRACE)
        raise timed_out(seconds, stopped=task.done() and not _is_write())
    value = task.result()
    if isinstance(value, SystemExit | KeyboardInterrupt):
        raise value
    return value
