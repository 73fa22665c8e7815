"""Credentials typed into code that only the parameter which receives them gives away."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from notebook_tools.core.secrets import Credential, named_values, secrets_in_code
from notebook_tools.source.bodies import called_name
from notebook_tools.source.modules import lookup
from notebook_tools.source.syntax import dotted, walk

_DISTINCTIVE = 6
CREDENTIAL_FIX = (
    'Take it out of the code: read it with os.environ["NAME"], or make it a parameter and hide that with '
    '`--env ARG=NAME` or InjectedArg(name="ARG", env="NAME").'
)


def passed_credentials(calls: Iterable[ast.Call], namespace: dict[str, Any]) -> Iterator[Credential]:
    """Those given by position, as in `Client("bob", "hunter2")`."""
    for call in calls:
        texts = {part: part.value for part in call.args if isinstance(part, ast.Constant) and type(part.value) is str}
        for name, part in zip(_parameters(call, namespace) if texts else (), call.args, strict=False):
            if isinstance(part, ast.Constant) and part in texts:
                yield from (Credential(part.lineno, name, text) for text in _secrets_as(name, part.value))


def used_as_credentials(tree: ast.AST, texts: dict[str, str], namespace: dict[str, Any]) -> Iterator[str]:
    """Which of these globals the code hands over as one, as in `api_key=k` or `{"Authorization": f"Bearer {k}"}`."""
    for node in walk(tree):
        given = list(named_values(node))
        if isinstance(node, ast.Call) and any(getattr(part, "id", "") in texts for part in node.args):
            given += zip(_parameters(node, namespace), node.args, strict=False)
        for role, value in given:
            name, *others = _joined_names(value) or [""]  # beside another part, it may be the user's name
            if not others and len(texts.get(name, "")) >= _DISTINCTIVE and _secrets_as(role, texts[name]):
                yield name


def _secrets_as(role: str, text: object) -> list[str]:
    """A bare `token` is often a word, and a `secret` the name of one, so those must look issued, as a `key` must."""
    return secrets_in_code("key" if role in ("token", "secret") else role, text)


def _joined_names(node: ast.expr | None) -> list[str]:
    """The variables whose text is, or is part of, the expression's. Any other computed part is empty."""
    match node:
        case ast.Name(name):
            return [name]
        case ast.FormattedValue(value):
            return _joined_names(value)
        case ast.JoinedStr(parts):
            return [name for part in parts for name in _joined_names(part)]
        case ast.BinOp(left, _, right):
            return _joined_names(left) + _joined_names(right)
    return [] if isinstance(node, ast.Constant) else [""]


def _parameters(call: ast.Call, namespace: dict[str, Any]) -> list[str]:
    """The callee's parameters, as far as they can be told without running anything."""
    if called_name(call) == "login" and len(call.args) == 2:  # of an object that may not exist yet
        return ["user", "password"]
    try:
        return list(inspect.signature(lookup(call.func, namespace)).parameters) if dotted(call.func) else []
    except (TypeError, ValueError):
        return []
