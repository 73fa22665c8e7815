"""A progress bar that appears once an evaluation has taken a while, and goes when it ends."""

import sys
import time
from collections.abc import Callable

from notebook_tools.agents.wording import duration

PATIENCE = 1.0
_INTERVAL = 0.25
_WIDTH = 24

Draw = Callable[[float | None, str], None]
"""Shows the share that is done and a caption, or with None, nothing."""


class Progress:
    """Counts finished cases. Use it as a context."""

    def __init__(self, name: str, total: int) -> None:
        self._name, self._total, self._done = name, total, 0
        self._started = time.monotonic()
        self._next = self._started + PATIENCE
        self._draw: Draw | None = None

    def advance(self, cases: int = 1) -> None:
        self._done += cases
        now = time.monotonic()
        if now >= self._next and 0 < self._done < self._total:
            self._next, self._draw = now + _INTERVAL, self._draw or _canvas()
            left = (now - self._started) * (self._total / self._done - 1)
            caption = f"{self._name}: {self._done:,} of {self._total:,}, about {duration(max(round(left), 1))} left"
            self._draw(self._done / self._total, caption)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._draw is not None:
            self._draw(None, "")


def _canvas() -> Draw:
    if "ipykernel" in sys.modules:
        from notebook_tools.jupyter.evaluation import progress_bar

        if (draw := progress_bar()) is not None:
            return draw
    return _draw_in_terminal


def _draw_in_terminal(share: float | None, caption: str) -> None:
    if sys.stderr.isatty():
        bar = "" if share is None else f"[{'#' * round(share * _WIDTH):{_WIDTH}}] {caption}"
        print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)
