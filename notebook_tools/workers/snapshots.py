"""Telling whether a value has been changed in place since a worker was sent it."""

import hashlib
import pickle
import sys
import zlib
from types import FunctionType, SimpleNamespace
from typing import Any

from notebook_tools.workers.channel import PROTOCOL


class Snapshot:
    """A fingerprint of an object's current state. Two are equal if they are of the same object in the same state."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._kept: list[Any] = []
        """The objects whose ids are in the digest, kept alive so that the ids are not reused."""
        self._digest: object = None
        if type(value) not in (str, bytes):
            try:
                self._digest = _Digester(self._kept).digest(value)
            except Exception:  # then it cannot be sent either, and the attempt will say why
                self._digest = object()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self.value is other.value and self._digest == other._digest


class _Digester(pickle.Pickler):
    """Hashes what pickling a value gives, without keeping it.

    The Arrow arrays in a pandas object are not read. They never change, so their addresses tell as much.
    """

    def __init__(self, kept: list[Any], copy: object = None) -> None:
        self._hash, self._kept, self._copy = hashlib.sha1(usedforsecurity=False), kept, copy
        update = self._hash.update
        super().__init__(
            SimpleNamespace(write=update),
            PROTOCOL,
            buffer_callback=lambda array: update(zlib.crc32(array.raw()).to_bytes(4)),
        )

    def digest(self, value: Any) -> bytes:
        self.dump(value)
        return self._hash.digest()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            return NotImplemented if value is str else self._reduce_to_identity(value, id(value))
        pandas = sys.modules.get("pandas")
        if pandas is None:
            return NotImplemented
        if isinstance(value, pandas.DataFrame | pandas.Series) and value is not self._copy:
            copy = value.copy(deep=False)  # which has none of the caches that reading fills
            return str, (_Digester(self._kept, copy).digest(copy),)
        if isinstance(value, pandas.arrays.ArrowExtensionArray):
            return self._reduce_to_identity(chunks := value.__arrow_array__(), id(chunks))
        if isinstance(value, pandas.api.extensions.ExtensionDtype) and not hasattr(value, "categories"):
            return self._reduce_to_identity(
                value, value
            )  # its pickle holds caches, which change when it is merely read
        return NotImplemented

    def _reduce_to_identity(self, kept: Any, identity: object) -> Any:
        self._kept.append(kept)
        return str, (repr(identity),)
