"""A progress bar that appears after a second, even if no case has ended, and goes when the evaluation does.

It is not tqdm's, whose notebook form is a widget that a saved notebook shows as an error.
"""

import sys
import threading
import time
from collections.abc import Callable

from notebook_tools import delegates
from notebook_tools.agents.wording import duration

PATIENCE = 0.8
_INTERVAL = 0.25
_WIDTH = 24

Draw = Callable[[float | None, str], None]
"""Shows the share that is done and a caption, or with None, nothing."""


class ProgressBar:
    """Counts finished cases. Use it as a context."""

    def __init__(self, name: str, total: int) -> None:
        self._name, self._total, self._done = name, total, 0
        self._draw, self._has_ended = _canvas(), threading.Event()
        self._drawing = threading.Thread(target=self._keep_drawing, name="notebook-tools-progress", daemon=True)

    def advance(self, cases: int = 1) -> None:
        self._done += cases

    def __enter__(self) -> "ProgressBar":
        if self._draw is not None:
            self._drawing.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        if self._draw is not None:
            self._drawing.join()

    def _keep_drawing(self) -> None:
        started = time.monotonic()
        if self._draw is None or self._has_ended.wait(PATIENCE):
            return
        while not self._has_ended.is_set():
            done, seconds = self._done, time.monotonic() - started
            left = f"about {duration(max(round(seconds * (self._total / done - 1)), 1))} left" if done else "starting"
            self._draw(done / self._total, f"{self._name}: {done:,} of {self._total:,}, {left}")
            self._has_ended.wait(_INTERVAL)
        self._draw(None, "")


def _canvas() -> Draw | None:
    if "ipykernel" in sys.modules:
        return delegates.progress_bar()
    return _draw_in_terminal if sys.stderr.isatty() else None


def _draw_in_terminal(share: float | None, caption: str) -> None:
    bar = "" if share is None else f"[{'#' * round(share * _WIDTH):{_WIDTH}}] {caption}"
    print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)
