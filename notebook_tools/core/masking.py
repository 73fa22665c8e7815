"""Blanking secrets in text and in JSON data.

An error or a log loses every secret. An answer is altered for a guess only where that stands under a credential's name.
"""

import json
import re
from binascii import b2a_base64
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from html import escape
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus

from notebook_tools.core.credentials import is_credential_name
from notebook_tools.core.secrets import is_guess

if TYPE_CHECKING:
    from logging import LogRecord

MASK = "***"
_SHORT = 6  # A shorter secret is masked only as a whole word, or little of a message would be left.
_SHORTEST_NUMBER = 4  # A shorter number equals a secret mostly by chance.
_FEW = 200
_NAME_BEFORE = re.compile(r"""([\w-]+)\\?["']?[ ]*[:=][ ]*\\?["']?(?:(?:Bearer|Basic)[ ])?$|(://)[^\s:/@]*:$""").search


def mask(text: str, secrets: Collection[str]) -> str:
    """Replace every secret in an error, a log or source with `MASK`, guessed ones too."""
    found = spelled_in(text, secrets)
    return _pattern(found).sub(MASK, text) if found else text


def mask_answer(value: Any, secrets: Collection[str], masked: list[str] | None = None) -> Any:
    """A copy of text or JSON data without the secrets, in keys too. Those that were in it are added to `masked`."""
    if not secrets:
        return value
    found = spelled_in(value if isinstance(value, str) else json.dumps(value, default=str, skipkeys=True), secrets)
    if not found:
        return value
    hits = [] if masked is None else masked
    pattern, certain = _pattern(found), {text for text, secret in found.items() if not is_guess(secret)}

    def replacement(match: re.Match[str]) -> str:
        if match[0] not in certain:
            before = _NAME_BEFORE(match.string[max(match.start() - 60, 0) : match.start()])
            if not (before and (before[2] or is_credential_name(before[1]))):
                return match[0]
        hits.append(found[match[0]])
        return MASK

    def walk(name: object, item: Any) -> Any:
        if isinstance(item, dict):
            return {walk("", key): walk(key, member) for key, member in item.items()}
        if isinstance(item, list | tuple):
            return [walk(name, member) for member in item]
        text = str(item) if type(item) in (int, float) else item
        if not isinstance(text, str):
            return item
        if text in found and (is_credential_name(str(name)) or (text in certain and len(text) >= _SHORTEST_NUMBER)):
            hits.append(found[text])
            return MASK
        return pattern.sub(replacement, item) if isinstance(item, str) else item

    return walk("", value)


def spelled_in(text: str, secrets: Collection[str]) -> dict[str, str]:
    """All spellings of the secrets that occur in the text, each with its secret."""
    if not secrets:
        return {}
    by_start = _by_start(frozenset(secrets))
    starts: Collection[str] = by_start
    if len(by_start) > _FEW:
        pieces = {text[index : index + _SHORT] for index in range(len(text))}
        starts = [*(pieces & by_start.keys()), *by_start.keys() & {""}]
    wanted = {secret for start in starts for spelling, secret in by_start[start] if spelling in text}
    if not wanted:
        return {}
    # Equal texts share the cache, though one may be a guess and another marked. The marked one counts.
    given = sorted(filter(wanted.__contains__, secrets), key=is_guess, reverse=True)
    return {spelling: secret for secret in given for spelling in _spellings(secret)}


@lru_cache(maxsize=32)
def _by_start(secrets: frozenset[str]) -> dict[str, list[tuple[str, str]]]:
    index: dict[str, list[tuple[str, str]]] = {}
    for secret in secrets:
        for spelling in _spellings(secret):
            index.setdefault(spelling[:_SHORT] if len(spelling) >= _SHORT else "", []).append((spelling, secret))
    return index


def _spellings(secret: str) -> set[str]:
    """A secret as it is, and as JSON, `repr`, URLs, HTML and base64 spell it."""
    raw = secret.encode(errors="replace")
    spellings = {str(secret), b2a_base64(raw, newline=False).decode() if len(secret) >= _SHORT else ""}
    if not re.fullmatch(r"[\w.-]*", secret, re.ASCII):
        written = (
            repr(secret),
            ascii(secret),
            repr(raw)[1:],
            json.dumps(secret),
            json.dumps(secret, ensure_ascii=False),
        )
        for text in (quoted[1:-1] for quoted in written):
            spellings |= {text, json.dumps(text)[1:-1]}  # a body inside a message is escaped twice
        spellings |= {escape(secret), quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return spellings - {""}


def _pattern(found: dict[str, str]) -> re.Pattern[str]:
    def choice(text: str) -> str:
        is_word = len(text) < _SHORT or is_guess(found[text])
        return rf"(?<![^\W_]){re.escape(text)}(?![^\W_])" if is_word else re.escape(text)

    return re.compile("|".join(map(choice, sorted(found, key=len, reverse=True))))


def mask_fields(value: Any, fields: Collection[str]) -> Any:
    """A copy of JSON data with `MASK` for the value of each of these keys, at any depth and in any letter case."""
    lowered = {field.lower() for field in fields}

    def walk(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: MASK if str(key).lower() in lowered else walk(member) for key, member in item.items()}
        return [walk(member) for member in item] if isinstance(item, list | tuple) else item

    return walk(value) if lowered else value


def mask_exception(error: BaseException, secrets: Collection[str]) -> None:
    """Mask the message of an exception and of its causes in place, so that a traceback shows no secret."""
    if not secrets:
        return
    pending: list[BaseException | None] = [error]
    seen: set[int] = set()
    while pending:
        current = pending.pop()
        if current is None or id(current) in seen:
            continue
        seen.add(id(current))
        current.args = tuple(_masked_part(part, secrets) for part in current.args)
        for attribute in (*vars(current), "filename", "filename2", "strerror", "msg"):
            part = getattr(current, attribute, None)
            if isinstance(part, str | list) and (masked := _masked_part(part, secrets)) is not part:
                setattr(current, attribute, masked)
        pending += [current.__cause__, current.__context__, *getattr(current, "exceptions", ())]


def mask_record(record: "LogRecord", secrets: Collection[str]) -> "LogRecord":
    """Mask a log record and its exception in place."""
    if secrets:
        with suppress(TypeError, ValueError):  # logging itself reports arguments that do not fit their message
            record.msg, record.args = mask(record.getMessage(), secrets), ()
        if record.exc_info and record.exc_info[1]:
            mask_exception(record.exc_info[1], secrets)
    return record


def _masked_part(part: object, secrets: Collection[str]) -> object:
    text = str(part)
    masked = mask(text, secrets)
    return part if masked == text else masked
