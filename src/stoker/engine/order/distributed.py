"""Equal step counts for ranks that read streams, whose lengths nobody knows in advance.

Before each step the ranks tell each other whether they have a batch. Those that have run dry are given the
next batches of those that have not, so no sample comes twice and no rank waits for one that has left.
They also tell how far they have read, so that any rank's checkpoint serves all.
"""

import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from stoker.base.digest import digest_of
from stoker.base.ranks import Ranks
from stoker.base.tree import children_of, map_leaves
from stoker.collate.default import default_collate
from stoker.engine.config import Job
from stoker.engine.order.stream_cursor import StreamCursor
from stoker.engine.task import SMALL_STATE, Result, Snapshot, StreamPosition

# Room for a few references to samples, so that a replay reads less than one shuffle buffer.
_BYTES_A_SAMPLE = 64
_BYTES_A_WORKER = 64
_HEADER_BYTES = 256


class _Batch(NamedTuple):
    batch: Any
    size: int


class StreamBalancer:
    """It works one step ahead, so that every rank knows when it has given its last batch."""

    def __init__(self, job: Job, ranks: Ranks, cursor: StreamCursor) -> None:
        self._job, self._ranks, self._cursor = job, ranks, cursor
        #: The batches that this rank has read for the step under way. They outlast an error.
        self._mine: list[_Batch] = []
        self._asked = list(range(ranks.size))
        #: The next step's batch, and the cursor's position after it.
        self._ahead: tuple[_Batch | None, Any] | None = None
        self._piece_size = self._frame_size = 0
        #: Snapshots go to the other ranks a piece at each step, however large they are.
        self._told: dict[int, Snapshot | None] = {}
        self._outgoing = memoryview(b"")
        self._incoming: defaultdict[int, list[bytes]] = defaultdict(list)

    @property
    def has_more(self) -> bool:
        return self._ahead is None or self._ahead[0] is not None

    def next(self, pull: Callable[[], Result | None]) -> tuple[_Batch | None, Any]:
        """This rank's batch, and the position of all ranks after it."""
        if self._ahead is None:
            self._ahead = self._step(pull), self._cursor.taken
        given = self._ahead
        if given[0] is not None:
            self._ahead = self._step(pull), self._cursor.taken
        return given

    def _step(self, pull: Callable[[], Result | None]) -> _Batch | None:
        rank, size, dry = self._ranks.rank, self._ranks.size, False
        while self._asked:
            if rank in self._asked:
                dry = (result := pull()) is None
                self._mine += [_Batch(result.batch, result.size)] if result else []
            if not self._piece_size:
                self._introduce()
            counts, dried = zip(*self._exchange((len(self._mine), dry)), strict=True)
            self._asked = [other for other in range(size) if not dried[other]][: size - sum(counts)]
        mine, self._mine, self._asked = self._mine, [], list(range(size))
        if all(count == 1 for count in counts):
            return mine[0]
        if sum(counts) < size:
            return self._share_the_rest([each for batches in self._ranks.gather(mine) for each in batches])
        surplus = [each for batches in self._ranks.gather(mine[1:]) for each in batches]
        return mine[0] if mine else surplus[counts[:rank].count(0)]

    def _introduce(self) -> None:
        """The first exchange: what each rank begins with, and how large the later ones are."""
        cursor, workers = self._cursor, max(self._job.num_workers, 1)
        first = digest_of(self._mine[0].batch, 1024) if self._mine else None
        told = (cursor.worker_seed, first, cursor.sharded, workers, self._job.batch_size or 1)
        seeds, firsts, sharded, counts, batch_sizes = zip(*self._ranks.gather(told), strict=True)
        cursor.worker_seeds = dict(enumerate(seeds))
        self._piece_size = SMALL_STATE + _HEADER_BYTES + _BYTES_A_SAMPLE * max(batch_sizes)
        self._frame_size = self._piece_size + _HEADER_BYTES + _BYTES_A_WORKER * max(counts)
        if first is not None and len(set(firsts)) == 1:
            warnings.warn(
                "Every rank has the same first batch. A stream must split itself among the ranks: "
                "wrap what its __iter__ loops over in stoker.shard(...).",
                stacklevel=2,
            )
        for error in map(cursor.disagreement, filter(None, sharded)):
            if error:
                raise error

    def _exchange(self, message: Any) -> list[Any]:
        """Gather a small message, and on the way bring all ranks' cursors up to date."""
        cursor, rank = self._cursor, self._ranks.rank
        mine = [cursor.taken[rank, worker] for worker in range(max(self._job.num_workers, 1))]
        if not self._outgoing:
            new = {n: p.snapshot for n, p in enumerate(mine) if p.snapshot is not self._told.get(n)}
            self._outgoing, self._told = memoryview(pickle.dumps(new)), self._told | new
        piece, self._outgoing = self._outgoing[: self._piece_size], self._outgoing[self._piece_size :]
        steps = [(p.step, p.ended, p.digest, p.raised) for p in mine]
        frame = pickle.dumps((message, steps, bytes(piece), not self._outgoing))
        messages, positions = [], dict(cursor.taken)
        for other, theirs in enumerate(self._ranks.gather_bytes(frame, self._frame_size)):
            message, steps, received, is_whole = pickle.loads(theirs)
            messages.append(message)
            if other == rank:
                continue
            self._incoming[other].append(received)
            snapshots = pickle.loads(b"".join(self._incoming.pop(other))) if is_whole else {}
            for worker, (step, ended, digest, raised) in enumerate(steps):
                snapshot = snapshots.get(worker) or positions.get((other, worker), StreamPosition()).snapshot
                positions[other, worker] = StreamPosition(step, ended, snapshot, digest, raised)
        cursor.taken = positions
        return messages

    def _share_the_rest(self, batches: list[_Batch]) -> _Batch | None:
        """There are fewer batches left than ranks: halve the largest until they go round."""
        job, size = self._job, self._ranks.size
        if not batches or job.drop_last:
            return None
        left = sum(batch.size for batch in batches)
        if left < size or job.collate_fn is not default_collate:
            message = (
                f"The last {left} samples of the epoch cannot be shared among {size} ranks and are left out."
            )
            warnings.warn(f"{message} distributed='exact' delivers every sample.", stacklevel=2)
            return None
        while len(batches) < size:
            whole = batches.pop(max(range(len(batches)), key=lambda place: batches[place].size))
            for rows in (slice(0, whole.size // 2), slice(whole.size // 2, whole.size)):
                batches.append(_Batch(_cut(whole.batch, rows), rows.stop - rows.start))
        return batches[self._ranks.rank]


def _cut(batch: Any, rows: slice) -> Any:
    """Some rows of what `default_collate` has made: tensors and sequences of strings, in containers."""

    def fields(node: Any) -> Any:
        is_column = isinstance(node, list | tuple) and node and isinstance(node[0], str | bytes)
        return None if is_column else children_of(node)

    return map_leaves(lambda column: column[rows], batch, fields)
