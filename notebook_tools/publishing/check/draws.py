"""Noticing that code has drawn from a random generator that the whole process shares."""

from __future__ import annotations

import builtins
import random
import sys
from typing import Any


class Draws:
    """Watches the global random generators for the rest of the process. Draws during an import do not count."""

    def __init__(self) -> None:
        self._states, self._drew, self._is_importing = _states(), False, False
        self._import, builtins.__import__ = builtins.__import__, self._importing

    def since_last_asked(self) -> bool:
        """Whether anything has drawn a random number since the last call of this method."""
        self._compare_states()
        drew, self._drew = self._drew, False
        return drew

    def _compare_states(self) -> None:
        before, self._states = self._states, _states()
        self._drew |= any(self._states[name] != state for name, state in before.items())

    def _importing(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if self._is_importing or name in sys.modules:
            return self._import(name, *args, **kwargs)
        self._is_importing = True
        try:
            self._compare_states()
            return self._import(name, *args, **kwargs)
        finally:
            self._states, self._is_importing = _states(), False


def _states() -> dict[str, object]:
    states: dict[str, object] = {"random": random.getstate()}
    if hasattr(sys.modules.get("numpy"), "random"):
        state = sys.modules["numpy"].random.get_state()
        states["numpy"] = state[1].tobytes(), state[2]
    if hasattr(sys.modules.get("torch"), "get_rng_state"):
        states["torch"] = sys.modules["torch"].get_rng_state().tolist()
    return states
