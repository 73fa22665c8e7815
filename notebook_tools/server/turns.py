"""Which served calls may overlap. Notebook code is written for one call at a time, and two tools may share a file."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from notebook_tools.core.errors import Refusal

MOST_WAITING = 1_000
MOST_READING = 100
"""The calls of one reading tool that run together, unless it has a `concurrency`."""


@dataclass(frozen=True)
class Claim:
    """What one tool's calls ask for.

    Attributes:
        notebook: Equal for the tools of one notebook.
        is_reading: Whether the tool is declared to change nothing.
        concurrency: The author's word on how many of its calls may overlap.
    """

    tool: str
    notebook: Hashable
    is_reading: bool
    concurrency: int | None = None

    @property
    def most(self) -> int:
        """How many of its calls may overlap."""
        return self.concurrency or (MOST_READING if self.is_reading else 1)

    def excludes(self, other: "Claim") -> bool:
        """Whether a call of this tool may not overlap one of another, or of its own earlier version."""
        if self == other or (self.is_reading and other.is_reading):
            return False
        return self.notebook == other.notebook or not (self.is_reading or other.is_reading)


class Turns:
    """Calls that exclude each other run in the order in which they came. It belongs to one event loop."""

    def __init__(self) -> None:
        self._running = Counter[Claim]()
        self._waiting: list[tuple[Claim, asyncio.Future[None]]] = []

    async def take(self, claim: Claim) -> None:
        """Wait for a turn, which must be given back. Raises `BUSY` at once if too many wait already."""
        if self._is_free(claim, {each for each, _ in self._waiting}):
            self._running[claim] += 1
            return
        if len(self._waiting) >= MOST_WAITING:
            raise Refusal("BUSY", f"{MOST_WAITING:,} calls are waiting already. This one did not run. Try again later.")
        self._waiting.append(place := (claim, asyncio.get_running_loop().create_future()))
        try:
            await place[1]
        except asyncio.CancelledError:
            if place[1].cancelled():
                self._admit()
            else:  # its turn had just come
                self.give_back(claim)
            raise

    def give_back(self, claim: Claim) -> None:
        """End a turn."""
        self._running[claim] -= 1
        if not self._running[claim]:
            del self._running[claim]
        self._admit()

    def _admit(self) -> None:
        waiting, ahead = self._waiting, set[Claim]()
        self._waiting = []
        for claim, turn in (place for place in waiting if not place[1].cancelled()):
            if self._is_free(claim, ahead):
                self._running[claim] += 1
                turn.set_result(None)
            else:
                self._waiting.append((claim, turn))
                ahead.add(claim)

    def _is_free(self, claim: Claim, ahead: set[Claim]) -> bool:
        if claim in ahead or self._running[claim] >= claim.most or any(map(claim.excludes, self._running)):
            return False
        return not any(claim.excludes(other) and not self._lets_pass(other, claim) for other in ahead)

    def _lets_pass(self, waiting: Claim, claim: Claim) -> bool:
        """A call that waits for a reading one of its own notebook holds up no other notebook."""
        is_held_up = any(each.is_reading and each.notebook == waiting.notebook for each in self._running)
        return is_held_up and waiting.notebook != claim.notebook
