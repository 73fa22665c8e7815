"""Running a command in a bubblewrap sandbox: one writable folder, no network, and nothing else of the user's."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# What programs need in order to start. The rest of the machine is not there at all: a read-only view of it would
# still let code read private files and connect to Unix sockets.
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
_SETTINGS = ("alternatives", "ld.so.cache", "localtime", "fonts", "mime.types", "matplotlibrc", "os-release")
_SYSTEM = (
    *(f"{base}/{name}" for base in ("/usr", "/usr/local", "") for name in _PROGRAM_FOLDERS),
    *(f"/etc/{name}" for name in _SETTINGS),
    "/nix/store",
)
BYTES_OF_AN_ENTRY = 4096
"""The disk usage that is counted for each file or folder, in addition to its content."""
_PASSED_ON = ("LANG", "LC_ALL", "TZ", "SYSTEMROOT")


@dataclass(frozen=True)
class Sandbox:
    """The settings of one command's sandbox. `hidden` and `read_only` are resolved paths inside `root`.

    Attributes:
        scratch: A folder outside the root, in which `/tmp` is kept.
        mounts: The options that put a writable folder in the root's place.
        memory: The limit in bytes for each process.
        disk: The limit in bytes for each file.
        hidden: Paths that can be neither read nor changed.
        read_only: Paths that can be read but not changed.
    """

    root: Path
    scratch: Path
    mounts: Sequence[str]
    memory: int
    disk: int
    hidden: Sequence[Path] = ()
    read_only: Sequence[Path] = ()

    def command(self, argv: Sequence[str]) -> list[str]:
        """The command line that runs `argv` in the sandbox."""
        limits = f"ulimit -c 0; ulimit -d {self.memory // 1024}; ulimit -f {self.disk // 512 + 1}"
        limited = ["/bin/sh", "-c", f'{limits}; exec "$@"', "sh", *argv]
        return [*_isolation(self.scratch), *self._mounts(), "--remount-ro", "/", "--chdir", str(self.root), *limited]

    def _mounts(self) -> Iterator[str]:
        """bubblewrap's mount options. Outer folders come first, so that a mount never covers a stricter one."""
        yield from self.mounts
        read_only, hidden, closed = set(self.read_only), set(self.hidden), self.scratch / "closed"
        closed.mkdir(mode=0)
        for path in sorted(read_only):
            if read_only.isdisjoint(path.parents):
                yield from ("--ro-bind", str(path), str(path))
        for path in (path for path in sorted(hidden) if hidden.isdisjoint(path.parents)):
            yield from ("--ro-bind", str(closed) if path.is_dir() else os.devnull, str(path))  # neither can be opened


def clean_environment(home: str = "/tmp") -> dict[str, str]:
    """Enough variables for programs to work, and none that could hold a secret."""
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin", os.defpath]),
        "HOME": home,
        "USER": "sandbox",
        "MPLBACKEND": "agg",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": os.pathsep.join(_package_folders()),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
    }


def why_unavailable() -> str | None:
    """Why no sandbox works on this machine, or None if one does."""
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux"
    program = shutil.which("bwrap")
    return _probe(program) if program else "bubblewrap is not installed"


@cache
def _probe(program: str) -> str | None:
    """Try bubblewrap, and return why it fails, or None. Some systems and most containers deny it namespaces."""
    with tempfile.TemporaryDirectory() as scratch:
        return _fault_of([*_isolation(Path(scratch)), sys.executable, "-I", "-S", "-c", ""])


def has_overlays(root: Path) -> bool:
    """Whether bubblewrap can mount an overlay on this folder. That needs version 0.11 and file system support."""
    return _probe_overlay(shutil.which("bwrap"), root)


@cache
def _probe_overlay(program: str, root: Path) -> bool:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        upper, work = (tempfile.mkdtemp(dir=scratch) for _ in range(2))
        overlay = ["--overlay-src", str(root), "--overlay", upper, work, str(root)]
        try:
            os.setxattr(upper, "user.trial", b"")  # an overlay marks replaced folders with such attributes
        except OSError:
            return False
        return _fault_of([*_isolation(Path(scratch)), *overlay, "/bin/sh", "-c", ""]) is None


def _fault_of(trial: list[str]) -> str | None:
    try:
        done = subprocess.run(trial, env=clean_environment(), stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{trial[0]} does not start: {error}"
    return f"bubblewrap fails here: {done.stderr.decode(errors='replace').strip()}" if done.returncode else None


def _isolation(scratch: Path) -> list[str]:
    options = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--die-with-parent"]
    options += ["--cap-drop", "ALL", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
    for folder in ("/dev/shm", "/tmp"):
        options += ["--bind", tempfile.mkdtemp(dir=scratch), folder]
    options += ["--remount-ro", "/dev"]
    for path in (*_SYSTEM, *_python_folders(), *_package_folders()):
        options += ["--ro-bind-try", path, path]
    return options


def _package_folders() -> list[str]:
    """The package folders outside this Python's prefix, such as that of `pip install --user`."""
    folders = [Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return [str(folder) for folder in folders if folder.is_absolute() and not folder.is_relative_to(sys.prefix)]


def _python_folders() -> list[str]:
    """The folders of this Python, including each that the chain of symlinks to its executable passes through."""
    folders = [Path(sys.prefix), Path(sys.base_prefix)]
    program = Path(sys.executable)
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / program.readlink()))
        same_tree = program.parent.parent.resolve() == Path(sys.base_prefix).resolve()
        folders.append(program.parent.parent if same_tree else program.parent)
    return sorted({str(folder) for folder in folders} - {"/", "/usr", "/usr/local", *_SYSTEM})
