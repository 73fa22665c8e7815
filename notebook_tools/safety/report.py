"""What a scan returns, and how findings become a score."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

Level = Literal["safe", "warning", "requires_approval", "dangerous"]

WARNING, REQUIRES_APPROVAL, DANGEROUS = 4, 8, 15


@dataclass(frozen=True, slots=True)
class Finding:
    """A match of one rule on one line of the code."""

    rule: str
    line: int
    message: str
    category: str
    weight: int

    def __str__(self) -> str:
        return f"line {self.line}: {self.message} [{self.rule}]"


@dataclass(frozen=True, slots=True)
class Report:
    """The verdict on a piece of code. Findings come heaviest first."""

    level: Level
    score: int
    findings: list[Finding]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> "Report":
        """Score the findings that have any weight."""
        weighed = sorted((f for f in findings if f.weight), key=lambda f: (-f.weight, f.line))
        score = _score(weighed)
        return cls(level_of(score), score, weighed)

    @property
    def stopped(self) -> bool:
        """Whether the score is too high for the code to run without approval."""
        return self.score >= REQUIRES_APPROVAL

    def to_json(self) -> dict[str, Any]:
        """The report as plain data."""
        return asdict(self)


def level_of(score: int) -> Level:
    """The level that a score falls in."""
    if score >= DANGEROUS:
        return "dangerous"
    if score >= REQUIRES_APPROVAL:
        return "requires_approval"
    return "warning" if score >= WARNING else "safe"


def _score(heaviest_first: list[Finding]) -> int:
    """The total score: the heaviest rule counts in full and each other rule for a third, however often it matches.

    Light findings never add up to needing approval: a long, ordinary script is no riskier than a short one.
    """
    if not heaviest_first:
        return 0
    heaviest, *others = {finding.rule: finding.weight for finding in heaviest_first}.values()
    score = heaviest + sum(weight // 3 for weight in others)
    return score if heaviest >= REQUIRES_APPROVAL else min(score, REQUIRES_APPROVAL - 1)
