"""How a job reaches workers that are not forked.

multiprocessing would move every tensor into /dev/shm, a descriptor each, and write the rest into a pipe,
where a large dataset blocks for ever if the worker dies before reading it.
"""

import io
import itertools
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from stoker.engine.transport.buffers import Bytes, address, aligned
from stoker.engine.transport.serialize import split
from stoker.storage.pickling import TensorPickler
from stoker.storage.shared import SharedMemory, map_file


class SpawnPayload:
    """Unpickles as the value it was given, in each process that is started with it."""

    def __init__(self, value: Any) -> None:
        self._value = value
        #: One copy of the value's large arrays, which all workers map.
        self._memory: SharedMemory | None = None
        self._arrays: list[Bytes] = []  # Kept, or others could come to lie at their addresses.
        #: The latest pickle. Its descriptor must stay open until the process has started.
        self.pickled: SharedMemory | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        pickled, arrays = split(self._value, _Pickler)
        self.pickled = SharedMemory(len(pickled))
        self.pickled.array[:] = np.frombuffer(pickled, np.uint8)
        starts = [0, *itertools.accumulate(aligned(len(array)) for array in arrays)]
        places = [slice(start, start + len(array)) for start, array in zip(starts, arrays, strict=False)]
        now, before = ([(address(one), len(one)) for one in some] for some in (arrays, self._arrays))
        if self._memory is None or now != before:
            self._arrays, self._memory = arrays, SharedMemory(starts[-1] or 1)
            for place, array in zip(places, arrays, strict=True):
                self._memory.array[place] = array
        return _unpack, (self.pickled, self._memory, places)


class _Pickler(TensorPickler):
    @property
    def dispatch_table(self) -> Any:  # type: ignore[override]
        return ForkingPickler(io.BytesIO()).dispatch_table  # It knows queues, locks and sockets.

    def reduce_tensor(self, value: torch.Tensor) -> Any:
        return NotImplemented  # Views of one storage stay that.

    def reduce_storage(self, value: torch.UntypedStorage) -> Any:
        # What the user has shared stays shared, by torch's means.
        return NotImplemented if value.is_shared() else super().reduce_storage(value)


def _unpack(pickled: SharedMemory, memory: SharedMemory, places: list[slice]) -> Any:
    own = map_file(memory.fd, len(memory.array), private=True)  # As after a fork, no other sees our writes.
    return pickle.loads(pickled.array.data, buffers=[own[place] for place in places])
