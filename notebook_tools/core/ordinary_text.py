"""Telling text that turns up in answers by itself, such as a word or a date, from text that can only be a secret."""

import os
import re

from notebook_tools.core.credentials import credentials_by_shape, is_credential_name

_NUMBER_OR_DATE = re.compile(
    r"""[1-9]\d{,2}0+ | (19|20)\d\d[01]\d[0-3]\d | [-+]?\d{1,6}(\.\d{1,6}){0,3}(:\d{1,5})? | \d\d:\d\d(:\d\d)?
    | \d{1,4}([-/.]\d{1,4}){1,2} ([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]{2,5})?)?""",
    re.VERBOSE,
).fullmatch
_PLACE = re.compile(r"(?i)([a-z][\w+]*://|~?/|\.\.?/|[a-z]:\\).*|[\w./@-]+\.[a-z][a-z0-9]{0,7}(:\d+)?|localhost:\d+")
_LABEL = re.compile(r"[a-z0-9]+([-_./:][a-z0-9]+)+").fullmatch
_NAMES_A_SETTING = re.compile(
    r"(?i)(model|region|zone|location|host|bucket|project|version|table|schema|dataset|index|deployment|name"
    r"|db|database|user|team|env|environment|stage|mode|level|type|format|locale|queue|topic|prefix|column|scope)$"
).search
_CONSONANTS = re.compile(r"(?i)[b-df-hj-np-tv-xz]{6}").search
_MAX_WORDS = 3
_LONGEST_WORD = 20
_LONGEST_LABEL = 14
_SHORT = 5


def is_ordinary(text: str, name: str = "") -> bool:
    """Whether text is a word, a short number, a date, a path, or a URL with no credential in it.

    Unless it is held under a credential's `name`, so is a label such as `text/plain` or `eu-west-1`.
    """
    text = text.strip()
    is_for_credential = is_credential_name(name)
    if len(text) <= _SHORT or _NUMBER_OR_DATE(text) or _is_words(text, "[ ,']+" if is_for_credential else "[-_/ ,.']+"):
        return True
    if credentials_by_shape(text):
        return False
    if _PLACE.fullmatch(text) and not (is_for_credential and text[0].isalnum() and "://" not in text):
        return not has_issued_part(text) or os.path.exists(text)
    is_label = _LABEL(text) is not None and not has_issued_part(text)
    return is_label and not is_for_credential and (len(text) <= _LONGEST_LABEL or bool(_NAMES_A_SETTING(name)))


def is_setting(name: str, text: str) -> bool:
    """Whether a variable's text is a harmless setting. Joined words count only if its name suggests one."""
    may_be_password = re.fullmatch(r"[^\W\d_]+([-_][^\W\d_]+)+", text) and len(text) > _SHORT
    return is_ordinary(text, name) and not (may_be_password and not _NAMES_A_SETTING(name))


def has_issued_part(text: str) -> bool:
    """Whether text holds a long run of letters and digits in no order, as keys do."""
    return any(len(re.findall(r"\d+|[A-Z]+", part)) > 2 for part in re.findall(r"[A-Za-z0-9]{12,}", text)) and any(
        map(str.isdigit, text)
    )


def _is_words(text: str, between: str) -> bool:
    """A few words, or a sentence. More words in lower case are likely a passphrase."""
    words = re.split(between, text.rstrip(".?!:"))
    is_sentence = " " in text and text[0].isupper()
    return (is_sentence or len(words) <= _MAX_WORDS) and all(map(_is_word, words))


def _is_word(word: str) -> bool:
    is_cased_plainly = word.islower() or word.isupper() or word.istitle() or word.lower() == word.upper()
    return word.isalpha() and is_cased_plainly and len(word) <= _LONGEST_WORD and not _CONSONANTS(word)
