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

from stoker.engine.buffers import Bytes, address, aligned
from stoker.engine.wire import split
from stoker.storage.shared import SharedMemory, map_file


class Hold:
    """One copy of a job's large arrays, which all its workers map."""

    def __init__(self) -> None:
        self._arrays: list[Bytes] = []  # Kept, or others could come to lie at their addresses.
        self._memory: SharedMemory | None = None

    def stow(self, arrays: list[Bytes]) -> tuple[SharedMemory, list[slice]]:
        starts = [0, *itertools.accumulate(aligned(len(array)) for array in arrays)]
        places = [slice(start, start + len(array)) for start, array in zip(starts, arrays, strict=False)]
        if self._memory is None or _identify(arrays) != _identify(self._arrays):
            self._arrays, self._memory = arrays, SharedMemory(starts[-1] or 1)
            for place, array in zip(places, arrays, strict=True):
                self._memory.array[place] = array
        return self._memory, places


def _identify(arrays: list[Bytes]) -> list[tuple[int, int]]:
    return [(address(array), len(array)) for array in arrays]


class Luggage:
    """Unpickles as the value it was given, in a process that is being started."""

    def __init__(self, value: Any, hold: Hold) -> None:
        self._value, self._hold = value, hold

    def __reduce__(self) -> tuple[Any, ...]:
        pickled, large = split(self._value, _Pickler)
        self._pickled = SharedMemory(len(pickled))  # Its descriptor must stay open until the process has it.
        self._pickled.array[:] = np.frombuffer(pickled, np.uint8)
        return _unpack, (self._pickled, *self._hold.stow(large))


class _Pickler(pickle.Pickler):
    @property
    def dispatch_table(self) -> Any:  # type: ignore[override]
        return ForkingPickler(io.BytesIO()).dispatch_table  # It knows queues, locks and sockets.

    def reducer_override(self, value: Any) -> Any:
        # What the user has shared stays shared, by torch's means.
        if type(value) is not torch.UntypedStorage or value.device.type != "cpu" or value.is_shared():
            return NotImplemented
        array: Any = torch.empty(0, dtype=torch.uint8, device="cpu").set_(value).numpy()
        return _storage, (pickle.PickleBuffer(array),)


def _storage(data: Any) -> torch.UntypedStorage:
    return torch.from_numpy(np.frombuffer(data, np.uint8)).untyped_storage()


def _unpack(pickled: SharedMemory, memory: SharedMemory, places: list[slice]) -> Any:
    own = map_file(memory.fd, len(memory.array), private=True)  # As after a fork, no other sees our writes.
    return pickle.loads(pickled.array.data, buffers=[own[place] for place in places])
