"""Messages between a process and its worker, over a pair of pipes."""

import io
import os
import pickle
import select
import threading
from typing import Any

PROTOCOL = 5
"""The pickle protocol that every supported Python reads."""

_HEAD = 8
_CHUNK = 1 << 16
_MOVED = {"pathlib._local": "pathlib"}  # where Python 3.13 says that its paths are


class Reader(pickle.Unpickler):
    """Reads what another version of Python wrote."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


class Channel:
    """A message is a kind and its content. Any thread may send. One thread at a time receives."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.descriptors = (incoming, outgoing)
        self._incoming, self._outgoing = incoming, outgoing
        self._buffer = bytearray()
        self._sending = threading.RLock()
        self._poll = select.poll()
        self._poll.register(incoming, select.POLLIN)

    @property
    def is_open(self) -> bool:
        """Whether the other process still has its end."""
        return not any(events & select.POLLHUP for _, events in self._poll.poll(0))

    def send(self, message: tuple[Any, Any]) -> None:
        data = pickle.dumps(message, PROTOCOL)
        data = len(data).to_bytes(_HEAD) + data
        with self._sending:
            done = os.write(self._outgoing, data)
            while done < len(data):
                done += os.write(self._outgoing, memoryview(data)[done:])

    def receive(self, patience: float | None = None) -> tuple[Any, Any]:
        """The next message, or `("", None)` if nothing comes for `patience` seconds. EOFError if none ever will."""
        buffer = self._buffer
        while len(buffer) < _HEAD or len(buffer) < (end := _HEAD + int.from_bytes(buffer[:_HEAD])):
            if patience is not None and not self._poll.poll(patience * 1000):
                return "", None
            chunk = os.read(self._incoming, _CHUNK)
            if not chunk:
                raise EOFError
            buffer += chunk
        data = buffer[_HEAD:end]
        del buffer[:end]
        return Reader(io.BytesIO(data)).load()  # type: ignore[no-any-return]
