"""Timeouts and rate limits."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from typing import Any, TypeVar

from notebook_tools.core.errors import Refusal
from notebook_tools.core.loops import run_sync
from notebook_tools.core.threads import Job

T = TypeVar("T")

GRACE = 0.1
"""Seconds that a cancelled tool gets to clean up before its caller moves on."""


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


def timed_out(seconds: float, *, stopped: bool) -> Refusal:
    """The failure of a call that passed its deadline."""
    outcome = "It was cancelled." if stopped else "It could not be stopped and may still be running."
    return Refusal("TIMEOUT", f"The tool did not finish within {seconds:g} s. {outcome}")


def wait_for_job(job: Job[T], seconds: float) -> T:
    """The job's value, or a timeout. An interrupt is passed on to the job."""
    __tracebackhide__ = True
    return _wait(job, seconds, 0.0, job.interrupt)


def wait_for_coroutine(start: Callable[[], Coroutine[Any, Any, T]], seconds: float) -> T:
    """Run a coroutine under a deadline, from sync code. It gets a thread, since it may block its own loop."""
    __tracebackhide__ = True
    running: list[asyncio.Task[Any]] = []

    async def timed() -> T:
        __tracebackhide__ = True
        running.extend(filter(None, [asyncio.current_task()]))
        return await cancel_after(start, seconds)

    def cancel() -> None:
        for task in running:
            task.get_loop().call_soon_threadsafe(task.cancel)
        if not wait([job.future], GRACE).done:
            job.interrupt()

    job: Job[T] = Job(run_sync, timed())
    return _wait(job, seconds, 2 * GRACE, cancel)


def _wait(job: Job[T], seconds: float, grace: float, interrupt: Callable[[], None]) -> T:
    __tracebackhide__ = True
    try:
        finished = wait([job.future], seconds + grace).done
    except KeyboardInterrupt:
        interrupt()
        raise
    if not finished:
        raise timed_out(seconds, stopped=False)
    return job.future.result()


async def await_job(job: Job[T], seconds: float) -> T:
    """As `wait_for_job`, leaving the loop free."""
    __tracebackhide__ = True
    future = asyncio.wrap_future(job.future)
    try:
        if not (await asyncio.wait([future], timeout=seconds))[0]:
            raise timed_out(seconds, stopped=False)
        return future.result()
    finally:
        future.cancel()


async def cancel_after(start: Callable[[], Coroutine[Any, Any, T]], seconds: float) -> T:
    """Await a coroutine, cancelling it at the deadline. One that ignores that is left behind."""
    __tracebackhide__ = True

    async def contained() -> T | SystemExit:
        __tracebackhide__ = True
        deadline = time.monotonic() + seconds
        try:
            value = await start()
        except SystemExit as error:  # out of a task, it would end the whole loop
            return error
        if time.monotonic() > deadline + GRACE:  # it blocked the loop, so nothing could cancel it
            raise Refusal("TIMEOUT", f"The tool did not finish within {seconds:g} s. It ran to its end, too late.")
        return value

    task = asyncio.create_task(contained())
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be left to ask for it
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        overdue = task.cancel()
    if overdue:
        await asyncio.wait([task], timeout=GRACE)
        raise timed_out(seconds, stopped=task.done())
    value = task.result()
    if isinstance(value, SystemExit):
        raise value
    return value
