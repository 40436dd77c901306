"""Memory that several processes see, and that leaves nothing behind however they end."""

import ctypes
import mmap
import os
import tempfile
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np
import numpy.typing as npt

# Python's mmap keeps a descriptor open for each mapping, and a user may keep any number of batches.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class _Mapping:
    """The base of an array: unmaps when the last view of it dies."""

    _unmap = _libc.munmap  # Module globals may be gone by the time the interpreter collects this.

    def __init__(self, address: int, size: int, writable: bool) -> None:
        self._span = (address, size)
        self.__array_interface__ = {"data": (address, not writable), "shape": (size,), "typestr": "|u1"}

    def __del__(self) -> None:
        self._unmap(*self._span)


def map_file(
    fd: int, size: int, private: bool = False, *, offset: int = 0, writable: bool = True
) -> npt.NDArray[np.uint8]:
    """Map a file. The descriptor may be closed afterwards."""
    sharing = mmap.MAP_PRIVATE if private else mmap.MAP_SHARED
    address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE * writable, sharing, fd, offset)
    if address == -1:
        raise MemoryError(f"Out of memory: cannot map {size:,} bytes ({os.strerror(ctypes.get_errno())}).")
    return np.asarray(_Mapping(address, size, writable))


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("stoker")  # Not bound by the size of /dev/shm.
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SharedMemory:
    """Zeroed bytes, committed as they are touched. It can be given to a process that is being started."""

    fd = -1
    _close = staticmethod(os.close)

    def __init__(self, size: int, fd: int | None = None) -> None:
        self.fd = _nameless_file() if fd is None else fd
        if fd is None:
            os.ftruncate(self.fd, size)
        self.array = map_file(self.fd, size)

    def close_descriptor(self) -> None:
        """Give up the means to share the memory further. `array` stays valid."""
        fd, self.fd = self.fd, -1
        if fd >= 0:
            self._close(fd)

    __del__ = close_descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (len(self.array), DupFd(self.fd))


def _attach(size: int, descriptor: Any) -> SharedMemory:
    return SharedMemory(size, descriptor.detach())
