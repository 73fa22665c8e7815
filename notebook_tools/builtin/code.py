"""Running a model's shell commands and Python: scanned first, then sandboxed."""

import os
import re
import shutil
import sys
import tempfile
import threading
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, Field

from notebook_tools.builtin.base import Checks, RootedTool, positive
from notebook_tools.builtin.confined import ConfinedCommand
from notebook_tools.builtin.protection import Kind, Protection, kind_by_name
from notebook_tools.builtin.survey import Survey
from notebook_tools.core.approval import Request, seek_approval
from notebook_tools.core.context import call_secrets, current_caller
from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.definition import ToolPermission
from notebook_tools.core.errors import DomainError
from notebook_tools.core.limits import off_the_clock
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.threads import in_thread
from notebook_tools.safety import Report, Rules, sandbox, scan
from notebook_tools.safety.supervisor import MAX_PROCESSES, CommandOutcome, Limits, supervise
from notebook_tools.store.project import environment_of, project_root

MAX_CODE = 100_000  # bytes; the system takes little more as one argument

_RULES = (
    " It runs in the working folder, the only place where files last. There is no network, and no state is kept between"
    " calls. New files are kept; changing or removing one that exists needs approval. Keys and .env files are hidden"
    " and .git is read-only. To open a database file, name it in the code."
)


def _runnable(code: str) -> str:
    """Validate and normalise the code, so that the same text is both scanned and run."""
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
    """The memory limit for all of a command's processes together."""
    disk_mb = 2048
    """The limit on all that a command writes, in the root and in `/tmp`."""
    max_output = 20_000
    """The bytes that are kept of each stream."""
    _checks: ClassVar[Checks] = {
        **RootedTool._checks,
        "memory_mb": positive,
        "disk_mb": positive,
        "max_output": positive,
    }

    def _concerns(self, code: str) -> str | None:
        """Why this code needs approval before it starts. Dangerous code is refused."""
        protection, (concern, is_about_files) = Protection(self.root), self._scanned(code)
        fault = sandbox.why_unavailable()
        concerns = [concern] if concern and (fault or not is_about_files) else []
        if fault:
            concerns.append(f"It would run with no sandbox, because {fault}.")
        elif _database_names(code) and (databases := _named_databases(code, Survey(protection))):
            listed = ", ".join(str(path.relative_to(self.root)) for path in databases)
            concerns.append(f"It names database files: {listed}.")
        return " ".join(concerns) or None

    def _scanned(self, code: str) -> tuple[str, bool]:
        """The scanner's concern, and whether it is only about changing files. Dangerous code is refused.

        Approval for a concern about files is sought after the run, when the changes are known.
        """
        if current_caller().is_super:
            return "", False
        report = scan(code, self._language, root=self.root)
        findings = "; ".join(map(str, report.findings[:5]))
        if report.level == "dangerous":
            raise DomainError("BLOCKED", f"The code was not run: it scores {report.score}, dangerous. {findings}")
        rules = Rules.of_project(project_root(self.root)).by_id
        others = Report.of(each for each in report.findings if rules[each.rule].action != "write_or_delete")
        return f"The code scores {report.score}: {findings}." if report.stopped else "", not others.stopped

    async def _execute(self, name: str, code: str, argv: list[str]) -> CodeOutput:
        limits = Limits(self._deadline(), self.memory_mb * 2**20, self.max_output, threading.Event())
        try:
            if sandbox.why_unavailable():
                outcome = await in_thread(self._unconfined, argv, limits)
            else:
                outcome = await self._confined({name: code}, argv, limits)
        finally:
            limits.cancelled.set()
        if outcome.exceeded:
            raise self._stopped(outcome)
        secrets = environment_of(self.root).secrets()  # also those that were saved while it ran
        keys = [text for text in credentials_by_shape(outcome.stdout + outcome.stderr) if "PRIVATE KEY" in text]
        stdout, stderr = mask_answer([outcome.stdout, outcome.stderr], [*secrets, *keys])
        return CodeOutput(stdout=stdout, stderr=stderr, exit_code=outcome.exit_code)

    async def _confined(self, arguments: dict[str, str], argv: list[str], limits: Limits) -> CommandOutcome:
        """Run the code in the sandbox, seek approval for its changes if needed, and then apply them to the root."""
        [code] = arguments.values()
        run = ConfinedCommand(self.root, self.disk_mb * 2**20, lambda survey: _named_databases(code, survey))
        with closing(run):
            outcome = await in_thread(run.start, argv, limits)
            if outcome.exceeded:
                return outcome
            concern, is_about_files = self._scanned(code)
            if run.to_approve or (concern and is_about_files):
                await self._ask(arguments, concern if is_about_files else "", run.to_approve)
            with off_the_clock():
                await in_thread(run.keep)
        return outcome

    async def _ask(self, arguments: dict[str, str], concern: str, changes: list[str]) -> None:
        caller = current_caller()
        listed = "; ".join(changes[:10]) + ("; ..." if len(changes) > 10 else "")
        effect = f"It would: {listed}." if changes else "It would change no file."
        reason = f"{concern} {effect}" if concern else effect
        shown = {**arguments, "changes": "\n".join(changes)} if changes else arguments
        with off_the_clock():
            request = Request(self.name, shown, reason, [*caller.secrets, *call_secrets.get()])
            await seek_approval(request, caller, blocking=False)

    def _unconfined(self, argv: list[str], limits: Limits) -> CommandOutcome:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
            environment = sandbox.clean_environment(home)
            environment["PATH"] += os.pathsep + os.environ.get("PATH", "")
            return supervise(argv, self.root, environment, limits)

    def _stopped(self, outcome: CommandOutcome) -> DomainError:
        code, cause = {
            "time": ("TIMEOUT", f"did not finish within {self.timeout} s"),
            "memory": ("EXECUTION_FAILED", f"used over {self.memory_mb:,} MB of memory"),
            "disk": ("EXECUTION_FAILED", f"wrote over {self.disk_mb:,} MB"),
            "processes": ("EXECUTION_FAILED", f"started over {MAX_PROCESSES} processes"),
        }[outcome.exceeded or "time"]
        printed = "".join(f"\n{name}: {text}" for name in ("stdout", "stderr") if (text := getattr(outcome, name)))
        kept = "" if sandbox.why_unavailable() else " None of its files were kept."
        return DomainError(code, f"The code {cause}, so it was ended with all that it started.{kept}{printed}")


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
        return await self._execute("command", input.command, ["bash", "-c", "--", input.command])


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
        return await self._execute("code", input.code, [sys.executable, "-c", input.code])


def _database_names(code: str) -> set[str]:
    return {word for word in re.findall(r"[\w.*?+@-]+", code) if kind_by_name(word) is Kind.DATABASE}


def _named_databases(code: str, survey: Survey) -> list[Path]:
    """The existing database files that the code names, with their journals."""
    wanted = [
        f"{start}{name}{end}" for name in _database_names(code) for start in ("", "*[ )]") for end in ("", "[-.]*")
    ]
    named = [path for path in survey.found if any(fnmatchcase(path.name, name) for name in wanted)]
    return sorted({Path(os.path.realpath(path)) for path in named} & set(survey.paths(Kind.DATABASE)))
