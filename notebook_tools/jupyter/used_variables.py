"""Noticing that a notebook's variable, which a draft uses, has changed."""

import re
from collections.abc import Callable
from typing import Any

from notebook_tools.core.injection import is_large
from notebook_tools.core.used_values import variables_in_reach
from notebook_tools.publishing import syntax
from notebook_tools.store.drafts import ToolDetails
from notebook_tools.tools.tool import Tool

_CONTAINERS = (dict, list, tuple, set)


class UsedVariables:
    """Tracks the notebook variables that drafts use.

    It is cheap enough to run after every cell: it compares identities, and the contents only of small plain data.
    """

    def __init__(self, namespace: Callable[[], dict[str, Any]]) -> None:
        self._namespace = namespace
        self._states: dict[str, object] = {}
        self._users: dict[str, set[str]] = {}

    def watch(self, tool: Tool, details: ToolDetails) -> None:
        """Start tracking the variables that a tool's code, hidden arguments and published source name."""
        namespace, gathered = self._namespace(), syntax.parse((details.entry or {}).get("source", ""))
        names = {argument.name for argument in tool.nonLlmKwargs if argument.namespace is not None}
        names |= {each.name for each in variables_in_reach(tool.origin.target) if each.holder is namespace}
        for name in (names | syntax.bound_names(gathered.body if gathered else ())) - {tool.name}:
            self._states.setdefault(name, _state(namespace.get(name)))
            self._users.setdefault(name, set()).add(tool.name)

    def changed(self) -> set[str]:
        """The drafts that use a variable, or a helper, that now stands for something else."""
        namespace = self._namespace()
        stale = [name for name, state in self._states.items() if _state(namespace.get(name)) != state]
        for name in stale:
            del self._states[name]
        return {tool for name in stale for tool in self._users.pop(name)}

    def named_in(self, cell: str) -> set[str]:
        """The drafts whose variables a cell mentions, and so may have changed in place."""
        return {tool for name in set(re.findall(r"\w+", cell)) for tool in self._users.get(name, ())}


def _state(value: Any) -> object:
    """A cheap snapshot of a value, which compares unequal once the value has changed."""
    if type(value) in (str, bytes):
        return hash(value)
    if type(value) is float:
        return repr(value)  # NaN would not equal itself
    if type(value) in (int, bool, type(None)):
        return [value]
    return _contents(value) if type(value) in _CONTAINERS and not is_large(value) else id(value)


def _contents(value: Any) -> object:
    if type(value) not in _CONTAINERS:
        return _state(value)
    return [_contents(part) for part in (value.items() if type(value) is dict else value)]
