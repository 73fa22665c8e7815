"""Messages between a host and its worker, over a socket."""

import io
import pickle
import socket
import sys
import threading
from collections import deque
from typing import Any

PROTOCOL = 5
"""The pickle protocol that every supported Python reads."""

Message = tuple[int, str, Any]
"""The number of a request, the kind of message, and its content."""

_HEADER_SIZE = 8
_CHUNK = 1 << 16
_MAX_DESCRIPTORS = 4
_MOVED = {"pathlib._local": "pathlib"}  # Python 3.13 pickles paths under this private module


class Reader(pickle.Unpickler):
    """An unpickler that also reads pickles from other versions of Python."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


def encode(message: Message) -> bytes:
    """A message as bytes: its length, then its pickle."""
    data = pickle.dumps(message, PROTOCOL)
    return len(data).to_bytes(_HEADER_SIZE) + data


class Decoder:
    """Turns bytes, however they are split, back into `messages`."""

    def __init__(self) -> None:
        self.messages: deque[Message] = deque()
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER_SIZE and len(buffer) >= (
            end := _HEADER_SIZE + int.from_bytes(buffer[:_HEADER_SIZE])
        ):
            self.messages.append(Reader(io.BytesIO(buffer[_HEADER_SIZE:end])).load())
            del buffer[:end]


class Channel:
    """The worker's end of the socket. Any thread may send, but only one at a time may receive.

    Attributes:
        descriptors: The open files that came with the messages.
    """

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self.descriptors: list[int] = []
        self._decoder, self._sending = Decoder(), threading.RLock()

    @property
    def has_message(self) -> bool:
        return bool(self._decoder.messages)

    def send(self, message: Message) -> None:
        data = encode(message)
        with self._sending:
            self.socket.sendall(data)

    def receive(self) -> Message:
        """The next message. Raises EOFError if none will come."""
        while not self._decoder.messages:
            if sys.platform == "linux":
                data, descriptors, *_ = socket.recv_fds(self.socket, _CHUNK, _MAX_DESCRIPTORS)
                self.descriptors += descriptors
            else:
                data = self.socket.recv(_CHUNK)
            if not data:
                raise EOFError
            self._decoder.feed(data)
        return self._decoder.messages.popleft()
