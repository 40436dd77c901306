"""What to issue next and what was delivered: the only thing that a checkpoint holds."""

import itertools
import pickle
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stoker.engine.batching import Batching
from stoker.engine.order import Order
from stoker.engine.seeding import derive_seed, plain
from stoker.engine.task import Result, State, StreamStep, Task

_runs = itertools.count(1)
_SPARES = 16


class Cursor(ABC):
    def __init__(self, epoch: int, seed: int | None) -> None:
        self.run = next(_runs)
        self.epoch, self.seed = epoch, seed
        #: Whether the iterator has run out, and whether the user has let go of it.
        self.exhausted = self.dropped = False
        #: The seed of the workers' generators, where no `seed` overrides it for each task.
        self.worker_seed: int | None = None
        #: What a checkpoint needs besides `state()` to make this cursor again.
        self.context: State = {}

    @abstractmethod
    def issue(self, load: Sequence[int] | None) -> Task | None:
        """The next task. `load` counts each worker's open tasks, and is None when they take turns."""

    @abstractmethod
    def deliver(self, task: Task, result: Result) -> None: ...

    @abstractmethod
    def state(self) -> State | None:
        """How to continue this epoch, or None if nothing is left of it."""

    @property
    def has_dealt(self) -> bool:
        """Whether the epoch is known to hold a batch, if only for another rank."""
        return False

    def reissue(self, task: Task) -> Task | None:
        """The task for a new worker to run in place of a dead one, if there safely is one."""
        return task


class IndexCursor(Cursor):
    """A task's number is its position in the order of all ranks, so any number of ranks can continue."""

    def __init__(
        self,
        epoch: int,
        seed: int | None,
        batching: Batching,
        order: Order,
        workers: int,
        spares: range | None,
        saved: State,
    ) -> None:
        super().__init__(epoch, seed)
        self.order = order
        self._batching, self._spares = batching, spares
        self._turns = itertools.cycle(range(max(workers, 1)))
        self._next: int = saved.get("position", 0)
        #: The units of each step from the first undelivered one on, by position.
        self._open: dict[int, Sequence[Any]] = {}
        #: The positions of steps that were delivered before an earlier one.
        self._ahead: set[int] = set(saved.get("ahead", ()))
        #: The units of all ranks in the latest step that gave a batch to any.
        self.latest: Sequence[Any] = ()

    def issue(self, load: Sequence[int] | None) -> Task | None:
        batching, order = self._batching, self.order
        if not self._next and (batching.distributed or self._spares is not None):
            order.head = plain(list(order.peek(max(batching.ranks.size, _SPARES))))
        while len(units := order.take(batching.units_a_step)):
            number, self._next = self._next, self._next + len(units)
            self._open[number] = units
            mine = batching.share(units, order.head)
            if len(mine) or batching.serves_first_rank(units):
                self.latest = units
            if number in self._ahead or not len(mine):
                self._close(number)
                continue
            indices = mine[0] if batching.unit == "batch" else mine
            seed = self.seed
            if seed is not None:
                seed = derive_seed(seed, self.epoch, number, batching.seed_rank)
            worker = load.index(min(load)) if load else next(self._turns)
            return Task(self.run, number, worker, seed, indices, None, self._spares_for(indices))
        return None

    def _spares_for(self, indices: Any) -> Sequence[Any]:
        if self._spares is None or self._spares:
            return self._spares or ()
        # The sampler may cover only part of the dataset, and the rest may be held out.
        head = self.order.head
        return [*plain(list(indices)), *(itertools.chain(*head) if self._batching.unit == "batch" else head)]

    def deliver(self, task: Task, result: Result) -> None:
        self._close(task.number)

    def _close(self, number: int) -> None:
        self._ahead.add(number)
        while (first := next(iter(self._open), None)) in self._ahead:
            self._ahead.remove(first)
            del self._open[first]

    @property
    def has_dealt(self) -> bool:
        return self._batching.distributed == "exact" and len(self.latest) > 0

    @property
    def finished(self) -> bool:
        """Whether this rank has been delivered its last batch."""
        return not self._open and not self._batching.count(len(self.order.peek(self._batching.units_a_step)))

    def state(self) -> State | None:
        if self.finished:
            return None
        position = next(iter(self._open), self._next)
        order = self.order.state(position, list(self._open.values()))
        return {"position": position, "ahead": sorted(self._ahead), "order": order}


class _Stream(NamedTuple):
    """One worker's stream, as far as it has been delivered."""

    step: int = 0
    ended: bool = False
    state: bytes | None = None


@dataclass
class Reading:
    """One rank's streams by worker: all of them, or in news for other ranks, those that have moved."""

    worker_seed: int | None = None
    streams: dict[int, _Stream] = field(default_factory=dict)

    @classmethod
    def load(cls, saved: State) -> "Reading":
        streams = (
            _Stream(stream["step"], stream["ended"], stream["state"] and pickle.dumps(stream["state"]))
            for stream in saved["streams"]
        )
        return cls(saved["worker seed"], dict(enumerate(streams)))

    def state(self) -> State:
        streams = [
            {"step": stream.step, "ended": stream.ended, "state": stream.state and pickle.loads(stream.state)}
            for stream in self.streams.values()
        ]
        return {"worker seed": self.worker_seed, "streams": streams}


class StreamCursor(Cursor):
    """Follows other ranks' streams too if it is told of them, so that its checkpoint serves them all."""

    def __init__(
        self, epoch: int, seed: int | None, rank: int, workers: int, stateful: bool, saved: State
    ) -> None:
        super().__init__(epoch, seed)
        self._rank, self._stateful = rank, stateful
        self._readings = {int(other): Reading.load(each) for other, each in saved.get("ranks", {}).items()}
        fresh = Reading(None, {worker: _Stream() for worker in range(max(workers, 1))})
        mine = self._readings.setdefault(rank, fresh)
        self._streams = list(mine.streams.values())
        self._held: dict[int, Reading] | None = None
        self._untold = set(range(len(self._streams)))
        self._issued = [stream.step for stream in self._streams]
        self._numbers = itertools.count()
        if any(stream.step and not stream.ended and not stream.state for stream in self._streams):
            # A replay must draw what the first reading drew.
            self.worker_seed = mine.worker_seed
            warnings.warn(
                "The dataset has no state_dict() and load_state_dict(), so it resumes by replay: it is read "
                "from its start, and what was delivered is dropped. That is right only if it repeats.",
                stacklevel=2,
            )

    def issue(self, load: Sequence[int] | None) -> Task | None:
        live = [worker for worker, stream in enumerate(self._streams) if not stream.ended]
        if not live:
            return None
        worker = min(live, key=(load or self._issued).__getitem__)
        seed = None if self.seed is None else derive_seed(self.seed, self.epoch, "stream", self._rank, worker)
        step = StreamStep(self.epoch, self.seed, self._issued[worker])
        self._issued[worker] += 1
        return self._with_state(Task(self.run, next(self._numbers), worker, seed, stream=step))

    def _with_state(self, task: Task) -> Task:
        stream = self._streams[task.worker]
        if task.stream and task.stream.step == stream.step:
            return task._replace(stream=task.stream._replace(state=stream.state))
        return task

    def deliver(self, task: Task, result: Result) -> None:
        stream = self._streams[task.worker]
        if not stream.ended:
            self._streams[task.worker] = _Stream(stream.step + 1, result.stream_ended, result.stream_state)
            self._untold.add(task.worker)

    def reissue(self, task: Task) -> Task | None:
        stream = self._streams[task.worker]
        if stream.ended:
            return task._replace(stream=task.stream and task.stream._replace(ended=True))
        return self._with_state(task) if stream.state or (self._stateful and not stream.step) else None

    def news(self) -> Reading:
        moved, self._untold = sorted(self._untold), set()
        return Reading(self.worker_seed, {worker: self._streams[worker] for worker in moved})

    def hear(self, rank: int, news: Reading) -> None:
        if rank != self._rank:
            known = self._readings.get(rank, Reading()).streams
            self._readings[rank] = Reading(news.worker_seed, known | news.streams)

    def hold(self) -> None:
        """Have checkpoints stay here while the next batch is read ahead."""
        self._held = self._snapshot()

    def _snapshot(self) -> dict[int, Reading]:
        return self._readings | {self._rank: Reading(self.worker_seed, dict(enumerate(self._streams)))}

    def state(self) -> State | None:
        if self.exhausted:
            return None
        readings = self._held or self._snapshot()
        return {"ranks": {str(rank): reading.state() for rank, reading in sorted(readings.items())}}
