"""Byte strings by key, in memory that threads and processes share and read without a lock.

Records are only ever added. Each starts with its key's digest and eight links, which make the records a
tree that is searched by three bits of the digest a level. A record is linked only once it is whole, so a
writer that dies costs some room and nothing else.
"""

import hashlib
import os
import struct
import threading
from collections.abc import Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from stoker import system
from stoker.storage.shared import SharedMemory

_LINKS = 8
_HEADER = struct.Struct(f"={_LINKS * 8}x3Q")  # The links, the digest's two halves, the content's length.
_DIGEST = struct.Struct("=2Q")
# The root is links, and then a word that counts the bytes of all records.
_USED, _ROOT_SIZE = _LINKS, (_LINKS + 1) * 8


class Store:
    """Holds what it is given until `capacity` bytes are used, and never drops anything."""

    def __init__(self, capacity: int, memory: SharedMemory | None = None) -> None:
        self.capacity = capacity
        memory = memory or SharedMemory(max(capacity, _ROOT_SIZE) // 8 * 8)
        #: By process, since a fork copies a lock as it is held.
        self._locks: dict[int, threading.Lock] = {}
        self._memory = memory
        self._words = memory.array.data.cast("Q")
        self._bytes = np.frombuffer(memory.array.data.toreadonly(), np.uint8)

    def get(self, key: bytes) -> npt.NDArray[np.uint8] | None:
        """A read-only view of what was put under `key`."""
        record, _ = self._find(_digest(key))
        if not record:
            return None
        start = record + _HEADER.size
        return self._bytes[start : start + self._words[start // 8 - 1]]

    def put(self, key: bytes, pieces: Sequence[bytes | memoryview]) -> bool:
        """Keep the pieces, joined. False if there is no room."""
        fd, digest = self._memory.fd, _digest(key)
        if self._find(digest)[0]:
            return True
        size = sum(memoryview(piece).nbytes for piece in pieces)
        if not (record := self._reserve(_HEADER.size + -(-size // 8) * 8)):
            return False
        if system.write_at(fd, [_HEADER.pack(*digest, size), *pieces], record) < _HEADER.size + size:
            return False
        found, link = self._find(digest)
        if not found:
            self._words[link] = record  # Of two writers that race for a link, one loses its record.
        return True

    def _reserve(self, room: int) -> int:
        """The offset of this many bytes that nobody else gets, or 0."""
        words, most_used = self._words, len(self._bytes) - _ROOT_SIZE - room
        if words[_USED] > most_used:
            return 0
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            system.lock_byte(self._memory.fd, 0)
            try:
                if (used := words[_USED]) > most_used:
                    return 0
                words[_USED] = used + room
            finally:
                system.unlock_byte(self._memory.fd, 0)
        return _ROOT_SIZE + used

    def _find(self, digest: tuple[int, int]) -> tuple[int, int]:
        """The offset of a record, or 0 and the word in which its link belongs."""
        words, (low, high) = self._words, digest
        route, node = low, 0
        while record := words[link := node + route % _LINKS]:
            node, route = record // 8, route // _LINKS
            if words[node + _LINKS] == low and words[node + _LINKS + 1] == high:
                break
        return record, link

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker that is starting shares the memory. Any other pickle may outlive it, and starts empty.
        return Store, (self.capacity, self._memory if get_spawning_popen() else None)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _digest(key: bytes) -> tuple[int, int]:
    return _DIGEST.unpack(hashlib.blake2b(key, digest_size=_DIGEST.size).digest())
