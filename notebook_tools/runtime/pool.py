"""The warm workers of one tool. Each call has one to itself, so no call can hold up, cross or kill another."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from notebook_tools.runtime.worker import PAUSE, Worker, stop_if_cancelled

MOST_WORKERS = 32
"""The most calls of one tool that run at once. More wait for their turn."""
MOST_STARTING = max(4, os.cpu_count() or 1)
"""While so many start, further calls wait for whichever worker is free first."""
SURPLUS_LIFE = 60.0
"""The seconds that a tool's extra workers are kept unused."""
MOST_IDLE = 32
"""The most idle workers of all tools together. Those that have waited longest go first."""
MOST_UNUSED = 4
"""The most workers that are kept for tools which have not been called yet."""

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_changed = threading.Condition(threading.RLock())


class Pool:
    """Its workers end when it is no longer referred to.

    Attributes:
        used: Whether its workers hold any state that is worth keeping.
    """

    def __init__(self) -> None:
        self.used = self._closed = False
        self._idle: list[tuple[float, Worker]] = []
        self._out = self._starting = 0
        weakref.finalize(self, _retire, self._idle, slice(None)).atexit = False
        with _changed:
            _pools.add(self)

    def take(self, start: Callable[[], Worker]) -> Worker:
        """The worker that was used last, or else a new one from `start`. Give it back, dead or alive."""
        with _changed:
            while True:
                if self._idle:
                    worker = self._idle.pop()[1]
                    if worker.is_alive:
                        self._out += 1
                        return worker
                    worker.kill()
                elif self._out + self._starting < MOST_WORKERS and self._starting < MOST_STARTING:
                    _make_room()
                    self._starting += 1
                    break
                else:
                    stop_if_cancelled()
                    _changed.wait(PAUSE)
        started = 0
        try:
            worker, started = start(), 1
            return worker
        finally:
            with _changed:
                self._starting -= 1
                self._out += started
                _changed.notify_all()

    def give_back(self, worker: Worker) -> None:
        now = time.monotonic()
        with _changed:
            self._out -= 1
            self._idle.append((now, worker))
            if self._closed or now - self._idle[0][0] > SURPLUS_LIFE:
                _retire(self._idle, slice(1))
            _changed.notify_all()

    def close(self) -> None:
        """End the idle workers now, and the others when they are given back."""
        with _changed:
            self._closed = True
            _retire(self._idle, slice(None))


def _make_room() -> None:
    """Retire idle workers, so that a process with many tools does not keep one for each."""
    for pools, most in (([pool for pool in _pools if not pool.used], MOST_UNUSED), (list(_pools), MOST_IDLE)):
        waiting = sorted(((since, pool) for pool in pools for since, _ in pool._idle), key=lambda pair: -pair[0])
        for _, pool in waiting[most - 1 :]:
            _retire(pool._idle, slice(1))


def _retire(idle: list[tuple[float, Worker]], which: slice) -> None:
    for _, worker in idle[which]:
        with suppress(RuntimeError):  # no thread starts once the interpreter is exiting, and then all workers end
            threading.Thread(target=worker.dismiss(), name="notebook-tools", daemon=True).start()
    del idle[which]


def _start_afresh() -> None:
    global _changed
    _changed = threading.Condition(threading.RLock())
    for pool in _pools:
        pool._idle.clear()
        pool._out = pool._starting = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
