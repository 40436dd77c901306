"""What to issue next and what was delivered: the only thing that a checkpoint holds."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from stoker.engine.config import State
from stoker.engine.task import Result, Task

Position = TypeVar("Position")

_runs = itertools.count(1)


class Cursor(ABC, Generic[Position]):
    """A position is a value that never changes. So one assignment counts a batch, and one takes it back."""

    def __init__(self, epoch: int, seed: int | None, start: Position) -> None:
        self.run = next(_runs)
        self.epoch, self.seed = epoch, seed
        #: After the results that were taken from the workers, and after the batches that the trainer has got.
        self.taken = self.counted = start
        #: How many batches the iterator has returned, and whether it has run out.
        self.batches, self.exhausted = 0, False
        #: Set while the iterator is open: whether it has another batch, which may take a wait to find out.
        self.has_more: Callable[[], bool] | None = None
        #: The seed of the workers' generators, where no `seed` overrides it for each task.
        self.worker_seed = 0

    @abstractmethod
    def issue(self, load: Sequence[int] | None) -> Task | None:
        """The next task. `load` counts each worker's open tasks, and is None when they take turns."""

    @abstractmethod
    def take(self, task: Task, result: Result) -> None:
        """Move `taken` past a task."""

    @abstractmethod
    def state(self) -> State | None:
        """How to continue from `counted`, or None if nothing is left of the epoch."""

    def receive(self, task: Task, result: Result) -> None:
        """A result has come, perhaps long before its turn."""

    def restart(self, worker: int, lost: dict[int, Task]) -> bool:
        """Prepare a dead worker's tasks for a new one. True if that must take over a stream."""
        return False

    def close(self) -> None:
        self.has_more = None
