"""Stand-ins for text that exists only when the code runs.

The scanner works out strings as far as it can, and puts a mark where it cannot. A mark says where the missing text
comes from. Marks are rare letters, so marked text still parses as Python and as shell.
"""

UNKNOWN = "\ua000"
DOWNLOADED = "\ua001"
DECODED = "\ua002"
CONTENTS = "\ua003"  # of a local file
SECRET = "\ua004"  # the environment, or a credential from it

BY_NAME = {"unknown": UNKNOWN, "downloaded": DOWNLOADED, "decoded": DECODED, "contents": CONTENTS, "secret": SECRET}
ALL = "".join(BY_NAME.values())

MAX_TEXT = 100_000
_ELLIPSES = str.maketrans(dict.fromkeys(ALL, "…"))


def is_marked(text: str) -> bool:
    """Whether part of the text is unknown."""
    return not text.isascii() and any(mark in text for mark in ALL)


def derived(*texts: str) -> str:
    """The marks for unknown text that was computed from `texts`, and so has all their origins."""
    joined = "".join(texts)
    return UNKNOWN + "".join(mark for mark in ALL[1:] if mark in joined)


def bounded(text: str) -> str:
    """The text, or only its marks if it is huge, as repeated doubling can make it."""
    return text if len(text) <= MAX_TEXT else derived(text)


def shown(text: str) -> str:
    """The text as a short phrase for a person."""
    phrase = " ".join(text.translate(_ELLIPSES).split())
    while "……" in phrase:
        phrase = phrase.replace("……", "…")
    return phrase if len(phrase) <= 60 else phrase[:59] + "…"
