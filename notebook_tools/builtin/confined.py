"""Running one command in the sandbox: survey the root, run the command, then apply its changes."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from notebook_tools.builtin.changes import FileChange, apply, needing_approval
from notebook_tools.builtin.protection import Kind, Protection
from notebook_tools.builtin.survey import Survey
from notebook_tools.builtin.workspace import workspace_for
from notebook_tools.core.errors import DomainError
from notebook_tools.safety import sandbox
from notebook_tools.safety.supervisor import CommandOutcome, Limits, supervise

_keeping = threading.Lock()


class ConfinedCommand:
    """One sandboxed command. Nothing in the root changes until `keep` is called.

    Args:
        disk: The bytes that the command may write.
        databases: Gives the database files that it may open.

    Attributes:
        to_approve: Once it has run, a line for each change that needs approval.
    """

    def __init__(self, root: Path, disk: int, databases: Callable[[Survey], list[Path]]) -> None:
        self._root, self._disk, self._databases = root, disk, databases
        self.to_approve: list[str] = []
        self._changes: list[FileChange] = []
        self._scratch, self._in_use = ExitStack(), threading.Lock()

    def start(self, argv: Sequence[str], limits: Limits) -> CommandOutcome:
        """Run the command, and work out what it would change."""
        with self._in_use:
            if limits.expired:
                return CommandOutcome("", "", -1, "time")
            survey = Survey(Protection(self._root))
            hidden, read_only = self._hidden(survey), survey.paths(Kind.CONTROL) + survey.environments
            place = self._scratch.enter_context(workspace_for(self._root, read_only, hidden))
            confined = sandbox.Sandbox(
                self._root, place.scratch, place.mounts, limits.memory, self._disk, hidden, place.read_only
            )
            limits = replace(limits, disk=self._disk + place.size, scratch=place.scratch)
            outcome = supervise(confined.command(argv), self._root, sandbox.clean_environment(), limits)
            now = Survey(Protection(self._root))
            if new := sorted(set(self._hidden(now)) - {*hidden, *now.sealed}):
                problem = f"{new[0].relative_to(self._root)}, which is protected, was saved while the code ran"
                raise DomainError("EXECUTION_FAILED", f"{problem}, so its output and files were dropped. Run it again.")
            if not outcome.exceeded:
                self._written, self._changes = place.files, place.changes()
                self._refuse_protected(now)
                self.to_approve = needing_approval(self._changes, self._root, self._written, now.modules)
            return outcome

    def _hidden(self, survey: Survey) -> list[Path]:
        databases = set(survey.paths(Kind.DATABASE)) - set(self._databases(survey))
        return [*survey.paths(Kind.SECRET), *databases, *survey.sealed]

    def _refuse_protected(self, survey: Survey) -> None:
        """Refuse changes to a protected file, a link to one, or a folder above one.

        Mounts guard only the file itself.
        """
        named = [path for path, kind in survey.found.items() if kind is not Kind.DATABASE]
        protected = {*named, *survey.paths(Kind.CONTROL), *survey.environments, *self._hidden(survey)}
        guarded = protected | {folder for path in protected for folder in path.parents}
        for change in self._changes:
            if change.action != "create" and self._root / change.path in guarded:
                problem = f"The code would {change.action} {change.path}, which is or holds a protected file"
                raise DomainError("BLOCKED", f"{problem}. Nothing was kept.")

    def keep(self) -> None:
        """Apply the command's changes to the root."""
        with self._in_use, _keeping:
            apply(self._changes, self._root, self._written)

    def close(self) -> None:
        """Delete all that the command wrote. If it is still running, another thread does so once it has ended."""
        if self._in_use.acquire(blocking=False):
            self._in_use.release()
            self._scratch.close()
        else:
            threading.Thread(target=self._close_later).start()

    def _close_later(self) -> None:
        with self._in_use:
            self._scratch.close()
