"""The tasks of one epoch of a map-style dataset."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch.utils.data

from stoker.base.states import plain
from stoker.engine.config import Job, State
from stoker.engine.order.batching import length_of
from stoker.engine.order.cursor import Cursor
from stoker.engine.order.sampler_order import DrawnOrder, Order
from stoker.engine.seeding import derive_seed
from stoker.engine.task import Result, Task
from stoker.samplers.computed import ComputedSampler

_FALLBACKS = 16
_WHOLE_DATASET_SAMPLERS = (
    torch.utils.data.SequentialSampler,
    torch.utils.data.RandomSampler,
    torch.utils.data.DistributedSampler,
)


class IndexCursor(Cursor[tuple[int, frozenset[int]]]):
    """A task's number is its position in the order of all ranks, so any number of ranks can continue.

    The cursor's position is the number of the first task to come, and those of later ones that came early.
    """

    def __init__(self, epoch: int, seed: int | None, job: Job, order: Order, saved: State) -> None:
        super().__init__(epoch, seed, (saved.get("position", 0), frozenset(saved.get("ahead", ()))))
        self.order, self._job, self._batching = order, job, order.batching
        self._next, self._step = self.taken[0], self._batching.units_a_step
        self._turns = itertools.cycle(range(max(job.num_workers, 1)))
        self._replaces = job.on_error == "replace" or job.refills

    def issue(self, load: Sequence[int] | None) -> Task | None:
        batching, order, number = self._batching, self.order, self._next
        order.needed_from = self.counted[0]
        if not number and (batching.distributed or self._replaces):
            order.head = plain(list(order.read(0, max(batching.ranks.size, _FALLBACKS))))
        while number in self.taken[1] or number < self.taken[0]:
            number += self._step
        units = order.read(number, self._step)
        if batching.ranks.size > 1 and isinstance(batching.source, ComputedSampler):
            units = batching.source.by_lane(units, number, self.epoch)
        if batching.ranks.size > 1 or len(units) < self._step:
            units = batching.share(units, order.head)
            if not len(units):
                return None
        self._next = number + self._step
        indices = units[0] if batching.unit == "batch" else units
        seed = None if self.seed is None else derive_seed(self.seed, self.epoch, number, batching.seed_rank)
        worker = load.index(min(load)) if load else next(self._turns)
        fallbacks = self._fallbacks(indices) if self._replaces else ()
        return Task(self.run, number, worker, seed, self.epoch, self.seed, indices, None, None, fallbacks)

    def _fallbacks(self, indices: Any) -> Sequence[Any]:
        source, head = self._batching.source, self.order.head
        if isinstance(source, _WHOLE_DATASET_SAMPLERS) and isinstance(self.order, DrawnOrder):
            return range(length_of(getattr(source, "data_source", getattr(source, "dataset", None))) or 0)
        # The sampler may cover only part of the dataset, and the rest may be held out.
        return [*plain(list(indices)), *(itertools.chain(*head) if self._batching.unit == "batch" else head)]

    def take(self, task: Task, result: Result | None = None) -> None:
        first, ahead = self.taken
        if task.number == first and not ahead:
            self.taken = first + self._step, ahead
            return
        ahead |= {task.number}
        while first in ahead:
            first += self._step
        self.taken = first, frozenset(number for number in ahead if number > first)

    @property
    def finished(self) -> bool:
        """Whether this rank has been given its last batch."""
        left = len(self.order.read(self.counted[0], self._step))
        return self.exhausted or not (self._batching.count(left) or self.order.failed)

    def latest_step(self) -> Sequence[Any]:
        """The units of all ranks in the step that the trainer has just been given."""
        return self.order.read(self.counted[0] - self._step, self._step)

    def state(self) -> State | None:
        position, ahead = self.counted
        if self.finished:
            return None
        if self._job.on_error == "skip" and self.has_more and not self._job.distributed:
            only_bad_may_be_left = not len(self.order.read(position + self._job.max_errors, 1))
            if only_bad_may_be_left and not self.has_more():
                return None
        order = self.order.state(position)
        return {"order seed": self.order.seed, "position": position, "ahead": sorted(ahead), "order": order}
