"""A model that replays a script, for tests and examples."""

from collections import deque
from collections.abc import Iterable
from itertools import count
from typing import Any

from pydantic_core import to_jsonable_python

from notebook_tools.agents.models import Model, Reply, Request
from notebook_tools.core.errors import ToolError


class ScriptedModel(Model):
    """A model for tests and examples, which takes its turns from a script.

    Each item is a final text, or a list of `(tool name, arguments)` calls. It can also be an exception, which is
    raised as a provider's failure would be, or a function that makes an item from the request.

    Attributes:
        requests: Every request that the model was sent, each with the `mission`, the `messages` and the `tools`.
    """

    name = "scripted"
    waits = False

    def __init__(self, script: Iterable[Any]) -> None:
        items = [script] if isinstance(script, str) else script
        self._turns = deque(item if callable(item) else _turn(item) for item in items)
        self._ids = count(1)
        self.requests: list[Request] = []

    async def reply(self, request: Request) -> Reply:
        """The next turn of the script."""
        self.requests.append(request)
        if not self._turns:
            raise ToolError(f"the script has no item for turn {len(self.requests)}. End it with a final text")
        turn = self._turns.popleft()
        if callable(turn):
            turn = _turn(turn(request))
        if isinstance(turn, str):
            return Reply({"role": "assistant", "content": turn})
        if isinstance(turn, BaseException):
            raise turn
        calls = [{"id": f"call_{next(self._ids)}", "name": name, "arguments": arguments} for name, arguments in turn]
        return Reply({"role": "assistant", "content": "", "tool_calls": calls})

    def __repr__(self) -> str:
        return f"<ScriptedModel with {len(self._turns)} turns left>"


def _turn(item: Any) -> Any:
    if isinstance(item, str | BaseException):
        return item
    calls = [item] if _is_call(item) else item
    if not isinstance(calls, list | tuple) or not calls or not all(map(_is_call, calls)):
        raise ToolError('An item of a script is a final text, or a list of calls such as [("add", {"a": 1, "b": 2})].')
    return [(name, to_jsonable_python(arguments, fallback=str)) for name, arguments in calls]


def _is_call(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)
