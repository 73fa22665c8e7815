"""Scheduling which served calls may overlap.

Notebook code is written for one call at a time, and two tools may share a file.
"""

import asyncio
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from notebook_tools.core.errors import Refusal

MAX_WAITING = 1_000
MAX_READING = 100
"""How many calls of one reading tool may run together, unless it sets `concurrency`."""


@dataclass(frozen=True)
class TurnNeeds:
    """The facts about a tool that decide which calls its own may overlap.

    Attributes:
        notebook: Equal for the tools of one notebook.
        is_reading: Whether the tool is declared to change nothing.
        concurrency: How many of its calls may overlap, if the author has said.
    """

    tool: str
    notebook: Hashable
    is_reading: bool
    concurrency: int | None = None

    @property
    def most(self) -> int:
        """How many of its calls may overlap."""
        return self.concurrency or (MAX_READING if self.is_reading else 1)

    def excludes(self, other: "TurnNeeds") -> bool:
        """Whether this tool's calls may not overlap those of `other`, which may be its own earlier version."""
        if self == other or (self.is_reading and other.is_reading):
            return False
        return self.notebook == other.notebook or not (self.is_reading or other.is_reading)


class Turns:
    """A queue that runs conflicting calls in order of arrival. Use it from one event loop only."""

    def __init__(self) -> None:
        self._running = Counter[TurnNeeds]()
        self._waiting: list[tuple[TurnNeeds, asyncio.Future[None]]] = []

    async def take(self, claim: TurnNeeds) -> None:
        """Wait for a turn, which must be given back. Raises `BUSY` at once if too many wait already."""
        if self._is_free(claim, {each for each, _ in self._waiting}):
            self._running[claim] += 1
            return
        if len(self._waiting) >= MAX_WAITING:
            raise Refusal("BUSY", f"{MAX_WAITING:,} calls are waiting already. This one did not run. Try again later.")
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((claim, turn))
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._admit()
            else:  # its turn had just come
                self.give_back(claim)
            raise

    def give_back(self, claim: TurnNeeds) -> None:
        """End a turn."""
        self._running[claim] -= 1
        if not self._running[claim]:
            del self._running[claim]
        self._admit()

    def _admit(self) -> None:
        waiting, ahead = self._waiting, set[TurnNeeds]()
        self._waiting = []
        for claim, turn in (place for place in waiting if not place[1].cancelled()):
            if self._is_free(claim, ahead):
                self._running[claim] += 1
                turn.set_result(None)
            else:
                self._waiting.append((claim, turn))
                ahead.add(claim)

    def _is_free(self, claim: TurnNeeds, ahead: set[TurnNeeds]) -> bool:
        if claim in ahead or self._running[claim] >= claim.most or any(map(claim.excludes, self._running)):
            return False
        return not any(claim.excludes(other) and not self._lets_pass(other, claim) for other in ahead)

    def _lets_pass(self, waiting: TurnNeeds, claim: TurnNeeds) -> bool:
        """Whether `claim` may overtake `waiting`, which only waits for a read in its own, different notebook."""
        is_held_up = any(each.is_reading and each.notebook == waiting.notebook for each in self._running)
        return is_held_up and waiting.notebook != claim.notebook
