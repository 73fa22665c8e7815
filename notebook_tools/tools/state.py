"""What a `Tool` holds."""

from dataclasses import dataclass
from typing import Any

from notebook_tools.core.collector import Collector
from notebook_tools.core.definition import Definition
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.trials import Trials
from notebook_tools.tools.origin import Origin


@dataclass(repr=False)
class ToolState:
    """All that a tool holds, in one attribute so that a subclass's own attributes cannot collide with it.

    Attributes:
        folder: A folder of the project whose `.env` the tool reads.
        declared: What the tool's cell or decorator says is hidden.
        edits: What was hidden through the API. It outlives a re-run of the cell.
        family: The action that its code plainly has, and the number of the cell at which that was worked out.
    """

    definition: Definition
    implementation: Implementation
    origin: Origin
    folder: str
    declared: dict[str, InjectedArg]
    edits: dict[str, InjectedArg]
    trials: Trials
    collector: Collector | None = None
    family: tuple[int, str | None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "collector": None}
