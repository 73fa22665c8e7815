"""Finding the secrets in a value: in text, containers, tables and the attributes of objects."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from types import FunctionType, MethodType, ModuleType
from typing import Any, Self

from notebook_tools.core.credentials import (
    credentials_by_shape,
    credentials_in_text,
    is_credential_name,
    may_name_a_credential,
    names_an_identifier,
    with_parts,
)
from notebook_tools.core.ordinary_text import is_ordinary, is_setting

_URL_MODULES = ("pydantic.networks", "pydantic_core._pydantic_core")
_WRITTEN_AS_TEXT = ("pathlib", "uuid", "decimal", "datetime", "ipaddress")
_TABLES = ("pandas", "polars", "pyarrow")
_UNENTERED = frozenset(
    {"IPython", "asyncio", "ipykernel", "ipywidgets", "logging", "matplotlib", "numpy", "scipy"}
    | {"threading", "torch", "typing", "weakref", "zmq", *_TABLES, *_WRITTEN_AS_TEXT}
)
_MAX_FIELDS = 256  # Mappings with more keys between them are keyed by data.
_DEEPEST_OBJECT = 5
_MAX_CELLS_BY_SHAPE = 10_000


class Secret(str):
    """A secret's text.

    Attributes:
        source: Where it comes from, in words for the author.
        is_guess: It is ordinary text, which only the name that it is held under makes suspect.
    """

    source: str
    is_guess: bool

    def __new__(cls, text: str, source: str = "", is_guess: bool = False) -> Self:
        secret = super().__new__(cls, text)
        secret.source, secret.is_guess = source, is_guess
        return secret


def is_guess(secret: str) -> bool:
    """Whether a secret is only suspected. A plain `str` counts as certain."""
    return isinstance(secret, Secret) and secret.is_guess


def source_of(secret: str) -> str:
    """Where a secret comes from, in words for the author."""
    return (secret.source if isinstance(secret, Secret) else "") or "a credential"


def secrets_in(name: str, value: object, *, fields: Collection[str] = (), guess: bool = True) -> list[str]:
    """The secrets within `value`, which is held under `name`. The options are those of `Search`."""
    return Search(fields=fields, guess=guess).run(name, value)


def secrets_in_code(name: str, value: object) -> list[str]:
    """As `secrets_in`, for a constant or a default of the author's code, where `token = "the"` is only a word."""
    return credentials_by_shape(str(value)) if is_text_token(name, value) else secrets_in(name, value)


def is_text_token(name: str, value: object) -> bool:
    """Whether what is called a token is a word of a text, or a tokenizer's pattern."""
    if not isinstance(value, str) or "token" not in name.lower():
        return False
    is_word = name.lower() == "token" and len(value) < 12 and value.isalpha()
    return is_word or re.search(r"\\[wWdsSb]|\(\?", value) is not None


def secrets_in_variable(name: str, text: str, source: str, *, is_injected: bool = False) -> list[str]:
    """The secrets in an environment variable. If `is_injected`, any text but an ordinary setting is one."""
    found = Search(source=source).run(name, text)
    if is_injected and not is_setting(name, text):
        found += [Secret(part, source, part != text and is_ordinary(part)) for part in with_parts(text)]
    return found


class Search:
    """A search of one value for secrets. Values under one name go together, so a table costs a pass per column.

    Args:
        source: For each secret that is found.
        marked: The value is secret. Of a container or an object, the credentials in it are.
        fields: Names, at any depth and in any letter case, whose values are secret.
        guess: Also take what only looks like a credential, by its name or its shape.

    Attributes:
        size: How many values were looked at.
    """

    def __init__(self, source: str = "", *, marked: bool = False, fields: Collection[str] = (), guess: bool = True):
        self.size = 0
        self._source, self._is_marked, self._guess = source, marked, guess
        self._fields = {field.lower() for field in fields}
        self._found: dict[str, str] = {}
        self._seen: dict[int, object] = {}
        self._pending: list[tuple[str, list[Any], bool, int]] = []

    def run(self, name: str, value: object) -> list[str]:
        """Search `value`, which is held under `name`, and give each secret once."""
        is_scalar = isinstance(value, str | bytes | int | float) or _library(type(value)) in _WRITTEN_AS_TEXT
        is_scalar |= type(value).__module__ in _URL_MODULES
        is_pair = isinstance(value, tuple) and len(value) == 2 and all(isinstance(part, str) for part in value)
        self._pending.append(
            ("auth" if self._is_marked and is_pair else name, [value], self._is_marked and is_scalar, 0)
        )
        while self._pending:
            name, values, is_secret, depth = self._pending.pop()
            self.size += len(values)
            kinds = set(map(type, values))
            for kind in kinds:
                same = values if len(kinds) == 1 else [each for each in values if type(each) is kind]
                self._look_at(kind, name, same, is_secret or name.lower() in self._fields, depth)
        return list(self._found.values())

    def _look_at(self, kind: type, name: str, values: list[Any], is_secret: bool, depth: int) -> None:
        if issubclass(kind, str):
            self._texts(name, values, is_secret)
        elif issubclass(kind, bytes | bytearray):
            self._texts(name, [each[:4096].decode(errors="replace") for each in values], is_secret)
        elif kind is bool or kind is type(None):
            return
        elif issubclass(kind, int | float) or _library(kind) in _WRITTEN_AS_TEXT:
            if is_secret or (self._is_marked and is_credential_name(name)):
                self._texts(name, list(map(str, values)), True)
        elif kind.__module__ in _URL_MODULES:
            self._texts("", list(map(str, values)), is_secret)
        elif hasattr(kind, "get_secret_value"):
            self._pending.append((name, [each.get_secret_value() for each in values], True, depth))
        elif new := [each for each in values if id(each) not in self._seen]:
            self._seen.update(zip(map(id, new), new, strict=True))
            is_object = not issubclass(kind, dict | list | tuple | set | frozenset)
            if not is_object or depth < _DEEPEST_OBJECT:
                members = self._members(kind, name, new)
                self._pending += [(key, inner, is_secret, depth + is_object) for key, inner in members]

    def _texts(self, name: str, texts: list[str], is_secret: bool) -> None:
        if is_secret:
            for part in chain.from_iterable(map(with_parts, texts)):
                self._found[part] = Secret(part, self._source)
        elif self._guess:
            if may_name_a_credential(name):
                found = [part for text in set(texts) for part in credentials_in_text(name, text)]
            else:
                found = credentials_by_shape("\n".join(texts))
            if self._is_marked and not names_an_identifier(name):
                found += [text for text in set(texts) if " " not in text and not is_ordinary(text, name)]
            for text in found:
                is_doubtful = not self._is_marked and is_ordinary(text, "password")
                self._found.setdefault(text, Secret(text, self._source, is_doubtful))

    def _members(self, kind: type, name: str, values: list[Any]) -> Iterable[tuple[str, list[Any]]]:
        if issubclass(kind, dict):
            return self._fields_of(name, [each for each in values if not dict.__contains__(each, "__builtins__")])
        if issubclass(kind, tuple) and hasattr(kind, "_asdict"):
            return self._fields_of(name, [each._asdict() for each in values])
        if issubclass(kind, list | tuple | set | frozenset):
            return _items_of(name, values)
        if base := next((each for each in kind.__mro__ if _is_table(each)), None):
            return [column for table in values for column in self._columns(table, _library(base))]
        if _library(kind) in _UNENTERED or issubclass(kind, type | ModuleType | FunctionType | MethodType):
            return ()
        return self._fields_of("", [_attributes(each) for each in values])

    def _fields_of(self, name: str, mappings: list[Mapping[Any, Any]]) -> Iterator[tuple[str, list[Any]]]:
        # Under `api_keys` or `passwords`, each entry is one, whatever its own key.
        is_plural = name.endswith("s") and is_credential_name(name[:-1]) and not name.lower().startswith("cred")
        keys = set[Any]().union(*mappings)
        if is_plural or len(keys) > _MAX_FIELDS:
            yield name[:-1] if is_plural else "", [item for each in mappings for item in list(each.values())]
            keys = {key for key in keys if isinstance(key, str) and self._is_suspect(key)}
        for key in keys:
            yield key if isinstance(key, str) else "", [each[key] for each in mappings if key in each]

    def _is_suspect(self, name: str) -> bool:
        return name.lower() in self._fields or (self._guess and may_name_a_credential(name))

    def _columns(self, table: Any, library: str) -> Iterator[tuple[str, list[Any]]]:
        """The columns that are named like credentials; and those of text, if the table is marked or small."""
        is_pandas = library == "pandas"
        names = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
        kinds = table.dtypes if is_pandas else table.schema.types if hasattr(table.schema, "types") else table.dtypes
        is_searched = self._is_marked or len(table) * len(names) <= _MAX_CELLS_BY_SHAPE
        for position, (name, kind) in enumerate(zip(map(str, names), kinds, strict=True)):
            if self._is_suspect(name) or (is_searched and re.search(r"(?i)str|object|categ", str(kind))):
                column = table.iloc[:, position] if is_pandas else table[name]
                cells = column.to_pylist() if hasattr(type(column), "to_pylist") else column.to_list()
                is_of_words = name.lower() == "token" and any(is_text_token(name, cell) for cell in cells[:100])
                yield "" if is_of_words and name.lower() not in self._fields else name, cells


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_table(kind: type) -> bool:
    return kind.__name__ in ("DataFrame", "Table") and _library(kind) in _TABLES


def _items_of(name: str, sequences: list[Any]) -> Iterable[tuple[str, list[Any]]]:
    """All items, under the name of their sequences. A pair may be a user with a password, or a header."""
    named: dict[str, list[Any]] = defaultdict(list)
    is_login = name.lower().endswith(("auth", "credentials"))
    for each in sequences:
        is_pair = len(each) == 2 and isinstance(each, tuple | list) and isinstance(each[0], str)
        if is_pair and is_login:
            named["password"].append(each[1])
        elif is_pair and isinstance(each, tuple) and is_credential_name(each[0]):
            named[each[0]].append(each[1])
        else:
            named[name] += each
    return named.items()


def _attributes(holder: Any) -> dict[Any, Any]:
    """What an object holds, without running its properties. Of a small mapping, such as headers, its items."""
    if issubclass(type(holder), partial):
        return {"": holder.args, **holder.keywords}
    found: dict[Any, Any] = {}
    with suppress(Exception):  # its own code may refuse any of this
        if issubclass(type(holder), Mapping) and len(holder) <= _MAX_FIELDS:
            return dict(holder.items())
        for kind in type(holder).__mro__:
            slots = (slot for slot in vars(kind).values() if type(slot).__name__ == "member_descriptor")
            for slot in slots if "__slots__" in vars(kind) else ():
                with suppress(AttributeError):
                    found[slot.__name__] = slot.__get__(holder)
        found |= object.__getattribute__(holder, "__dict__")
    return {} if "_tool_state" in found else found  # a tool looks after its own
