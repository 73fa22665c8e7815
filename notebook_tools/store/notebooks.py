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
"""Replaces the folder in the name of a notebook outside the project, so that a private path is not recorded."""

_PUBLISHERS_FILE = "publishers.txt"
_CACHE_SECONDS = 5.0
_cached_answer: list[Any] = [-_CACHE_SECONDS, ""]  # when the server was last asked, and the path that it gave


def current_notebook(*, afresh: bool = False) -> Path | None:
    """The file of the running notebook or script; None in a console, or in a kernel that was told no name.

    With `afresh`, the Jupyter server is asked even if its last answer is still cached.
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
    """The notebook's path according to the Jupyter server, which unlike the kernel knows of renames. May be empty."""
    if afresh or time.monotonic() > _cached_answer[0] + _CACHE_SECONDS:
        _cached_answer[:] = time.monotonic(), _ask_server()
    return str(_cached_answer[1])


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
        with (state_dir(root) / _PUBLISHERS_FILE).open("a", encoding="utf-8") as file:
            file.write(name + "\n")


def was_renamed(root: Path, recorded: str) -> bool:
    """Whether the notebook `recorded` seems to have been renamed: it once published in this checkout, and is gone.

    A colleague's notebook that was never in this checkout does not count.
    """
    current = current_notebook()
    gone = not recorded.startswith(OUTSIDE) and not (root / recorded).exists()
    return gone and current is not None and current.exists() and recorded in _publishers(root)


def is_running_headless(root: Path, recorded: str) -> bool:
    """Whether this kernel has no notebook name, as under nbconvert, and has run only cells of `recorded`."""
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
    file = root / STATE_NAME / _PUBLISHERS_FILE
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []
