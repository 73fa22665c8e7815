"""A progress bar that appears after a moment, even if no case has ended, and goes when the evaluation does.

In a notebook it is drawn as plain HTML, since tqdm's own form there is a widget, which a saved notebook shows as an
error.
"""

import io
import sys
import threading
from collections.abc import Callable

from notebook_tools import delegates

PATIENCE = 0.8
_INTERVAL = 0.25
_CAPTION = "{desc}: {n:,} of {total:,}, {remaining} left"

Draw = Callable[[float | None, str], None]
"""Shows the share that is done and a caption, or with None, nothing."""


class ProgressBar:
    """Counts finished cases. Use it as a context: a thread draws it meanwhile."""

    def __init__(self, name: str, total: int) -> None:
        self._name, self._total, self._done = name, total, 0
        self._draw_in_cell = delegates.progress_bar() if "ipykernel" in sys.modules else None
        self._has_ended = threading.Event()
        self._drawing = threading.Thread(target=self._keep_drawing, name="notebook-tools-progress", daemon=True)

    def advance(self, cases: int = 1) -> None:
        self._done += cases

    def __enter__(self) -> "ProgressBar":
        if self._draw_in_cell or sys.stderr.isatty():
            self._drawing.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        if self._drawing.is_alive():
            self._drawing.join()

    def _keep_drawing(self) -> None:
        if self._has_ended.wait(PATIENCE):
            return
        from tqdm import tqdm

        draw = self._draw_in_cell
        file, form = (io.StringIO(), _CAPTION) if draw else (sys.stderr, None)
        with tqdm(
            desc=self._name,
            total=self._total,
            initial=self._done,
            unit="case",
            leave=False,
            file=file,
            bar_format=form,
        ) as bar:
            while not self._has_ended.is_set():
                bar.n = self._done
                bar.refresh()
                if draw:
                    draw(bar.n / self._total, str(bar))
                self._has_ended.wait(_INTERVAL)
        if draw:
            draw(None, "")
