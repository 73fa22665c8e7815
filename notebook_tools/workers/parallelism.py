"""How many of a group's calls are worth running at once, from how its latest ones went."""

import math
import os

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_QUICK = 0.001
_LEAST_PATIENCE, _MOST_PATIENCE = 0.02, 1.0


class Pace:
    """Calls that compute get a worker for each core, calls that wait get more, and very quick ones share one.

    Attributes:
        width: How many calls run together.
        patience: The seconds after which a call no longer counts among those, so that it holds up no other.
    """

    def __init__(self) -> None:
        self.width, self.patience = CORES, _LEAST_PATIENCE
        self._busy_share = 0.0

    def record(self, seconds: float, cpu_seconds: float) -> None:
        """A call has ended. A busy machine makes computing look like waiting, so a high share fades slowly."""
        self._busy_share = max(cpu_seconds / max(seconds, 1e-6), 0.8 * self._busy_share, 0.001)
        is_quick = max(seconds, cpu_seconds) < _QUICK
        self.width = 1 if is_quick else CORES if self._busy_share > 0.4 else math.ceil(CORES / self._busy_share)
        self.patience = min(max(3 * seconds, _LEAST_PATIENCE), _MOST_PATIENCE)
