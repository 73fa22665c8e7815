"""Running an evaluation's cases on an executor, a chunk to a task."""

import math
import os
import pickle
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from functools import lru_cache
from typing import Any

from notebook_tools.agents.evaluation.progress import ProgressBar
from notebook_tools.agents.evaluation.subjects import Attempt, Subject
from notebook_tools.core.errors import ToolError
from notebook_tools.core.results import ToolResult

_CHUNKS = 64
_LARGEST_CHUNK = 2000


class _SubjectParcel:
    """Carries the subject to a task. In this process it holds the live subject; pickled, only the packed form."""

    def __init__(self, subject: Subject, may_be_pickled: bool) -> None:
        self.subject = subject
        self.problem: ToolError | None = None
        self._run = os.urandom(8).hex()  # Dask would otherwise merge tasks that have equal arguments
        try:
            self._packed = pickle.dumps(subject.packed()) if may_be_pickled else b""
        except ToolError as error:  # it matters only if the executor does leave this process
            self.problem = error

    def __reduce__(self) -> tuple[Any, ...]:
        if self.problem is not None:
            raise self.problem
        return _ReceivedParcel, (self._packed, self._run)


class _ReceivedParcel:
    """A `_SubjectParcel` as it arrives in another process."""

    def __init__(self, packed: bytes, run: str) -> None:
        self._packed, self._run = packed, run

    @property
    def subject(self) -> Subject:
        return _unpacked(self._packed, self._run)


@lru_cache(maxsize=2)
def _unpacked(packed: bytes, _run: str) -> Subject:
    """Rebuild the subject. It is cached, so that a worker runs a tool's set-up once for all the chunks of a run."""
    return pickle.loads(packed)()  # type: ignore[no-any-return]


def _run_chunk(parcel: _SubjectParcel | _ReceivedParcel, _start: int, inputs: list[Any]) -> list[Attempt]:
    return list(map(parcel.subject.attempt, inputs))


def run_batches(
    subject: Subject,
    inputs: list[Any],
    executor: Executor,
    size: int | None,
    trials: dict[int, Attempt],
    progress: ProgressBar,
) -> None:
    """Run the inputs on `executor` in chunks of `size`, and store each attempt in `trials` under its index.

    A chunk whose worker is lost fails alone, and is not run again.
    """
    size = size or min(math.ceil(len(inputs) / _CHUNKS), _LARGEST_CHUNK)
    parcel = _SubjectParcel(subject, may_be_pickled=not isinstance(executor, ThreadPoolExecutor))
    chunks = {start: inputs[start : start + size] for start in range(0, len(inputs), size)}
    futures: dict[Future[list[Attempt]], int] = {}
    lost: BaseException | None = None
    try:
        for start, chunk in chunks.items():
            try:
                futures[executor.submit(_run_chunk, parcel, start, chunk)] = start
            except Exception as error:
                if not futures:
                    raise parcel.problem or error from None
                lost = error  # the pool has broken under an earlier chunk
                break
        for future in as_completed(futures):
            start = futures[future]
            try:
                trials.update(enumerate(future.result(), start))
            except Exception as error:
                if parcel.problem is not None or isinstance(error, ToolError):
                    raise parcel.problem or error from None
                trials.update(enumerate(_failed(chunks[start], error), start))
            progress.advance(len(chunks[start]))
    finally:
        for future in futures:
            future.cancel()
    for start in chunks.keys() - trials.keys():
        trials.update(enumerate(_failed(chunks[start], lost), start))


def _failed(chunk: list[Any], error: BaseException | None) -> list[Attempt]:
    message = f"The task that held this case was lost. {type(error).__name__}: {error}"
    return [Attempt(ToolResult.failed("TASK_LOST", message, advice=message), 0.0)] * len(chunk)
