"""A few large blocks of bytes, in memory that threads and processes share, so that each is made once."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from stoker import system
from stoker.storage.shared import SharedMemory, map_file

Bytes = npt.NDArray[np.uint8]

# The slots lie in one sparse file, after its table of contents. A slot's entry there has its block's number
# plus one, that block's size, the change that wrote it, and where the slot starts and ends.
_FIELDS = 5
_BLOCK, _SIZE, _WRITTEN, _START, _END = range(_FIELDS)
# Windows maps a file only from a multiple of this.
_ALIGNMENT = 1 << 16
# A slot has room for this many times the block that it was made for. Room that is not used costs nothing.
_GROWTH = 4
_WAIT_SECONDS = 5e-4


@dataclass(slots=True)
class _Held:
    slot: int
    block: int
    parsed: Any = None


class _Process:
    """What the threads of one process share. File locks only tell processes apart."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.making: dict[int, threading.Event] = {}
        #: The table's count of changes when this process last read it.
        self.changes = 0
        self.blocks: dict[int, _Held] = {}
        self.slots: dict[int, _Held] = {}
        self.mapped: dict[int, tuple[int, Bytes]] = {}


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


class Slots:
    """Keeps the `count` blocks that were read last. The locks of a process that dies are released."""

    def __init__(self, count: int, memory: SharedMemory | None = None) -> None:
        self.count = count
        self._memory = memory or SharedMemory(8 * ((_FIELDS + 1) * count + 1))
        words = self._memory.array.view(np.int64)
        self._changes, self._table = words[:1].data, words[1 + count :].reshape(count, _FIELDS)
        #: When each slot was last read, by a clock that is fine and the same in all processes.
        self._read = words[1 : 1 + count].data
        self._processes: dict[int, _Process] = {}

    def visit(
        self,
        blocks: Iterable[int],
        make: Callable[[int], Any],
        parse: Callable[[int, Bytes], Any],
        use: Callable[[dict[int, Any]], None],
    ) -> None:
        """Call `use` with parsed blocks by number, until it has had each of `blocks` once.

        `make` gives the bytes of a block that is not here. They may be overwritten once `use` has returned,
        so it must copy what it keeps.
        """
        pid, fd, wanted = os.getpid(), self._memory.fd, set(blocks)
        process = self._processes.get(pid) or self._processes.setdefault(pid, _Process())
        while True:
            with process.lock:
                system.lock_byte(fd, 0, shared=True)
                try:
                    if held := self._held(process, wanted, parse):
                        use(held)
                finally:
                    system.unlock_byte(fd, 0)
            if len(held) == len(wanted):
                return
            wanted.difference_update(held)
            if not any(self._try_to_make(process, block, make) for block in wanted):
                # Others are making them all. Only a thread of this process can say when it is done.
                if made := next(filter(None, map(process.making.get, wanted)), None):
                    made.wait()
                else:
                    time.sleep(_WAIT_SECONDS)

    def missing(self, blocks: Iterable[int]) -> set[int]:
        """Those that are not here at this moment."""
        return set(blocks).difference((self._table[:, _BLOCK] - 1).tolist())

    def _held(
        self, process: _Process, wanted: set[int], parse: Callable[[int, Bytes], Any]
    ) -> dict[int, Any]:
        if process.changes != self._changes[0]:
            for slot in np.flatnonzero(self._table[:, _WRITTEN] > process.changes).tolist():
                if (old := process.slots.get(slot)) and process.blocks.get(old.block) is old:
                    del process.blocks[old.block]
                new = process.slots[slot] = _Held(slot, int(self._table[slot, _BLOCK]) - 1)
                process.blocks[new.block] = new
            process.changes = self._changes[0]
        held, read, now = {}, self._read, time.perf_counter_ns()
        for block in wanted:
            if entry := process.blocks.get(block):
                read[entry.slot] = now
                if entry.parsed is None:
                    entry.parsed = parse(block, self._bytes(process, entry.slot))
                held[block] = entry.parsed
        return held

    def _bytes(self, process: _Process, slot: int) -> Bytes:
        """A slot stays mapped, since mapping it anew faults in every page again."""
        size, start, end = self._table[slot, [_SIZE, _START, _END]].tolist()
        if slot not in process.mapped or process.mapped[slot][0] != start:
            process.mapped[slot] = start, map_file(self._memory.fd, end - start, offset=start)
        return process.mapped[slot][1][:size]

    def _try_to_make(self, process: _Process, block: int, make: Callable[[int], Any]) -> bool:
        """False if another thread or process is making the block."""
        fd = self._memory.fd
        with process.lock:
            if block in process.making:
                return False
            if not system.lock_byte(fd, block + 1, wait=False):
                return False
            process.making[block] = threading.Event()
        try:
            if block + 1 not in self._table[:, _BLOCK]:
                self._write(process, block, memoryview(make(block)).cast("B"))
        finally:
            with process.lock:
                system.unlock_byte(fd, block + 1)
                process.making.pop(block).set()
        return True

    def _write(self, process: _Process, block: int, data: memoryview) -> None:
        fd, table = self._memory.fd, self._table
        with process.lock:
            system.lock_byte(fd, 0)
            try:
                slot, done = int(np.argmin(self._read)), 0
                # The slot is marked empty first, in case this process dies before it is whole.
                self._changes[0] += 1
                table[slot, _WRITTEN], table[slot, _BLOCK] = self._changes[0], 0
                start = self._make_room(slot, len(data))
                while done < len(data):
                    done += system.write_at(fd, [data[done:]], start + done)
                table[slot, _SIZE], self._read[slot] = done, time.perf_counter_ns()
                table[slot, _BLOCK] = block + 1
            finally:
                system.unlock_byte(fd, 0)

    def _make_room(self, slot: int, size: int) -> int:
        """Where the slot starts. One that is too small moves to the end of the file."""
        entry = self._table[slot]
        if entry[_END] - entry[_START] <= size:
            start = _aligned(max(int(self._table[:, _END].max()), len(self._memory.array)))
            end = start + _aligned(_GROWTH * size + 1)
            system.write_at(self._memory.fd, [b"\0"], end - 1)  # Not every system maps past a file's end.
            entry[_START], entry[_END] = start, end
        return int(entry[_START])

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker that is starting shares the memory. Any other pickle may outlive it, and starts empty.
        return Slots, (self.count, self._memory if get_spawning_popen() else None)

    def __deepcopy__(self, memo: Any) -> Self:
        return self
