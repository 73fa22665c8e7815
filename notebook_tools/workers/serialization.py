"""Values and exceptions on their way between processes, which may run different versions of Python.

Both sides have the tool's own classes and functions, in modules with different names, so those cross by name alone.
"""

import io
import pickle
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from notebook_tools.core.errors import Refusal
from notebook_tools.core.extras import require
from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.workers.channel import PROTOCOL, Reader

_OUR_FOLDER = str(Path(__file__).parent.parent)


@dataclass(frozen=True)
class Crossing:
    """One side's means of writing and reading values.

    Attributes:
        module: The name of the module that has the tool's code on this side.
        names: What the other side has of that code.
        find: Gives what one of those names is here, or raises.
        same_python: Whether compiled code can cross.
        local: What this side defines inside a function, and the other at the top level.
    """

    module: str | None
    names: Collection[str]
    find: Callable[[str], Any]
    same_python: bool
    local: Collection[Any] = ()

    def dumps(self, value: Any) -> bytes:
        """Raises whatever pickling does."""
        try:
            return self._dump(value, _Writer)
        except Exception:
            if not self.same_python:
                raise
        return self._dump(value, _code_writer())

    def _dump(self, value: Any, kind: Any) -> bytes:
        writer = kind(file := io.BytesIO(), PROTOCOL)
        writer.crossing = self
        writer.dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        """Raises whatever unpickling does."""
        reader = _Reader(io.BytesIO(data))
        reader.crossing = self
        return reader.load()

    def reduced(self, value: Any) -> Any:
        """How to write a value that `pickle` would get wrong; else NotImplemented."""
        if isinstance(value, type | FunctionType):
            outer, _, name = value.__qualname__.rpartition("<locals>.")
            shared = value.__module__ == self.module and name.partition(".")[0] in self.names
            if shared and (not outer or any(value is each for each in self.local)):
                return _named, (name,)
        elif isinstance(value, BaseException):
            base: Any = next(kind for kind in type(value).__mro__ if kind.__module__ == "builtins")
            if type(value) is not base and type(value).__reduce__ is base.__reduce__:
                _, arguments, *state = tuple(base.__reduce__(value))
                return _exception, (type(value), base, arguments), *state
        return NotImplemented


class _Writer(pickle.Pickler):
    crossing: Crossing

    def reducer_override(self, value: Any) -> Any:
        reduced = self.crossing.reduced(value)
        if reduced is NotImplemented and isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            raise pickle.PicklingError(f"{value.__qualname__} is not part of the tool's code")
        return reduced


def _code_writer() -> type:
    """A pickler that also sends functions and classes which the other side lacks."""

    class Writer(require("cloudpickle", "runtimes").Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = self.crossing.reduced(value)
            return super().reducer_override(value) if reduced is NotImplemented else reduced

    return Writer


class _Reader(Reader):
    crossing: Crossing

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _named.__name__):
            return lambda dotted: _named(dotted, self.crossing.find)
        return super().find_class(module, name)


def _named(dotted: str, find: Callable[[str], Any]) -> Any:
    first, *rest = dotted.split(".")
    return reduce(getattr, rest, find(first))


def _exception(kind: Any, base: Any, arguments: tuple[Any, ...]) -> Any:
    """Without its own `__init__`, which seldom takes the arguments that it passed up."""
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def stays_in_runtime(reason: str) -> Refusal:
    """The failure of a `call` whose value cannot cross."""
    return Refusal(
        "INVALID_RESULT",
        f"The tool ran, but its value cannot leave its runtime ({reason}). "
        "Return plain data, or use invoke, which gives the value's JSON form.",
    )


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a worker: its text is the traceback there."""


class Raised(NamedTuple):
    """An exception, in forms of which at least the last can be read anywhere.

    Attributes:
        forms: The pickled exception, where it could be pickled, then its class and each base of that.
        missing: The module that could not be imported, where that is the cause.
    """

    forms: list[bytes]
    name: str
    message: str
    traceback: str
    missing: str | None

    @classmethod
    def of(cls, error: BaseException, crossing: Crossing, secrets: Collection[str]) -> "Raised":
        forms = []
        for form in (error, *(kind for kind in type(error).__mro__ if issubclass(kind, BaseException))):
            try:
                forms.append(crossing.dumps(form))
            except Exception:
                continue
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OUR_FOLDER)]
        text = mask_source("".join(report.format()), secrets) if report.stack else ""
        missing = next((each.name for each in (error, error.__cause__) if isinstance(each, ModuleNotFoundError)), None)
        return cls(forms, type(error).__name__, mask_source(str(report), secrets), text, missing)

    def exception(self, crossing: Crossing) -> BaseException:
        """The exception itself, or else one of the same name and message, of the nearest class that exists here."""
        error: BaseException = Exception(f"{self.name}: {self.message}")
        for form in self.forms:
            try:
                found = crossing.loads(form)
                error = found if isinstance(found, BaseException) else self._stand_in(found)
                break
            except Exception:
                continue
        if self.traceback:
            error.__cause__ = RemoteTraceback(f"\n{self.traceback.rstrip()}")
        return error

    def _stand_in(self, base: Any) -> BaseException:
        members = {"__init__": BaseException.__init__, "__str__": BaseException.__str__, "__module__": base.__module__}
        return type(self.name, (base,), members)(self.message)  # type: ignore[no-any-return]
