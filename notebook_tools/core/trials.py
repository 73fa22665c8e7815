"""The author's latest calls of a draft, kept in memory so that publishing can repeat them."""

import io
import pickle
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, TypeVar

from notebook_tools.core.identity import Claims, current_identity
from notebook_tools.core.run_position import Moment, now

T = TypeVar("T")

KEPT = 3
_LARGEST = 2_000_000  # bytes, of the arguments and of the answer
_PAUSE = 0.05  # Of calls that follow each other faster than this, few are copied, so a loop is not slowed.


@dataclass(frozen=True, repr=False)
class Trial:
    """One call and its answer, pickled as they were then. `way` is `invoke`, `call` or `__call__`."""

    way: str
    arguments: bytes
    answer: bytes
    moment: Moment
    time: float
    identity: Claims


class Trials:
    """The count and the last few of one tool's calls.

    Attributes:
        count: How many there have been, also of earlier versions of the tool.
        latest: The last few that gave an answer, oldest first.
    """

    def __init__(self, *, is_recording: bool) -> None:
        self.count = 0
        self.latest: deque[Trial] = deque(maxlen=KEPT)
        self._is_recording, self._next, self._in_a_row = is_recording, 0.0, 0

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> bytes | None:
        """Count a call. If it is to be kept, give a copy of its arguments, which the tool may change."""
        self.count += 1
        if not self._is_recording:
            return None
        if time.monotonic() > self._next:
            self._next, self._in_a_row = time.monotonic() + _PAUSE, 0
        self._in_a_row += 1
        return _copy((args, kwargs or {})) if self._in_a_row <= KEPT else None

    def end(self, way: str, arguments: bytes, answer: T) -> T:
        """Keep a call that has ended, and pass its answer on."""
        if way != "invoke" or answer.ok:  # type: ignore[attr-defined]
            copy = _copy(answer.text if way == "invoke" else answer)  # type: ignore[attr-defined]
            if copy is not None:
                self.latest.append(Trial(way, arguments, copy, now(), time.time(), dict(current_identity())))
        return answer

    def __reduce__(self) -> tuple[Any, ...]:
        return _none, ()  # arguments and answers stay in this process


def _none() -> Trials:
    return Trials(is_recording=False)


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _LARGEST:
            raise OverflowError
        return super().write(data)


def _copy(value: object) -> bytes | None:
    try:
        if hasattr(value, "estimated_size") and value.estimated_size() > _LARGEST:  # polars would copy it all first
            return None
        pickle.dump(value, file := _Bounded(), pickle.HIGHEST_PROTOCOL)
    except Exception:  # too large, or of a kind that cannot be copied
        return None
    return file.getvalue()
