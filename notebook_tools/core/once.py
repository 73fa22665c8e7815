"""Running set-up code once."""

import threading
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

from notebook_tools.core.loops import finish
from notebook_tools.core.moments import Moment, now


class Once:
    """Calls a function the first time, also when threads race, and keeps its value. A failure is not kept."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.done = False
        self.moment: Moment | None = None
        """When it ran."""
        self.value: Any = None
        self._lock = threading.RLock()

    def __call__(self) -> Any:
        if not self.done:
            with self._lock:
                if not self.done:
                    self.value = finish(self.function)
                    self.moment, self.done = now(), True
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, (self.function,)  # another process does its own set-up


_shared: WeakValueDictionary[Callable[[], Any], Once] = WeakValueDictionary()


def shared_once(function: Callable[[], Any]) -> Once:
    """One `Once` for all tools with this set-up, so that the second does not undo what came after the first."""
    return _shared.setdefault(function, Once(function)) if isinstance(function, Hashable) else Once(function)
