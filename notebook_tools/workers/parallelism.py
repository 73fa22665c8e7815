"""Estimating how many of a pool's calls are worth running at once, from the timing of recent calls."""

import math
import os

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_QUICK = 0.001
_LEAST_PATIENCE, _MAX_PATIENCE = 0.02, 1.0


class Pace:
    """A pool's concurrency. CPU-bound calls get a worker per core, waiting calls get more, and quick calls share one.

    Attributes:
        width: How many calls run together.
        patience: The seconds after which a call no longer counts towards `width`, so that it holds up no other.
    """

    def __init__(self) -> None:
        self.width, self.patience = CORES, _LEAST_PATIENCE
        self._busy_share = 0.0

    def record(self, seconds: float, cpu_seconds: float) -> None:
        """Update the estimate after a call.

        On a busy machine, computing looks like waiting, so a high share of CPU time is forgotten only slowly.
        """
        self._busy_share = max(cpu_seconds / max(seconds, 1e-6), 0.8 * self._busy_share, 0.001)
        if max(seconds, cpu_seconds) < _QUICK:
            self.width = 1
        elif self._busy_share > 0.4:
            self.width = CORES
        else:
            self.width = math.ceil(CORES / self._busy_share)
        self.patience = min(max(3 * seconds, _LEAST_PATIENCE), _MAX_PATIENCE)
