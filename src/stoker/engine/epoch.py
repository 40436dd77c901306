"""One pass over a loader, from the first task to the dismissal of the workers."""

import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NoReturn

import torch

from stoker.base.timer import profiled
from stoker.engine.course import Course
from stoker.engine.crew import Crew, Staffing
from stoker.engine.cursor import Cursor, IndexCursor, StreamCursor
from stoker.engine.device import Transfer
from stoker.engine.dispatch import Dispatch, stopped
from stoker.engine.handover import Handover
from stoker.engine.lockstep import Lockstep
from stoker.engine.progress import Progress
from stoker.engine.ranks import Ranks
from stoker.engine.recovery import Recovery
from stoker.engine.seeding import derive_seed
from stoker.engine.stats import Tally
from stoker.engine.task import Result, Task
from stoker.samplers.standard import draw_seed


@dataclass(frozen=True)
class Delivery:
    """A loader's settings, as far as they decide how batches reach the trainer."""

    #: How many tasks are out while the trainer has a batch.
    window: int
    in_order: bool
    timeout: float
    max_restarts: int
    generator: torch.Generator | None
    pin_memory: bool
    transfer: Transfer | None
    #: The ranks that a stream keeps in step with.
    lockstep: Ranks | None
    #: The warnings that this loader has already given.
    warned: set[str]


class Epoch:
    def __init__(
        self,
        course: Course,
        staffing: Staffing,
        delivery: Delivery,
        progress: Progress,
        crew: Crew,
        tally: Tally,
    ) -> None:
        self._course, self._staffing, self._delivery = course, staffing, delivery
        self._progress, self._crew, self._tally = progress, crew, tally
        self._recovery = Recovery(course.job, delivery.max_restarts, tally)
        self._lockstep = delivery.lockstep and Lockstep(course.job, delivery.lockstep, self._pull)
        self._delivered = False
        #: A task whose error was raised. It counts as delivered only if the user carries on.
        self._failed: tuple[Task, Result] | None = None
        self._handover = (
            Handover(delivery.transfer, tally) if delivery.transfer or delivery.pin_memory else None
        )
        self._begin()
        tally.note_wait(tally.started)

    def _begin(self) -> None:
        progress, job = self._progress, self._course.job
        cursor = progress.begin(self._course)
        self._revision, self._resumed = progress.revision(self._course), progress.pending is not None
        self._depended_on_epoch = progress.depends_on_epoch(self._course)
        base_seed = self._base_seed(cursor)
        cursor.worker_seed = cursor.worker_seed or base_seed
        executor = self._crew.hire(job, self._staffing, cursor.worker_seed)
        self._has_workers = True
        in_order, timeout = self._delivery.in_order, self._delivery.timeout
        self._dispatch = Dispatch(job, cursor, executor, self._recovery, in_order, timeout)
        try:
            self._dispatch.fill(self._delivery.window)
        except BaseException:
            self.close()
            raise

    def _base_seed(self, cursor: Cursor) -> int:
        """The draws come in torch's order, so that the generators end up where torch leaves them."""
        job, batching = self._course.job, self._course.batching
        order = cursor.order if isinstance(cursor, IndexCursor) else None
        if order:
            order.iterate_as_torch()
        if cursor.seed is not None:
            return derive_seed(
                cursor.seed, cursor.epoch, "workers", batching.seed_rank if batching else job.rank
            )
        if self._crew.base_seed is not None:
            return self._crew.base_seed
        drawn = draw_seed(self._delivery.generator)
        if order and job.num_workers:
            order.iterate_as_torch()
        # Ranks are often seeded alike, and must not augment alike.
        return derive_seed(drawn, job.rank) if job.distributed else drawn

    def _begin_again(self) -> None:
        # A stream's workers have read ahead, and may keep their position in the dataset itself.
        self.close(sound=self._course.batching is not None)
        self._begin()

    def next_batch(self) -> Any:
        started = perf_counter()
        try:
            with profiled("wait"):
                result = self._next_result() if self._delivered else self._first_result()
                if result is None:
                    self._dispatch.cursor.exhausted = True
                    self.close()
                    raise StopIteration
                return self._handover(result, self._dispatch.peek) if self._handover else result.batch
        except BaseException as error:
            if self._dispatch.broken or not isinstance(error, Exception):
                self.close(sound=False)  # An interrupt may have cut a message in two.
            raise
        finally:
            self._tally.note_wait(started)

    def _first_result(self) -> Result | None:
        progress = self._progress
        if self._dispatch.cursor.exhausted:
            return None
        # Since `iter`, the epoch may have been set, or used up by another iterator.
        if progress.revision(self._course) != self._revision:
            if self._depended_on_epoch or progress.depends_on_epoch(self._course):
                self._begin_again()
            self._dispatch.cursor.epoch = progress.next_epoch
        result = self._next_result()
        if result is None and self._dispatch.cursor.has_dealt:  # Other ranks have the last batches.
            progress.commit(self._dispatch.cursor, self._course)
        elif result is None and self._resumed:  # Only now is the checkpoint's batch known to be the last.
            counted = progress.epoch_was_set
            progress.commit(self._dispatch.cursor, self._course)
            if not counted:  # A loop that sets the epochs will ask for the next, and would get it twice.
                self._begin_again()
                result = self._next_result()
        if result is not None:
            self._delivered = True
            progress.commit(self._dispatch.cursor, self._course)
        return result

    def _next_result(self) -> Result | None:
        if self._course.batching:
            return self._pull()
        cursor = self._dispatch.cursor
        assert isinstance(cursor, StreamCursor)
        if self._delivered:
            self._progress.go_on(cursor)
        return self._lockstep(cursor) if self._lockstep else self._pull()

    def _pull(self) -> Result | None:
        dispatch, window = self._dispatch, self._delivery.window
        cursor = dispatch.cursor
        if self._failed:
            cursor.deliver(*self._failed)
            self._failed = None
        while True:
            if not self._has_workers or dispatch.executor.closed:
                if not dispatch.tasks and cursor.issue(None) is None:
                    return None
                raise stopped()
            if not dispatch.tasks:
                dispatch.fill(window or 1)
                if not dispatch.tasks:
                    return None
            task, result = dispatch.take()
            self._tally.note_result(task, result)
            if self._staffing.num_workers:
                result.timer.mark_in_profile()
            if result.error is not None or result.failures or result.warnings:
                self._raise_or_warn(task, result)
            cursor.deliver(task, result)
            dispatch.fill(window)
            if not dispatch.tasks and self._staffing.persistent:
                self.close()  # Frees them for the next iterator: a trainer may stop without exhausting this.
            if result.size:
                return result

    def _raise_or_warn(self, task: Task, result: Result) -> None:
        errors, most = self._tally.errors, self._course.job.max_errors
        self._failed = (task, result)
        errors += result.failures
        for message in result.warnings:
            if message not in self._delivery.warned:
                self._delivery.warned.add(message)
                warnings.warn(message, stacklevel=6)
        if result.failures and len(errors) > most:
            raise RuntimeError(
                f"More than max_errors={most} samples have failed in this epoch. They are in loader.errors. "
                f"The last: {errors[-1].exception}"
            ) from errors[-1].exception
        if result.error is not None:
            self._dispatch.fill(self._delivery.window)
            raise result.error
        self._failed = None

    def close(self, sound: bool = True) -> None:
        if self._handover:
            self._handover.forget()
        if self._has_workers:  # Once dismissed, persistent ones may be working for another iterator.
            self._has_workers = False
            self._crew.dismiss(self._dispatch.executor, sound and not self._dispatch.timed_out)
        self._dispatch.forget_results()

    def drop(self) -> None:
        self._dispatch.cursor.dropped = True
        self.close()


class EpochIterator(Iterator[Any]):
    """What the user holds. When it is dropped, the epoch's workers are dismissed."""

    def __init__(self, epoch: Epoch, length: Callable[[], int]) -> None:
        self._epoch, self._length = epoch, length
        self._turn = threading.RLock()  # Several threads may draw from one iterator.

    def __next__(self) -> Any:
        epoch, turn = self._epoch, self._turn
        del self  # Or the traceback of an error would keep the iterator, and its workers, alive.
        with turn:
            return epoch.next_batch()

    def __len__(self) -> int:
        return self._length()

    def __del__(self) -> None:
        self._epoch.drop()

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError("An iterator cannot be pickled. Save loader.state_dict() instead.")
