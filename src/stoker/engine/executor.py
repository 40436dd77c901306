"""Where workers live. This one has none: it runs each task in the trainer's own thread."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence

import torch

from stoker.base.context import Allocate
from stoker.engine.buffers import BufferPool
from stoker.engine.task import IDLE, Death, Job, Result, Task, Whereabouts
from stoker.engine.worker import Worker


class Executor(ABC):
    closed = False

    @abstractmethod
    def submit(self, task: Task) -> None:
        """Queue a task with its worker, without waiting."""

    @abstractmethod
    def poll(self, timeout: float) -> Sequence[Result | Death]:
        """What has happened, waiting up to `timeout` seconds for something to."""

    @abstractmethod
    def whereabouts(self, worker: int) -> Whereabouts: ...

    @abstractmethod
    def stack(self, worker: int) -> str: ...

    def restart(self, worker: int) -> None:
        """Replace a worker whose `Death` was reported. Its queue is lost."""
        raise NotImplementedError("Only processes die alone.")

    @abstractmethod
    def close(self) -> None: ...


def local_allocator(pool: BufferPool, pinned: bool) -> Allocate:
    def allocate_pinned(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        # torch tracks copies in flight only for the blocks of its own pinned allocator, which recycles too.
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    return allocate_pinned if pinned else pool.allocate


class InlineExecutor(Executor):
    def __init__(self, job: Job, pinned: bool) -> None:
        self._pool = BufferPool(shared=False)
        self._status = [0, 0, IDLE]
        self._worker = Worker(job, "inline", local_allocator(self._pool, pinned), self._status)
        self._tasks: deque[Task] = deque()

    def submit(self, task: Task) -> None:
        self._tasks.append(task)

    def poll(self, timeout: float) -> Sequence[Result]:
        self._pool.next_task()
        return (self._worker.run(self._tasks.popleft()),)

    def whereabouts(self, worker: int) -> Whereabouts:
        return Whereabouts(*self._status)

    def stack(self, worker: int) -> str:
        return ""

    def close(self) -> None:
        self.closed = True
