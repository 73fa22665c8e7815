"""Which notebook is running, and whether it is the one that a stored tool came from."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from notebook_tools.store.project import STATE_NAME, state_dir

OUTSIDE = ".../"
"""Starts the name of a notebook that lies outside the project, whose folder is nobody else's business."""

_LEDGER = "publishers.txt"


def current_notebook() -> Path | None:
    """The running notebook's file, as VS Code or Jupyter names it; None in a script, a console or a headless run."""
    shell = running_shell()
    name = (shell and shell.user_ns.get("__vsc_ipynb_file__")) or os.environ.get("JPY_SESSION_NAME", "")
    if not name.endswith(".ipynb"):
        return None
    if Path(name).is_absolute():
        return Path(name).resolve()
    # Relative to the server's root, which the kernel does not know. A kernel starts in its notebook's folder.
    start = Path(shell.starting_dir if shell else ".").resolve()
    return next((folder / name for folder in (start, *start.parents) if (folder / name).exists()), start / name)


def notebook_name(root: Path) -> str | None:
    """The running notebook as an entry records it: relative to `root`, with forward slashes."""
    path = current_notebook()
    if path is None:
        return None
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else OUTSIDE + path.name


def remember_publisher(root: Path, name: str) -> None:
    """Note in local state that this checkout has published from a notebook, so as to recognise its renaming."""
    if name not in _publishers(root):
        with (state_dir(root) / _LEDGER).open("a", encoding="utf-8") as ledger:
            ledger.write(name + "\n")


def was_renamed(root: Path, recorded: str) -> bool:
    """Whether `recorded` once published here and is gone, as against a colleague's notebook that never was here."""
    current = current_notebook()
    gone = not recorded.startswith(OUTSIDE) and not (root / recorded).exists()
    return gone and current is not None and current.exists() and recorded in _publishers(root)


def is_running_headless(root: Path, recorded: str) -> bool:
    """Whether a kernel that was told no name, as under nbconvert, has run nothing but cells of `recorded`."""
    shell = running_shell()
    if shell is None or current_notebook() is not None:
        return False
    try:
        cells = json.loads((root / recorded).read_bytes())["cells"]
        saved = {"".join(cell["source"]).strip() for cell in cells}
    except (OSError, ValueError, KeyError, TypeError):
        return False
    ran = {cell.strip() for cell in shell.history_manager.input_hist_raw} - {""}
    return bool(ran) and ran <= saved


def _publishers(root: Path) -> list[str]:
    ledger = root / STATE_NAME / _LEDGER
    return ledger.read_text(encoding="utf-8").splitlines() if ledger.exists() else []


def running_shell() -> Any:
    """The IPython shell that this code runs in, or None."""
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()
