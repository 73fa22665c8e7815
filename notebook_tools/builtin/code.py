"""Running a model's shell commands and Python: scanned first, then sandboxed."""

import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, Field

from notebook_tools.builtin.base import Checks, RootedTool, positive
from notebook_tools.builtin.protection import Kind, Protection, kind_by_name
from notebook_tools.builtin.survey import Survey
from notebook_tools.core.context import current_caller
from notebook_tools.core.definition import ToolPermission
from notebook_tools.core.errors import DomainError
from notebook_tools.core.threads import in_thread
from notebook_tools.runtime import sandbox
from notebook_tools.runtime.supervisor import MAX_PROCESSES, Limits, Outcome, supervise
from notebook_tools.safety import scan
from notebook_tools.store.project import project_root, state_dir

MAX_CODE = 100_000  # bytes; the system takes little more as one argument

_RULES = (
    " It runs in the working folder, the only place where files last. There is no network, and no state is kept between"
    " calls. Keys and .env files are hidden and .git is read-only. To open a database file, name it in the code."
)


def _runnable(code: str) -> str:
    """The one text that is both scanned and run."""
    if "\0" in code or len(code.encode()) > MAX_CODE:
        raise ValueError(f"it must be at most {MAX_CODE:,} bytes, with no null character")
    return code.removeprefix("\ufeff").replace("\r\n", "\n")


class BashInput(BaseModel):
    command: Annotated[str, AfterValidator(_runnable)] = Field(description="The command or script to run.")


class RunPyInput(BaseModel):
    code: Annotated[str, AfterValidator(_runnable)] = Field(description="The Python to run. Print what you need.")


class CodeOutput(BaseModel):
    exit_code: int  # first, so that it is there even when the model's text is cut
    stdout: str
    stderr: str


class _CodeTool(RootedTool):
    action = "execute_code"
    permissions = (ToolPermission.FILESYSTEM,)
    timeout = 60
    output_model = CodeOutput
    asks_for_itself = True
    _language: str

    memory_mb = 4096
    """For all of a command's processes together."""
    max_output = 20_000
    """The bytes that are kept of each stream."""
    _checks: ClassVar[Checks] = {**RootedTool._checks, "memory_mb": positive, "max_output": positive}

    def _concerns(self, code: str) -> str | None:
        """Why this code needs approval. Dangerous code is refused."""
        protection, concerns = Protection(self.root), []
        if not current_caller().is_super:
            report = scan(code, self._language, root=self.root)
            findings = "; ".join(map(str, report.findings[:5]))
            if report.level == "dangerous":
                raise DomainError("BLOCKED", f"The code was not run: it scores {report.score}, dangerous. {findings}")
            if report.stopped:
                concerns.append(f"The code scores {report.score}: {findings}.")
        if fault := sandbox.why_unavailable():
            concerns.append(f"It would run with no sandbox, because {fault}.")
        elif _database_names(code) and (databases := _named_databases(code, Survey(protection))):
            listed = ", ".join(str(path.relative_to(self.root)) for path in databases)
            concerns.append(f"It names database files: {listed}.")
        return " ".join(concerns) or None

    async def _execute(self, code: str, argv: list[str]) -> CodeOutput:
        limits = Limits(self._deadline(), self.memory_mb * 2**20, self.max_output, threading.Event())
        try:
            run = self._unconfined if sandbox.why_unavailable() else self._confined
            outcome = await in_thread(run, code, argv, limits)
        finally:
            limits.cancelled.set()
        if outcome.exceeded:
            raise self._stopped(outcome)
        return CodeOutput(stdout=outcome.stdout, stderr=outcome.stderr, exit_code=outcome.exit_code)

    def _confined(self, code: str, argv: list[str], limits: Limits) -> Outcome:
        with _one_at_a_time(self.root, limits):
            protection = Protection(self.root)
            if self.root == project_root() and os.access(self.root, os.W_OK):
                state_dir(self.root)  # or it would be set aside, were a trace to create it while the command runs
            survey = Survey(protection)
            if limits.expired:
                return Outcome("", "", -1, "time")
            command = _sandbox_for(survey, _named_databases(code, survey), limits.memory).command(argv)
            try:
                outcome = supervise(command, self.root, sandbox.clean_environment(), limits)
            finally:
                notes = survey.restore(protection)
        return replace(outcome, stderr=outcome.stderr + "".join(f"\n[{note}]" for note in notes))

    def _unconfined(self, code: str, argv: list[str], limits: Limits) -> Outcome:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
            environment = sandbox.clean_environment(home)
            environment["PATH"] += os.pathsep + os.environ.get("PATH", "")
            return supervise(argv, self.root, environment, limits)

    def _stopped(self, outcome: Outcome) -> DomainError:
        code, cause = {
            "time": ("TIMEOUT", f"did not finish within {self.timeout} s"),
            "memory": ("EXECUTION_FAILED", f"used over {self.memory_mb:,} MB of memory"),
            "processes": ("EXECUTION_FAILED", f"started over {MAX_PROCESSES} processes"),
        }[outcome.exceeded or "time"]
        printed = "".join(f"\n{name}: {text}" for name in ("stdout", "stderr") if (text := getattr(outcome, name)))
        return DomainError(code, f"The code {cause}, so it was ended with all that it started.{printed}")


class BashTool(_CodeTool):
    """Runs shell commands in a sandbox."""

    name = "bash"
    description = "Run a bash command and return its stdout, stderr and exit code." + _RULES
    input_model = BashInput
    _language = "bash"

    def approval_reason(self, input: BashInput) -> str | None:
        """Scans the command before anything runs."""
        return self._concerns(input.command)

    async def run(self, input: BashInput) -> CodeOutput:
        if not shutil.which("bash"):
            raise DomainError("EXECUTION_FAILED", "bash is not installed on this machine.")
        return await self._execute(input.command, ["bash", "-c", "--", input.command])


class RunPyTool(_CodeTool):
    """Runs Python in a sandbox, with this environment's packages."""

    name = "runpy"
    description = "Run Python code in a new process and return its stdout, stderr and exit code." + _RULES
    input_model = RunPyInput
    _language = "python"

    def approval_reason(self, input: RunPyInput) -> str | None:
        """Scans the code before anything runs."""
        return self._concerns(input.code)

    async def run(self, input: RunPyInput) -> CodeOutput:
        return await self._execute(input.code, [sys.executable, "-c", input.code])


def _sandbox_for(survey: Survey, approved: list[Path], memory: int) -> sandbox.Sandbox:
    secrets, read_only = survey.paths(Kind.SECRET), survey.paths(Kind.CONTROL) + survey.environments
    databases = [path for path in survey.paths(Kind.DATABASE) if path not in approved]
    hidden = secrets + databases + survey.sealed
    return sandbox.Sandbox(survey.root, memory, hidden, read_only, survey.folders_above(secrets + read_only))


def _database_names(code: str) -> set[str]:
    return {word for word in re.findall(r"[\w.*?+@-]+", code) if kind_by_name(word) is Kind.DATABASE}


def _named_databases(code: str, survey: Survey) -> list[Path]:
    """The existing database files that the code names, with their journals."""
    wanted = [
        f"{start}{name}{end}" for name in _database_names(code) for start in ("", "*[ )]") for end in ("", "[-.]*")
    ]
    named = [path for path in survey.found if any(fnmatchcase(path.name, name) for name in wanted)]
    return sorted({Path(os.path.realpath(path)) for path in named} & set(survey.paths(Kind.DATABASE)))


@contextmanager
def _one_at_a_time(root: Path, limits: Limits) -> Iterator[None]:
    """While one command moved files about, another's survey could miss a protected one."""
    import fcntl

    folder = os.open(root, os.O_RDONLY)
    try:
        while not limits.expired:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                limits.cancelled.wait(0.01)
                continue
            except OSError:  # a network file system may not lock folders
                pass
            break
        yield
    finally:
        os.close(folder)
