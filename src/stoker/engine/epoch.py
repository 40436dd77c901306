"""One pass over a loader, from the first task to the release of the workers."""

import threading
import warnings
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NoReturn

from stoker.base.ranks import Ranks
from stoker.base.timer import call_profiled
from stoker.engine.config import Config
from stoker.engine.device import DeviceTransfer, pin
from stoker.engine.order.distributed import StreamBalancer
from stoker.engine.order.epochs import EpochState
from stoker.engine.order.index_cursor import IndexCursor
from stoker.engine.order.stream_cursor import StreamCursor
from stoker.engine.recorder import StatsRecorder
from stoker.engine.scheduler import Scheduler
from stoker.engine.seeding import derive_seed
from stoker.engine.task import Result
from stoker.engine.workers.pool import WorkerPool
from stoker.samplers.standard import draw_seed

_END = object()


class Epoch:
    def __init__(self, config: Config, epochs: EpochState, pool: WorkerPool, stats: StatsRecorder) -> None:
        self._config, self._epochs, self._pool, self._stats = config, epochs, pool, stats
        self._lock = threading.Lock()  # Several threads may draw from one iterator.
        self._begin()
        stats.note_wait(stats.started)

    def _begin(self) -> None:
        config, job, options = self._config, self._config.job, self._config.options
        self._cursor = cursor = self._epochs.begin(config)
        self._start = self._epochs.next
        #: The position after the latest batch that was returned.
        self._returned = cursor.counted
        self._transfer = None if options.device is None else DeviceTransfer(options.device)
        self._balancer = None
        if isinstance(cursor, StreamCursor) and job.distributed is True and job.world_size > 1:
            self._balancer = StreamBalancer(job, Ranks.of(options.process_group), cursor)
        drawn = self._base_seed()
        cursor.worker_seed = cursor.worker_seed or drawn
        self._scheduler = Scheduler(config, cursor, self._pool, self._stats)
        cursor.has_more = self._has_more
        try:
            self._scheduler.fill(config.window)
        except BaseException:
            self.close(reusable=False)
            raise

    def _base_seed(self) -> int:
        """The draws come in torch's order, so that the generators end up where torch leaves them."""
        job, cursor = self._config.job, self._cursor
        order = cursor.order if isinstance(cursor, IndexCursor) else None
        if order:
            order.iterate_as_torch()
        if cursor.seed is not None:
            rank = order.batching.seed_rank if order else job.rank
            return derive_seed(cursor.seed, cursor.epoch, "workers", rank)
        if self._pool.base_seed is not None:
            return self._pool.base_seed
        drawn = draw_seed(self._config.generator)
        if order and job.num_workers:
            order.iterate_as_torch()
        # Ranks are often seeded alike, and must not augment alike.
        return derive_seed(drawn, job.rank) if job.distributed else drawn

    def next_batch(self) -> Any:
        """A batch counts only if this returns: whatever is raised, even by Ctrl-C, takes the count back."""
        started, before = perf_counter(), None
        try:
            with self._lock:
                cursor, epochs = self._cursor, self._epochs
                if not (cursor.batches or cursor.exhausted) and epochs.outdates(self._start, self._config):
                    # A stream's workers have read ahead, and may keep their position in the dataset itself.
                    self.close(reusable=not self._config.job.is_stream)
                    self._begin()
                    cursor = self._cursor
                before = cursor.counted, cursor.batches, epochs.next
                batch = _END if cursor.exhausted else call_profiled("wait", self._advance)
                self._stats.note_wait(started)
            if batch is not _END:
                return batch
        except BaseException as error:
            if before is not None:
                cursor.counted, cursor.batches, epochs.next = before
            if self._scheduler.broken or not isinstance(error, Exception):
                self.close(reusable=False)
            self._stats.note_wait(started)
            raise
        raise StopIteration

    def _advance(self) -> Any:
        cursor, epochs = self._cursor, self._epochs
        if self._balancer:
            result, position = self._balancer.next(self._next_result)
        else:
            result, position = self._next_result(), cursor.taken
        batch = _END if result is None else result.batch
        if result is not None and (self._transfer or self._config.pin_memory):
            batch = self._hand_over(batch)
        is_held = epochs.reads_ahead and cursor.batches and cursor is epochs.newest
        if not cursor.batches:
            epochs.use_up(cursor, self._config)
        elif is_held:
            epochs.read_on()
        if result is None:
            cursor.exhausted = True
            self.close()
        else:
            cursor.counted, self._returned = self._returned if is_held else position, position
            cursor.batches += 1
        return batch

    def _next_result(self) -> Any:
        """The next result that has a batch, or None at the end."""
        scheduler = self._scheduler
        while (taken := scheduler.take()) is not None:
            task, result = taken
            self._cursor.take(task, result)
            self._stats.note_result(task, result)
            if self._config.job.num_workers:
                result.timer.mark_in_profile()
                if self._config.persistent_workers and not scheduler.tasks:
                    scheduler.close(reusable=True)  # For the next iterator: this one may never be exhausted.
            if result.error is not None or result.failures or result.warnings:
                self._raise_or_warn(result)
            if result.size:
                return result
        return None

    def _raise_or_warn(self, result: Result) -> None:
        errors, most = self._stats.errors, self._config.job.max_errors
        errors += result.failures
        for message in result.warnings:
            if message not in self._config.warned:
                self._config.warned.add(message)
                warnings.warn(message, stacklevel=7)
        if result.failures and len(errors) > most:
            raise RuntimeError(
                f"More than max_errors={most} samples have failed in this epoch. They are in loader.errors. "
                f"The last: {errors[-1].exception}"
            ) from errors[-1].exception
        if result.error is not None:
            raise result.error

    def _hand_over(self, batch: Any) -> Any:
        transfer, started = self._transfer, perf_counter()
        batch = call_profiled("hand-over", transfer or pin, batch)
        self._stats.total.add("hand-over", perf_counter() - started)
        if transfer and not self._balancer and (following := self._scheduler.peek()) and following.size:
            transfer.prefetch(following.batch)
        return batch

    def _has_more(self) -> bool:
        # A signal handler may ask in the middle of `next_batch`.
        if self._cursor.counted != self._returned or not self._lock.acquire(blocking=False):
            return True
        try:
            if self._balancer:
                return self._balancer.has_more
            return self._cursor.taken is not self._returned or self._scheduler.has_more()
        finally:
            self._lock.release()

    def close(self, reusable: bool = True) -> None:
        self._transfer = None
        self._cursor.exhausted |= bool(self._balancer) and not self._has_more()
        self._cursor.close()
        self._scheduler.close(reusable)


class EpochIterator(Iterator[Any]):
    """What the user holds. When it is dropped, the epoch's workers are released."""

    def __init__(self, epoch: Epoch, length: Callable[[], int]) -> None:
        self._epoch, self._length = epoch, length

    def __next__(self) -> Any:
        epoch = self._epoch
        del self  # Or the traceback of an error would keep the iterator, and its workers, alive.
        return epoch.next_batch()

    def __len__(self) -> int:
        return self._length()

    def __del__(self) -> None:
        self._epoch.close()

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError("An iterator cannot be pickled. Save loader.state_dict() instead.")
