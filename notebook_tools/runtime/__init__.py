"""Environments, the workers that run tools in them, and the sandbox."""

import os

CURRENT_RUNTIME = "NOTEBOOK_TOOLS_RUNTIME"
"""The environment variable in which a worker has the name of its runtime."""


def is_elsewhere(runtime: str | None) -> bool:
    """Whether a tool that names this runtime needs another process: not if this one is a worker of it."""
    return runtime is not None and runtime != os.environ.get(CURRENT_RUNTIME)
