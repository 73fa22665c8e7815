"""The workers of one group of tools, and the queue of calls that wait for them."""

import asyncio
import logging
import os
import time
import weakref
from collections import deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from notebook_tools.workers.loop import in_background, soon
from notebook_tools.workers.messages import State
from notebook_tools.workers.parallelism import CORES, Pace
from notebook_tools.workers.staleness import Stamps, stamps_of
from notebook_tools.workers.worker import Displaced, Worker

MAX_WORKERS = 32
"""The most workers of one group, unless a tool's `concurrency` is higher."""
SURPLUS_LIFE = 60.0
"""The seconds that a group's extra workers are kept unused."""
MAX_IDLE = 24
"""The most idle workers to keep, across all stateless pools."""
MAX_UNUSED = 4
"""The most workers that are kept for tools which have not been called yet."""

_AFTER_FAILURE = 10.0  # seconds before trying again to add a worker
_POLL_INTERVAL = 0.01
_JUST_NOW = 0.005  # seconds; a worker that answered this recently is assumed to be alive
_WORTH_OF_A_LOAD = 1000  # extra idle seconds that a worker is allowed for each second that it took to load

logger = logging.getLogger("notebook_tools.workers")
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_leaving: set[asyncio.Task[None]] = set()


class Taker(Protocol):
    """A call that wants a worker."""

    async def start_worker(self) -> Worker:
        """Start a worker with no tool loaded."""

    async def make_ready(self, worker: Worker) -> Worker:
        """Load the tool and run its set-up. Returns the worker to use, which `Pool.settle` may have swapped."""

    def can_join(self, worker: Worker) -> bool:
        """Whether this call can run alongside the calls that the worker is already running."""


@dataclass(slots=True, eq=False)
class _Slot:
    """A worker's place in its pool. `since` is when it was last taken or given back."""

    worker: Worker
    calls: int = 1
    is_shared: bool = False
    since: float = 0.0


class Pool:
    """The workers of one group of tools.

    Use it only on the workers' loop, except to create it and to set the attributes that `shared_pool` sets.

    Attributes:
        code: The text of the project's files that its tools import, as it was when the pool was made.
        data: The stamps of the data files that its tools read.
        is_locked: Its worker opens a database that no other process can then open.
        replaces: A pool that must have ended before this one's first worker starts.
        users: The versions of tools that run in it.
        state: The highest `State` of any of its tools.
        setting_up: How many calls are loading a tool whose `State` is not known yet.
    """

    def __init__(self, code: dict[Path, str], data: Stamps, *, is_locked: bool = False) -> None:
        self.code, self.data, self.is_locked = code, data, is_locked
        self.replaces: Pool | None = None
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self.state, self.pace, self.setting_up = State.NONE, Pace(), 0
        self.is_closed = self.is_used = self._is_alone = False
        self._slots: dict[Worker, _Slot] = {}
        self._template: list[Worker] = []
        """The loaded worker, if any, from which the others are forked. It takes no calls."""
        self._waiting: deque[tuple[Taker, asyncio.Future[Worker | None]]] = deque()
        self._most = self._starting = 0
        self._load_seconds = self._next_growth = 0.0
        self._timer: asyncio.TimerHandle | None = None
        weakref.finalize(self, soon, partial(_dismiss_all, self._slots, self._template)).atexit = False

    @property
    def is_alone(self) -> bool:
        """Whether all calls must go to a single worker."""
        return self._is_alone or self.is_locked

    @property
    def is_loaded(self) -> bool:
        return bool(self._slots or self._template)

    async def take(self, taker: Taker) -> Worker:
        """Wait in the queue for a worker. The caller must `give_back` the worker, even if it has died."""
        turn: asyncio.Future[Worker | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((taker, turn))
        self._assign_workers()
        try:
            worker = await turn  # None tells this call to start a worker itself
        except asyncio.CancelledError:
            if turn.cancelled():
                self._assign_workers()
            elif not turn.exception():  # its turn had just come
                if worker := turn.result():
                    self.give_back(worker)
                else:
                    self._started()
            raise
        if worker is not None:
            return worker
        try:
            await self._wait_for_predecessors()
            return await self._new_worker(taker)
        finally:
            self._started()

    def _started(self) -> None:
        self._starting -= 1
        self._assign_workers()

    async def _wait_for_predecessors(self) -> None:
        """Wait for replaced and exiting workers to end, since they may hold a lock or have rows to flush."""
        if self.replaces is not None:
            self.replaces.close()
            while self.replaces.is_loaded:
                await asyncio.sleep(_POLL_INTERVAL)
            self.replaces = None
        if _leaving:
            await asyncio.wait(_leaving)

    async def _new_worker(self, taker: Taker) -> Worker:
        _pools.add(self)
        _retire_idle_workers(self)
        self._template[:] = [each for each in self._template if each.is_alive]
        if self._template:
            worker = await self._template[0].fork()
            worker.notes = {number: known.copy() for number, known in self._template[0].notes.items()}
        else:
            self.data = self.data if self._slots else stamps_of(self.data)
            worker = await taker.start_worker()
        self._slots[worker] = _Slot(worker)
        return worker

    def _assign_workers(self) -> None:
        while self._waiting:
            taker, turn = self._waiting[0]
            if turn.done():
                pass
            elif self.is_closed:
                turn.set_exception(Displaced("EXECUTION_FAILED", "The tool has been replaced."))
            elif (slot := self._slot_for(taker)) is not None:
                slot.calls, slot.since = slot.calls + 1, time.monotonic()
                turn.set_result(slot.worker)
            elif not self._slots and not self._starting:
                self._starting += 1
                turn.set_result(None)
            else:
                if not self.is_alone:
                    self._grow_and_set_timer(taker)
                return
            self._waiting.popleft()

    def _slot_for(self, taker: Taker) -> _Slot | None:
        now = time.monotonic()
        for slot in list(self._slots.values()):
            if slot.calls:
                if slot.is_shared and not slot.worker.is_gone and taker.can_join(slot.worker):
                    return slot
            elif slot.worker.is_gone or (now - slot.since > _JUST_NOW and not slot.worker.is_alive):
                self._report_loss()
                self._retire(slot)
            else:
                return slot if len(self._slots) == 1 or self._has_room(now) else None
        return None

    def _report_loss(self) -> None:
        if self.state:
            logger.warning("A worker ended between calls. What its tools had kept in memory is lost.")

    def _has_room(self, now: float) -> bool:
        recent = now - self.pace.patience
        return sum(slot.calls > 0 and slot.since > recent for slot in self._slots.values()) < self.pace.width

    def _grow_and_set_timer(self, taker: Taker) -> None:
        now, wanted = time.monotonic(), min(len(self._waiting), CORES * (4 if self._template else 1))
        may_grow = not self.setting_up and now > self._next_growth and self._has_room(now)
        while may_grow and self._starting < wanted and len(self._slots) + self._starting < self._most:
            self._starting += 1
            in_background(self._grow(taker))
            may_grow = len(self._slots) + self._starting < self.pace.width
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_POLL_INTERVAL, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._assign_workers()

    async def _grow(self, taker: Taker) -> None:
        """Add a worker in the background. If that fails, no call does: each takes whichever worker is free first."""
        worker, is_ready = None, False
        try:
            if self._template or (self.data == stamps_of(self.data) and _has_memory_for(next(iter(self._slots)))):
                worker = await self._new_worker(taker)
                worker, is_ready = await taker.make_ready(worker), True
        except Exception as error:
            logger.debug("No further worker: %r", error)
        finally:
            if not is_ready:
                self._next_growth = time.monotonic() + _AFTER_FAILURE
            if worker is not None:
                self.give_back(worker, keep=is_ready)
            self._started()

    async def settle(self, worker: Worker, state: State, *, most: int, seconds: float, fork: bool) -> Worker:
        """Record what a tool's set-up revealed, and return the worker that the call is to use.

        Args:
            most: How many workers the tool can have.
            seconds: How long it took to load.
            fork: Whether to keep this worker as the template for forks. A fork of it is then returned.
        """
        if worker not in self._slots:
            raise Displaced("EXECUTION_FAILED", "Another worker has the group's state.")
        self.state, self._is_alone = max(self.state, state), self._is_alone or most == 1
        self._most, self._load_seconds, self.is_used = max(self._most, most), max(self._load_seconds, seconds), True
        if self.is_alone:  # no call has changed anything yet, so it does not matter which worker stays
            for slot in [slot for slot in self._slots.values() if slot.worker is not worker]:
                if slot.calls:
                    self._slots.pop(slot.worker)  # `give_back` dismisses it
                else:
                    self._retire(slot)
            _dismiss_all({}, self._template)
        elif fork and not self._template:
            copy = await worker.fork()
            copy.notes = {number: known.copy() for number, known in worker.notes.items()}
            self._template.append(worker)
            self._slots.pop(worker, None)
            self._slots[worker := copy] = _Slot(copy)
        self._slots[worker].since = time.monotonic()
        return worker

    def share(self, worker: Worker) -> None:
        """Let other calls join the one that has this worker."""
        if (slot := self._slots.get(worker)) and not slot.is_shared:
            slot.is_shared = True
            self._assign_workers()

    def give_back(self, worker: Worker, *, keep: bool = True) -> None:
        """Return a worker to the pool. Without `keep`, it ends once it is idle."""
        if (slot := self._slots.get(worker)) is None:
            _dismiss(worker)
            return
        slot.calls, slot.since = slot.calls - 1, time.monotonic()
        if not slot.calls:
            slot.is_shared = False
            if self.is_closed or worker.is_gone or not keep:
                self._retire(slot)
        if self._waiting:
            self._assign_workers()
        elif len(self._slots) > 1 and self._timer is None:
            self.retire_surplus()

    def retire_surplus(self) -> None:
        """End the extra workers that have been idle for long."""
        oldest = time.monotonic() - SURPLUS_LIFE
        for slot in [slot for slot in self._slots.values() if not slot.calls and slot.since < oldest]:
            if len(self._slots) > 1:
                self._retire(slot)

    def _retire(self, slot: _Slot, *, for_good: bool = False) -> None:
        del self._slots[slot.worker]
        _dismiss(slot.worker)
        if (for_good or self.is_closed) and not self._slots:
            _dismiss_all({}, self._template)

    def close(self) -> None:
        """End the idle workers now, and the others when they are given back."""
        self.is_closed = True
        for slot in [slot for slot in self._slots.values() if not slot.calls]:
            self._retire(slot)
        if not self._slots:
            _dismiss_all({}, self._template)
        self._assign_workers()


def _has_memory_for(worker: Worker) -> bool:
    """Whether more than twice this worker's memory is available."""
    import psutil

    return bool(psutil.virtual_memory().available > 2 * psutil.Process(worker.pid).memory_info().rss)


def _retire_idle_workers(wanting: Pool) -> None:
    """Retire idle workers, so that a process with many tools does not keep one for each."""
    stateless = [pool for pool in _pools if not pool.state and pool is not wanting]
    for pools, most in (([pool for pool in stateless if not pool.is_used], MAX_UNUSED), (stateless, MAX_IDLE)):
        idle = [(slot, pool) for pool in pools for slot in pool._slots.values() if not slot.calls]
        idle.sort(key=lambda pair: -pair[0].since - _WORTH_OF_A_LOAD * pair[1]._load_seconds)
        for slot, pool in idle[most - 1 :]:
            pool._retire(slot, for_good=True)


def _dismiss(worker: Worker) -> None:
    _leaving.add(leaving := worker.dismiss())
    leaving.add_done_callback(_leaving.discard)


def _dismiss_all(slots: dict[Worker, _Slot], template: list[Worker]) -> None:
    for worker in (*slots, *template):
        _dismiss(worker)
    slots.clear()
    template.clear()


async def close_all() -> None:
    """Close every pool, and wait for the idle workers to flush their files."""
    for pool in list(_pools):
        pool.close()
    if _leaving:
        await asyncio.wait(_leaving)


_inherited: list[object] = []


def _reset_after_fork() -> None:
    """Empty the pools in a forked child of the host.

    The objects of the parent's loop are kept alive, since freeing them would disturb that loop.
    """
    _leaving.clear()
    for pool in _pools:
        _inherited.extend([*pool._slots, *pool._template, *pool._waiting])
        for held in (pool._slots, pool._template, pool._waiting):
            held.clear()
        pool._starting, pool.setting_up, pool._timer = 0, 0, None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
