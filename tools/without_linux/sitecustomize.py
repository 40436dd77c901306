"""Takes from every Python process the calls that Linux has and macOS lacks, and makes spawn the default."""

import ctypes
import mmap
import multiprocessing.context
import os
import select
import signal

LINUX_ONLY = {
    os: "eventfd fdatasync getxattr memfd_create pidfd_open pipe2 posix_fadvise posix_fallocate "
    "sched_getaffinity sched_setaffinity O_DIRECT O_NOATIME O_PATH O_TMPFILE",
    mmap: "MAP_POPULATE MADV_DONTFORK MADV_HUGEPAGE MADV_REMOVE",
    select: "epoll POLLRDHUP",
    signal: "pidfd_send_signal sigtimedwait sigwaitinfo",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)


def find_in_library(library, name, find=ctypes.CDLL.__getitem__):
    if name in ("memfd_create", "prctl"):
        raise AttributeError(name)
    return find(library, name)


ctypes.CDLL.__getitem__ = find_in_library
multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
