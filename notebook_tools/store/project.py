"""Where a project's files are, and the environment that its tools see."""

import os
import stat
from collections import ChainMap
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_tools.core.errors import ToolError

if TYPE_CHECKING:
    from notebook_tools.core.collector import Variables

REGISTRY_NAME = "tools.toml"
DATA_NAME = "tools.data"
STATE_NAME = ".notebook-tools"
_MARKS = (REGISTRY_NAME, "pyproject.toml", ".git")


def project_root(start: str | os.PathLike[str] | None = None) -> Path:
    """The nearest folder, from `start` upward, with a `tools.toml`, `pyproject.toml` or `.git`; else `start` itself.

    `start` defaults to the working directory.
    """
    folder = Path(start or Path.cwd()).resolve()
    return next((f for f in (folder, *folder.parents) if any((f / mark).exists() for mark in _MARKS)), folder)


def state_dir(root: Path) -> Path:
    """The folder for a project's local state, made if need be. It keeps itself out of git."""
    return _make_git_ignored(root / STATE_NAME)


def data_dir(root: Path) -> Path:
    """The folder for a project's saved values, made if need be. It keeps itself out of git.

    To commit the values, a user writes other rules into the folder's `.gitignore`, which is then left alone.
    """
    return _make_git_ignored(root / DATA_NAME)


def _make_git_ignored(folder: Path) -> Path:
    ignore = folder / ".gitignore"
    if not ignore.exists() or not ignore.stat().st_size:  # an empty one is what a failed write leaves
        folder.mkdir(parents=True, exist_ok=True)
        ignore.write_text("*\n")
    return folder


def user_dir() -> Path:
    """The folder for what belongs to the user and not to a project. It may not exist yet."""
    return Path(os.environ.get("NOTEBOOK_TOOLS_HOME") or Path.home() / ".local" / "share" / "notebook-tools")


def environment(root: Path) -> Mapping[str, str]:
    """The process's environment variables, falling back to those of the project's `.env`."""
    return ChainMap(os.environ, variables) if (variables := dotenv_variables(root)) else os.environ


@cache
def environment_of(root: Path) -> "Variables":
    """The variables and the known secrets of a project, for its tools."""
    from notebook_tools.core.collector import Variables

    return Variables(partial(_variables_in, os.path.join(root, ".env")))


def dotenv_variables(root: Path) -> dict[str, str]:
    """The variables in the project's `.env`, as python-dotenv reads them; empty if there is no such file."""
    return _variables_in(os.path.join(root, ".env"))


def _variables_in(file: str) -> dict[str, str]:
    if not os.access(file, os.R_OK):
        return {}
    status = os.stat(file)
    return _read_dotenv(file, status.st_mtime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else {}


@lru_cache(maxsize=16)
def _read_dotenv(file: str, *_version: int) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        values = dotenv_values(file, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ToolError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None}
