"""Where a project's files are, and the environment that its tools see."""

import os
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from notebook_tools.core.errors import ToolError

REGISTRY_NAME = "tools.toml"
STATE_NAME = ".notebook-tools"
_MARKS = (REGISTRY_NAME, "pyproject.toml", ".git")


def project_root(start: str | os.PathLike[str] | None = None) -> Path:
    """The nearest folder, from `start` or the working directory upward, that marks a project; else that folder."""
    folder = Path(start or Path.cwd()).resolve()
    return next((f for f in (folder, *folder.parents) if any((f / mark).exists() for mark in _MARKS)), folder)


def state_dir(root: Path) -> Path:
    """The folder for a project's local state, made if need be. It keeps itself out of git."""
    folder = root / STATE_NAME
    ignore = folder / ".gitignore"
    if not ignore.exists():
        folder.mkdir(parents=True, exist_ok=True)
        ignore.write_text("*\n")
    return folder


def user_dir() -> Path:
    """The folder for what belongs to the user and not to a project. It may not exist yet."""
    return Path(os.environ.get("NOTEBOOK_TOOLS_HOME") or Path.home() / ".local" / "share" / "notebook-tools")


def environment(root: Path) -> Mapping[str, str]:
    """The process's variables, and behind them those of the project's `.env`."""
    file = root / ".env"
    if not file.is_file():
        return os.environ
    status = file.stat()
    return ChainMap(os.environ, _read_dotenv(file, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=16)
def _read_dotenv(file: Path, *_version: int) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        # Without interpolation, a password that holds `${` stays what it is.
        values = dotenv_values(file, encoding="utf-8-sig", interpolate=False)
    except UnicodeDecodeError:
        raise ToolError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None}
