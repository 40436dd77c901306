"""The memory in which the core remembers what it has learned of each file. docs/core.md describes it."""

import os
import warnings
from multiprocessing.context import get_spawning_popen
from typing import Any

from stoker import _native
from stoker.storage.shared import SharedMemory

DEFAULT_MEGABYTES = 256


class SharedMarks:
    """One for each process. A worker has that of its parent, so the marks outlive the worker."""

    def __init__(self, memory: SharedMemory | None) -> None:
        self.use(memory)

    def use(self, memory: SharedMemory | None) -> None:
        self._memory = memory
        self.native = None if memory is None else _native.Marks(memory.array)

    @property
    def budget(self) -> int:
        return 0 if self._memory is None else len(self._memory.array)

    @property
    def used_bytes(self) -> int:
        return 0 if self.native is None else self.native.used_bytes

    def __reduce__(self) -> tuple[Any, ...] | str:
        # Only a process that is being started can be given the memory. Any other has its own.
        return (_inherit, (self._memory,)) if get_spawning_popen() else "MARKS"


def _inherit(memory: SharedMemory | None) -> SharedMarks:
    MARKS.use(memory)
    return MARKS


def _memory_by_environment() -> SharedMemory | None:
    setting = os.environ.get("STOKER_MARKS_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise ValueError(
            f"STOKER_MARKS_MB must be a whole number of megabytes, or 0 for none, not {setting!r}."
        )
    try:
        return SharedMemory(int(setting) * 10**6) if int(setting) else None
    except (OSError, MemoryError, OverflowError) as error:  # Such as under `ulimit -f` or `ulimit -v`.
        warnings.warn(
            f"Stoker decodes more slowly, since the system refuses {setting} MB for marks ({error}). "
            "Set STOKER_MARKS_MB to fewer megabytes, or to 0.",
            stacklevel=2,
        )
        return None


# It must exist before any worker is forked. Until it is written to, it takes no memory.
MARKS = SharedMarks(_memory_by_environment())
