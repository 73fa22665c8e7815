"""Running set-up code once."""

import gc
import threading
from collections.abc import Callable, Hashable
from types import CoroutineType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from notebook_tools.core.loops import outside_loop, run_sync
from notebook_tools.core.run_position import Moment, now
from notebook_tools.core.used_values import variables_set_by

if TYPE_CHECKING:
    import asyncio

_MAX_PARTS = 20_000


class Once:
    """Calls a function the first time, also when threads race, and keeps its value. A failure is not kept."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.done = False
        self.moment: Moment | None = None
        """When it ran."""
        self.value: Any = None
        self._lock = threading.RLock()
        self._is_awaited = False
        self._loop: asyncio.AbstractEventLoop | None = None
        """The event loop that an async function ran on."""

    def __call__(self) -> Any:
        if not self.done:
            with self._lock:
                if not self.done:
                    value = outside_loop(self.function)
                    if type(value) is CoroutineType:
                        run_sync(self._finish(value))
                    else:
                        self._keep(value)
        return self.value

    async def on_this_loop(self) -> None:
        """Make the value ready for the running loop. It is made again if it holds on to another loop."""
        import asyncio

        if self._suits(loop := asyncio.get_running_loop()):
            return
        while self._is_awaited or not self._lock.acquire(blocking=False):
            await asyncio.sleep(0.005)
        self._is_awaited = True
        try:
            if not self._suits(loop):
                value = outside_loop(self.function)
                if type(value) is CoroutineType:
                    await self._finish(value)
                else:
                    self._keep(value)
        finally:
            self._is_awaited = False
            self._lock.release()

    async def _finish(self, coroutine: Any) -> None:
        import asyncio

        self._keep(await coroutine)
        self._loop = asyncio.get_running_loop()

    def _keep(self, value: Any) -> None:
        self.value, self.moment, self.done = value, now(), True

    def _suits(self, loop: "asyncio.AbstractEventLoop") -> bool:
        if self.done and self._loop is not None and self._loop is not loop:
            made = [self.value, getattr(self.function, "__self__", None), *variables_set_by(self.function)]
            if _holds(made, self._loop):
                return False
            self._loop = loop
        return self.done

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, (self.function,)  # another process does its own set-up


def _holds(values: list[Any], wanted: object) -> bool:
    """Whether an object is among the nearest parts of these values."""
    seen = set(map(id, values))
    for value in values:  # grows
        if len(seen) < _MAX_PARTS and not issubclass(type(value), type | ModuleType | FunctionType | Once):
            parts = [part for part in gc.get_referents(value) if gc.is_tracked(part) and id(part) not in seen]
            seen.update(map(id, parts))
            values += parts
    return id(wanted) in seen


_shared: WeakValueDictionary[Callable[[], Any], Once] = WeakValueDictionary()


def shared_once(function: Callable[[], Any]) -> Once:
    """The `Once` that all tools with this set-up share, so that a second tool does not reset their state."""
    return _shared.setdefault(function, Once(function)) if isinstance(function, Hashable) else Once(function)
