"""Pickling values and exceptions between processes, which may run different versions of Python.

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
class ValueCodec:
    """Pickles and unpickles values for one side, host or worker, of a tool.

    Attributes:
        module: The name of the module that has the tool's code on this side.
        names: The names in that code which the other side also has.
        find: Looks up such a name on this side, or raises.
        same_python: Whether both sides run the same version of Python, so that bytecode can be sent.
        local: The classes that this side defines inside a function, and the other side at the top level.
    """

    module: str | None
    names: Collection[str]
    find: Callable[[str], Any]
    same_python: bool
    local: Collection[Any] = ()

    def dumps(self, value: Any) -> bytes:
        """Pickle a value, falling back to cloudpickle if bytecode can be sent. Pickling errors propagate."""
        try:
            return self._dump(value, _ToolPickler)
        except Exception:
            if not self.same_python:
                raise
        return self._dump(value, _code_pickler())

    def _dump(self, value: Any, kind: Any) -> bytes:
        writer = kind(file := io.BytesIO(), PROTOCOL)
        writer.codec = self
        writer.dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        """Unpickle a value from the other side. Unpickling errors propagate."""
        reader = _ToolUnpickler(io.BytesIO(data))
        reader.codec = self
        return reader.load()

    def reduced(self, value: Any) -> Any:
        """The reduce tuple for a value that `pickle` would get wrong; else NotImplemented."""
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


class _ToolPickler(pickle.Pickler):
    codec: ValueCodec

    def reducer_override(self, value: Any) -> Any:
        reduced = self.codec.reduced(value)
        if reduced is NotImplemented and isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            raise pickle.PicklingError(f"{value.__qualname__} is not part of the tool's code")
        return reduced


def _code_pickler() -> type:
    """A pickler that also sends functions and classes which the other side lacks."""

    class Writer(require("cloudpickle", "runtimes").Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = self.codec.reduced(value)
            return super().reducer_override(value) if reduced is NotImplemented else reduced

    return Writer


class _ToolUnpickler(Reader):
    codec: ValueCodec

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _named.__name__):
            return lambda dotted: _named(dotted, self.codec.find)
        return super().find_class(module, name)


def _named(dotted: str, find: Callable[[str], Any]) -> Any:
    first, *rest = dotted.split(".")
    return reduce(getattr, rest, find(first))


def _exception(kind: Any, base: Any, arguments: tuple[Any, ...]) -> Any:
    """Rebuild an exception without calling its own `__init__`, whose parameters seldom match its `args`."""
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def stays_in_runtime(reason: str) -> Refusal:
    """The error for a `call` whose return value cannot be sent out of its runtime."""
    return Refusal(
        "INVALID_RESULT",
        f"The tool ran, but its value cannot leave its runtime ({reason}). "
        "Return plain data, or use invoke, which gives the value's JSON form.",
    )


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a worker: its text is the traceback there."""


class Raised(NamedTuple):
    """An exception to send to another process, in several forms, of which at least the last can be read anywhere.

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
    def of(cls, error: BaseException, codec: ValueCodec, secrets: Collection[str]) -> "Raised":
        forms = []
        for form in (error, *(kind for kind in type(error).__mro__ if issubclass(kind, BaseException))):
            try:
                forms.append(codec.dumps(form))
            except Exception:
                continue
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OUR_FOLDER)]
        text = mask_source("".join(report.format()), secrets) if report.stack else ""
        missing = next((each.name for each in (error, error.__cause__) if isinstance(each, ModuleNotFoundError)), None)
        return cls(forms, type(error).__name__, mask_source(str(report), secrets), text, missing)

    def exception(self, codec: ValueCodec) -> BaseException:
        """Rebuild the exception, or a stand-in with its name and message from the nearest class that exists here."""
        error: BaseException = Exception(f"{self.name}: {self.message}")
        for form in self.forms:
            try:
                found = codec.loads(form)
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
