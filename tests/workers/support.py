"""Small helpers for the tests of runtimes."""

import time
from functools import cache
from pathlib import Path

import psutil
import pytest

from notebook_tools import NativePy
from notebook_tools.workers.interpreters import find_interpreter


def made(source, name, runtime="isolated", **options):
    return NativePy.createFromPySrc(source, name, runtime, NativePy.Spec(**options))


@cache
def _is_installed(version):
    return find_interpreter(version) is not None


def need_python(version):
    if not _is_installed(version):
        pytest.skip(f"Python {version} is not installed, and tests download no interpreter")


def eventually(condition, seconds=60):
    """Wait for something that another process brings about."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def pid_in(path):
    """The number that a tool writes to this file once it is at work."""
    return int(eventually(lambda: Path(path).exists() and Path(path).read_text()))


def has_ended(pid):
    try:
        process = psutil.Process(pid)
        return (
            process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        )  # its last thread closes its files
    except psutil.NoSuchProcess:
        return True
