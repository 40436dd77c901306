"""Messages and descriptors over one socket a worker, so that a killed worker can block no other."""

import contextlib
import os
import socket
import struct
import weakref
from collections import deque
from collections.abc import Sequence

from stoker import system

# The sizes of a message and of what it says of its descriptors, which follow in this order.
_HEADER = struct.Struct("<QI")
_READ_SIZE = 1 << 16

_trainer_ends: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _close_trainer_ends() -> None:
    """A worker learns of the trainer's death when the far end closes, so no child may keep a copy of it."""
    for end in list(_trainer_ends):
        end.close()


system.at_fork(after_in_child=_close_trainer_ends)


class Channel:
    """The trainer's end never blocks: it could be sending a task to a worker that is sending a result."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.unsent = bytearray()
        #: Descriptors that have arrived, in the order they were sent.
        self.descriptors: deque[int] = deque()
        self.ended = False
        self._received = bytearray()

    @classmethod
    def open(cls) -> tuple["Channel", socket.socket]:
        """The trainer's channel, and the socket for the worker's."""
        ours, theirs = system.socket_pair()
        ours.setblocking(False)
        _trainer_ends.add(ours)
        return cls(ours), theirs

    def send(self, message: bytes, descriptors: Sequence[int] = ()) -> None:
        description = system.describe_descriptors(descriptors) if descriptors else b""
        self.unsent += _HEADER.pack(len(message), len(description)) + message + description
        self.flush(descriptors)

    def flush(self, descriptors: Sequence[int] = ()) -> None:
        try:
            if descriptors:
                del self.unsent[: system.send(self.socket, self.unsent, descriptors)]
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # Reading finds the end.

    def receive(self) -> list[bytearray]:
        """Read once, and give the messages that are now whole."""
        try:
            data, descriptors = system.receive(self.socket, _READ_SIZE)
        except BlockingIOError:
            return []
        except ConnectionError:
            data, descriptors = b"", []
        self.descriptors += descriptors
        self.ended = not data
        received = self._received
        received += data
        messages = []
        while len(received) >= _HEADER.size:
            size, described = _HEADER.unpack_from(received)
            end = _HEADER.size + size
            if len(received) < end + described:
                break
            if described:
                try:
                    self.descriptors += system.take_descriptors(received[end : end + described])
                except ConnectionError:  # The message is lost with its worker, and the task runs again.
                    self.ended = True
                    break
            messages.append(received[_HEADER.size : end])
            del received[: end + described]
        return messages

    def close(self) -> None:
        with contextlib.suppress(OSError):  # Closing alone tells nothing while a thread waits on the socket.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        while self.descriptors:
            os.close(self.descriptors.popleft())
