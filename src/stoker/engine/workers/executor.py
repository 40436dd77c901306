"""Where workers live. The inline executor has none: it runs each task in the trainer's own thread."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence

from stoker.base.context import Allocate
from stoker.engine.config import Config
from stoker.engine.device import allocate_pinned
from stoker.engine.task import Result, Task, WorkerExit
from stoker.engine.transport.buffers import BufferPool
from stoker.engine.workers.status import Status, WorkerStatus
from stoker.engine.workers.worker import Worker


class Executor(ABC):
    """Made from a `Config` and the workers' base seed. `pool.EXECUTORS` has each kind by its name."""

    closed = False
    #: The CPUs that are there for the workers, if those are not this machine's.
    cpus: int | None = None
    #: Where each worker writes its status.
    _statuses: dict[int, Status]

    @abstractmethod
    def submit(self, task: Task) -> None:
        """Queue a task with its worker, without waiting."""

    @abstractmethod
    def poll(self, timeout: float) -> Sequence[Result | WorkerExit]:
        """What has happened, waiting up to `timeout` seconds for something to."""

    def status(self, worker: int) -> WorkerStatus:
        return WorkerStatus(*self._statuses[worker])

    def stack(self, worker: int) -> str:
        return ""

    def restart(self, worker: int) -> None:
        """Replace a worker whose exit was reported. Its queue is lost."""
        raise NotImplementedError("Only processes and actors die alone.")

    def close(self) -> None:
        self.closed = True


def local_allocator(pool: BufferPool, config: Config) -> Allocate:
    return allocate_pinned if config.pin_memory or config.feeds_gpu else pool.allocate


class InlineExecutor(Executor):
    def __init__(self, config: Config, base_seed: int) -> None:
        self._pool = BufferPool(shared=False)
        allocate = local_allocator(self._pool, config)
        self._worker = Worker(config.job, "inline", allocate, list(WorkerStatus()))
        self._worker.context.plain_below = 0 if allocate is allocate_pinned else self._pool.smallest
        self._tasks: deque[Task] = deque()

    def run(self, task: Task) -> Result:
        self._pool.next_task()
        return self._worker.run(task)

    def submit(self, task: Task) -> None:
        self._tasks.append(task)

    def poll(self, timeout: float) -> Sequence[Result]:
        return (self.run(self._tasks.popleft()),)

    def close(self) -> None:
        self.closed = True
        self._worker.close()
