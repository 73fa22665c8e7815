"""Credentials that are typed into source or prose."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from notebook_tools.core.credentials import credentials_by_shape, credentials_in_prose, is_credential_name
from notebook_tools.core.masking import mask
from notebook_tools.core.secrets import secrets_in_code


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


@lru_cache(maxsize=4096)
def mask_prose(text: str) -> str:
    """A description without any credential that was typed into it."""
    return mask(text, credentials_in_prose(text))


def mask_source(source: str, secrets: Collection[str] = ()) -> str:
    """Source fit to show: the credentials typed into it are masked, and `secrets` too."""
    return mask(source, [*secrets, *(credential.text for credential in credentials_in_source(source))])
