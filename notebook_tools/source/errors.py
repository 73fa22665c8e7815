"""What gathering refuses, and the words that it refuses in."""

from __future__ import annotations

from collections.abc import Mapping

from notebook_tools.core.errors import ToolError


class NotPlain(ToolError):
    """A value cannot be written as source, or a text is not one that was written so."""


class Unportable(ToolError):
    """One name cannot travel. `reason` continues a sentence that starts with the name.

    Without a `fix` of its own it gets the usual two: inject the value, or set it up in `initFunction`.
    """

    def __init__(self, reason: str, fix: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix

    def explain(self, name: str) -> str:
        usual = (
            f"Either inject it (add a parameter and hide it with `{self._option(name)}`, or with "
            f'InjectedArg(name="{name}", factory=...)), or set it up in `initFunction` (`--init FUNC`, '
            f"a function that declares `global {name}` and assigns it)."
        )
        return f"`{name}` {self.reason}. {self.fix or usual}"

    def _option(self, name: str) -> str:
        return f"--inject {name}"


class FromOutside(Unportable):
    """A value that came from a file, the network or the like. Injected without a factory, it would be stored."""

    def _option(self, name: str) -> str:
        return f"--factory {name}=FUNC"


class GatherError(ToolError):
    """A tool cannot be published as it is. `names` are all the globals that stand in the way."""

    def __init__(self, tool: str, refusals: Mapping[str, Unportable], stored: bool = True) -> None:
        lines = "".join(f"\n- {refusal.explain(name)}" for name, refusal in refusals.items())
        super().__init__(f"Tool '{tool}' cannot be {'published' if stored else 'sent to its runtime'}:{lines}")
        self.names = tuple(refusals)
