"""Telling a credential from ordinary text, by its name or by its shape."""

import re
from functools import cache, lru_cache
from typing import Literal

_STRONG = frozenset(
    {"password", "passwd", "pwd", "pass", "passphrase", "passcode", "secret", "token", "apikey", "apitoken"}
    | {"authtoken", "accesstoken", "secretkey", "credential", "authorization", "cookie", "bearer"}
)
_WEAK = frozenset(
    {"key", "keys", "auth", "pat", "credentials", "creds", "secrets", "passwords", "signature", "sig", "pw", "tok"}
)
_KINDS_OF_KEY = frozenset(
    {"api", "access", "secret", "private", "service", "license", "licence", "signing", "encryption", "auth"}
    | {"client", "app", "account", "subscription", "master", "admin", "consumer", "ssh", "hmac"}
)
# Words that make the next one ordinary (`sort_key`, `pad_token`), and the one before (`token_url`).
_ORDINARY_BEFORE = frozenset(
    {"sort", "primary", "foreign", "cache", "group", "partition", "join", "index", "row", "lookup", "public", "s3"}
    | {"object", "idempotency", "merge", "pad", "eos", "bos", "unk", "sep", "cls", "mask", "stop", "start", "end"}
    | {"page", "next", "continuation", "first", "second", "last", "max", "min", "per", "low", "high", "band"}
)
_ORDINARY_AFTER = frozenset(
    {"url", "uri", "endpoint", "path", "file", "dir", "name", "names", "type", "kind", "count", "limit", "length"}
    | {"len", "size", "env", "var", "field", "column", "col", "label", "prompt", "pattern", "prefix", "policy"}
    | {"id", "ids", "mode", "method", "scheme", "budget", "usage", "expiry", "ttl", "hint", "rate", "message"}
    | {"scope", "scopes", "expires", "format", "header", "domain", "index", "text", "ratio"}
)
_PLACEHOLDER = r"(?i)(my)?[_-]?(pass(word|wd)?|pwd?|secret|token|(api[_-]?)?key)|your[a-z_-]*|(sk-)?x+|\.+"
_NOT_CREDENTIALS = frozenset({"", "none", "null", "true", "false", "bearer", "basic", "token", "***"})

_SHAPES = r"""
    (?<![A-Za-z0-9]) (?P<issued>
        sk-(?=[\w-]*[\dA-Z])[\w-]{16,} | [sr]k_(?:live|test)_\w{8,} | whsec_\w{16,}
      | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,} | glpat-[\w-]{16,} | hf_[A-Za-z0-9]{20,} | gsk_[A-Za-z0-9]{20,}
      | xox[abeprs]-[\w-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | ya29\.[\w-]{20,} | dapi[0-9a-f]{32}
      | npm_[A-Za-z0-9]{30,} | pypi-[\w-]{50,} | SG\.[\w-]{16,}\.[\w-]{16,} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    )
  | (?P<pem> -----BEGIN[A-Z ]*PRIVATE\ KEY-----[\s\S]*?(?:-----END[A-Z ]*PRIVATE\ KEY-----|\Z) )
  | ://[^\s:/@]*: (?P<in_url> [^\s/{}<>]+ ) @
  | \b(?:Bearer|Basic)\ (?P<in_header> (?=[\w.~+/=-]*[\d=])[\w.~+/=-]{8,} )
  | (?:[?&;\n]|^|\ (?=(?i:password)))
    (?i:password|pwd|api[_-]?key|(?:access_|auth_)?token|(?:client_)?secret|accountkey|sig|appid)=
    (?P<in_setting> [^\s&;{}<>'"(),]{4,} ) (?![^\s&;])
  | hooks\.slack\.com/services/ (?P<webhook> [\w/]{20,} )
"""
# Each shape holds one of these. Looking for them is many times quicker than matching, which counts in a data file.
_MARKS = (
    *("sk-", "k_live_", "k_test_", "whsec_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "hf_"),
    *("gsk_", "xox", "AKIA", "ASIA", "AIza", "ya29.", "dapi", "npm_", "pypi-", "SG.", "eyJ", "-----BEGIN", "://"),
    *("Bearer ", "Basic ", "=", "hooks.slack.com/"),
)
_ANY_MARK = re.compile("|".join(map(re.escape, _MARKS)))
_HINT = re.compile(r"pass|pw|secret|tok|key|cred|auth|cookie|bearer|pat|sig").search
_LONG = 200


@cache
def _shapes() -> re.Pattern[str]:
    return re.compile(_SHAPES, re.VERBOSE)


@lru_cache(maxsize=4096)
def _strength(name: str) -> Literal["strong", "weak"] | None:
    words = [word.lower() for word in re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*", name)]
    found: Literal["weak"] | None = None
    for before, numbered, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        word = numbered.rstrip("0123456789")
        if before in _ORDINARY_BEFORE or after in _ORDINARY_AFTER or (word == "pass" and (after or not before)):
            continue
        if word in _STRONG or (word in ("key", "keys") and before in _KINDS_OF_KEY):
            return "strong"
        if word in _WEAK:
            found = "weak"
    return found


def is_credential_name(name: str) -> bool:
    """Whether any text under this name is a credential: `api_key` and `dbPassword`, but not `sort_key`."""
    return _strength(name) == "strong"


def may_name_a_credential(name: str) -> bool:
    """Whether a name suggests a credential, strongly (`api_key`) or weakly (`key`)."""
    return _HINT(name.lower()) is not None and _strength(name) is not None


def mentions_a_credential(text: str) -> bool:
    """Whether a credential's name may stand somewhere in the text."""
    return _HINT(text.lower()) is not None


def names_an_identifier(name: str) -> bool:
    """Whether text under this name may look issued and yet be no credential, as an `order_id` does."""
    return re.search(r"(?i)(ids?|code|sku|hash|sha\d*|ref|number|name|version|agent)$", name) is not None


def _may_hold_one(text: str) -> bool:
    if len(text) <= _LONG:
        return _ANY_MARK.search(text) is not None
    return any(mark[-1] in text and mark in text for mark in _MARKS)


def credentials_by_shape(text: str) -> list[str]:
    """The parts of `text` that are shaped like a credential: an issued key, a password in a URL, and so on."""
    if len(text) < 8 or not _may_hold_one(text):
        return []
    parts = (match[match.lastgroup or 0] for match in _shapes().finditer(text))
    return [part for part in parts if part[0] not in "$%*"]  # those are placeholders


def credentials_in_prose(text: str) -> list[str]:
    """As `credentials_by_shape`, for a docstring or a comment, where `user:password@host` only shows a format."""
    return [part for part in credentials_by_shape(text) if not re.fullmatch(_PLACEHOLDER, part)]


def credentials_in_text(name: str, text: str) -> list[str]:
    """The credentials in `text`, judged by its shape and by the `name` that it is held under."""
    strength = _strength(name)
    named = strength == "strong" or (strength == "weak" and _is_opaque(text))
    if named and text.strip().lower() not in _NOT_CREDENTIALS and not re.fullmatch(r"<[\w /|-]*>|\[[A-Z]+\]", text):
        return with_parts(text)
    return credentials_by_shape(text)


def with_parts(secret: str) -> list[str]:
    """A secret, and the parts of it that may turn up alone, such as the token of `Bearer <token>`."""
    scheme, _, rest = secret.partition(" ")
    parts = [rest] if scheme.lower() in ("bearer", "basic", "token") else []
    return [part for part in dict.fromkeys([secret, secret.strip(), *parts, *credentials_by_shape(secret)]) if part]


def _is_opaque(text: str) -> bool:
    """Whether text looks issued by a machine, unlike a column name or a file's path."""
    if len(text) < 8 or not re.fullmatch(r"[\w+/=-]+", text):
        return False
    digits = sum(character.isdigit() for character in text)
    if re.fullmatch(r"[a-z]+([_/][a-z]+)*[_/]?\d{0,4}|[\d/-]{,10}", text):
        return False
    return digits > 0 or (len(text) >= 20 and not text.islower() and not text.isupper())
