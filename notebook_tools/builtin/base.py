"""What the stock tools share."""

import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from notebook_tools.core.definition import OPTIONS
from notebook_tools.core.errors import DefinitionError, did_you_mean
from notebook_tools.tools.tool import Tool

Checks = Mapping[str, Callable[[Any], Any]]
"""A validator for each of a stock tool's own options. It returns the value to keep, or raises `ValueError`."""


def positive(value: object) -> int:
    """Validate an option that must be a positive integer."""
    if type(value) is not int or value < 1:
        raise ValueError(f"must be a positive whole number, not {value!r}")
    return value


def folder(value: object) -> Path:
    """Validate an option that must be an existing folder, and return its real path."""
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"must be the path of a folder, not {value!r}")
    path = Path(value).expanduser().resolve()
    if not path.is_dir():
        raise ValueError(f"is {path}, which is not a folder. Create it first")
    return path


class StockTool(Tool):
    """A tool that ships with the package. It is not a draft of the notebook that makes one.

    As with any tool, an option can be a keyword, an attribute of a subclass, or set later on the instance.
    """

    is_draft = False
    _stops_safely = True
    _checks: ClassVar[Checks] = {}

    def __init__(self, **options: Any) -> None:
        known = [*self._checks, "name", *OPTIONS]
        if unknown := [f"there is no option {o!r}.{did_you_mean(o, known)}" for o in options if o not in known]:
            raise DefinitionError.of(self.name, [f"{fault} The options are {', '.join(known)}." for fault in unknown])
        for option in self._checks:
            if (given := options.pop(option, None)) is not None:
                setattr(self, option, given)
        super().__init__(**options)

    def _install(self, *parts: Any, **keywords: Any) -> None:
        """Validate the options that were not keywords: a subclass's attributes, and those of a published tool."""
        for option in self._checks:
            setattr(self, option, vars(self).get(option, getattr(type(self), option)))
        super()._install(*parts, **keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        if check := self._checks.get(name):
            try:
                value = check(value)
            except ValueError as error:
                raise DefinitionError.of(self.name, [f"{name} {error}."]) from None
        super().__setattr__(name, value)

    def _deadline(self) -> float:
        """When to stop working: just ahead of the timeout, so that the tool can clean up and say how far it got."""
        return time.monotonic() + (self.timeout - min(self.timeout / 10, 1) if self.timeout else math.inf)


class RootedTool(StockTool):
    """A stock tool that stays inside one folder, which the model can neither see nor set."""

    root = Path()
    _checks: ClassVar[Checks] = {"root": folder}

    def __init__(self, root: str | os.PathLike[str] | None = None, **options: Any) -> None:
        super().__init__(root=root, **options)

    def _install(self, *parts: Any, **keywords: Any) -> None:
        """Refuse a stored root that has become a link.

        It was published as a real path, so a model's command may have replaced it.
        """
        if (stored := vars(self).get("root")) and (real := stored.resolve()) != stored:
            fault = (
                f"its root, {stored}, has become a link to {real}. If that is meant, make and publish the tool again."
            )
            raise DefinitionError.of(self.name, [fault])
        super()._install(*parts, **keywords)
