"""Showing here what a worker prints and logs, without its secrets."""

import logging
import sys
from collections.abc import Collection
from typing import Any

from notebook_tools.core.masking import mask


class Output:
    """Text comes in pieces, so an ending that may be the start of a secret waits for the next piece.

    Attributes:
        held: What waits, for stdout (1) and stderr (2).
    """

    def __init__(self) -> None:
        self.held: dict[int, str] = {}

    def show(self, number: int, data: bytes, secrets: Collection[str]) -> None:
        text = mask(self.held.pop(number, "") + data.decode(errors="replace"), secrets)
        if doubtful := max((_overlap(text, secret) for secret in secrets), default=0):
            text, self.held[number] = text[:-doubtful], text[-doubtful:]
        _write(number, text)

    def finish(self) -> None:
        """No more is coming."""
        while self.held:
            _write(*self.held.popitem())


def log(fields: dict[str, Any], secrets: Collection[str]) -> None:
    """Hand the fields of a record to the logger of its name."""
    logger = logging.getLogger(fields["name"])
    if logger.isEnabledFor(fields["levelno"]):
        masked = {name: mask(value, secrets) for name, value in fields.items() if isinstance(value, str)}
        logger.handle(logging.makeLogRecord(fields | masked))


def _overlap(text: str, secret: str) -> int:
    """The length of the longest start of `secret` that `text` ends with."""
    return next((length for length in range(len(secret) - 1, 0, -1) if text.endswith(secret[:length])), 0)


def _write(number: int, text: str) -> None:
    print(text, end="", file=sys.stdout if number == 1 else sys.stderr)
