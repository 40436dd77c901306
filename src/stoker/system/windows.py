"""Windows. `posix` says what each function does."""

import ctypes
import glob
import msvcrt
import multiprocessing
import os
import pickle
import select
import socket
import struct
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from ctypes.wintypes import DWORD
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np

from stoker.system import win32

assert sys.platform == "win32"

# A lock here also forbids reading and writing its bytes, so locks lie beyond any file's end.
_LOCKS = 1 << 62
_LOCK_RETRY_SECONDS = 5e-4
_LARGEST_TRANSFER = 1 << 30


def nameless_file(size: int) -> int:
    """Windows keeps a file that is marked temporary in memory, for as long as there is room."""
    with tempfile.TemporaryFile(buffering=0, prefix="stoker") as file:
        handle = msvcrt.get_osfhandle(file.fileno())
        # A file system without sparse files refuses, and then reserves the whole size.
        win32.DeviceIoControl(handle, win32.FSCTL_SET_SPARSE, None, 0, None, 0, DWORD(), None)
        file.seek(size)
        win32.SetEndOfFile(handle)  # os.ftruncate would write the zeros.
        file.seek(0)
        return os.dup(file.fileno())


def map_memory(fd: int, size: int, offset: int, private: bool, writable: bool) -> int:
    if not writable:
        protection, access = win32.PAGE_READONLY, win32.FILE_MAP_READ
    elif private:
        protection, access = win32.PAGE_WRITECOPY, win32.FILE_MAP_COPY
    else:
        protection, access = win32.PAGE_READWRITE, win32.FILE_MAP_WRITE
    handle = msvcrt.get_osfhandle(fd)
    section = win32.CreateFileMapping(handle, None, protection, *divmod(offset + size, 1 << 32), None)
    try:
        return int(win32.MapViewOfFile(section, access, *divmod(offset, 1 << 32), size))
    finally:
        win32.CloseHandle(section)


def unmap_memory(address: int, size: int, unmap: Any = win32.UnmapViewOfFile) -> None:
    unmap(address)


def _transfer(function: Any, fd: int, data: Any, offset: int) -> int:
    array, handle, done, count = np.frombuffer(data, np.uint8), msvcrt.get_osfhandle(fd), 0, DWORD(1)
    while done < len(array) and count.value:
        size, at = min(len(array) - done, _LARGEST_TRANSFER), win32.Overlapped(offset=offset + done)
        try:
            function(handle, array.ctypes.data + done, size, count, at)
        except OSError as error:
            if error.winerror != win32.ERROR_HANDLE_EOF:
                raise
            break
        done += count.value
    return done


def read_at(fd: int, size: int, offset: int) -> bytes:
    data = bytearray(size)
    return bytes(memoryview(data)[: _transfer(win32.ReadFile, fd, data, offset)])


def write_at(fd: int, pieces: Sequence[Any], offset: int) -> int:
    done = 0
    for piece in pieces:
        done += _transfer(win32.WriteFile, fd, piece, offset + done)
    return done


def lock_byte(fd: int, byte: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Never shared: that is granted despite an exclusive lock, if one handle is a copy of the other."""
    # Waiting in the system would hold up every call on the shared file, the holder's unlocking too.
    flags = win32.LOCKFILE_FAIL_IMMEDIATELY | win32.LOCKFILE_EXCLUSIVE_LOCK
    while True:
        try:
            win32.LockFileEx(msvcrt.get_osfhandle(fd), flags, 0, 1, 0, win32.Overlapped(offset=_LOCKS + byte))
            return True
        except OSError as error:
            if error.winerror != win32.ERROR_LOCK_VIOLATION:
                raise
        if not wait:
            return False
        time.sleep(_LOCK_RETRY_SECONDS)


def unlock_byte(fd: int, byte: int) -> None:
    win32.UnlockFileEx(msvcrt.get_osfhandle(fd), 0, 1, 0, win32.Overlapped(offset=_LOCKS + byte))


def lock_file(fd: int, *, wait: bool = True) -> bool:
    return lock_byte(fd, 0, wait=wait)


def unlock_file(fd: int) -> None:
    unlock_byte(fd, 0)


def open_file(path: str, *, writable: bool = False) -> int:
    access = win32.GENERIC_READ | win32.GENERIC_WRITE * writable
    action = win32.OPEN_ALWAYS if writable else win32.OPEN_EXISTING
    handle = win32.CreateFile(
        path, access, win32.FILE_SHARE_ALL, None, action, win32.FILE_ATTRIBUTE_NORMAL, None
    )
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def change_time(path: str, status: os.stat_result) -> int:
    """`st_ctime` is the time of creation here."""
    times = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO
    handle = win32.CreateFile(
        path, win32.FILE_READ_ATTRIBUTES, win32.FILE_SHARE_ALL, None, win32.OPEN_EXISTING, 0, None
    )
    try:
        win32.GetFileInformationByHandleEx(handle, 0, times, ctypes.sizeof(times))
    finally:
        win32.CloseHandle(handle)
    return int(times[3])


def replace_file(source: str, target: str) -> None:
    """A mapped file can be renamed but not removed, so it stays aside until a later call can remove it."""
    with suppress(FileNotFoundError):
        os.rename(target, f"{target}.{os.urandom(8).hex()}.old")
    os.replace(source, target)
    for old in glob.glob(f"{glob.escape(target)}.*.old"):
        with suppress(PermissionError, FileNotFoundError):
            os.remove(old)


class _Handle:
    def __init__(self, fd: int, pid: int | None) -> None:
        """The copy belongs to process `pid`, or else to this one, until it is detached."""
        self._copy = reduction.DupHandle(msvcrt.get_osfhandle(fd), win32.FILE_READ_WRITE, pid)

    def detach(self) -> int:
        return msvcrt.open_osfhandle(self._copy.detach(), os.O_NOINHERIT)


def inheritable(fd: int) -> Any:
    return _Handle(fd, getattr(get_spawning_popen(), "pid", None))


class _WorkerEnd(socket.socket):
    def __reduce__(self) -> tuple[Any, ...]:
        """multiprocessing would keep a copy for the worker to fetch, for ever if that dies first."""
        return socket.fromshare, (self.share(get_spawning_popen().pid),)  # type: ignore[union-attr]


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """A TCP connection on loopback."""
    ends = socket.socketpair()
    for end in ends:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    # Closing resets the connection, which the worker notices even with messages left to read.
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH", True, 0))
    return ends[0], _WorkerEnd(fileno=ends[1].detach())


def describe_descriptors(descriptors: Sequence[int]) -> bytes:
    """The handles stay with the sender until they are taken, so a message that is never read leaks none."""
    return pickle.dumps([_Handle(fd, None) for fd in descriptors])


def take_descriptors(description: bytes | bytearray) -> list[int]:
    taken: list[int] = []
    try:
        for handle in pickle.loads(description):
            taken.append(handle.detach())
    except OSError as error:
        for fd in taken:
            os.close(fd)
        raise ConnectionError("The worker has ended.") from error
    return taken


def send(end: socket.socket, data: bytearray, descriptors: Sequence[int]) -> int:
    return end.send(data)


def receive(end: socket.socket, size: int) -> tuple[bytes, list[int]]:
    return end.recv(size), []


def wait(workers: Iterable[tuple[int, bool, int]], seconds: float) -> Collection[int]:
    """Sentinels cannot be waited for along with sockets. A worker's death closes its socket."""
    ends = {end: is_writing for end, is_writing, _ in workers}
    if not ends:
        time.sleep(seconds)
        return ()
    try:
        readable, writable, _ = select.select(ends, [end for end in ends if ends[end]], [], seconds)
    except OSError as error:
        if error.winerror != win32.WSAENOTSOCK:  # Another thread has closed the workers.
            raise
        return ()
    return {*readable, *writable}


def has_hung_up(end: socket.socket, seconds: float) -> bool:
    if win32.WSAPoll(win32.PollEntry(end.fileno()), 1, int(seconds * 1000)) > 0:
        return True
    parent = multiprocessing.parent_process()
    return parent is not None and not parent.is_alive()


def at_fork(**hooks: Callable[[], object]) -> None:
    """There is no fork."""


def _stack_event(pid: int) -> Any:
    return win32.CreateEvent(None, False, False, f"stoker-stack-{pid}")


def dump_stack_on_request(fd: int) -> None:
    """A thread does it, so a worker that is stuck while it holds the GIL shows no stack."""
    event, main = _stack_event(os.getpid()), threading.get_ident()

    def answer() -> None:
        while win32.WaitForSingleObject(event, win32.INFINITE) == 0:
            lines = [
                f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n'
                for frame, line in traceback.walk_stack(sys._current_frames()[main])
            ]
            os.write(fd, f"Stack (most recent call first):\n{''.join(lines)}".encode(errors="replace"))

    start_background_thread(answer)


def request_stack(pid: int) -> None:
    event = _stack_event(pid)
    win32.SetEvent(event)
    win32.CloseHandle(event)


def start_background_thread(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()


def allowed_cpus() -> int:
    return os.cpu_count() or 1


def physical_memory() -> int:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX starts with its own size.
    win32.GlobalMemoryStatusEx(status)
    return int(status[1])
