"""Why a value cannot be published, in words that name the cause and the fix."""

from collections.abc import Mapping

from notebook_tools.core.errors import ToolError


class PublishError(ToolError):
    """A tool cannot be published as it is. `names` are all the values that stand in the way."""

    def __init__(self, tool: str, reasons: Mapping[str, str], *, is_stored: bool = True) -> None:
        lines = "".join(f"\n- `{name}` {reason}" for name, reason in reasons.items())
        super().__init__(f"Tool '{tool}' cannot be {'published' if is_stored else 'sent to its runtime'}:{lines}")
        self.names = tuple(reasons)


def choose(name: str, call: str) -> str:
    """The advice to choose `freeze` or `recompute` for the variable `name`. `call` is the tool's variable."""
    return (
        "Say which you mean:\n"
        f'    {call}.publish(freeze=["{name}"])  # keep the value that the notebook has now\n'
        f'    {call}.publish(recompute=["{name}"])  # make it again each time that the tool loads'
    )


def make_it_yourself(name: str) -> str:
    """The advice for a value that can be neither made again nor saved."""
    return (
        f"Have the tool make its own: hide a parameter with `--factory {name}=FUNC`, or assign the global in an "
        "`initFunction`. Those run at each load. Or leave a hidden argument to the caller, with `--supplied`."
    )
