"""Building the environments that tools run in: once each, with uv, and named by their content."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from notebook_tools.core.errors import ToolError
from notebook_tools.core.extras import DISTRIBUTION, require
from notebook_tools.core.masking import mask
from notebook_tools.core.secrets import secrets_in
from notebook_tools.store.atomic import write_failure
from notebook_tools.store.project import user_dir
from notebook_tools.workers.interpreters import OLDEST, THIS_PYTHON, find_interpreter, version_numbers
from notebook_tools.workers.uv_settings import index_settings

WORKER_NEEDS = ("cloudpickle>=3", "jsonschema-rs>=0.68", "packaging>=24", "pydantic>=2.12", "python-dotenv>=1.0")
"""What our own code imports in a worker. The package itself is not installed there: see `core/boot.py`."""

_CHANGE_THE_PINS = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_PROJECT")
_FINISHED = "environment.json"
_SITE_PACKAGES = "Lib/site-packages" if sys.platform == "win32" else "lib/*/site-packages"


class EnvironmentBuildError(ToolError):
    """An environment could not be built."""


@dataclass(frozen=True)
class Environment:
    """A Python version and requirements.

    Attributes:
        python: Such as "3.12"; None for the version that is running.
        owner: The installed package that it belongs to, if any. Different owners never share an environment.
        inferred: Requirements inferred from the tool's imports. Each is added only if `requirements` do not bring it.
    """

    python: str | None = None
    requirements: tuple[str, ...] = ()
    owner: str = ""
    inferred: tuple[str, ...] = ()

    def __str__(self) -> str:
        listed = ", ".join([*self.requirements, *self.additions(self.wanted())])
        return _masked(f"Python {self.version}" + (f" with {listed}" if listed else ""))

    @property
    def version(self) -> str:
        return self.python or THIS_PYTHON

    @property
    def folder(self) -> Path:
        """Where it is, or will be once it is built."""
        return _folder_of(self.owner) / _digest(self.content())

    def content(self) -> str:
        """A text that holds everything which decides what gets installed."""
        return json.dumps([self.version, self.wanted(), self.additions(self.wanted())])

    def wanted(self) -> list[str]:
        """The requirements that are always installed: the worker's own, and the declared ones."""
        return sorted({*WORKER_NEEDS, *(text for text in self.requirements if _name(text) != DISTRIBUTION)})

    def additions(self, present: Iterable[str]) -> list[str]:
        """The inferred requirements that are not among `present`.

        A bare name is only a guess from an `import` line. On an index it may be a stranger's, so it is left out.
        """
        names = {DISTRIBUTION, *map(_name, present)}
        return sorted({text for text in self.inferred if _name(text) not in names and not _is_bare(text)})


def build(environment: Environment) -> Path:
    """Return the environment's interpreter, first building the environment if needed, with progress on stderr."""
    folder = environment.folder
    if not _is_built(folder) or _unmet(environment):
        with _build_lock(folder):
            if not _is_built(folder) or _unmet(environment):
                try:
                    _make(environment, folder)
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
    return _interpreter(folder)


def install_here(requirements: Sequence[str]) -> None:
    """Install into the running interpreter's environment, with uv if it is installed there and else with pip."""
    if find_spec("uv") is not None:
        advice = "Correct the requirements, or publish the tools again."
        _uv(Environment(None, tuple(requirements)), advice, "pip", "install", "--python", sys.executable, *requirements)
    elif subprocess.run([sys.executable, "-m", "pip", "install", "--", *requirements], stdout=sys.stderr).returncode:
        raise EnvironmentBuildError(
            "pip could not install them; its reason is above. `export --to requirements` lists them all."
        )


def remove(owner: str) -> None:
    """Delete the environments of an owner."""
    shutil.rmtree(_folder_of(owner), ignore_errors=True)


def _folder_of(owner: str) -> Path:
    return user_dir().absolute() / "environments" / (_digest(owner) if owner else "shared")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _interpreter(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def _is_built(folder: Path) -> bool:
    """Whether the build finished and its interpreter still exists.

    The marker file is written last. The interpreter is a link, which breaks if that Python is uninstalled.
    """
    return (folder / _FINISHED).exists() and _interpreter(folder).exists()


@contextmanager
def _build_lock(folder: Path) -> Iterator[None]:
    """Hold the lock for building `folder`, waiting as long as it takes. The system frees a dead process's lock."""
    import filelock

    lock = filelock.FileLock(folder.with_suffix(".lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            _progress("Waiting for an environment that is being built elsewhere...")
            lock.acquire()
    except OSError as error:
        raise write_failure(folder, error) from None
    try:
        yield
    finally:
        lock.release()


def _make(environment: Environment, folder: Path) -> None:
    version = environment.version
    if version_numbers(version) < OLDEST:
        raise EnvironmentBuildError(
            "A runtime needs Python {}.{} or later, not {}. Name a later one.".format(*OLDEST, version)
        )
    _progress(f"Building an environment: {environment}. This happens once.")
    shutil.rmtree(folder, ignore_errors=True)  # left over from a killed build
    if found := find_interpreter(version):
        _uv(environment, "Check that interpreter.", "venv", "--quiet", "--no-project", "--python", found, folder)
    else:
        advice = f"Python {version} is not installed, and uv could not fetch it. Install it, with uv or pyenv."
        _uv(environment, advice, "venv", "--no-project", "--managed-python", "--python", version, folder)
    install = ("pip", "install", "--python", str(_interpreter(folder)), "--", *environment.wanted())
    _uv(environment, "Correct its requirements in tools.toml, or check the network.", *install)
    if additions := environment.additions(_installed(folder)):
        advice = f"The tool itself needs {', '.join(additions)}. To choose other versions, name them under [pip]."
        _uv(environment, advice, *install, *additions)
    if unmet := _unmet(environment):
        advice = "Remove `override-dependencies` from your own uv.toml."
        raise EnvironmentBuildError(_masked(f"uv installed another version than {', '.join(unmet)}. {advice}"))
    (folder / _FINISHED).write_text(_masked(environment.content()))
    _progress("The environment is ready.")


def _unmet(environment: Environment) -> list[str]:
    """The requirements that are installed at a wrong version, as an earlier release of this package may leave them."""
    from packaging.requirements import Requirement

    installed = _installed(environment.folder)
    wanted = (each for each in map(Requirement, environment.wanted()) if each.marker is None)
    versions = ((each, installed.get(_name(each.name))) for each in wanted)
    return [str(each) for each, version in versions if version and not each.specifier.contains(version, True)]


def _installed(folder: Path) -> dict[str, str]:
    from importlib.metadata import distributions

    places = [str(path) for path in folder.glob(_SITE_PACKAGES)]
    return {_name(found.name): found.version for found in distributions(path=places)}


def _uv(environment: Environment, advice: str, *arguments: str | Path) -> None:
    """Run uv with only the project's index settings, since projects share environments. `advice` is for a failure."""
    with tempfile.TemporaryDirectory() as project:
        Path(project, "uv.toml").write_text(index_settings(Path.cwd()), "utf-8")
        _run_uv(environment, advice, "--project", project, *arguments)


def _run_uv(environment: Environment, advice: str, *arguments: str | Path) -> None:
    command = [require("uv", "runtimes").find_uv_bin(), "--color", "never", *arguments]
    variables = {name: text for name, text in os.environ.items() if name not in _CHANGE_THE_PINS}
    output = []
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env=variables,
    ) as process:
        try:
            for line in process.stdout or ():
                output.append(line)
                if line.startswith(("Resolved", "Downloading", "Prepared", "Installed", "   Building")):
                    _progress(f"  {line.strip()}")
        except BaseException:
            process.kill()
            process.wait()
            raise
    if process.returncode:
        reason = "".join(line for line in output[-40:] if not line.startswith("Using "))
        raise EnvironmentBuildError(
            _masked(f"Could not build the environment ({environment}). {advice}\n{reason.rstrip()}")
        )


def _progress(line: str) -> None:
    print(_masked(line), file=sys.stderr, flush=True)


def _masked(text: str) -> str:
    """Mask the secrets in a text, since a requirement may be a URL that holds a password."""
    return mask(text, secrets_in("", text))


def _name(requirement: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        raise EnvironmentBuildError(
            _masked(f'{requirement!r} is not a requirement. Write it like "pypdf==4.3.1".')
        ) from None


def _is_bare(requirement: str) -> bool:
    return not any(sign in requirement for sign in "=<>@")
