"""The two questions that the scanner answers: how risky is this code, and what kind of tool is it?"""

import re
from dataclasses import dataclass
from pathlib import Path

from notebook_tools.core.errors import ToolError
from notebook_tools.safety.python import read_python
from notebook_tools.safety.report import Finding, Report
from notebook_tools.safety.rules import Rules
from notebook_tools.safety.scanner import Scanner, TooComplex
from notebook_tools.safety.shell import read_shell
from notebook_tools.store.project import project_root

MAX_CHARACTERS = 500_000

_READERS = {"python": read_python, "bash": read_shell}
_VERBS = {  # the most far-reaching family first
    "execute_code": "runs code",
    "send_external": "uses the network",
    "write_or_delete": "writes or deletes",
    "read_personal": "reads private data",
}


def scan(code: str, language: str, *, rules: Rules | None = None, root: Path | None = None) -> Report:
    """Classify `code`, which is "python" or "bash", without running it.

    `rules` defaults to the built-in rules and those of the project. `root` is the folder that the code would run
    in: with it, an absolute path inside that folder weighs the same as a relative one, and the scripts there
    that the code runs are read too.
    """
    return Report.of(_findings(code, language, rules or Rules.of_project(project_root(root)), root))


@dataclass(frozen=True, slots=True)
class Review:
    """Advice on a tool's action family. It never stops the tool."""

    suggested: str | None
    """The family that the source looks like. None if it cannot be read."""
    reason: str
    warnings: list[str]
    """The places where a tool that is declared as reading does more than read."""
    families: tuple[str, ...] = ()
    """Every family that the source looks like, the most far-reaching first."""


def review(source: str, declared_action: str | None = None) -> Review:
    """Suggest an action family for a tool's Python source, and compare it with the declared one."""
    rules = Rules.load()
    findings = sorted(_findings(source, "python", rules, None), key=lambda finding: (finding.line, -finding.weight))
    evidence: dict[str, Finding] = {}
    for action in _VERBS:
        if found := [finding for finding in findings if rules.by_id[finding.rule].action == action]:
            evidence[action] = found[0]
    if not evidence:
        if any(finding.category == "unreadable" for finding in findings):
            return Review(None, "The source could not be read.", [])
        return Review("read", "Nothing in its source writes, sends or executes.", [])
    warnings = [
        f"Declared {declared_action}, but it {_VERBS[action]} on line {finding.line}. {finding.message}"
        for action, finding in evidence.items()
        if declared_action in ("read", "read_personal") and action != "read_personal"
    ]
    suggested, finding = next(iter(evidence.items()))
    return Review(suggested, f"Line {finding.line}: {finding.message}", warnings, tuple(evidence))


def _findings(code: str, language: str, rules: Rules, root: Path | None) -> list[Finding]:
    if language not in _READERS:
        raise ToolError(f'The scanner reads "python" and "bash", not {language!r}.')
    if not isinstance(code, str):
        raise ToolError(f"The scanner reads text, not {type(code).__name__}. Pass the source code as a string.")
    scanner = Scanner(rules, _READERS, Path(root).resolve().as_posix() if root else "")
    if len(code) > MAX_CHARACTERS:
        scanner.flag("too-complex", f"over {MAX_CHARACTERS:,} characters")
    elif "\0" in code:
        scanner.flag("unparsed", "it holds a null character")
    else:
        try:
            _READERS[language](
                scanner, re.sub(r"\r\n?" if language == "python" else r"\r\n", "\n", code.lstrip("\ufeff"))
            )
        except (TooComplex, RecursionError, MemoryError):  # the last is how Python's parser refuses deep nesting
            scanner.flag("too-complex")
    return list(scanner.findings.values())
