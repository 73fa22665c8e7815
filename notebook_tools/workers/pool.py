"""The warm workers of a tool. Each call has one to itself; a tool that holds state has only one, and a line for it."""

import os
import threading
import time
import weakref
from bisect import insort
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter

from notebook_tools.workers.worker import PAUSE, Worker, stop_if_cancelled

MOST_WORKERS = 32
"""The most calls of one tool that run at once. More wait for their turn."""
MOST_STARTING = max(4, os.cpu_count() or 1)
"""While so many start, further calls wait for whichever worker is free first."""
QUICK = 0.02
"""A call of fewer seconds is waited for, rather than given company."""
PATIENCE = 1.0
"""The most seconds that a call waits behind quick ones."""
SURPLUS_LIFE = 60.0
"""The seconds that a tool's extra workers are kept unused."""
MOST_IDLE = 32
"""The most idle workers of all stateless tools together. Those that have waited longest go first."""
MOST_UNUSED = 4
"""The most workers that are kept for tools which have not been called yet."""

_JUST_NOW = 0.001  # a worker that answered so lately is not asked whether it is alive
_age = attrgetter("started")
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_lock = threading.RLock()  # entered directly: an interrupt inside `Condition.__enter__` would leave it held for good


class Pool:
    """Its workers end when it is no longer referred to.

    Attributes:
        holds_state: Whether all calls must meet one worker, which is then kept however long it is idle.
        used: Whether a tool has been called in it.
    """

    def __init__(self, *, holds_state: bool) -> None:
        self.holds_state = holds_state
        self._line: deque[threading.Lock] = deque()
        self.used = self._closed = self._waited = False
        self._idle: list[Worker] = []
        self._out = self._starting = 0
        self._last_quick = self._first_ready = 0.0
        self._changed = threading.Condition(_lock)
        weakref.finalize(self, _retire, self._idle, self._idle).atexit = False
        with _lock:
            _pools.add(self)

    def line_up(self) -> "Turn":
        """A place behind the calls that have come so far. This does not wait."""
        return Turn(self._line)

    def take(self, start: Callable[[], Worker]) -> Worker:
        """The oldest idle worker, or else a new one from `start`. Give it back, dead or alive."""
        asked = time.monotonic()
        with _lock:
            while True:
                if self._idle:
                    worker = self._idle.pop(0)
                    if 0 <= asked - worker.since < _JUST_NOW or worker.is_alive:
                        self._out += 1
                        worker.since = time.monotonic()
                        return worker
                    worker.kill()
                elif self._may_grow(asked):
                    _make_room()
                    self._starting += 1
                    break
                else:
                    stop_if_cancelled()
                    self._waited = True
                    self._changed.wait(QUICK if time.monotonic() - asked < QUICK else PAUSE)
        started = 0
        try:
            worker, started = start(), 1
            worker.since = time.monotonic()
            return worker
        finally:
            with _lock:
                if not self._out:
                    self._first_ready = time.monotonic()
                self._starting -= 1
                self._out += started
                self._changed.notify()

    def _may_grow(self, asked: float) -> bool:
        """Not while calls end quickly: then a worker is free sooner than a new one is ready."""
        size, now = self._out + self._starting, time.monotonic()
        if size >= (1 if self.holds_state else MOST_WORKERS) or self._starting >= (MOST_STARTING if self._out else 1):
            return False
        asked = max(asked, self._first_ready)  # the wait for a first worker says nothing of how long calls take
        return not size or now - max(asked, self._last_quick) > QUICK or now - asked > PATIENCE

    def give_back(self, worker: Worker) -> None:
        now = time.monotonic()
        with _lock:
            if now - worker.since < QUICK:
                self._last_quick = now
            worker.since = now
            self._out -= 1
            if not worker.is_gone:
                insort(self._idle, worker, key=_age)
            if self._closed:
                _retire(self._idle, self._idle)
            elif len(self._idle) > 1:
                _retire(self._idle, [extra for extra in self._idle[1:] if now - extra.since > SURPLUS_LIFE])
            if self._waited:
                self._changed.notify()

    def close(self) -> None:
        """End the idle workers now, and the others when they are given back."""
        with _lock:
            self._closed = True
            _retire(self._idle, self._idle)


class Turn:
    """A place in a line, from its making until `leave`. Its lock is free once it is the first."""

    def __init__(self, line: "deque[threading.Lock]") -> None:
        self._line, self._held_back = line, threading.Lock()
        with _lock:
            if line:
                self._held_back.acquire()
            line.append(self._held_back)

    def wait(self) -> None:
        while not self._held_back.acquire(timeout=PAUSE):
            stop_if_cancelled()

    def leave(self) -> None:
        """To leave again does nothing."""
        with _lock, suppress(ValueError):
            place = self._line.index(self._held_back)
            del self._line[place]
            if self._line and not place:
                self._line[0].release()


def _make_room() -> None:
    """Retire idle workers, so that a process with many tools does not keep one for each."""
    unused, stateless = [pool for pool in _pools if not pool.used], [pool for pool in _pools if not pool.holds_state]
    for pools, most in ((unused, MOST_UNUSED), (stateless, MOST_IDLE)):
        waiting = [(worker, pool) for pool in pools for worker in pool._idle]
        for worker, pool in sorted(waiting, key=lambda pair: -pair[0].since)[most - 1 :]:
            _retire(pool._idle, [worker])


def _retire(idle: list[Worker], leaving: list[Worker]) -> None:
    for worker in tuple(leaving):
        idle.remove(worker)
        with suppress(RuntimeError):  # no thread starts once the interpreter is exiting, and then all workers end
            threading.Thread(target=worker.dismiss(), name="notebook-tools", daemon=True).start()


def _start_afresh() -> None:
    global _lock
    _lock = threading.RLock()
    for pool in _pools:
        pool._changed = threading.Condition(_lock)
        pool._idle.clear()
        pool._line.clear()
        pool._out = pool._starting = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
