"""Showing a worker's printed output and logs in the host, with secrets masked."""

import logging
import sys
from collections.abc import Callable, Collection
from typing import IO, Any

from notebook_tools.core.masking import mask

MAX_SPILLED = 8 * 2**20
"""The most bytes to show of what C code and child processes wrote during one call."""


class Output:
    """Prints a worker's output as it arrives. An ending that may be the start of a secret waits for the next piece.

    Attributes:
        held: The text that is waiting, for stdout (1) and stderr (2).
    """

    def __init__(self) -> None:
        self.held: dict[int, str] = {}

    def show(self, number: int, data: bytes, find_secrets: Callable[[], Collection[str]]) -> None:
        secrets = find_secrets()
        text = mask(self.held.pop(number, "") + data.decode(errors="replace"), secrets)
        if doubtful := max((_overlap(text, secret) for secret in secrets), default=0):
            text, self.held[number] = text[:-doubtful], text[-doubtful:]
        _write(number, text)

    def finish(self) -> None:
        """Print the text that is still held back."""
        while self.held:
            _write(*self.held.popitem())


def spilled(file: IO[bytes]) -> bytes:
    """Read and empty a file that a worker's stdout or stderr goes to. Both processes share its position."""
    skipped = file.seek(max(file.tell() - MAX_SPILLED, 0))
    data = (f"[{skipped} bytes of output left out]\n".encode() if skipped else b"") + file.read()
    file.seek(0)
    file.truncate()
    return data


def log(fields: dict[str, Any], secrets: Callable[[], Collection[str]]) -> None:
    """Mask the fields of a worker's log record, and pass it to the logger of the same name."""
    logger = logging.getLogger(fields["name"])
    if logger.isEnabledFor(fields["levelno"]):
        masked = {name: mask(value, secrets()) for name, value in fields.items() if isinstance(value, str)}
        logger.handle(logging.makeLogRecord(fields | masked))


def _overlap(text: str, secret: str) -> int:
    """The length of the longest start of `secret` that `text` ends with."""
    return next((length for length in range(len(secret) - 1, 0, -1) if text.endswith(secret[:length])), 0)


def _write(number: int, text: str) -> None:
    print(text, end="", file=sys.stdout if number == 1 else sys.stderr)
