"""Running set-up code once."""

import threading
from collections.abc import Callable
from typing import Any

from notebook_tools.core.loops import finish


class Once:
    """Calls a function the first time, also when threads race, and keeps its value. A failure is not kept."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.done = False
        self.value: Any = None
        self._lock = threading.RLock()

    def __call__(self) -> Any:
        if not self.done:
            with self._lock:
                if not self.done:
                    self.value = finish(self.function)
                    self.done = True
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, (self.function,)  # another process does its own set-up
