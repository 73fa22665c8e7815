"""Errors for the author, and the failures that a model reads."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches


class ToolError(Exception):
    """Base of every error raised to the author of a tool."""

    def _render_traceback_(self) -> list[str]:
        """Have IPython show the message alone: it names the fix, and our frames would only bury it."""
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class DefinitionError(ToolError):
    """A tool cannot be made, or offered to a model, as it is written."""

    @classmethod
    def of(cls, tool: str, problems: Sequence[str]) -> "DefinitionError":
        """One error for all the problems of a definition."""
        if len(problems) == 1:
            return cls(f"Tool {tool!r}: {problems[0]}")
        return cls(f"Tool {tool!r} has {len(problems)} problems:" + "".join(f"\n- {p}" for p in problems))


class UnknownToolError(ToolError, KeyError):
    """No tool has the name that was asked for."""

    __str__ = ToolError.__str__


class _CodedError(ToolError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)

    @property
    def code(self) -> str:
        return str(self.args[0])

    @property
    def message(self) -> str:
        return str(self.args[1])

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class DomainError(_CodedError):
    """An expected failure. Raise it in a tool, and the model reads its code and message."""


class CallError(_CodedError):
    """`call` did not get a value: bad arguments, a missing injected value, a limit.

    If it escapes from another tool, that tool's model reads `for_model`, which names nothing hidden.
    """

    for_model = ""


class Refusal(Exception):
    """Ends a call from inside the call path. `invoke` returns it as a result, and `call` raises a `CallError`.

    `message` is for the model. `advice` is for the author alone, so it may name hidden arguments.
    """

    def __init__(self, code: str, message: str, advice: str = "", fields: Mapping[str, str] | None = None) -> None:
        super().__init__(code, message)
        self.code, self.message, self.advice, self.fields = code, message, advice, dict(fields or {})


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known name; empty if none is near."""
    nearest = get_close_matches(name[:100], list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
