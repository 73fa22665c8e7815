"""The result of an agent's run, and the error for a run that ends without an answer."""

from dataclasses import dataclass
from typing import Any, Literal

from notebook_tools import delegates
from notebook_tools.core.errors import ToolError
from notebook_tools.store.traces import Event

Message = dict[str, Any]
Outcome = Literal["done", "step_limit", "model_failed", "truncated", "no_answer", "repeating", "interrupted"]


@dataclass(repr=False)
class Run:
    """The record of one run of an agent. It holds no secret, and a notebook shows it as a timeline.

    Attributes:
        output: The model's answer.
        messages: The whole conversation as JSON data. Pass it to the next run to continue.
        trace: The events of this run, as they are stored.
        outcome: `"done"`, or why the run ended without a complete answer, such as `"step_limit"`.
    """

    output: str
    messages: list[Message]
    trace: list[Event]
    outcome: Outcome

    @property
    def calls(self) -> list[tuple[str, Any]]:
        """The calls that the model made in this run, as `(name, arguments)`, masked as the trace is."""
        return [(event["tool"], event["arguments"]) for event in self.trace if event["event"] == "tool_call"]

    def __repr__(self) -> str:
        end = self.trace[-1]
        return f"Run({self.outcome}, steps={end['steps']}, output={end['output'][:300]!r})"

    def _repr_html_(self) -> str:
        return delegates.show_finished(self.trace)


class AgentError(ToolError):
    """A run ended without an answer. `run` holds all that happened until then."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message, run)
        self.run = run

    def __str__(self) -> str:
        return str(self.args[0])
