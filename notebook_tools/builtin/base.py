"""What the stock tools share."""

import math
import os
import time
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import DefinitionError
from notebook_tools.tools.tool import Tool


class StockTool(Tool):
    """A tool that ships with the package. It is not a draft of the notebook that makes one."""

    is_draft = False

    def _positive(self, option: str, value: int) -> int:
        if type(value) is not int or value < 1:
            raise DefinitionError.of(self.name, [f"{option} must be a positive whole number, not {value!r}."])
        return value

    def _deadline(self) -> float:
        """When to stop working: just ahead of the timeout, so that the tool can clean up and say how far it got."""
        return time.monotonic() + (self.timeout - min(self.timeout / 10, 1) if self.timeout else math.inf)


class RootedTool(StockTool):
    """A stock tool that stays inside one folder, which the model can neither see nor set."""

    def __init__(self, root: str | os.PathLike[str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.root = Path(root or ".").expanduser().resolve()
        if not self.root.is_dir():
            raise DefinitionError.of(self.name, [f"its root, {self.root}, is not a folder. Create it first."])
