"""The functions of the Windows API that Python has no public name for."""

import ctypes
import sys
from ctypes import POINTER, c_size_t, c_uint64, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, INT, LPCWSTR, LPDWORD, SHORT, ULONG
from typing import Any

assert sys.platform == "win32"

GENERIC_READ, GENERIC_WRITE = 1 << 31, 1 << 30
FILE_READ_WRITE = 0x12019F
FILE_READ_ATTRIBUTES = 0x80
FILE_SHARE_ALL = 7
OPEN_EXISTING, OPEN_ALWAYS = 3, 4
FILE_ATTRIBUTE_NORMAL = 0x80
FSCTL_SET_SPARSE = 0x900C4
PAGE_READONLY, PAGE_READWRITE, PAGE_WRITECOPY = 2, 4, 8
FILE_MAP_COPY, FILE_MAP_WRITE, FILE_MAP_READ = 1, 2, 4
LOCKFILE_FAIL_IMMEDIATELY, LOCKFILE_EXCLUSIVE_LOCK = 1, 2
ERROR_LOCK_VIOLATION, ERROR_HANDLE_EOF = 33, 38
WSAENOTSOCK = 10038
INFINITE = 0xFFFFFFFF
INVALID_HANDLE = HANDLE(-1).value


class Overlapped(ctypes.Structure):
    _fields_ = (("status", c_size_t * 2), ("offset", c_uint64), ("event", HANDLE))


class PollEntry(ctypes.Structure):
    _fields_ = (("socket", c_size_t), ("events", SHORT), ("happened", SHORT))


def _checked(result: Any, *_: Any) -> Any:
    if not result or result == INVALID_HANDLE:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _function(name: str, result: Any, *arguments: Any, library: str = "kernel32", check: bool = True) -> Any:
    function = ctypes.WinDLL(library, use_last_error=True)[name]
    function.restype, function.argtypes = result, arguments
    if check:
        function.errcheck = _checked
    return function


_AT = POINTER(Overlapped)
CloseHandle = _function("CloseHandle", BOOL, HANDLE)
CreateFile = _function("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, c_void_p, DWORD, DWORD, HANDLE)
DeviceIoControl = _function(
    "DeviceIoControl", BOOL, HANDLE, DWORD, c_void_p, DWORD, c_void_p, DWORD, LPDWORD, _AT, check=False
)
GetFileInformationByHandleEx = _function("GetFileInformationByHandleEx", BOOL, HANDLE, INT, c_void_p, DWORD)
SetEndOfFile = _function("SetEndOfFile", BOOL, HANDLE)
ReadFile = _function("ReadFile", BOOL, HANDLE, c_void_p, DWORD, LPDWORD, _AT)
WriteFile = _function("WriteFile", BOOL, HANDLE, c_void_p, DWORD, LPDWORD, _AT)
LockFileEx = _function("LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, _AT)
UnlockFileEx = _function("UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, _AT, check=False)
CreateFileMapping = _function("CreateFileMappingW", HANDLE, HANDLE, c_void_p, DWORD, DWORD, DWORD, LPCWSTR)
MapViewOfFile = _function("MapViewOfFile", c_void_p, HANDLE, DWORD, DWORD, DWORD, c_size_t)
UnmapViewOfFile = _function("UnmapViewOfFile", BOOL, c_void_p, check=False)
CreateEvent = _function("CreateEventW", HANDLE, c_void_p, BOOL, BOOL, LPCWSTR)
SetEvent = _function("SetEvent", BOOL, HANDLE)
WaitForSingleObject = _function("WaitForSingleObject", DWORD, HANDLE, DWORD, check=False)
GlobalMemoryStatusEx = _function("GlobalMemoryStatusEx", BOOL, c_void_p)
WSAPoll = _function("WSAPoll", INT, POINTER(PollEntry), ULONG, INT, library="ws2_32", check=False)
