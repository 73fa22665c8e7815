"""Timing ours beside the peers: interleaved, with each result checked, and reported as a ratio.

A benchmark is a module `bench_<topic>.py` here, with a function `rows()` that yields `Row`s.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Row:
    """One job: our seconds, and the peers'. The target is a `ratio` to the best peer, or a `limit` in seconds."""

    job: str
    ours: float
    peers: dict[str, float] = field(default_factory=dict)
    ratio: float | None = None
    limit: float | None = None
    unit: Callable | None = None
    """How to write the figures, if they are not seconds."""

    def cells(self):
        ranked = sorted(self.peers.items(), key=lambda peer: peer[1])
        measured = ranked[0][1] / self.ours if ranked else None
        target = ""
        if self.ratio:
            target = f"{self.ratio:g}x, {'met' if measured >= self.ratio else 'missed'}"
        elif self.limit:
            target = f"under {duration(self.limit)}, {'met' if self.ours < self.limit else 'missed'}"
        write = self.unit or duration
        peers = ", ".join(f"{name} {write(seconds)}" for name, seconds in ranked)
        return [self.job, write(self.ours), peers, f"{measured:.1f}x" if measured else "", target]


def duration(seconds):
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms") if seconds < 1 else (seconds, "s")
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:.0f} {unit}"


def measure(contenders: dict[str, Callable], check: Callable, *, rounds=15, calls=1, per_call=1):
    """The median seconds of each contender, taking turns for `rounds` rounds of `calls` calls, after a warm-up.

    `check(result)` must be true of what each returns. A contender that loops by itself says how often in `per_call`.
    """
    samples = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            for _ in range(calls):
                result = run()
            samples[name].append((time.perf_counter() - start) / calls / per_call)
            if not check(result):
                raise AssertionError(f"{name} gave a wrong result: {str(result)[:300]}")
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def race(job, ours, peers=None, *, check, ratio=None, limit=None, **timing):
    """Measure `ours` beside `peers`, as a row. `timing` is as for `measure`."""
    seconds = measure({"ours": ours, **(peers or {})}, check, **timing)
    return Row(job, seconds.pop("ours"), seconds, ratio, limit)
