"""Finding a Python that is already installed."""

import sys
from pathlib import Path

from notebook_tools.core.extras import require

OLDEST = (3, 11)
"""A worker runs this package, so it needs a Python that this package supports."""
THIS_PYTHON = "{}.{}".format(*sys.version_info)


def version_numbers(version: str) -> tuple[int, ...]:
    """`(3, 12)` for "3.12"."""
    return tuple(map(int, version.split(".")))


def find_interpreter(version: str) -> Path | None:
    """An installed Python of this version: the running one, one of pyenv, uv, asdf or the like, or one on PATH."""
    wanted = version_numbers(version)
    if sys.version_info[: len(wanted)] == wanted:
        return Path(sys.executable)
    providers = require("findpython", "runtimes").ALL_PROVIDERS
    # Asking an interpreter for its version starts it. So go by name first, and leave PATH, with its shims, for last.
    name = "python{}.{}".format(*wanted)
    for kind in sorted(providers, key="path".__eq__):
        provider = providers[kind].create()
        named = [python for python in provider.find_pythons() if python.name == name] if provider else []
        if fitting := [python for python in named if python.is_valid() and python.matches(*wanted)]:
            return Path(max(fitting).interpreter)
    return None
