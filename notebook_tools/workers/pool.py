"""The workers of one group of tools, and the line of calls that wait for them."""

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

MOST_WORKERS = 32
"""The most workers of one group, unless a tool's `concurrency` is higher."""
SURPLUS_LIFE = 60.0
"""The seconds that a group's extra workers are kept unused."""
MOST_IDLE = 24
"""The most idle workers of all groups that hold no state."""
MOST_UNUSED = 4
"""The most workers that are kept for tools which have not been called yet."""

_AFTER_FAILURE = 10.0  # seconds without a further worker, when one could not be had
_LOOK_AGAIN = 0.01
_JUST_NOW = 0.005  # a worker that answered so lately is not asked whether it is alive
_WORTH_OF_A_LOAD = 1000  # idle seconds, for each second that it would take to load again

logger = logging.getLogger("notebook_tools.workers")
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_leaving: set[asyncio.Task[None]] = set()


class Taker(Protocol):
    """A call that wants a worker."""

    async def start_worker(self) -> Worker:
        """One with nothing loaded."""

    async def make_ready(self, worker: Worker) -> Worker:
        """Load its tool and run the set-up. Gives the worker to use, which `settle` may have changed."""

    def can_join(self, worker: Worker) -> bool:
        """Whether it can run beside the calls that are there."""


@dataclass(slots=True, eq=False)
class _Seat:
    """A worker's place in its pool. `since` is when it was last taken or given back."""

    worker: Worker
    calls: int = 1
    is_shared: bool = False
    since: float = 0.0


class Pool:
    """Only its making, and the attributes that `shared_pool` sets, may be used off the workers' loop.

    Attributes:
        code: The project's files that its tools import, as they were when it was made. `data` has those that they read.
        is_locked: Its worker opens a database that no other process can then open.
        replaces: A pool that must have ended before this one's first worker starts.
        users: The versions of tools that run in it.
        state: The most that any of its tools has been found to hold.
        setting_up: How many calls are loading a tool of which that is not known yet.
    """

    def __init__(self, code: dict[Path, str], data: Stamps, *, is_locked: bool = False) -> None:
        self.code, self.data, self.is_locked = code, data, is_locked
        self.replaces: Pool | None = None
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self.state, self.pace, self.setting_up = State.NONE, Pace(), 0
        self.is_closed = self.is_used = self._is_alone = False
        self._seats: dict[Worker, _Seat] = {}
        self._template: list[Worker] = []
        """The loaded worker, if any, from which the others are forked. It takes no calls."""
        self._waiting: deque[tuple[Taker, asyncio.Future[Worker | None]]] = deque()
        self._most = self._starting = 0
        self._load_seconds = self._next_growth = 0.0
        self._timer: asyncio.TimerHandle | None = None
        weakref.finalize(self, soon, partial(_dismiss_all, self._seats, self._template)).atexit = False

    @property
    def is_alone(self) -> bool:
        """Whether all calls must meet one worker."""
        return self._is_alone or self.is_locked

    @property
    def is_loaded(self) -> bool:
        return bool(self._seats or self._template)

    async def take(self, taker: Taker) -> Worker:
        """A worker, when the calls that came earlier have theirs. Give it back, dead or alive."""
        self._waiting.append(place := (taker, asyncio.get_running_loop().create_future()))
        self._hand_out()
        try:
            worker: Worker | None = await place[1]
        except asyncio.CancelledError:
            if place[1].cancelled():
                self._hand_out()
            elif not place[1].exception():  # its turn had just come
                self.give_back(worker) if (worker := place[1].result()) else self._started()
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
        self._hand_out()

    async def _wait_for_predecessors(self) -> None:
        """A worker that is leaving may still hold a lock, or have rows to flush."""
        if self.replaces is not None:
            self.replaces.close()
            while self.replaces.is_loaded:
                await asyncio.sleep(_LOOK_AGAIN)
            self.replaces = None
        if _leaving:
            await asyncio.wait(_leaving)

    async def _new_worker(self, taker: Taker) -> Worker:
        _pools.add(self)
        _make_room(self)
        self._template[:] = [each for each in self._template if each.is_alive]
        if self._template:
            worker = await self._template[0].fork()
            worker.notes = {number: told.copy() for number, told in self._template[0].notes.items()}
        else:
            self.data = self.data if self._seats else stamps_of(self.data)
            worker = await taker.start_worker()
        self._seats[worker] = _Seat(worker)
        return worker

    def _hand_out(self) -> None:
        while self._waiting:
            taker, turn = self._waiting[0]
            if turn.done():
                pass
            elif self.is_closed:
                turn.set_exception(Displaced("EXECUTION_FAILED", "The tool has been replaced."))
            elif (seat := self._seat_for(taker)) is not None:
                seat.calls, seat.since = seat.calls + 1, time.monotonic()
                turn.set_result(seat.worker)
            elif not self._seats and not self._starting:
                self._starting += 1
                turn.set_result(None)
            else:
                if not self.is_alone:
                    self._grow_or_look_again(taker)
                return
            self._waiting.popleft()

    def _seat_for(self, taker: Taker) -> _Seat | None:
        now = time.monotonic()
        for seat in list(self._seats.values()):
            if seat.calls:
                if seat.is_shared and not seat.worker.is_gone and taker.can_join(seat.worker):
                    return seat
            elif seat.worker.is_gone or (now - seat.since > _JUST_NOW and not seat.worker.is_alive):
                self._report_loss()
                self._retire(seat)
            else:
                return seat if len(self._seats) == 1 or self._has_room(now) else None
        return None

    def _report_loss(self) -> None:
        if self.state:
            logger.warning("A worker ended between calls. What its tools had kept in memory is lost.")

    def _has_room(self, now: float) -> bool:
        recent = now - self.pace.patience
        return sum(seat.calls > 0 and seat.since > recent for seat in self._seats.values()) < self.pace.width

    def _grow_or_look_again(self, taker: Taker) -> None:
        now, wanted = time.monotonic(), min(len(self._waiting), CORES * (4 if self._template else 1))
        may_grow = not self.setting_up and now > self._next_growth and self._has_room(now)
        while may_grow and self._starting < wanted and len(self._seats) + self._starting < self._most:
            self._starting += 1
            in_background(self._grow(taker))
            may_grow = len(self._seats) + self._starting < self.pace.width
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN, self._look_again)

    def _look_again(self) -> None:
        self._timer = None
        self._hand_out()

    async def _grow(self, taker: Taker) -> None:
        """The calls that wait take whichever worker is free first, so none of them fails if this does."""
        worker, is_ready = None, False
        try:
            if self._template or (self.data == stamps_of(self.data) and _has_memory_for(next(iter(self._seats)))):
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
        """Take note of what a tool has been found to be, in a worker that has just prepared it.

        Args:
            most: How many workers the tool can have.
            seconds: How long it took to load.
            fork: Whether to keep this worker for copying. A copy is then given in its place.
        """
        if worker not in self._seats:
            raise Displaced("EXECUTION_FAILED", "Another worker has the group's state.")
        self.state, self._is_alone = max(self.state, state), self._is_alone or most == 1
        self._most, self._load_seconds, self.is_used = max(self._most, most), max(self._load_seconds, seconds), True
        if self.is_alone:  # no call has changed anything yet, so any of them could be the one
            for seat in [seat for seat in self._seats.values() if seat.worker is not worker]:
                self._seats.pop(seat.worker) if seat.calls else self._retire(seat)
            _dismiss_all({}, self._template)
        elif fork and not self._template:
            copy = await worker.fork()
            copy.notes = {number: told.copy() for number, told in worker.notes.items()}
            self._template.append(worker)
            self._seats.pop(worker, None)
            self._seats[worker := copy] = _Seat(copy)
        self._seats[worker].since = time.monotonic()
        return worker

    def share(self, worker: Worker) -> None:
        """Let other calls join the one that has this worker."""
        if (seat := self._seats.get(worker)) and not seat.is_shared:
            seat.is_shared = True
            self._hand_out()

    def give_back(self, worker: Worker, *, keep: bool = True) -> None:
        """Without `keep`, the worker ends."""
        if (seat := self._seats.get(worker)) is None:
            _dismiss(worker)
            return
        seat.calls, seat.since = seat.calls - 1, time.monotonic()
        if not seat.calls:
            seat.is_shared = False
            if self.is_closed or worker.is_gone or not keep:
                self._retire(seat)
        if self._waiting:
            self._hand_out()
        elif len(self._seats) > 1 and self._timer is None:
            self.retire_surplus()

    def retire_surplus(self) -> None:
        """End the extra workers that have been idle for long."""
        oldest = time.monotonic() - SURPLUS_LIFE
        for seat in [seat for seat in self._seats.values() if not seat.calls and seat.since < oldest]:
            if len(self._seats) > 1:
                self._retire(seat)

    def _retire(self, seat: _Seat, *, for_good: bool = False) -> None:
        del self._seats[seat.worker]
        _dismiss(seat.worker)
        if (for_good or self.is_closed) and not self._seats:
            _dismiss_all({}, self._template)

    def close(self) -> None:
        """End the idle workers now, and the others when they are given back."""
        self.is_closed = True
        for seat in [seat for seat in self._seats.values() if not seat.calls]:
            self._retire(seat)
        if not self._seats:
            _dismiss_all({}, self._template)
        self._hand_out()


def _has_memory_for(worker: Worker) -> bool:
    """Whether another like it would leave as much again free."""
    import psutil

    return bool(psutil.virtual_memory().available > 2 * psutil.Process(worker.pid).memory_info().rss)


def _make_room(wanting: Pool) -> None:
    """Retire idle workers, so that a process with many tools does not keep one for each."""
    stateless = [pool for pool in _pools if not pool.state and pool is not wanting]
    for pools, most in (([pool for pool in stateless if not pool.is_used], MOST_UNUSED), (stateless, MOST_IDLE)):
        idle = [(seat, pool) for pool in pools for seat in pool._seats.values() if not seat.calls]
        idle.sort(key=lambda pair: -pair[0].since - _WORTH_OF_A_LOAD * pair[1]._load_seconds)
        for seat, pool in idle[most - 1 :]:
            pool._retire(seat, for_good=True)


def _dismiss(worker: Worker) -> None:
    _leaving.add(leaving := worker.dismiss())
    leaving.add_done_callback(_leaving.discard)


def _dismiss_all(seats: dict[Worker, _Seat], template: list[Worker]) -> None:
    for worker in (*seats, *template):
        _dismiss(worker)
    seats.clear()
    template.clear()


async def close_all() -> None:
    """Close every pool, and wait for the idle workers to flush their files."""
    for pool in list(_pools):
        pool.close()
    if _leaving:
        await asyncio.wait(_leaving)


_inherited: list[object] = []


def _start_afresh() -> None:
    """In a forked copy of the host. What belongs to its parent's loop is kept, since freeing it would disturb that."""
    _leaving.clear()
    for pool in _pools:
        _inherited.extend([*pool._seats, *pool._template, *pool._waiting])
        for held in (pool._seats, pool._template, pool._waiting):
            held.clear()
        pool._starting, pool.setting_up, pool._timer = 0, 0, None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
