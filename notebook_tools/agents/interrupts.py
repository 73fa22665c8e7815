"""Making an interrupt stop a run at once, except that a tool which is declared to write may finish first.

A kernel's own handler, like that of `asyncio.run`, only asks for the cell to be cancelled. Nothing comes of that while
sync code runs, or while the loop sleeps. So a run handles SIGINT itself, and forwards it if other code is running.
"""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

from notebook_tools.core.loops import running_loop

if TYPE_CHECKING:
    import asyncio

_current: "ContextVar[Interrupts | None]" = ContextVar("interrupts", default=None)


class _SigintHandler:
    """The SIGINT handler that all active runs on the main thread share. `earlier` is the handler that it replaced."""

    def __init__(self, earlier: Any) -> None:
        self.earlier, self.runs = earlier, list[Interrupts]()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        stopped = [run for run in self.runs if run.interrupt()]
        if (running := _current.get()) in self.runs:
            if running in stopped and running.is_on_the_stack:
                raise KeyboardInterrupt
        elif len(stopped) == len(self.runs) and (running_loop() is None or _task() is not None):
            self.earlier(number, frame)  # somebody else's code is running


class Interrupts:
    """Handles interrupts for one run, which takes place inside this object's `with` block.

    Attributes:
        tasks: The asyncio tasks that catch KeyboardInterrupt. Raised in any other, it would end a kernel's event loop.
        tell: Shows a message to the person.
    """

    def __init__(self, *, blocking: bool) -> None:
        self._blocking, self._task = blocking, None if blocking else _task()
        self.tasks = {self._task}
        self.tell: Callable[[str], object] = partial(print, file=sys.stderr)
        self.is_requested = self._has_cancelled = False
        self._writing: list[str] = []
        self._handler: _SigintHandler | None = None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        found: Any = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is threading.main_thread() and callable(found):
            handler = found if isinstance(found, _SigintHandler) else _SigintHandler(found)
            self._handler = handler
            handler.runs.append(self)
            signal.signal(signal.SIGINT, handler)
        return self

    def __exit__(self, *_: object) -> None:
        if (handler := self._handler) is not None:
            handler.runs.remove(self)
            current: object = signal.getsignal(signal.SIGINT)
            if not handler.runs and current is handler:
                signal.signal(signal.SIGINT, handler.earlier)
        self._task = None
        _current.reset(self._token)

    @property
    def is_on_the_stack(self) -> bool:
        """Whether this run's own code is executing now, so that a KeyboardInterrupt would reach it."""
        return self._blocking or running_loop() is None or _task() in self.tasks

    def interrupt(self) -> bool:
        """Request a stop. Returns whether the run stops now; False if it first lets a write finish."""
        is_first, self.is_requested = not self.is_requested, True
        if is_first and self._writing:
            self.tell(f"Letting {self._writing[0]} finish. Interrupt again to stop it too.")
            return False
        if self._task is not None:
            self._task.get_loop().call_soon_threadsafe(self._cancel)
        return True

    def _cancel(self) -> None:
        if self._task is not None and not self._has_cancelled:
            self._has_cancelled = self._task.cancel()

    def check(self) -> None:
        """Raise KeyboardInterrupt if a stop was requested. A tool may have caught the interrupt, or outlasted it."""
        if self.is_requested:
            raise KeyboardInterrupt

    @contextmanager
    def writing(self, tool: str) -> Iterator[None]:
        """A block that the first interrupt does not stop."""
        self._writing.append(tool)
        try:
            yield
        finally:
            self._writing.remove(tool)

    def exception(self, message: str) -> BaseException:
        """The exception that ends an interrupted run: KeyboardInterrupt, or CancelledError where that would be unsafe.

        A notebook shows only its message.
        """
        error: BaseException = KeyboardInterrupt(message)
        if self._task is not None:
            import asyncio

            if self._has_cancelled:
                self._task.uncancel()
            earlier = self._handler.earlier if self._handler and self.is_requested else signal.default_int_handler
            in_kernel, has_own_handler = "ipykernel" in sys.modules, earlier is not signal.default_int_handler
            if (in_kernel or has_own_handler) and not _is_awaited_by_a_cell():
                error = asyncio.CancelledError(message)
                if has_own_handler and self._handler and self._handler.runs == [self]:
                    earlier(signal.SIGINT, None)
        vars(error)["_render_traceback_"] = lambda: [message]
        return error


def _task() -> "asyncio.Task[Any] | None":
    return None if (loop := running_loop()) is None else sys.modules["asyncio"].current_task(loop)


def _is_awaited_by_a_cell() -> bool:
    """Whether IPython is running this task's code, and so will catch whatever it raises."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (module := frame.f_globals.get("__name__", "")) == "asyncio.events" or module.startswith("IPython.core"):
            return bool(module != "asyncio.events")
    return False
