"""Finding the secrets in values and in source, and masking them in whatever is shown."""

import ast
import json
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from notebook_tools.core.credentials import (
    credentials_by_shape,
    credentials_in_prose,
    credentials_in_text,
    is_credential_name,
    with_parts,
)

__all__ = [
    "MASK",
    "WIDEST",
    "Credential",
    "credentials_in_source",
    "is_credential_name",
    "mask",
    "mask_exception",
    "mask_fields",
    "mask_json",
    "mask_prose",
    "mask_source",
    "named_values",
    "secrets_in",
    "secrets_in_code",
]

MASK = "***"
WIDEST = 256
"""For a call or a card, a larger container is data. Searching it each time would cost more than the job itself."""
_URL_MODULES = ("pydantic.networks", "pydantic_core._pydantic_core")
_SHORT = 6  # A shorter secret is masked only as a whole word, or little of a message would be left.


def secrets_in(
    name: str,
    value: object,
    *,
    marked: bool = False,
    fields: Collection[str] = (),
    guess: bool = True,
    widest: int = sys.maxsize,
) -> list[str]:
    """The secret texts within `value`, which is held under `name`.

    Args:
        marked: All of the value is secret, whatever it looks like.
        fields: Names, at any depth and in any letter case, whose values are secret.
        guess: Also take what only looks like a credential, by its name or its shape.
        widest: A container with more items is taken for data and not searched.
    """
    lowered = {field.lower() for field in fields}
    found: list[str] = []
    seen: dict[int, object] = {}
    pending = [(name, value, marked)]
    while pending:
        key, item, secret = pending.pop()
        secret = secret or key.lower() in lowered
        if isinstance(item, bytes | bytearray):
            item = item[:4096].decode(errors="replace")
        elif type(item).__module__ in _URL_MODULES or (secret and _is_written_as_text(item)):
            key, item = "", str(item)
        if isinstance(item, str):
            found += with_parts(item) if secret else credentials_in_text(key, item) if guess else []
        elif isinstance(item, int | float):
            found += [str(item)] if secret and not isinstance(item, bool) else []
        elif hasattr(type(item), "get_secret_value"):
            pending.append((key, item.get_secret_value(), True))  # type: ignore[attr-defined]
        elif id(item) not in seen:
            seen[id(item)] = item
            pending += [(inner, member, secret) for inner, member in _members(key, item, widest)]
    return list(dict.fromkeys(found))


def secrets_in_code(name: str, value: object, widest: int = sys.maxsize) -> list[str]:
    """As `secrets_in`, for a constant or a default of the author's code, where `token = "the"` is only a word."""
    if isinstance(value, str) and "token" in name.lower():
        is_word = name.lower() == "token" and len(value) < 12 and value.isalpha()
        if is_word or re.search(r"\\[wWdsSb]|\(\?", value):  # or a tokenizer's pattern
            return credentials_by_shape(value)
    return secrets_in(name, value, widest=widest)


def _is_written_as_text(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("pathlib", "uuid", "decimal", "datetime", "ipaddress")


def _members(name: str, value: object, widest: int) -> Iterable[tuple[str, object]]:
    if isinstance(value, Mapping):
        if len(value) > widest:
            return ()
        # Under `api_keys` or `passwords`, each entry is one, whatever its own key.
        inherit = name.endswith("s") and is_credential_name(name[:-1]) and not name.lower().startswith("cred")
        return [(name[:-1] if inherit else str(key), item) for key, item in value.items()]
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _members(name, value._asdict(), widest)
    if isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], str):
        if name.lower().endswith(("auth", "credentials")):
            return [("user", value[0]), ("password", value[1])]
        if is_credential_name(value[0]) and isinstance(value, tuple):  # a header, as a pair
            return [(value[0], value[1])]
    if isinstance(value, list | tuple | set | frozenset):
        return [(name, item) for item in value] if len(value) <= widest else ()
    if not isinstance(value, type) and (
        is_dataclass(value) or isinstance(value, SimpleNamespace) or hasattr(type(value), "model_fields")
    ):
        return getattr(value, "__dict__", {}).items()
    return ()


class Credential(NamedTuple):
    """A credential typed into source. `name` is what it is assigned to, or empty."""

    line: int
    name: str
    text: str

    def __repr__(self) -> str:
        return f"Credential(line={self.line}, name={self.name!r})"


def credentials_in_source(source: str) -> list[Credential]:
    """The credentials in Python source, comments included. Text that does not parse is searched by shape alone."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return [Credential(_line_of(text, source), "", text) for text in credentials_by_shape(source)]
    comments = "\n".join(line.partition("#")[2] for line in source.split("\n"))
    found = {text: Credential(_line_of(text, comments), "", text) for text in credentials_in_prose(comments)}
    prose = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr):  # a docstring, if it is text
            prose.add(node.value)
        for name, value in named_values(node):
            if value is not None and (typed := typed_text(value)):
                for text in credentials_in_prose(typed) if value in prose else secrets_in_code(name, typed):
                    if name or text not in found:
                        line = min(value.lineno + _line_of(text, typed) - 1, value.end_lineno or 0)
                        found[text] = Credential(line, name, text)
    return sorted(found.values())


def typed_text(node: ast.expr) -> str | None:
    """The text of an expression that is typed out in full: in one piece, or as `"ab" + "cd"` or `"".join([...])`."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Constant(bytes(raw)):
            return raw.decode(errors="replace")
        case ast.BinOp(op=ast.Add()):
            return _joined("", _terms(node))
        case ast.Call(ast.Attribute(ast.Constant(str(between)), "join"), [ast.List(parts) | ast.Tuple(parts)]):
            return _joined(between, parts)
    return None


def _terms(total: ast.expr) -> list[ast.expr]:
    terms = []
    while isinstance(total, ast.BinOp) and isinstance(total.op, ast.Add):
        terms.append(total.right)
        total = total.left
    return [total, *reversed(terms)]


def _joined(between: str, parts: list[ast.expr]) -> str | None:
    texts = [text for part in parts if (text := typed_text(part)) is not None]
    return between.join(texts) if len(texts) == len(parts) else None


def _line_of(part: str, text: str) -> int:
    return text.count("\n", 0, max(text.find(part), 0)) + 1


def named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """The expressions that `node` gives a name to, each with that name."""
    return (part for named in _given_names(node) for part in _with_items(*named))


def _given_names(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    match node:
        case ast.Constant() | ast.BinOp():
            yield "", node
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(map(_name_of, targets), values, strict=False)
        case ast.Assign(targets=targets, value=value):
            yield from ((_name_of(target), value) for target in targets)
        case ast.AnnAssign(target=target) | ast.NamedExpr(target=target):
            yield _name_of(target), node.value
        case ast.keyword(arg=str(name), value=value):
            yield name, value
        case ast.Dict(keys=keys, values=values):
            for key, item in zip(keys, values, strict=True):
                if isinstance(key, ast.Constant) and not _reads_as_prose(item):
                    yield str(key.value), item
        case ast.arguments():
            positional = [*node.posonlyargs, *node.args]
            yield from zip((a.arg for a in reversed(positional)), reversed(node.defaults), strict=False)
            yield from zip((a.arg for a in node.kwonlyargs), node.kw_defaults, strict=True)
        case ast.Call(func=function, args=[value]) if _name_of(function) in ("SecretStr", "SecretBytes"):
            yield "secret", value
        case ast.Call(func=function, args=[ast.Constant(value=str(name)), value]):
            if _name_of(function) in ("get", "getenv", "setdefault", "putenv", "add_header"):
                yield name, value


def _with_items(name: str, value: ast.expr | None) -> Iterable[tuple[str, ast.expr | None]]:
    """A named expression, or the parts that the name is about: `AUTH = ("bob", "hunter2")`, `Field(default=...)`."""
    match value:
        case ast.Tuple([_, password]) if name.lower().endswith(("auth", "credentials", "creds", "login")):
            return [("password", password)]
        case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts) if name.lower().endswith("s"):
            is_issued = "token" not in name.lower() or re.search(r"(?i)api|access|auth", name)  # not those of a text
            return [(name[:-1], part) for part in parts] if is_issued and is_credential_name(name[:-1]) else []
        case ast.BoolOp(values=parts):
            return [(name, part) for part in parts]
        case ast.Call(function, args, keywords) if _name_of(function) in ("Field", "field"):
            return [(name, part) for part in [*args, *(k.value for k in keywords if k.arg == "default")]]
    return [(name, value)]


def _reads_as_prose(node: ast.expr) -> bool:
    """`{"password": "Your new password"}` is a label, not a credential."""
    return isinstance(node, ast.Constant) and str(node.value).count(" ") > 1


def _name_of(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""


@lru_cache(maxsize=256)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    """Matches each secret as it is, and as JSON, `repr`, URLs, HTML and base64 spell it."""
    from base64 import b64encode
    from html import escape
    from urllib.parse import quote, quote_plus

    spellings: set[str] = set()
    for secret in secrets:
        raw = secret.encode(errors="replace")
        escaped = {
            repr(secret),
            ascii(secret),
            repr(raw)[1:],
            json.dumps(secret),
            json.dumps(secret, ensure_ascii=False),
        }
        for text in (quoted[1:-1] for quoted in escaped):
            spellings |= {text, json.dumps(text)[1:-1]}  # a body inside a message is escaped twice
        spellings |= {secret, escape(secret), quote(raw), quote(raw, safe=""), quote_plus(raw)}
        if len(secret) >= _SHORT:
            spellings.add(b64encode(raw).decode())
    longest_first = sorted(filter(None, spellings), key=len, reverse=True)
    choices = (re.escape(s) if len(s) >= _SHORT else rf"(?<![^\W_]){re.escape(s)}(?![^\W_])" for s in longest_first)
    return re.compile("|".join(choices) or "(?!)")


def mask(text: str, secrets: Collection[str]) -> str:
    """`text` with each secret replaced by `MASK`."""
    return _pattern(frozenset(secrets)).sub(MASK, text) if secrets else text


@lru_cache(maxsize=4096)
def mask_prose(text: str) -> str:
    """A description without any credential that was typed into it."""
    return mask(text, credentials_in_prose(text))


def mask_source(source: str, secrets: Collection[str] = ()) -> str:
    """Source fit to show: the credentials typed into it are masked, and `secrets` too."""
    return mask(source, [*secrets, *(credential.text for credential in credentials_in_source(source))])


def mask_json(value: Any, secrets: Collection[str]) -> Any:
    """A copy of JSON data with each secret masked, in keys too."""
    if not secrets:
        return value
    known = frozenset(secrets)
    replace = _pattern(known).sub

    def walk(item: Any) -> Any:
        if isinstance(item, str):
            return replace(MASK, item)
        if isinstance(item, dict):
            return {walk(key): walk(member) for key, member in item.items()}
        if isinstance(item, list | tuple):
            return [walk(member) for member in item]
        # A short number equals a secret mostly by chance, and masking it would spoil the answer.
        is_secret = type(item) in (int, float) and len(str(item)) >= 4 and str(item) in known
        return MASK if is_secret else item

    return walk(value)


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


def _masked_part(part: object, secrets: Collection[str]) -> object:
    text = str(part)
    masked = mask(text, secrets)
    return part if masked == text else masked
