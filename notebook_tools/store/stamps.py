"""Noticing cheaply that a file has changed."""

import os
from collections.abc import Hashable


def stamp(path: str | os.PathLike[str]) -> Hashable:
    """A value that changes when the file does; None if it is not there."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
