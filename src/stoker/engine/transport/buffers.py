"""Recycled batch memory. Fresh pages cost more than the pixels that go into them."""

import itertools
import math
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch

from stoker import system
from stoker.base.context import allocate_plainly
from stoker.collate.default import SMALL_BATCH_BYTES
from stoker.storage.shared import SharedMemory

Bytes = npt.NDArray[np.uint8]

_SMALLEST_PRIVATE = 1 << 20
# Bounds the descriptors that travel with one batch.
_MOST_BUFFERS_A_TASK = 16
# A free buffer is given back to the system once this many tasks of each worker have done without it.
_IDLE_TASKS = 8
_ALIGNMENT = 64


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def address(memory: Bytes) -> int:
    return int(memory.ctypes.data)


#: The keys of buffers that a holder has let go of, each with whether it may be used again.
Returned = deque[tuple[int, bool]]


class Lease:
    """The base of every view of a lent buffer, so it dies with the last of them and reports that."""

    #: A forked child has views of its own, which may live for any time.
    forks = 0

    def __init__(self, memory: Bytes, key: int, returned: Returned) -> None:
        self._memory, self._key, self._returned, self._forks = memory, key, returned, self.forks
        self.__array_interface__ = memory.__array_interface__

    def __del__(self) -> None:
        # Takes no lock: this may run in any thread, at any moment.
        self._returned.append((self._key, self._forks == self.forks))


def _count_fork() -> None:
    Lease.forks += 1


system.at_fork(before=_count_fork, after_in_parent=_count_fork)


@dataclass(order=True)
class Buffer:
    key: int
    memory: Bytes
    shared: SharedMemory | None
    holders: int = 0
    last_task: int = 0
    is_reusable: bool = True


class BufferPool:
    """The buffers of the workers in one process. It never waits for one to come back: it makes another."""

    def __init__(self, shared: bool, workers: int = 1) -> None:
        self._shared = shared
        self._idle_tasks, self._most_lent = _IDLE_TASKS * workers, _MOST_BUFFERS_A_TASK * workers
        self._lock = threading.Lock()
        self.smallest = SMALL_BATCH_BYTES if shared else _SMALLEST_PRIVATE
        self._buffers: dict[int, Buffer] = {}
        #: Those that nobody holds. A user may keep thousands, which no search should pass over.
        self._free: dict[int, Buffer] = {}
        self._keys = itertools.count()
        self._task = 0
        self.returned: Returned = deque()
        #: The buffers lent since the latest task began.
        self.lent: list[Buffer] = []

    def next_task(self) -> list[int]:
        """Start a task, and give the keys of the buffers that were given back to the system."""
        if not self._buffers:
            return []
        with self._lock:
            self._task += 1
            self.lent = []
            self._collect()
            cutoff = self._task - self._idle_tasks
            idle = [
                key for key, held in self._free.items() if held.last_task < cutoff or not held.is_reusable
            ]
            for key in idle:
                del self._buffers[key], self._free[key]
        return idle

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < self.smallest or len(self.lent) >= self._most_lent:
            return allocate_plainly(shape, dtype)
        # Detached, or autograd would treat the batch as a view, which may do less than a tensor.
        return torch.frombuffer(self.lend(size), dtype=dtype).view(tuple(shape)).detach()

    def lend(self, size: int) -> Bytes:
        with self._lock:
            self._collect()
            free = self._free.values()
            fitting = (held for held in free if size <= len(held.memory) <= 3 * size and held.is_reusable)
            buffer = min(fitting, default=None) or self._add(size)  # The oldest, so that spares become idle.
            self._free.pop(buffer.key, None)
            buffer.holders += 1
            self.lent.append(buffer)
        return np.asarray(Lease(buffer.memory[:size], buffer.key, self.returned))

    def _collect(self) -> None:
        while self.returned:
            key, is_reusable = self.returned.popleft()
            buffer = self._buffers[key]
            buffer.is_reusable &= is_reusable or not self._shared
            buffer.holders -= 1
            buffer.last_task = self._task
            if not buffer.holders:
                self._free[buffer.key] = buffer

    def _add(self, size: int) -> Buffer:
        size += size // 4  # Room for ragged batches to grow. Pages that stay untouched cost nothing.
        shared = SharedMemory(size) if self._shared else None
        memory = shared.array if shared else np.empty(size + _ALIGNMENT, np.uint8)
        buffer = Buffer(next(self._keys), memory[-address(memory) % _ALIGNMENT :], shared)
        self._buffers[buffer.key] = buffer
        return buffer
