"""Finding credentials that are typed into code, even where only the receiving parameter's name shows it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from notebook_tools.core.inspecting import signature_of
from notebook_tools.core.secrets import secrets_in_code
from notebook_tools.core.typed_secrets import Credential, credentials_in_source, named_values, typed_text
from notebook_tools.publishing.modules import lookup
from notebook_tools.publishing.slicing.history import listing_of
from notebook_tools.publishing.syntax import called_name, dotted

_SHORTEST_SECRET = 6  # characters
CREDENTIAL_FIX = (
    'Take it out of the code: read it with os.environ["NAME"], or make it a parameter and hide that with '
    '`--env ARG=NAME` or InjectedArg(name="ARG", env="NAME").'
)


def typed_credentials(statement: str, live: Mapping[str, Any]) -> list[Credential]:
    """The credentials typed into a statement, found by name, shape or position, as in `Client("bob", "hunter2")`."""
    found = credentials_in_source(statement)
    for call in (node for node in ast.walk(listing_of(statement).tree) if isinstance(node, ast.Call)):
        names = _parameters(call, live) if any(map(typed_text, call.args)) else ()
        for name, part in zip(names, call.args, strict=False):
            found += [Credential(part.lineno, name, text) for text in _secrets_as(name, typed_text(part) or "")]
    return found


def used_as_credentials(statement: str, live: Mapping[str, Any]) -> Iterator[str]:
    """The globals that a statement passes as credentials, as in `api_key=k` or `{"Authorization": f"Bearer {k}"}`."""
    for node in ast.walk(listing_of(statement).tree):
        given = list(named_values(node))
        if isinstance(node, ast.Call) and any(type(live.get(getattr(part, "id", ""))) is str for part in node.args):
            given += zip(_parameters(node, live), node.args, strict=False)
        for role, value in given:
            name, *others = _joined_names(value) or [""]  # beside another part, it may be the user's name
            text = live.get(name)
            if not others and type(text) is str and len(text) >= _SHORTEST_SECRET and _secrets_as(role, text):
                yield name


def _secrets_as(role: str, text: object) -> list[str]:
    """The secrets in a text that is passed under the name `role`.

    A `token` is often a word, and a `secret` the name of one, so their text must look machine-made, as a `key`'s must.
    """
    return secrets_in_code("key" if role in ("token", "secret") else role, text)


def _joined_names(node: ast.expr | None) -> list[str]:
    """The variables that an expression joins into a string, with an empty name for each other computed part."""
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


def _parameters(call: ast.Call, live: Mapping[str, Any]) -> list[str]:
    """The callee's parameters, as far as they can be told without running anything."""
    if called_name(call) == "login" and len(call.args) == 2:  # of an object that may not exist yet
        return ["user", "password"]
    try:
        return list(signature_of(lookup(call.func, live)).parameters) if dotted(call.func) else []
    except (TypeError, ValueError):
        return []
