"""An exception's traceback as a tool's author needs it: with their frames, and without ours."""

import os
import traceback
from collections.abc import Callable

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_FRAMES, _MAX_CAUSES = 30, 4


def traceback_of(error: BaseException, summary: Callable[[BaseException], str]) -> str:
    """The text, not yet masked. `summary` gives an exception's last line."""
    parts, current = [], error
    for _ in range(_MAX_CAUSES):
        frames = [pair for pair in traceback.walk_tb(current.__traceback__) if not _is_ours(pair[0].f_code.co_filename)]
        lines = traceback.StackSummary.extract(iter(frames[-_MAX_FRAMES:])).format()
        parts.append("".join(["Traceback (most recent call last):\n", *lines, summary(current)]))
        cause = current.__cause__ or (None if current.__suppress_context__ else current.__context__)
        if cause is None:
            break
        current = cause
    return "\n\nThat led to:\n\n".join(reversed(parts))


def _is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)
