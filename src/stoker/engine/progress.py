"""A loader's way through its epochs: which comes next, where it starts, and how to write that down."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import torch.utils.data

from stoker.engine import checkpoint
from stoker.engine.batching import Batching, inner_samplers, length_of
from stoker.engine.cursor import Cursor, IndexCursor, StreamCursor
from stoker.engine.order import DrawnOrder, ListedOrder, Order, find_draw
from stoker.engine.seeding import derive_seed
from stoker.engine.stateful import is_stateful, restore_sampler, sampler_state
from stoker.engine.task import Job, State

# Ranks must shuffle alike even without `seed=`. torch's DistributedSampler defaults to the same.
_SHARED_SEED = 0
_UNEVEN = (
    "{name} splits itself over the ranks, which may then take unequal numbers of steps and hang in training. "
    "Give the loader distributed=True for equal steps, or distributed='exact' for evaluation."
)
_WHOLE_DATASET_SAMPLERS = (
    torch.utils.data.SequentialSampler,
    torch.utils.data.RandomSampler,
    torch.utils.data.DistributedSampler,
)


@dataclass(frozen=True)
class Course:
    """A loader's settings, as far as they decide what an epoch holds."""

    job: Job
    #: None for a stream.
    batching: Batching | None
    distributed: bool

    def layout(self) -> State:
        if self.batching:
            return checkpoint.index_layout(self.job.dataset, self.batching)
        return checkpoint.stream_layout(self.job.dataset, self.job.batch_size, self.job.drop_last)

    def placement(self) -> State:
        """What must stay the same within an epoch of a stream, each part of which one worker reads."""
        job = self.job
        return {"num_workers": job.num_workers, "world size": job.world_size}

    def listener(self) -> Any:
        """The sampler or stream that wants to be told the epoch, if any."""
        candidates = inner_samplers(self.batching.source) if self.batching else [self.job.dataset]
        return next((found for found in candidates if hasattr(found, "set_epoch")), None)


def _shards_itself(dataset: Any) -> bool:
    return getattr(dataset, "shards_itself", False) is True


def _has_begun(progress: State) -> bool:
    return any(stream["step"] for reading in progress["ranks"].values() for stream in reading["streams"])


class Progress:
    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.next_epoch = 0
        self._newest: Cursor | None = None
        #: What the newest cursor needs in a checkpoint besides its own state.
        self._context: State = {}
        #: The rest of an epoch, from a checkpoint. It is kept until an iterator delivers from it.
        self._pending: State | None = None
        #: Changes whenever the next iterator would be a different one.
        self._revision = 0
        self._must_tell = False
        self._told: Any = None
        self._last_sampler_epoch: int | None = None
        self._sampler_restored = False

    def __getstate__(self) -> State:
        return vars(self) | {"_newest": None}

    def set_epoch(self, epoch: int) -> None:
        self._must_tell = True
        if epoch != self.next_epoch:
            self.next_epoch, self._pending = epoch, None
            self._revision += 1

    def watch(self, course: Course) -> None:
        self._told = getattr(course.listener(), "epoch", None)

    def revision(self, course: Course) -> int:
        """A loop that calls the sampler's `set_epoch` itself has the last word on the epoch."""
        heard = getattr(course.listener(), "epoch", None)
        if self._leads(course) and heard != self._told and isinstance(heard, int):
            self._told = heard
            self.set_epoch(heard)
        return self._revision

    def _leads(self, course: Course) -> bool:
        return self.seed is not None or course.distributed or self._must_tell

    def depends_on_epoch(self, course: Course) -> bool:
        return self._leads(course) or self._pending is not None or _shards_itself(course.job.dataset)

    def counts_epochs(self, course: Course) -> bool:
        """Whether the batches depend on the epoch's number even if nobody sets it."""
        return self.seed is not None or course.distributed or _shards_itself(course.job.dataset)

    def rewind(self) -> None:
        """Have the next epoch begin at its start, though a checkpoint may have been loaded."""
        self._pending = None
        self._revision += 1

    @property
    def newest(self) -> Cursor | None:
        return self._newest

    @property
    def epoch_was_set(self) -> bool:
        return self._must_tell

    @property
    def resuming(self) -> bool:
        return self._pending is not None

    def begin(self, course: Course) -> Cursor:
        self.revision(course)
        saved, listener, job = self._pending or {}, course.listener(), course.job
        if saved.get("listener epoch") is not None:
            listener.set_epoch(saved["listener epoch"])
        elif listener is not None and self._leads(course):
            listener.set_epoch(self.next_epoch)
        self.watch(course)
        self._context = {"listener epoch": self._told if isinstance(self._told, int) else None}
        if course.batching:
            self._newest = self._index_cursor(course, course.batching, saved)
        else:
            self._context["placement"] = course.placement()
            if _shards_itself(job.dataset) and job.world_size > 1 and not course.distributed:
                warnings.warn(_UNEVEN.format(name=type(job.dataset).__name__), stacklevel=6)
            stateful = is_stateful(job.dataset)
            self._newest = StreamCursor(
                self.next_epoch, self.seed, job.rank, job.num_workers, stateful, saved
            )
        return self._newest

    def _index_cursor(self, course: Course, batching: Batching, saved: State) -> IndexCursor:
        seed = _SHARED_SEED if self.seed is None and course.distributed else self.seed
        seed = saved.get("order seed", None if seed is None else derive_seed(seed, self.next_epoch, "order"))
        self._context["order seed"] = seed
        start = (saved.get("order"), saved.get("position", 0))
        order: Order
        if draw := find_draw(batching):
            order = DrawnOrder(batching, seed, draw, *start)
        else:
            order = ListedOrder(batching, seed, *start)
            # A sampler that was saved at the end of its epoch may yield the rest of that first: nothing.
            if self._sampler_restored and not saved and not len(order.peek(1)):
                order = ListedOrder(batching, seed, *start)
            self._sampler_restored = bool(saved) and is_stateful(batching.source)
        job, spares = course.job, None
        if job.on_error == "replace" or job.refill:
            whole = isinstance(batching.source, _WHOLE_DATASET_SAMPLERS) and draw is not None
            covered = getattr(batching.source, "data_source", getattr(batching.source, "dataset", None))
            spares = range((length_of(covered) or 0) if whole else 0)
        return IndexCursor(self.next_epoch, self.seed, batching, order, job.num_workers, spares, saved)

    def commit(self, cursor: Cursor, course: Course) -> None:
        """The cursor has delivered its first batch, which uses up its epoch."""
        self.next_epoch, self._pending, self._must_tell = cursor.epoch + 1, None, False
        self._revision += 1
        sampler = course.listener()
        if isinstance(sampler, torch.utils.data.DistributedSampler) and getattr(sampler, "shuffle", False):
            last, self._last_sampler_epoch = self._last_sampler_epoch, sampler.epoch
            if last == sampler.epoch and not self._leads(course):
                warnings.warn(
                    "The DistributedSampler gives the same order as in the last epoch. Call its set_epoch() "
                    "before each epoch, or use DataLoader(distributed=True), which advances by itself.",
                    stacklevel=4,
                )

    def state(self, course: Course) -> State:
        epoch, progress = self.next_epoch, copy.deepcopy(self._pending)
        if self._newest is not None and (rest := self._newest.state()) is not None:
            epoch, progress = self._newest.epoch, self._context | rest
        between_epochs = progress is None and course.batching is not None
        return {
            "version": checkpoint.VERSION,
            "layout": course.layout(),
            "seed": self.seed,
            "epoch": epoch,
            "sampler": sampler_state(course.batching.source) if between_epochs and course.batching else None,
            "progress": progress,
        }

    def load(self, state: State, course: Course) -> None:
        checkpoint.check(state, course.layout())
        progress = copy.deepcopy(state["progress"])
        if progress and not course.batching:
            checkpoint.check_layout(progress["placement"], course.placement())
            if str(course.job.rank) not in progress["ranks"] and _has_begun(progress):
                raise ValueError(
                    f"The checkpoint holds nothing of rank {course.job.rank}'s stream. Save one on each "
                    "rank, or use distributed=True, with which any rank's checkpoint serves all."
                )
        if progress and progress.get("ahead") and course.batching and course.batching.ranks.size > 1:
            raise ValueError(
                "The checkpoint is of one process with in_order=False, which ranks cannot share."
            )
        if state["sampler"] and course.batching:
            restore_sampler(course.batching.source, state["sampler"])
            self._sampler_restored = is_stateful(course.batching.source)
        if state["seed"] is not None:
            self.seed = state["seed"]
        self.next_epoch, self._pending, self._newest = state["epoch"], progress, None
        self._revision += 1
