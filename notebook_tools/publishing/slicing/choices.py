"""The options that steer a slice: what the author asked for, and what the check has found."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Obstacle(NamedTuple):
    """Why a statement cannot run at each load. In a message, `reason` follows the statement's location."""

    kind: Literal["acts", "clock", "chance", "slow", "fails"]
    reason: str


CHANCE = Obstacle("chance", "depends on chance")


@dataclass
class Choices:
    """What the author has asked for, and what the check has found so far.

    Attributes:
        is_checked: False if no check will follow. A call that may draw random numbers is then assumed to draw them.
        to_save: Variables that must be saved rather than made again, with the reason.
        unsaveable: Variables that cannot be saved, with the reason.
        barred: Statements that the check has ruled out, by their text.
        not_literal: Variables that must not become literals.
        also: Variables that the slicer missed, and the check found to be needed.
        changed_by_calls: Variables that calls turned out to change, though no text shows it.
        wide: Keep every statement that may have changed a value.
        in_folder: Load the code in the notebook's working directory.
        apart: Share no object with other tools.
    """

    freeze: set[str] = field(default_factory=set)
    recompute: set[str] = field(default_factory=set)
    is_checked: bool = True
    to_save: dict[str, str] = field(default_factory=dict)
    unsaveable: dict[str, str] = field(default_factory=dict)
    barred: dict[str, Obstacle] = field(default_factory=dict)
    not_literal: set[str] = field(default_factory=set)
    also: set[str] = field(default_factory=set)
    changed_by_calls: set[str] = field(default_factory=set)
    wide: bool = False
    in_folder: bool = False
    apart: bool = False
