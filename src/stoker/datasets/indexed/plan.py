"""The rows of a packed dataset: a table with one line for each piece of a document."""

import bisect
import functools
import itertools
from typing import Any, Literal, NamedTuple

import numpy as np

from stoker.base.fusion import Indices
from stoker.base.progress import progress_bar
from stoker.base.recent import Recent
from stoker.datasets.indexed.documents import UNREADABLE, Lengths
from stoker.datasets.indexed.formats import Write
from stoker.datasets.indexed.identity import Identity, digest
from stoker.datasets.indexed.index import Folder, Index, Notes, open_index
from stoker.datasets.indexed.packing import pack
from stoker.samplers.orders import Blocks

TooLong = Literal["split", "truncate", "drop", "raise"]

#: The columns: the piece's row, its document, where it starts in that, and the whole document's length.
ROW, DOCUMENT, START, TOTAL = range(4)
#: Neighbouring documents are packed about this many rows at a time. Each such run wastes half a row.
ROWS_A_RUN = 256

_MOST_DOCUMENTS_A_RUN = 1 << 20
_SAMPLED = 4096


class Planner(NamedTuple):
    lengths: Lengths
    documents: int
    blocks: Blocks | None
    length: int
    too_long: TooLong
    folder: Folder

    def open(self, epoch: int) -> Index:
        identity = self.lengths.identity
        if identity is not None:
            bounds = self.blocks and self.blocks.bounds
            name = digest("rows", identity.name, self.length, self.too_long, epoch, bounds)
            identity = Identity(name, identity.stamp)
        return open_index(self.folder, identity, 4, lambda write: self._plan(epoch, write))

    def _plan(self, epoch: int, write: Write) -> Notes:
        cuts, order = self._cuts(epoch), None if self.blocks is None else self.blocks.indices
        ends_block = np.isin(cuts, cuts if self.blocks is None else self.blocks.bounds)
        rows, tokens, bounds = 0, 0, [0]
        with progress_bar("Packing", self.documents, "documents") as bar:
            for (start, stop), is_bound in zip(
                itertools.pairwise(cuts.tolist()), ends_block[1:], strict=True
            ):
                documents = np.arange(start, stop) if order is None else order[start:stop]
                pieces = self._pack(documents, self.lengths.of(documents, epoch))
                if len(pieces):
                    pieces[:, ROW] += rows
                    rows = int(pieces[-1, ROW]) + 1
                    tokens += int((pieces[:, TOTAL] - pieces[:, START]).clip(0, self.length).sum())
                    write(pieces)
                if is_bound and rows > bounds[-1]:
                    bounds.append(rows)
                bar.update(stop - start)
        return {"rows": rows, "tokens": tokens, "bounds": bounds}

    def _cuts(self, epoch: int) -> Indices:
        """Where the runs start. A cut moves to a block's end nearby, so that a run's rows need few blocks."""
        count = min(self.documents, _SAMPLED)
        sampled = self.lengths.of(np.arange(count) * self.documents // count, epoch)
        if self.too_long != "split":
            sampled = np.where(sampled > self.length, self.length * (self.too_long != "drop"), sampled)
        mean = max(int(sampled.clip(0).sum()), 1) / count
        step = min(max(int(ROWS_A_RUN * self.length / mean), ROWS_A_RUN), _MOST_DOCUMENTS_A_RUN)
        cuts = np.arange(0, max(self.documents - step // 2, 1), step)
        if self.blocks is not None:
            bounds = self.blocks.bounds
            after = bounds.searchsorted(cuts).clip(1)
            nearest = np.where(
                bounds[after] - cuts < cuts - bounds[after - 1], bounds[after], bounds[after - 1]
            )
            cuts = np.where(abs(nearest - cuts) <= step // 2 + 1, nearest, cuts)
        return np.union1d(cuts, [0, self.documents])

    def _pack(self, documents: Indices, totals: Indices) -> Indices:
        length, is_long = self.length, totals > self.length
        if self.too_long == "raise" and is_long.any():
            first = is_long.argmax()
            raise ValueError(
                f"Document {documents[first]} has {totals[first]} tokens, more than length={length}."
            )
        counts = np.where(totals == UNREADABLE, 1, -(-totals // length))
        if self.too_long != "split":
            counts[is_long] = self.too_long == "truncate"
        documents, totals = documents.repeat(counts), totals.repeat(counts)
        starts = (np.arange(len(totals)) - (counts.cumsum() - counts).repeat(counts)) * length
        sizes = np.where(totals == UNREADABLE, length, np.minimum(totals - starts, length))
        rows = sorted(map(sorted, pack(sizes.tolist(), length)))
        order = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
        numbers = np.arange(len(rows)).repeat([len(row) for row in rows])
        return np.column_stack([numbers, documents[order], starts[order], totals[order]])


class Plans:
    """The rows of each epoch of the documents, one epoch after another.

    A mixture's epochs pack into slightly different numbers of rows, and a dataset's length cannot change.
    So rows that an epoch has no room for open the next one.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._first = planner.open(0)
        self._later: Recent[int, Index] = Recent(3)
        self._starts = {0: 0}

    def of(self, epoch: int) -> Index:
        if epoch:
            return self._later.get(epoch, self.planner.open)
        return self._first

    def locate(self, rows: Indices) -> list[tuple[int, Any, Indices]]:
        last, known = int(rows.max()), self._starts
        while known[epoch := len(known) - 1] <= last:
            known[epoch + 1] = known[epoch] + self.of(epoch).notes["rows"]
        starts = list(known.values())
        epochs = np.array([bisect.bisect_right(starts, row) - 1 for row in rows.tolist()])
        groups = [(epoch, np.flatnonzero(epochs == epoch)) for epoch in np.unique(epochs).tolist()]
        return [(epoch, places.tolist(), rows[places] - starts[epoch]) for epoch, places in groups]

    @functools.cached_property
    def _first(self) -> Index:
        return self.planner.open(0)

    def __getstate__(self) -> dict[str, Any]:
        """A stored table is mapped again, not copied."""
        return {name: value for name, value in vars(self).items() if name != "_first" or value.path is None}


def pieces_of(plan: Index, rows: Indices) -> tuple[Indices, Indices]:
    """The table's lines for these rows, and how many each row has."""
    column = plan.table[:, ROW]
    ends = column.searchsorted(rows, "right")
    counts = ends - column.searchsorted(rows)
    stops = counts.cumsum()
    return plan.table.take(np.arange(stops[-1]) + (ends - stops).repeat(counts), 0), counts
