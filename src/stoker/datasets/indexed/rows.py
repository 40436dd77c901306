"""The rows of many files, by one index."""

import bisect
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from stoker.base.concurrency import side_by_side
from stoker.base.context import current
from stoker.base.fusion import Indices
from stoker.base.progress import progress_bar
from stoker.base.recent import Recent
from stoker.collate.columns import Columns, interleave
from stoker.datasets.indexed.formats import BadRecord, RecordFile
from stoker.datasets.indexed.index import Index
from stoker.datasets.indexed.shared_scans import share_scans
from stoker.datasets.indexed.tables import TableFile
from stoker.fastpaths.arrow import gather_rows
from stoker.fastpaths.gather import from_start
from stoker.samplers.orders import LANES, Blocks
from stoker.storage.slots import Bytes, Slots

# Blocks are mixed until they fill this share of the buffer, or each lane has one.
_ENOUGH_TO_MIX = 1 / 16
_MOST_AT_ONCE = 1024
_KEPT_IN_PLACE = 8192
_WASTEFUL = (
    "This RecordDataset decodes whole blocks for a few rows each, because they are read in a random order. "
    "Use shuffle=True under Stoker's loader (on several ranks with distributed=True), or pass "
    "sampler=dataset.sampler(). If the data fits in memory, a larger buffer_size also helps."
)


class Rows:
    def __init__(self, files: list[RecordFile], buffer_size: int) -> None:
        self.files = files
        counts, sizes, numbers, self._decoded = [], [], [], []
        for file, index in zip(files, _open_indexes(files), strict=True):
            rows, size = file.blocks(index)
            numbers.append(filled := np.flatnonzero(rows))
            counts.append(rows[filled])
            sizes.append(size[filled])
            self._decoded.append(index.notes["decoded"])
        #: For each block that has rows: its first row, its file, and its number in that file.
        self._bounds = np.append(0, np.concatenate(counts).cumsum())
        self._owners = np.arange(len(files)).repeat([len(filled) for filled in numbers])
        self._numbers = np.concatenate(numbers)
        self._first_rows = np.cumsum([0, *(rows.sum() for rows in counts)]).tolist()
        self.size = int(self._bounds[-1])
        self._at_once = self._choose_at_once(np.concatenate(sizes), buffer_size)
        # Twice as many, since workers that are a few batches apart may be on either side of a window's end.
        self._slots = Slots(2 * self._at_once) if any(self._decoded) else None
        self._in_place: Recent[int, Any] = Recent(_KEPT_IN_PLACE)
        self._failures: Recent[int, list[str]] = Recent(_MOST_AT_ONCE)
        self._blocks_decoded = self._rows_decoded = self._rows_read = 0

    def _choose_at_once(self, sizes: Indices, buffer_size: int) -> int:
        """It follows from the files and the arguments alone, since the order depends on it."""
        # The mean over bytes, not over blocks: many small blocks must not hide the large ones.
        typical = max(float(np.square(sizes, dtype=float).sum() / max(sizes.sum(), 1)), 1.0)
        wanted = buffer_size / typical
        if any(self._decoded):
            wanted = min(wanted / 2, max(wanted * _ENOUGH_TO_MIX, LANES))
        if any(file.file.remote for file in self.files):
            wanted = min(wanted, len(sizes) - 1)  # So the order has lanes, and a rank fetches only its own.
        return min(max(int(wanted), 2), _MOST_AT_ONCE)

    def blocks(self) -> Blocks:
        return Blocks(self._bounds, self._at_once)

    def where(self, index: int) -> str:
        owner = bisect.bisect_right(self._first_rows, index) - 1
        return self.files[owner].where(index - self._first_rows[owner])

    def row(self, index: int) -> dict[str, Any]:
        block = int(self._bounds.searchsorted(index, "right")) - 1
        owner = self._owners.item(block)
        file, row, fetched = self.files[owner], index - self._first_rows[owner], []
        place = index - self._bounds.item(block)
        self._rows_read += 1
        if self._decoded[owner]:
            self._visit([block], lambda held: fetched.append(file.fetch(held[block], row, place)))
            return file.finish(fetched[0], row)
        parsed = self._in_place.get(block, self._parse) if isinstance(file, TableFile) else None
        return file.finish(file.fetch(parsed, row, place), row)

    def take(self, indices: Indices, names: Sequence[str]) -> Columns:
        """Rows of tables, by column."""
        indices = from_start(indices, self.size)
        found = self._bounds.searchsorted(indices, "right") - 1
        blocks, rows = found.tolist(), (indices - self._bounds[found]).tolist()
        wanted, pieces, places = set(blocks), [], []
        self._rows_read += len(rows)

        def gather(held: dict[int, Any]) -> None:
            if len(held) == len(wanted):
                pieces.append(gather_rows(list(map(held.__getitem__, blocks)), rows, names))
                return
            mine = [place for place, block in enumerate(blocks) if block in held]
            pieces.append(gather_rows([held[blocks[n]] for n in mine], [rows[n] for n in mine], names))
            places.append(mine)

        in_place = (
            [] if all(self._decoded) else [b for b in wanted if not self._decoded[self._owners.item(b)]]
        )
        if in_place:
            gather({block: self._in_place.get(block, self._parse) for block in in_place})
        if len(in_place) < len(wanted):
            self._visit(wanted.difference(in_place), gather)
        return interleave(pieces, places)

    def _visit(self, blocks: Collection[int], use: Callable[[dict[int, Any]], None]) -> None:
        assert self._slots is not None
        slots = self._slots
        if current.context.threads:
            missing = sorted(slots.missing(blocks))[: self._at_once]
            side_by_side(lambda block: slots.visit([block], self._decode, self._parse, _ignore), missing)
        slots.visit(blocks, self._decode, self._parse, use)

    def _parse(self, block: int, data: Bytes | None = None) -> Any:
        return self.files[self._owners[block]].parse(self._numbers.item(block), data)

    def _decode(self, block: int) -> Any:
        # A bad block is asked for once for each of its rows.
        if failure := self._failures.get(block, lambda _: []):
            raise BadRecord(failure[0])
        self._blocks_decoded += 1
        self._rows_decoded += self._bounds.item(block + 1) - self._bounds.item(block)
        if self._blocks_decoded == 8 * self._at_once + 64 and self._rows_decoded > 50 * self._rows_read:
            warnings.warn(_WASTEFUL, stacklevel=1)
        try:
            return self.files[self._owners[block]].decode(self._numbers.item(block))
        except BadRecord as error:
            failure.append(str(error))
            raise


def _ignore(held: dict[int, Any]) -> None:
    pass


def _open_indexes(files: list[RecordFile]) -> Iterable[Index]:
    """Shows a progress bar from the first file on that has to be scanned."""
    total, done = sum(file.file.size for file in files), 0
    bars: list[Any] = []
    with ExitStack() as stack:

        def advance(size: int) -> None:
            if not bars:
                bars.append(stack.enter_context(progress_bar("Indexing", total, "bytes")))
                bars[0].update(done)
            bars[0].update(size)

        share_scans(files, advance)
        for file in files:
            index = file.open_index(advance)
            done += file.file.size
            for bar in bars:
                bar.update(max(done - bar.n, 0))
            yield index
