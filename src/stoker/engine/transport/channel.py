"""Messages and descriptors over one socket a worker, so that a killed worker can block no other."""

import contextlib
import errno
import os
import socket
import struct
import weakref
from collections import deque
from collections.abc import Sequence

_LENGTH = struct.Struct("<Q")
_READ_SIZE = 1 << 16
_MOST_DESCRIPTORS = 64
_TRUNCATED = int(socket.MSG_CTRUNC)

_trainer_ends: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _close_trainer_ends() -> None:
    """A worker learns of the trainer's death when the far end closes, so no child may keep a copy of it."""
    for end in list(_trainer_ends):
        end.close()


os.register_at_fork(after_in_child=_close_trainer_ends)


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
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        _trainer_ends.add(ours)
        return cls(ours), theirs

    def send(self, message: bytes, descriptors: Sequence[int] = ()) -> None:
        self.unsent += _LENGTH.pack(len(message))
        self.unsent += message
        if descriptors:
            del self.unsent[: socket.send_fds(self.socket, [self.unsent], descriptors)]
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # Reading finds the end.

    def receive(self) -> list[bytearray]:
        """Read once, and give the messages that are now whole."""
        try:
            data, descriptors, flags, _ = socket.recv_fds(self.socket, _READ_SIZE, _MOST_DESCRIPTORS)
        except BlockingIOError:
            return []
        except ConnectionError:
            data, descriptors, flags = b"", [], 0
        self.descriptors += descriptors
        if flags & _TRUNCATED:
            raise OSError(
                errno.EMFILE, "Too many open files to take a batch from a worker: raise `ulimit -n`."
            )
        self.ended = not data
        received = self._received
        received += data
        messages = []
        while len(received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
            if len(received) < end:
                break
            messages.append(received[_LENGTH.size : end])
            del received[:end]
        return messages

    def close(self) -> None:
        with contextlib.suppress(OSError):  # Closing alone tells nothing while a thread waits on the socket.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        while self.descriptors:
            os.close(self.descriptors.popleft())
