"""Writing files so that a crash, a full disk or a second writer loses nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from notebook_tools.core.errors import ToolError

LOCK_TIMEOUT = 120
"""Seconds to wait for another writer."""


@contextmanager
def locked(path: Path, scratch: Path | None = None) -> Iterator[None]:
    """Keep other threads and processes from changing `path`. Read it, and write it, inside the block.

    The lock file lives in `scratch`, by default beside `path`. The system releases it if the process dies.
    """
    import filelock

    lock = filelock.FileLock((scratch or path.parent) / f"{path.name}.lock", timeout=LOCK_TIMEOUT)
    try:
        lock.acquire(poll_interval=0.01)
    except filelock.Timeout:
        raise ToolError(
            f"Another process has been writing {path} for {LOCK_TIMEOUT} seconds. Stop it, then try again."
        ) from None
    except OSError as error:
        raise write_failure(path, error) from None
    try:
        yield
    finally:
        lock.release()


def write_atomic(path: Path, content: str | bytes, scratch: Path | None = None) -> None:
    """Replace `path` atomically, keeping its permissions and any symlink to it. Text is written as UTF-8, unchanged.

    The temporary file lives in `scratch`, which must be on the same file system; by default beside `path`.
    """
    target = path.resolve()
    temporary = (scratch or target.parent) / f".{target.name}.{os.urandom(4).hex()}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise write_failure(path, error) from None
    finally:
        if temporary.exists():
            temporary.unlink()


def write_failure(path: Path, error: OSError) -> ToolError:
    """The error for a write that the system refused."""
    return ToolError(f"Could not write {path}: {error.strerror or error}. It is unchanged; fix that and try again.")
