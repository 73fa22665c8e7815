"""Which notebook is running, and whether it is the one that a stored tool came from."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_tools.core.run_position import running_shell
from notebook_tools.store.project import STATE_NAME, state_dir

OUTSIDE = ".../"
"""Starts the name of a notebook that lies outside the project, whose folder is nobody else's business."""

_LEDGER = "publishers.txt"
_FRESH = 5.0  # seconds for which the server's answer is used
_answer: list[Any] = [-_FRESH, ""]


def current_notebook(*, afresh: bool = False) -> Path | None:
    """The file of the running notebook or script; None in a console, or in a kernel that was told no name.

    With `afresh`, the Jupyter server is asked even if it just has been.
    """
    shell, main = running_shell(), sys.modules["__main__"]
    script = Path(getattr(main, "__file__", None) or "").absolute()
    if (
        not shell
        and script.suffix == ".py"
        and script.is_file()
        and main.__spec__ is None
        and "site-packages" not in script.parts
    ):
        return script.resolve()
    name = (shell and shell.user_ns.get("__vsc_ipynb_file__")) or ""
    name = name or (_from_server(afresh) if hasattr(shell, "kernel") else "")
    name = name or os.environ.get("JPY_SESSION_NAME", "")
    if not name.endswith(".ipynb"):
        return None
    if Path(name).is_absolute():
        return Path(name).resolve()
    # Relative to the server's root, which the kernel does not know. A kernel starts in its notebook's folder.
    start = Path(shell.starting_dir if shell else ".").resolve()
    return next((folder / name for folder in (start, *start.parents) if (folder / name).exists()), start / name)


def _from_server(afresh: bool) -> str:
    """A kernel keeps the name that it was started with, while the server's list of sessions follows a rename."""
    if afresh or time.monotonic() > _answer[0] + _FRESH:
        _answer[:] = time.monotonic(), _ask_server()
    return str(_answer[1])


def _ask_server() -> str:
    from urllib.request import ProxyHandler, Request, build_opener

    from ipykernel.connect import get_connection_file

    with suppress(OSError, ValueError, KeyError, TypeError, RuntimeError):  # no server started this kernel
        connection = Path(get_connection_file())
        server = json.loads(connection.with_name(f"jpserver-{os.environ['JPY_PARENT_PID']}.json").read_bytes())
        headers = {"Authorization": f"token {server['token'] or os.environ.get('JUPYTERHUB_API_TOKEN', '')}"}
        with build_opener(ProxyHandler({})).open(
            Request(f"{server['url']}api/sessions", headers=headers), timeout=2
        ) as reply:
            for session in json.load(reply):
                if connection.stem == f"kernel-{session['kernel']['id']}" and session["path"].endswith(".ipynb"):
                    return str(Path(server["root_dir"], session["path"]))
    return ""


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
