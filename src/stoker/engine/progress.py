"""A loader's way through its epochs: which comes next, where it starts, and how to write that down."""

import copy
import warnings
from typing import Any

import torch.utils.data

from stoker.engine import checkpoint
from stoker.engine.batching import Batching
from stoker.engine.course import Course
from stoker.engine.cursor import Cursor, IndexCursor, StreamCursor
from stoker.engine.draws import find_draw
from stoker.engine.order import DrawnOrder, ListedOrder, Order
from stoker.engine.read_ahead import ReadAhead
from stoker.engine.seeding import derive_seed
from stoker.engine.stateful import is_stateful, restore_sampler, sampler_state
from stoker.engine.task import State

# Ranks must shuffle alike even without `seed=`. torch's DistributedSampler defaults to the same.
_SHARED_SEED = 0
_UNEVEN = (
    "{name} splits itself over the ranks, which may then take unequal numbers of steps and hang in training. "
    "Give the loader distributed=True for equal steps, or distributed='exact' for evaluation."
)
_REPEATED = (
    "The DistributedSampler gives the same order as in the last epoch. Call its set_epoch() "
    "before each epoch, or use DataLoader(distributed=True), which advances by itself."
)


class Progress:
    """An iterator calls `begin` for its cursor, and `commit` when it delivers its first batch."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.next_epoch = 0
        #: Whether `set_epoch` has been called since an epoch was last used up.
        self.epoch_was_set = False
        #: The newest iterator's cursor, which a checkpoint describes.
        self.newest: Cursor | None = None
        #: The rest of an epoch, from a checkpoint. It is kept until an iterator delivers from it.
        self.pending: State | None = None
        self.read_ahead = ReadAhead()
        self._revision = 0
        #: The listener's `epoch` when we last looked, and a DistributedSampler's in the last epoch used up.
        self._listener_epoch: Any = None
        self._used_listener_epoch: int | None = None
        #: Whether the sampler's own state is from a checkpoint, and so may lie at the end of an epoch.
        self._sampler_restored = False

    def __getstate__(self) -> State:
        return vars(self) | {"newest": None, "read_ahead": ReadAhead()}

    def set_epoch(self, epoch: int) -> None:
        self.epoch_was_set = True
        if epoch != self.next_epoch:
            self.next_epoch = epoch
            self.rewind()

    def announce_epoch(self, epoch: int) -> None:
        """A framework is about to run this epoch."""
        self.read_ahead.announce(epoch)
        self.set_epoch(epoch)

    def rewind(self) -> None:
        """Have the next epoch begin at its start, though a checkpoint may have been loaded."""
        self.pending = None
        self._revision += 1

    def watch(self, course: Course) -> None:
        self._listener_epoch = getattr(course.listener(), "epoch", None)

    def revision(self, course: Course) -> int:
        """A number that changes whenever the next iterator would be a different one."""
        self._follow_listener(course)
        return self._revision

    def _follow_listener(self, course: Course) -> None:
        """A loop that calls the sampler's `set_epoch` itself has the last word on the epoch."""
        heard = getattr(course.listener(), "epoch", None)
        if self._tells_epoch(course) and heard != self._listener_epoch and isinstance(heard, int):
            self._listener_epoch = heard
            self.set_epoch(heard)

    def _tells_epoch(self, course: Course) -> bool:
        """Otherwise that is left to the user, as in torch."""
        return self.seed is not None or course.job.distributed or self.epoch_was_set

    def depends_on_epoch(self, course: Course) -> bool:
        return self._tells_epoch(course) or self.pending is not None or course.shards_itself

    def counts_epochs(self, course: Course) -> bool:
        """Whether the batches depend on the epoch's number even if nobody sets it."""
        return self.seed is not None or course.job.distributed or course.shards_itself

    def begin(self, course: Course) -> Cursor:
        self._follow_listener(course)
        saved, listener = self.pending or {}, course.listener()
        if saved.get("listener epoch") is not None:
            listener.set_epoch(saved["listener epoch"])
        elif listener is not None and self._tells_epoch(course):
            listener.set_epoch(self.next_epoch)
        self.watch(course)
        self.read_ahead.begin()
        if course.batching:
            self.newest = self._index_cursor(course, course.batching, saved)
        else:
            self.newest = self._stream_cursor(course, saved)
        told = self._listener_epoch
        self.newest.context["listener epoch"] = told if isinstance(told, int) else None
        return self.newest

    def _stream_cursor(self, course: Course, saved: State) -> StreamCursor:
        job = course.job
        if course.shards_itself and job.world_size > 1 and not job.distributed:
            warnings.warn(_UNEVEN.format(name=type(job.dataset).__name__), stacklevel=7)
        stateful = is_stateful(job.dataset)
        cursor = StreamCursor(self.next_epoch, self.seed, job.rank, job.num_workers, stateful, saved)
        cursor.context["placement"] = course.placement()
        return cursor

    def _index_cursor(self, course: Course, batching: Batching, saved: State) -> IndexCursor:
        epoch, job = self.next_epoch, course.job
        seed = _SHARED_SEED if self.seed is None and job.distributed else self.seed
        order_seed = saved.get("order seed", None if seed is None else derive_seed(seed, epoch, "order"))
        order = self._order(batching, order_seed, saved)
        cursor = IndexCursor(epoch, self.seed, batching, order, job.num_workers, course.spares(), saved)
        cursor.context["order seed"] = order_seed
        return cursor

    def _order(self, batching: Batching, seed: int | None, saved: State) -> Order:
        start = (saved.get("order"), saved.get("position", 0))
        if draw := find_draw(batching):
            return DrawnOrder(batching, seed, draw, *start)
        order = ListedOrder(batching, seed, *start)
        # A sampler that was saved at the end of its epoch may yield the rest of that first: nothing.
        if self._sampler_restored and not saved and not len(order.peek(1)):
            order = ListedOrder(batching, seed, *start)
        self._sampler_restored = bool(saved) and is_stateful(batching.source)
        return order

    def commit(self, cursor: Cursor, course: Course) -> None:
        self._use_up(cursor.epoch)
        self.read_ahead.commit(cursor)
        sampler = course.listener()
        if isinstance(sampler, torch.utils.data.DistributedSampler) and getattr(sampler, "shuffle", False):
            last, self._used_listener_epoch = self._used_listener_epoch, sampler.epoch
            if last == sampler.epoch and not self._tells_epoch(course):
                warnings.warn(_REPEATED, stacklevel=4)

    def _use_up(self, epoch: int) -> None:
        self.next_epoch, self.epoch_was_set = epoch + 1, False
        self.rewind()

    def go_on(self, cursor: StreamCursor) -> None:
        """A stream that has delivered is asked for another batch."""
        if cursor is not self.newest:
            return
        if (epoch := self.read_ahead.late_epoch()) is not None:
            self._use_up(epoch)
        if self.read_ahead.active:
            cursor.hold()

    def state(self, course: Course) -> State:
        epoch, progress = self.next_epoch, copy.deepcopy(self.pending)
        if self.newest is not None and (rest := self.newest.state()) is not None:
            epoch, progress = self.newest.epoch, self.newest.context | rest
        return {
            "version": checkpoint.VERSION,
            "layout": course.layout(),
            "seed": self.seed,
            "epoch": epoch,
            "sampler": sampler_state(course.batching.source) if course.batching and not progress else None,
            "progress": progress,
        }

    def load(self, state: State, course: Course) -> None:
        course.check(state)
        if state["sampler"] and course.batching:
            restore_sampler(course.batching.source, state["sampler"])
            self._sampler_restored = is_stateful(course.batching.source)
        if state["seed"] is not None:
            self.seed = state["seed"]
        self.next_epoch, self.pending, self.newest = state["epoch"], copy.deepcopy(state["progress"]), None
        self._revision += 1
