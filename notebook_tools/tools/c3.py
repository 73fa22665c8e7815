"""The `c3` namespace, with which a notebook written for C3 AI's tool API runs after one import."""

import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from notebook_tools.core.errors import DefinitionError, ToolError, did_you_mean
from notebook_tools.core.injection import InjectedArg
from notebook_tools.tools.declarations import parse_declaration
from notebook_tools.tools.declared_types import bind
from notebook_tools.tools.method import C3Method
from notebook_tools.tools.native import NativePy


class File:
    """A local text file. A relative `url` is taken from the working directory at the time that it is made."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.url = os.fspath(url)
        location = self.url
        if self.url.startswith("file://"):
            from urllib.request import url2pathname

            location = url2pathname(urlsplit(self.url).path)
        elif "://" in self.url:
            raise ToolError(f"c3.File cannot reach {urlsplit(self.url).scheme}:// addresses. Give a local path.")
        self.path = Path(location).expanduser().absolute()

    def readString(self) -> str:
        return self.path.read_text(encoding="utf-8-sig")

    def writeString(self, text: str) -> "File":
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(text, encoding="utf-8")
        return self

    def __fspath__(self) -> str:
        return str(self.path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"c3.File(url={self.url!r})"


class C3:
    """Holds C3's names for our classes, and each declared Type."""

    File = File
    GenaiCore = SimpleNamespace(Tool=SimpleNamespace(NativePy=NativePy, C3Method=C3Method, InjectedArg=InjectedArg))

    def declare(self, text: str, impl: type) -> Any:
        """Bind a Type declaration to the class that implements it. The result is also `c3.<Name>`."""
        declaration = parse_declaration(text)
        if hasattr(C3, declaration.name):
            raise DefinitionError(f"Line {declaration.line}: c3.{declaration.name} is built in. Rename the type.")
        declared = bind(declaration, impl)
        setattr(self, declaration.name, declared)
        return declared

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"c3 has no type {name!r}.{did_you_mean(name, vars(self))} Declare it with %%c3type or c3.declare."
        )

    def __reduce__(self) -> str:
        return "c3"

    def __repr__(self) -> str:
        return f"<c3, with the types: {', '.join(['File', *vars(self)])}>"


c3 = C3()
