"""A digest of a value's content, equal in two processes if the value is. Large data is read in place, in pieces."""

from __future__ import annotations

import copyreg
import gc
import hashlib
import logging
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.definition import OPTIONS
from notebook_tools.core.secrets import secrets_in, secrets_in_code
from notebook_tools.publishing import databases
from notebook_tools.publishing.literals import kind_of
from notebook_tools.publishing.modules import is_library
from notebook_tools.publishing.slicing import objects

_ATOMS = {str, bytes, int, float, complex, bool, type(None)}
_ROWS = 1 << 16
_MAX_SETTINGS = 256  # A larger dict is data.
_SEARCHED = 2_000_000  # characters of a value's text in which credentials are looked for by their shape
_VOLATILE = re.compile(r"_\w*(_id|cache[sd]?|lock)|_?\w*_time_?|_abc_impl|_sa_\w+").fullmatch
"""Attributes in which libraries keep an address, a timing or a cache."""
_LEFT_OUT_OF_CLASSES = re.compile(r"__\w+__|_abc_\w+|_sa_\w+|_is_\w*protocol|set_\w+_request").fullmatch


@dataclass(frozen=True)
class Fingerprint:
    """A value, reduced to what is compared.

    Attributes:
        summary: Its type and size, or the value of a number. It never quotes a string.
        opaque: The types in it whose content cannot be read.
        secrets: The texts in it that are credentials by their name or shape.
        seconds: How long it took to read.
    """

    digest: str
    summary: str
    opaque: tuple[str, ...] = ()
    secrets: tuple[str, ...] = field(default=(), repr=False)
    seconds: float = field(default=0, compare=False)


@dataclass(frozen=True)
class FingerprintContext:
    """What differs between the notebook and a published tool, and must not affect a fingerprint.

    Attributes:
        folder: The notebook's working directory, against which a relative path is read.
        published_code: For each function that publishing rewrites, its old `code_key` mapped to its new one.
            None if code is not to be compared at all.
    """

    root: str
    folder: str
    published_code: Mapping[str, str] | None = None


def fingerprint(value: object, setting: FingerprintContext, home: Mapping[str, Any]) -> Fingerprint:
    """The fingerprint of a value. `home` is the namespace of the author's own functions and classes."""
    value_hasher, started = _ValueHasher(setting, home), time.perf_counter()
    digest = value_hasher.digest(value).hex()[:24]
    opaque, secrets = tuple(sorted(value_hasher.opaque)), tuple(dict.fromkeys(value_hasher.secrets))
    return Fingerprint(digest, summary(value), opaque, secrets, time.perf_counter() - started)


def summary(value: Any) -> str:
    """A few words on a value, such as "a DataFrame of 150 x 4"."""
    kind = type(objects.function_of(value))
    if value is None or kind in (bool, int, float):
        return repr(value)[:30]
    if objects.library_name(value) in ("numpy", "pandas", "polars", "pyarrow", "scipy", "torch"):
        shape = getattr(value, "shape", None)
        return f"{kind_of(kind)} of {' x '.join(f'{size:,}' for size in shape)}" if shape else kind_of(kind)
    return f"{kind_of(kind)} of {len(value):,}" if kind in (str, bytes, list, tuple, set, dict) else kind_of(kind)


class _ValueHasher:
    """Hashes one value, and notes the secrets and the unreadable types that it meets."""

    def __init__(self, setting: FingerprintContext, home: Mapping[str, Any]) -> None:
        self.opaque: set[str] = set()
        self.secrets: list[str] = []
        self._setting, self._home, self._searched = setting, home, 0
        self._open: set[int] = set()
        self._known: dict[int, tuple[object, bytes]] = {}
        up = os.path.relpath(setting.root, setting.folder) if setting.folder.startswith(setting.root) else setting.root
        self._prefixes = {os.path.join(setting.folder, ""): ""}
        self._prefixes.setdefault(os.path.join(setting.root, ""), os.path.join(up, ""))

    def digest(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return self._text(value)
        if id(value) in self._known or id(value) in self._open:
            return self._known[id(value)][1] if id(value) in self._known else b"itself"
        self._open.add(id(value))
        hasher = hashlib.sha256()
        try:
            for part in self._parts(value):
                hasher.update(part)
        except Exception:  # it cannot be pickled, so what is in it cannot be seen
            self.opaque.add(type(value).__name__)
            hasher = hashlib.sha256(type(value).__name__.encode())
        self._open.discard(id(value))
        if isinstance(value, type) or type(value) is FunctionType:
            self._known[id(value)] = value, hasher.digest()
        return hasher.digest()

    def _text(self, plain: object) -> bytes:
        text = repr(plain) if type(plain) is not int else hex(plain)
        if self._searched < _SEARCHED:
            self._searched += len(text)
            self.secrets += credentials_by_shape(text[:_SEARCHED].replace("'", " "))
        for absolute, relative in self._prefixes.items():
            text = text.replace(absolute, relative) if len(absolute) > 1 else text
        return hashlib.sha256(text.encode(errors="backslashreplace")).digest()

    def _each(self, *values: object) -> Iterator[bytes]:
        return map(self.digest, values)

    def _parts(self, value: Any) -> Iterator[Any]:
        value = objects.function_of(value)
        kind, library = type(value), objects.library_name(value)
        yield kind.__name__.encode()
        if kind in (list, tuple):
            for start in range(0, len(value), _ROWS):
                piece = value[start : start + _ROWS]
                yield from [self._text(piece)] if set(map(type, piece)) <= _ATOMS else self._each(*piece)
        elif kind in (dict, MappingProxyType):
            for key, item in value.items() if len(value) <= _MAX_SETTINGS else ():
                self.secrets += secrets_in_code(key, item) if type(key) is str and type(item) in (str, tuple) else []
            yield from self._each(list(value), list(value.values()))
        elif issubclass(kind, set | frozenset):
            yield from sorted(self._each(*value))
        elif issubclass(kind, Path):
            yield os.path.normpath(os.path.join(self._setting.folder, value)).encode()
        elif issubclass(kind, ModuleType | logging.Logger):
            yield value.__name__.encode() if issubclass(kind, ModuleType) else b""
        elif issubclass(kind, FunctionType | type):
            yield from self._code(value)
        elif issubclass(kind, MethodType):
            yield from self._each(value.__func__, value.__self__)
        elif issubclass(kind, property | staticmethod | classmethod) or kind.__name__ == "_lru_cache_wrapper":
            yield from self._each(*(getattr(value, name, None) for name in ("fget", "fset", "__wrapped__")))
        elif objects.is_tool(value):
            own = {k: v for k, v in vars(value).items() if k not in ("_tool_state", "call_path", "name", *OPTIONS)}
            is_object = value.origin.style == "subclass"
            yield from self._each(*((kind, own) if is_object else (value.name, value.origin.owner)))
        elif (connection := databases.connection_of(value)) is not None:
            yield self.digest(databases.contents(connection))
        elif objects.is_client(value):
            yield from self._client(value)
        elif hasattr(kind, "get_secret_value"):
            self.secrets += secrets_in("", value)
            yield self.digest(value.get_secret_value())
        elif library == "numpy" and hasattr(kind, "flat") and kind.__name__ != "MaskedArray":
            yield from self._array(sys.modules["numpy"].asarray(value))
        elif "pandas" in sys.modules and issubclass(kind, _pandas_kinds()):
            yield from self._pandas(value)
        elif library == "polars" and kind.__name__ in ("DataFrame", "Series"):
            frame = value if kind.__name__ == "DataFrame" else value.to_frame()
            yield self.digest([str(frame.schema), frame.head(1000).rows()])
            yield from (self._text(piece.hash_rows().to_list()) for piece in frame.iter_slices(_ROWS) if frame.width)
        elif library == "pyarrow" and hasattr(kind, "to_pylist"):
            yield from (self.digest(value.slice(start, _ROWS).to_pylist()) for start in range(0, len(value), _ROWS))
        elif library == "torch" and hasattr(kind, "detach"):
            yield from self._array(value.detach().cpu().numpy())
        elif library == "scipy" and hasattr(kind, "tocsr"):
            rows = value.tocsr() if getattr(value, "has_sorted_indices", False) else value.tocsr().sorted_indices()
            yield from self._each(rows.shape, rows.data, rows.indices, rows.indptr)
        elif kind.__name__ in ("LazyFrame", "DuckDBPyRelation") or library in ("matplotlib", "ipywidgets"):
            self.opaque.add(kind.__name__)
        elif objects.is_code(value) and kind.__name__ != "builtin_function_or_method":  # a type, such as list[int]
            yield self.digest([getattr(value, name, None) for name in ("__origin__", "__args__", "__metadata__")])
        else:
            yield from self._reduced(value)

    def _code(self, code: Any) -> Iterator[bytes]:
        """Hash a function or class: the author's by its bytecode and members, and a library's by its name."""
        yield code.__name__.encode()
        if not objects.is_from(code, self._home):
            return
        if isinstance(code, type):
            members = {
                name: part
                for name, part in vars(code).items()
                if not _LEFT_OUT_OF_CLASSES(name) or (type(part) is FunctionType and "__annotate" not in name)
            }
            generated = [
                n for n, part in members.items() if type(part) is FunctionType and not objects.is_from(part, self._home)
            ]
            is_mapped = hasattr(code, "__mapper__")  # its columns hold all of SQLAlchemy's state
            own = {
                n: p for n, p in members.items() if n not in generated and (not is_mapped or type(p) is FunctionType)
            }
            yield from self._each(code.__bases__, sorted(own.items()))
        elif (published := self._setting.published_code) is not None:
            key = objects.code_key(code.__code__)
            cells = [gc.get_referents(cell) for cell in code.__closure__ or ()]
            yield from self._each(published.get(key, key), code.__defaults__, code.__kwdefaults__, cells, vars(code))
            yield self.digest(_annotations(code))

    def _client(self, client: Any) -> Iterator[bytes]:
        """Hash a client by its configuration, since its open connections and cookies come and go."""
        settings = {name: getattr(client, name, None) for name in ("base_url", "params", "api_key", "auth", "headers")}
        settings["base_url"], settings["params"] = str(settings["base_url"]), str(settings["params"])
        settings["headers"] = dict(settings["headers"]) if isinstance(settings["headers"], Mapping) else None
        yield self.digest(settings)

    def _array(self, array: Any) -> Iterator[Any]:
        yield self._text((array.shape, str(array.dtype)))
        if array.dtype.names:  # the padding between fields holds arbitrary bytes
            yield from (part for name in array.dtype.names for part in self._array(array[name]))
            return
        numpy = sys.modules["numpy"]
        flags = ["external_loop", "buffered", "zerosize_ok", "refs_ok"]
        if array.dtype.hasobject or array.dtype.kind == "T":  # its buffer holds pointers
            for start in range(0, array.size, _ROWS):
                yield self.digest(array.flat[start : start + _ROWS].tolist())
        else:
            for piece in numpy.nditer(array, flags, order="C", buffersize=_ROWS):
                yield numpy.ascontiguousarray(piece).view("u1")

    def _pandas(self, value: Any) -> Iterator[Any]:
        pandas = sys.modules["pandas"]
        if isinstance(value, pandas.DataFrame):
            yield from self._each(value.columns, value.index, value.attrs)
            yield from (part for _, column in value.items() for part in self._column(column))
        elif isinstance(value, pandas.Series):
            yield from self._each(value.name, value.index)
            yield from self._column(value)
        elif isinstance(value, pandas.RangeIndex):
            yield self.digest([value.name, range(value.start, value.stop, value.step)])
        else:
            yield self.digest([list(value.names), str(getattr(value, "freq", None))])
            yield from (part for level in range(value.nlevels) for part in self._column(value.get_level_values(level)))

    def _column(self, column: Any) -> Iterator[Any]:
        pandas = sys.modules["pandas"]
        if objects.library_name(column.dtype) == "numpy":
            yield from self._array(column.to_numpy())
            return
        yield self.digest([str(column.dtype), getattr(column.dtype, "categories", None), list(column.array[:1000])])
        for start in range(0, len(column), _ROWS):
            yield pandas.util.hash_array(column.array[start : start + _ROWS], categorize=False).view("u1")

    def _reduced(self, value: Any) -> Iterator[bytes]:
        """Hash any other object by what pickling would keep of it."""
        reducer = copyreg.dispatch_table.get(type(value))
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(parts, str):
            yield parts.encode()
            return
        function, arguments, state, items, pairs = (*parts, None, None, None)[:5]
        if type(value) is partial:  # its reduced state changes once its `__dict__` has been read
            state = (value.args, value.keywords, vars(value))
        if type(state) is dict:
            is_ours = not is_library(type(value).__module__)
            cached = {
                n for k in type(value).__mro__ for n, p in vars(k).items() if type(p).__name__ == "cached_property"
            }
            state = {
                k: state[k] for k in sorted(state, key=str) if k not in cached and (is_ours or not _VOLATILE(str(k)))
            }
        yield from self._each(function, arguments, state, list(items or ()), dict(pairs or ()))


def _pandas_kinds() -> tuple[type, ...]:
    pandas = sys.modules["pandas"]
    return pandas.DataFrame, pandas.Series, pandas.Index


def _annotations(function: FunctionType) -> list[Any]:
    """The classes that its parameters take, since a class that was defined again checks them differently."""
    try:
        return [each for each in function.__annotations__.values() if isinstance(each, type)]
    except NameError:  # an annotation names something that is imported only for type checkers
        return []
