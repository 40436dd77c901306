"""Memory that several processes see, and that leaves nothing behind however they end."""

import os
from typing import Any

import numpy as np
import numpy.typing as npt

from stoker import system


class _Mapping:
    """The base of an array: unmaps when the last view of it dies."""

    # Module globals may be gone by the time the interpreter collects this.
    _unmap = staticmethod(system.unmap_memory)

    def __init__(self, address: int, size: int, writable: bool) -> None:
        self._span = (address, size)
        self.__array_interface__ = {"data": (address, not writable), "shape": (size,), "typestr": "|u1"}

    def __del__(self) -> None:
        self._unmap(*self._span)


def map_file(
    fd: int, size: int, private: bool = False, *, offset: int = 0, writable: bool = True
) -> npt.NDArray[np.uint8]:
    """Map a file. The descriptor may be closed afterwards."""
    # Python's mmap keeps a descriptor open for each mapping, and a user may keep any number of batches.
    try:
        address = system.map_memory(fd, size, offset, private, writable)
    except OSError as error:
        raise MemoryError(f"Out of memory: cannot map {size:,} bytes ({error.strerror}).") from None
    return np.asarray(_Mapping(address, size, writable))


class SharedMemory:
    """Zeroed bytes, committed as they are touched. It can be given to a process that is being started."""

    fd = -1
    _close = staticmethod(os.close)

    def __init__(self, size: int, fd: int | None = None) -> None:
        self.fd = system.nameless_file(size) if fd is None else fd
        self.array = map_file(self.fd, size)

    def close_descriptor(self) -> None:
        """Give up the means to share the memory further. `array` stays valid."""
        fd, self.fd = self.fd, -1
        if fd >= 0:
            self._close(fd)

    __del__ = close_descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (len(self.array), system.inheritable(self.fd))


def _attach(size: int, descriptor: Any) -> SharedMemory:
    return SharedMemory(size, descriptor.detach())
