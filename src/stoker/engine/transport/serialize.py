"""A result as one message. Large tensors stay where they are, in shared buffers; the rest is copied."""

import io
import pickle
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stoker.collate.default import SMALL_BATCH_BYTES
from stoker.engine.transport.buffers import BufferPool, Bytes, Lease, Returned, address, aligned
from stoker.storage.pickling import TensorPickler
from stoker.storage.shared import SharedMemory

# The kernel allows a process about 65,000 mappings. A user who keeps more batches than this gets copies.
_MOST_LEASES = 8192
# Bounds the descriptors that travel with one batch.
_MOST_APART = 32
_leases: "weakref.WeakSet[Lease]" = weakref.WeakSet()

Span = tuple[int, int, int]  # A buffer's key, and the start and end of the bytes in it.


class Message(NamedTuple):
    #: The pickle, or None if it is so large that it lies in the last span.
    pickled: bytes | None
    spans: list[Span]
    #: Key and size of each buffer that the trainer sees for the first time. Its descriptor goes along.
    fresh: list[tuple[int, int]]


def split(value: Any, pickler: Callable[..., pickle.Pickler]) -> tuple[bytes, list[Bytes]]:
    """Pickle a value, but for the large arrays in it."""
    large: list[Bytes] = []

    def stays_in_the_pickle(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= SMALL_BATCH_BYTES:
            large.append(np.frombuffer(raw, np.uint8))
        return raw.nbytes < SMALL_BATCH_BYTES

    file = io.BytesIO()
    pickler(file, protocol=5, buffer_callback=stays_in_the_pickle).dump(value)
    return file.getvalue(), large


def pack(value: Any, pool: BufferPool) -> tuple[Message, list[SharedMemory]]:
    """The worker's side. Also gives the memory of the fresh buffers, whose descriptors must be sent."""
    pickled: bytes | None
    pickled, large = split(value, TensorPickler)
    if len(pickled) >= SMALL_BATCH_BYTES:
        large.append(np.frombuffer(pickled, np.uint8))
        pickled = None
    if not large:
        return Message(pickled, [], []), []

    spans = _place(large, pool)
    keys = {key for key, _, _ in spans}
    used = {buffer.key: buffer for buffer in pool.lent if buffer.key in keys}.values()
    for buffer in used:
        buffer.holders += 1  # The trainer, until it sends the key back.
    fresh = {buffer.key: buffer.shared for buffer in used if buffer.shared and buffer.shared.fd >= 0}
    sizes = [(key, len(memory.array)) for key, memory in fresh.items()]
    return Message(pickled, spans, sizes), list(fresh.values())


def _place(arrays: list[Bytes], pool: BufferPool) -> list[Span]:
    """Find each array in this task's buffers, and copy those that lie elsewhere into more.

    Each gets its own, so that keeping it keeps no other. Of too many, those of one size or like size share.
    """
    starts = [(address(buffer.memory), buffer) for buffer in pool.lent]
    spans: dict[int, Span] = {}
    for place, at in enumerate(map(address, arrays)):
        for start, buffer in starts:
            if 0 <= at - start < len(buffer.memory):
                spans[place] = (buffer.key, at - start, at - start + len(arrays[place]))
    sizes = {place: len(array) for place, array in enumerate(arrays) if place not in spans}
    is_few, is_regular = len(sizes) <= _MOST_APART, len(set(sizes.values())) <= _MOST_APART
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for place, size in sizes.items():
        groups[place if is_few else size if is_regular else size.bit_length()].append(place)
    # All at once: a buffer whose lease has ended could be lent again.
    rooms = [pool.lend(sum(aligned(sizes[place]) for place in group)) for group in groups.values()]
    for group, room, buffer in zip(groups.values(), rooms, pool.lent[len(starts) :], strict=True):
        offset = 0
        for place in group:
            end = offset + len(arrays[place])
            room[offset:end], spans[place] = arrays[place], (buffer.key, offset, end)
            offset = aligned(end)
    return [spans[place] for place in range(len(arrays))]


class Mappings:
    """The trainer's side: its view of one worker's buffers."""

    def __init__(self) -> None:
        self._memory: dict[int, Bytes] = {}
        self.returned: Returned = deque()

    def update(self, message: Message, descriptors: deque[int], freed: list[int]) -> None:
        for key in freed:
            self._memory.pop(key, None)
        for key, size in message.fresh:
            self._memory[key] = SharedMemory(size, descriptors.popleft()).array  # Which closes the file.

    def unpack(self, message: Message) -> Any:
        lent = {}
        for key in {span[0] for span in message.spans}:
            lease = Lease(self._memory[key], key, self.returned)
            _leases.add(lease)
            lent[key] = np.asarray(lease)
        arrays = [lent[key][start:end] for key, start, end in message.spans]
        if arrays and len(_leases) > _MOST_LEASES:
            arrays = [array.copy() for array in arrays]
        return pickle.loads(message.pickled or arrays.pop().data, buffers=arrays)
