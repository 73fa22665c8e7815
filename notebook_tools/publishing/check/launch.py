"""Starting the check's process, in a sandbox where there is one, and waiting for it."""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from notebook_tools import delegates
from notebook_tools.core import boot
from notebook_tools.core.definition import CURRENT_RUNTIME
from notebook_tools.core.errors import ToolError
from notebook_tools.publishing.check.messages import CheckJob, Observation, Stopped
from notebook_tools.safety import sandbox
from notebook_tools.store import staging
from notebook_tools.store.entry import Entry

_PROCESS = "notebook_tools.publishing.check.process"


def is_enforced() -> bool:
    """Whether the sandbox is available, to keep a process from changing files and from reaching the network."""
    return sandbox.why_unavailable() is None


def run_check(
    job: CheckJob,
    *,
    has_network: bool,
    set_here: Collection[str] = (),
    meanwhile: Callable[[], object] = tuple,
    progress: Callable[[str], object] = str,
) -> list[Observation] | Stopped:
    """Run a job in a fresh process, in a scratch folder. Returns an observation for each task, or where it stopped.

    Args:
        has_network: Whether set-up may read from the network.
        set_here: The environment variables that the notebook has set.
        meanwhile: Work to do while the process starts.
        progress: Called with the text of each statement as it begins.
    """
    with tempfile.TemporaryDirectory(prefix="notebook-tools-check-") as scratch, tempfile.TemporaryFile() as errors:
        command = [
            *boot.command(_python_of(job.tasks[0].entry, Path(job.root)), _PROCESS),
            "network" if has_network else "none",
        ]
        variables = _starting_variables(set_here) | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), scratch)
        variables |= {"MPLBACKEND": "agg", "PYTHONDONTWRITEBYTECODE": "1"}
        if runtime := job.tasks[0].entry.runtime:
            variables[CURRENT_RUNTIME] = runtime
        process = subprocess.Popen(
            [*_sandbox(scratch, has_network), *command] if is_enforced() else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=scratch,
            env=variables,
            start_new_session=True,
        )
        with process:
            try:
                found = _exchange_messages(process, job, meanwhile, progress)
            finally:
                _kill(process)
        if isinstance(found, Stopped) and found.status is not None and not found.statement:
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ToolError(f"The check's process ended with status {found.status}, so nothing was published. {reason}")
        return found


def _python_of(entry: Entry, root: Path) -> Path | str:
    """The interpreter for a tool. If the tool has a runtime, this builds its environment."""
    if entry.runtime is None:
        return sys.executable
    return delegates.interpreter_for(entry, root)


def _exchange_messages(
    process: subprocess.Popen[bytes], job: CheckJob, meanwhile: Callable[[], object], progress: Callable[[str], object]
) -> list[Observation] | Stopped:
    """Send the job, pass on the progress messages, and return the result."""
    assert process.stdin is not None and process.stdout is not None
    with suppress(BrokenPipeError):
        pickle.dump(job, process.stdin, 4)
        process.stdin.close()
    meanwhile()
    statement = ""
    while True:
        try:
            message = pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            return Stopped(statement, process.wait())
        if not isinstance(message, str):
            return message  # type: ignore[no-any-return]
        progress(statement := message)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()


def _sandbox(scratch: str, has_network: bool) -> list[str]:
    """The bubblewrap command line: all files can be read, and only the scratch folder changed.

    Without the network, the Unix sockets of database servers are hidden too.
    """
    options = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
    options += ["--proc", "/proc", "--dev", "/dev", "--bind", scratch, scratch, "--chdir", scratch]
    sockets = [folder for folder in ("/run/postgresql", "/run/mysqld", "/run/redis") if os.path.isdir(folder)]
    return options + (["--share-net"] if has_network else [part for each in sockets for part in ("--tmpfs", each)])


def _starting_variables(set_here: Collection[str]) -> dict[str, str]:
    """The environment as another process would have it: without what the notebook has set."""
    left_out = {*set_here, staging.VARIABLE, "JPY_SESSION_NAME"}
    return {name: text for name, text in os.environ.items() if name not in left_out}
