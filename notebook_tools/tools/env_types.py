"""The type of a secret that has become an environment variable, whose value is only text."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.store.project import project_root

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "str": str,
    "bytes": str.encode,
    "SecretStr": lambda text: import_module("pydantic").SecretStr(text),
    "SecretBytes": lambda text: import_module("pydantic").SecretBytes(text.encode()),
    "Path": lambda text: import_module("pathlib").Path(text),
    "UUID": lambda text: import_module("uuid").UUID(text),
    "int": int,
    "float": float,
}
_CONTAINERS = {kind.__name__: kind for kind in (dict, list, tuple, set, frozenset)}
ANY_DATA = "data"
NAMES = (*_FROM_TEXT, *_CONTAINERS, ANY_DATA)


@dataclass(frozen=True)
class EnvType:
    """Turns a variable's text into the named type. Containers are written as JSON or as Python literals."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise DefinitionError(f"A variable cannot be read as {self.name!r}. Use one of {', '.join(NAMES)}.")

    def __call__(self, text: str) -> Any:
        if self.name in _FROM_TEXT:
            return _FROM_TEXT[self.name](text)
        value = _data(text)
        if self.name == ANY_DATA:
            return value
        if type(value) not in _CONTAINERS.values() or isinstance(value, dict) != (self.name == "dict"):
            raise ValueError(f"not a {self.name}")
        try:
            return _CONTAINERS[self.name](value)
        except TypeError:  # a set of lists
            raise ValueError(f"not a {self.name}") from None


def type_name(value: object) -> str:
    """The name of the `EnvType` that gives back a value like this one; `ANY_DATA` if there is none of its own."""
    name = type(value).__name__
    return "Path" if name in ("PosixPath", "WindowsPath") else name if name in NAMES else ANY_DATA


def _data(text: str) -> Any:
    from notebook_tools.tools.plain import decode

    try:
        return json.loads(text)
    except ValueError:
        try:
            return decode(text, project_root())
        except ToolError:
            raise ValueError("neither JSON nor a Python literal") from None
