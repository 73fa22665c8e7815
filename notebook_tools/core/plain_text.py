"""Text for people to read in a terminal or a list."""

from collections.abc import Sequence

from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.masking import mask


def columns(rows: Sequence[Sequence[str]], widest: int = 10_000) -> list[str]:
    """Rows as lines whose cells are aligned. A cell that is wider than `widest` sticks out of its column."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def opening(description: str, longest: int, ellipsis: str = "...") -> str:
    """A description's first paragraph on one line, cut after a word if it is too long, without any credential."""
    paragraph = description.strip().partition("\n\n")[0]
    line = " ".join(mask(paragraph, credentials_by_shape(paragraph)).split())
    return line if len(line) <= longest else line[: longest - len(ellipsis)].rsplit(" ", 1)[0] + ellipsis


def printable(line: str) -> str:
    """Untrusted text with its control and invisible characters escaped, so that it is safe to print."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)


def printable_lines(text: str) -> str:
    """As `printable`, keeping the line breaks."""
    return "\n".join(map(printable, text.split("\n")))
