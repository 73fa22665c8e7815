"""Masking e-mail addresses, phone numbers and other personal data in text."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import MASK

Patterns = str | re.Pattern[str] | Sequence[str | re.Pattern[str]]

# Each starts only at the edge of a word, and repeats are bounded, so long text takes linear time.
_EMAIL = r"(?<![\w.%+-])[\w.%+'-]{1,256}(?:@|%40)[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}"
_PHONE = r"""(?x) (?<![\w.+-]) (?:
      \+\d{1,3} [ .-]? (?:\(\d{1,4}\)[ .-]?)? \d (?:[ .-]?\d){5,12}        # international
    | (?:1[ .-]?)? (?:\(\d{3}\)[ .-]?|\d{3}[ .-]) \d{3} [ .-] \d{4}        # North American
    | 1?[2-9]\d\d[2-9]\d{6}                                                # the same, run together
    | (?! \d\d[./-]\d\d[./-]\d{4}\b ) (?:\(0\d{1,4}\)|0\d) (?:[ .-]?\d){7,11}  # national, and not a date
    | [2-9]\d\d-\d{4}(?<!000)                                              # local, and not a round range
) (?![\w-]|\.\d)"""


def pii_masker(setting: bool | Patterns | None) -> Callable[[str], str] | None:
    """The function that masks text as `pii_redaction` asks, or None if it asks for nothing."""
    if setting is None or setting is False:
        return None
    given = [] if setting is True else list(setting) if isinstance(setting, list | tuple | set) else [setting]
    if not all(isinstance(pattern, str | re.Pattern) for pattern in given):
        raise ToolError("pii_redaction takes True, or a list of regular expressions to mask as well.")
    return _masker(tuple(given))


@lru_cache(maxsize=32)
def _masker(given: tuple[str | re.Pattern[str], ...]) -> Callable[[str], str]:
    try:
        patterns = [re.compile(pattern) for pattern in (_EMAIL, *given, _PHONE)]
    except re.error as error:
        raise ToolError(f"pii_redaction: {error.pattern!r} is not a regular expression ({error.msg}).") from None

    def masked(text: str) -> str:
        for pattern in patterns:
            text = pattern.sub(lambda match: MASK if match[0] else "", text)
        return text

    return masked
