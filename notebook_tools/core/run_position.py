"""How far the running notebook or script has come."""

import math
import sys
from types import FrameType
from typing import Any, NamedTuple


class Moment(NamedTuple):
    """A place in the history: the number of a cell (0 in a script), and a line of it. Later ones compare greater."""

    cell: int
    line: float


def running_shell() -> Any:
    """The IPython shell that this code runs in, or None."""
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def now() -> Moment:
    """The line that is running. Between cells, or on another thread, that is past the end of the latest cell."""
    shell = running_shell()
    namespace = shell.user_ns if shell else vars(sys.modules["__main__"])
    frame: FrameType | None = sys._getframe()
    # Not co_name, which IPython 7.34 changes.
    while frame and not (frame.f_globals is namespace and frame.f_code.co_qualname == "<module>"):
        frame = frame.f_back
    cell = len(shell.history_manager.input_hist_parsed) - 1 if shell else 0
    return Moment(cell, frame.f_lineno if frame else math.inf)
