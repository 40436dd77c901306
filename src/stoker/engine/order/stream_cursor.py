"""The tasks of one epoch of an iterable dataset."""

import itertools
import warnings
from collections.abc import Callable, Sequence

from stoker.base.digest import ItemsDigest
from stoker.engine.config import Job, State
from stoker.engine.order import checkpoint
from stoker.engine.order.cursor import Cursor
from stoker.engine.seeding import derive_seed
from stoker.engine.task import Result, Snapshot, StreamPosition, Task

_AGREE = "Give every reader the same items in the same order, and shuffle with shard(items, shuffle=True)."


class StreamCursor(Cursor[dict[tuple[int, int], StreamPosition]]):
    """Its position is that of each reader, by rank and worker. Other ranks' are known if they tell."""

    def __init__(self, epoch: int, seed: int | None, job: Job, saved: State, to_tell: int | None) -> None:
        self.job, self._to_tell, workers = job, to_tell, range(max(job.num_workers, 1))
        positions, self.worker_seeds = checkpoint.load_readers(saved)
        fresh = {(job.rank, worker): StreamPosition() for worker in workers}
        super().__init__(epoch, seed, fresh | positions)
        #: After each worker's latest result, from where another worker could take over.
        self._received = [self.taken[job.rank, worker] for worker in workers]
        self._issued = [position.step for position in self._received]
        self._live = [worker for worker in workers if not self._received[worker].ended]
        #: Where each worker begins, until a task has told it.
        self._starts = dict(enumerate(self._received))
        self._numbers = itertools.count()
        self._snapshot_at: Callable[[int], Snapshot | None] | None = None
        self.sharded = ItemsDigest()
        if any(p.step and not p.ended and not (p.snapshot and p.snapshot.state) for p in self._received):
            self.worker_seed = self.worker_seeds[job.rank] or 0  # A replay draws what the first reading did.

    def issue(self, load: Sequence[int] | None) -> Task | None:
        if not (live := self._live):
            return None
        worker = live[0] if len(live) == 1 else min(live, key=(load or self._issued).__getitem__)
        self._issued[worker] += 1
        own, epoch, start = self.seed, self.epoch, self._starts.pop(worker, None)
        seed = None if own is None else derive_seed(own, epoch, "stream", self.job.rank, worker)
        return Task(self.run, next(self._numbers), worker, seed, epoch, own, None, start, self._to_tell)

    def restart(self, worker: int, lost: dict[int, Task]) -> bool:
        if lost:
            lost[min(lost)] = lost[min(lost)]._replace(start=self._received[worker])
        else:
            self._starts[worker] = self._received[worker]
        return worker in self._live

    def receive(self, task: Task, result: Result) -> None:
        known, position = self._received[task.worker], result.position
        if known.ended:
            position = known
        elif position is None:  # The task has failed outside the stream.
            position = known._replace(step=known.step + 1, digest=None)
        elif position.snapshot is None:
            position = position._replace(snapshot=known.snapshot)
        result.position = self._received[task.worker] = position
        if position.ended and not known.ended:
            self._live.remove(task.worker)
        self._snapshot_at = result.snapshot_at
        if result.sharded and result.error is None:
            result.error = self.disagreement(result.sharded)

    def disagreement(self, other: ItemsDigest) -> Exception | None:
        """Compare what a reader gave `shard` with what the others did."""
        same_items, same_orders = self.sharded.merge(other)
        if not same_items:  # Each may have its own copy of the files.
            warnings.warn(f"The stream's readers gave stoker.shard different items. {_AGREE}", stacklevel=2)
        if not same_orders:
            return RuntimeError(
                "The stream's readers gave stoker.shard their items in different orders, so some would be "
                f"read twice and others never. {_AGREE}"
            )
        return None

    def take(self, task: Task, result: Result) -> None:
        assert result.position is not None
        self.taken = self.taken | {(self.job.rank, task.worker): result.position}

    def _with_fresh_snapshot(self) -> dict[tuple[int, int], StreamPosition]:
        """A stream that is read inline can be asked, and then needs no replay."""
        reader = (self.job.rank, 0)
        position = self.counted[reader]
        snapshot = self._snapshot_at(position.step) if self._snapshot_at else None
        return self.counted | {reader: position._replace(snapshot=snapshot or position.snapshot)}

    def state(self) -> State | None:
        positions = self._with_fresh_snapshot()  # First, since looking for more reads on.
        has_ended = self.exhausted or all(position.ended for position in positions.values())
        if has_ended or (self.has_more and not self.has_more()):
            return None
        self.worker_seeds[self.job.rank] = self.worker_seed
        return checkpoint.save_readers(self.job, positions, self.worker_seeds)

    def close(self) -> None:
        super().close()
        if not self.exhausted:
            self.counted = self._with_fresh_snapshot()
        self._snapshot_at = None
