"""Forking a worker that has loaded its tools, so that the copies share its memory. Only on Linux.

A copy shares each open socket, file and connection, and lacks each thread. So set-up must have left none of those.
"""

import gc
import os
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

_RESTART_THEIR_THREADS = frozenset({"numexpr", "numpy", "pandas", "pyarrow"})
_START_NO_THREADS = frozenset({"bottleneck", "jsonschema_rs", "pydantic_core", "tree_sitter", "tree_sitter_bash"})
_GENERATORS = ("numpy.random", "torch")

seeded: set[str] = set()
"""The modules whose global random generator the tools' code seeds. These are not reseeded after a fork."""


def open_files() -> set[str]:
    """The targets of this process's open file descriptors."""
    found = set()
    for descriptor in os.listdir("/proc/self/fd") if sys.platform == "linux" else ():
        with suppress(OSError):  # the descriptor that listed the folder is closed by now
            found.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return found


def can_fork(open_at_start: set[str]) -> bool:
    """Whether a fork of this process would work correctly."""
    if sys.platform != "linux" or threading.active_count() > 1 or not open_files() <= open_at_start:
        return False
    if _native_threads() and not _compiled_libraries() <= _RESTART_THEIR_THREADS | _START_NO_THREADS:
        if not (copy := fork()):  # a library that is prepared for forks, as NumPy's is, stops its threads for one
            os._exit(0)
        os.waitpid(copy, 0)
        return not _native_threads()
    return True


def fork() -> int:
    """Like `os.fork`, but reseed the child's global random generators."""
    gc.freeze()  # or collecting would write to every object's page
    with warnings.catch_warnings(action="ignore"):  # about threads, which `can_fork` has checked
        pid = os.fork()
    if pid == 0:
        for name in _GENERATORS:
            if name in sys.modules and name not in seeded:
                sys.modules[name].seed()
    return pid


def _native_threads() -> list[str]:
    """The names of this process's threads, except the main thread and jemalloc's, which is safe to fork."""
    names = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if task.name != str(os.getpid()):
                names.append((task / "comm").read_text())
    return [name for name in names if not name.startswith("jemalloc")]


def _compiled_libraries() -> set[str]:
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    inside = (file.partition("-packages/")[2] for file in files if isinstance(file, str) and file.endswith(".so"))
    return {path.partition("/")[0] for path in inside if path}
