"""Linux and macOS."""

import ctypes
import errno
import faulthandler
import fcntl
import mmap
import os
import select
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from multiprocessing.reduction import DupFd
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
# libc's, because conda-forge builds its Python without os.memfd_create. macOS has neither.
_memfd_create = getattr(_libc, "memfd_create", None)
_MFD_CLOEXEC = 1

_MOST_DESCRIPTORS = 64
# Well within a socket's buffer, which has 8 KiB on macOS.
_MOST_WITH_DESCRIPTORS = 1 << 12
_RETRY_SECONDS = 1e-3
_TRUNCATED = int(socket.MSG_CTRUNC)
# Ignored by default, so harmless before the handler is set, and not one that job schedulers use.
_STACK_SIGNAL = signal.SIGURG


def nameless_file(size: int) -> int:
    """A sparse file of zeros that vanishes with its last descriptor or mapping."""
    if _memfd_create is None:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    elif (fd := _memfd_create(b"stoker", _MFD_CLOEXEC)) < 0:  # Not bound by the size of /dev/shm.
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.ftruncate(fd, size)
    except BaseException:
        os.close(fd)
        raise
    return fd


def map_memory(fd: int, size: int, offset: int, private: bool, writable: bool) -> int:
    """The address of a mapping that holds no descriptor. `offset` is a multiple of 64 KiB."""
    sharing = mmap.MAP_PRIVATE if private else mmap.MAP_SHARED
    address: int = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE * writable, sharing, fd, offset)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


#: Takes the address and the size. Needs no module global, so it works while the interpreter exits.
unmap_memory: Callable[[int, int], object] = _libc.munmap
#: Takes a descriptor, a size and an offset. Threads may call it at once.
read_at: Callable[[int, int, int], bytes] = os.pread
#: Takes a descriptor, pieces and an offset, and gives the number of bytes written.
write_at: Callable[[int, Sequence[Any], int], int] = os.pwritev


def lock_byte(fd: int, byte: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Keep other processes from a lock of this number, until this one unlocks it or dies."""
    try:
        fcntl.lockf(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait), 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock_byte(fd: int, byte: int) -> None:
    fcntl.lockf(fd, fcntl.LOCK_UN, 1, byte)


def lock_file(fd: int, *, wait: bool = True) -> bool:
    """Exclude whoever else has opened the file, in this process too."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB * (not wait))
    except BlockingIOError:
        return False
    return True


def unlock_file(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)


def open_file(path: str, *, writable: bool = False) -> int:
    """Open a file so that it can still be removed. A `writable` one is created if it is missing."""
    return os.open(path, os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY, 0o666)


def change_time(path: str, status: os.stat_result) -> int:
    """Moves with any change to a file, even if its modification time is put back."""
    return status.st_ctime_ns


def replace_file(source: str, target: str) -> None:
    """Rename a file, even over one that some process has mapped."""
    os.replace(source, target)


def inheritable(fd: int) -> Any:
    """Pickles for another process, where its `detach()` gives a descriptor of the same file."""
    return DupFd(fd)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair()


def describe_descriptors(descriptors: Sequence[int]) -> bytes:
    """What a message must say for `take_descriptors`. Here nothing, since `send` carries them."""
    return b""


def take_descriptors(description: bytes | bytearray) -> list[int]:
    """Raises ConnectionError if their sender has died and taken them along."""
    return []


def send(end: socket.socket, data: bytearray, descriptors: Sequence[int]) -> int:
    while True:
        try:
            return socket.send_fds(end, [data[:_MOST_WITH_DESCRIPTORS]], descriptors)
        except OSError as error:
            if error.errno != errno.EMSGSIZE:  # So macOS says that the socket is full, where Linux waits.
                raise
        time.sleep(_RETRY_SECONDS)


def receive(end: socket.socket, size: int) -> tuple[bytes, list[int]]:
    data, descriptors, flags, _ = socket.recv_fds(end, size, _MOST_DESCRIPTORS)
    if flags & _TRUNCATED:
        for descriptor in descriptors:
            os.close(descriptor)
        raise OSError(errno.EMFILE, "Too many open files to take a batch from a worker: raise `ulimit -n`.")
    return data, descriptors


def wait(workers: Iterable[tuple[int, bool, int]], seconds: float) -> Collection[int]:
    """The sockets and sentinels that are ready.

    Each worker is its socket, whether there is something to write to that, and its process's sentinel.
    """
    watch = select.poll()
    for end, is_writing, sentinel in workers:
        watch.register(end, select.POLLIN | select.POLLOUT * is_writing)
        watch.register(sentinel, select.POLLIN)
    return dict(watch.poll(seconds * 1000))


def has_hung_up(end: socket.socket, seconds: float) -> bool:
    """Whether the parent has closed its end, even with messages left to read. It may return early."""
    watch = select.poll()
    watch.register(end, select.POLLHUP)
    return bool(watch.poll(seconds * 1000))


def at_fork(**hooks: Callable[[], object]) -> None:
    os.register_at_fork(**hooks)


def dump_stack_on_request(fd: int) -> None:
    """Write the main thread's stack to `fd` whenever another process calls `request_stack`."""
    faulthandler.register(_STACK_SIGNAL, fd, all_threads=False)


def request_stack(pid: int) -> None:
    os.kill(pid, _STACK_SIGNAL)


def start_background_thread(work: Callable[[], object]) -> None:
    """Start a daemon thread that leaves requests for a stack to the main thread."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [_STACK_SIGNAL])
        work()

    threading.Thread(target=run, daemon=True).start()


def allowed_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
