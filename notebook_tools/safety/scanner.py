"""The state of one scan, shared by the Python and shell readers, since each language can run the other."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from notebook_tools.safety import paths
from notebook_tools.safety.marks import (
    ALL,
    CONTENTS,
    DECODED,
    DOWNLOADED,
    MAX_TEXT,
    SECRET,
    UNKNOWN,
    bounded,
    is_marked,
    shown,
)
from notebook_tools.safety.report import Finding
from notebook_tools.safety.rules import Rule, Rules, pattern

MAX_NESTING = 8
MAX_STEPS = 40_000
MAX_PATH = 4096

_SQL_INERT = re.compile(r"'[^']*'|--[^\n]*|/\*(?!!).*?(?:\*/|$)", re.DOTALL)
_INSTALLER = re.compile(r"(^|/)(install|setup|bootstrap|run|configure)[^/]*$")
_NOTHING_KNOWN = ALL + " \t\n"


def declared_language(script: str) -> str | None:
    """What a script's `#!` line says it is: "python", "bash" or "other"."""
    first_line = script.partition("\n")[0]
    if not first_line.startswith("#!"):
        return None
    if "python" in first_line:
        return "python"
    return "bash" if "sh" in first_line else "other"


class TooComplex(Exception):
    """Following the code any further would take too long."""


class Scanner:
    """Collects findings. The readers report what the code does, and the scanner checks that against the rules."""

    def __init__(self, rules: Rules, readers: Mapping[str, Callable[["Scanner", str], str]], root: str = "") -> None:
        self.rules = rules
        self.findings: dict[tuple[str, int], Finding] = {}
        self.line = 1
        self.cwd = "."
        self.last_folder = "."  # for `cd -`
        self.pushed_folders: tuple[str, ...] = ()  # for `popd`
        self.exported: Mapping[str, str] = {}  # the variables that a new shell starts with
        self.has_fetched_files = False  # files with unknown names were fetched, as in an archive
        self._readers = readers
        self._root = root
        self._written: dict[str, str] = {}
        self._nesting = 0
        self._steps = 0

    def at(self, line: int) -> None:
        """Move to a line. Code inside a string is reported at the line that runs it."""
        if not self._nesting:
            self.line = line
        self.spend(1)

    def spend(self, steps: int) -> None:
        """Count work, so that no input can keep the scan going for long."""
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooComplex

    def flag(self, rule_id: str, subject: str = "") -> None:
        """Record a finding that the analysis itself makes."""
        self._record(self.rules.by_id[rule_id], subject)

    def match(self, kind: str, name: str, text: str, subject: str) -> None:
        """Record the heaviest rule about `name` that matches `text`, so that one act counts once."""
        self.spend(len(text) // 200)
        for rule in self.rules.about(kind, name):
            if rule.matches(text):
                self._record(rule, subject)
                return

    def _record(self, rule: Rule, subject: str) -> None:
        if (rule.id, self.line) not in self.findings:
            message = f"{rule.message}: {shown(subject)}" if subject.strip(_NOTHING_KNOWN) else rule.message
            self.findings[rule.id, self.line] = Finding(rule.id, self.line, message, rule.category, rule.weight)

    def resolve(self, path: str) -> str:
        """Where a path points, from the folder that the code has moved to."""
        return paths.resolve(path, self.cwd, self._root)

    def change_folder(self, path: str) -> None:
        """Move to a folder."""
        self.last_folder, self.cwd = self.cwd, self.resolve(path)

    def access(self, kind: str, path: str) -> None:
        """Check one kind of access to a path."""
        if path and len(path) <= MAX_PATH and ("://" not in path or path.startswith("file:")):
            self.spend(1)
            for spelling in paths.spellings(self.resolve(path)):
                self.match("path", kind, spelling, spelling)

    def read(self, path: str) -> str:
        """Check a read of a file, and return what is known of its contents."""
        self.access("read", path)
        if path.startswith(("http://", "https://", "ftp://")):
            return DOWNLOADED
        return self.written(path) or CONTENTS

    def write(self, path: str, text: str) -> None:
        """Check a write to a file, and remember the text in case the code goes on to run it."""
        self.access("write", path)
        resolved = self.resolve(path)
        if resolved != "/dev/null":
            self._written[resolved] = bounded(self._written.get(resolved, "") + text + "\n")

    def written(self, path: str) -> str:
        """What the code itself has put in a file."""
        return self._written.get(self.resolve(path), "") if self._written else ""

    def send(self, text: str) -> None:
        """Check the data of an outgoing request for secrets and file contents."""
        if SECRET in text:
            self.flag("send-secrets")
        elif CONTENTS in text:
            self.flag("upload")

    def sql(self, text: str) -> None:
        """Check each SQL statement, without its comments and string literals."""
        bare = _SQL_INERT.sub(lambda found: "''" if found[0][0] == "'" else " ", text)
        for statement in bare.split(";"):
            self.match("sql", "", " ".join(statement.split()), statement)

    def is_readable(self, code: str) -> bool:
        """Whether text that is run as code is known well enough to scan. If not, this records a finding."""
        if DOWNLOADED in code:
            self.flag("run-downloaded")
        elif DECODED in code:
            self.flag("run-decoded")
        elif is_marked(code) and not code.strip(_NOTHING_KNOWN):
            self.flag("run-unknown")
        else:
            return True
        return False

    def run(self, code: str, language: str) -> str:
        """Scan text that is run as code, and return what is known of its output."""
        if self.is_readable(code):
            self.spend(len(code) // 100)
            if language in self._readers:
                with self.nested():
                    return self._readers[language](self, code)
            self.match("commands", "(other language)", code, code)
        return UNKNOWN

    def run_file(self, path: str, language: str) -> None:
        """Scan a script that is run. Its text is known if the code wrote it, or if it is a file in the root."""
        code = self.read(path)
        code = self._script_on_disk(path) if code == CONTENTS else code
        if self.has_fetched_files and not code and _INSTALLER.search(path):
            self.flag("run-installer", path)
        elif code.strip(_NOTHING_KNOWN) or DOWNLOADED in code or DECODED in code:
            self.run(code, declared_language(code) or language)

    def _script_on_disk(self, path: str) -> str:
        """The text of a script in the root. A binary, large or secret file gives "" instead."""
        with suppress(OSError, ValueError):
            file = Path(os.path.realpath(Path(self._root, self.resolve(path))))
            if self._root and file.is_relative_to(self._root) and file.is_file() and file.stat().st_size < MAX_TEXT:
                is_secret = pattern("<secret_path>").search
                text = "" if is_secret(path) or is_secret(file.as_posix()) else file.read_text(encoding="utf-8-sig")
                return "" if "\0" in text else text
        return ""

    @contextmanager
    def subprocess(self) -> Iterator[None]:
        """Scan a child process: its changes of folder and environment are undone after the block."""
        before = self.cwd, self.last_folder, self.pushed_folders, self.exported
        yield
        self.cwd, self.last_folder, self.pushed_folders, self.exported = before

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Read code that is inside a string of other code."""
        if self._nesting >= MAX_NESTING:
            raise TooComplex
        self._nesting += 1
        yield
        self._nesting -= 1
