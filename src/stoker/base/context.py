"""What the running task lends to the code it calls: memory, randomness, a timer and its place.

`__getitem__` and `collate_fn` take no argument for these, so they travel with the thread. Outside a
loader the defaults apply: torch's allocator, torch's global generator and a timer that nobody reads.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt
import torch
import torch.utils.data

from stoker.base.timer import StageTimer

Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]

_KEY_LIMIT = 2**63 - 1


def allocate_plainly(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any
    rng: None = None
    worker_method: str = "multiprocessing"

    def __getattribute__(self, name: str) -> Any:
        current.context.asked_place = True
        return super().__getattribute__(name)


def _raise(error: Exception, file: str | None) -> NoReturn:
    raise error


@dataclass(frozen=True, slots=True)
class StreamInfo:
    """The place of one reader of a stream. Each worker of each rank is a reader."""

    rank: int
    world_size: int
    worker: int
    num_workers: int
    #: The loader's epoch number. None outside Stoker's loader.
    epoch: int | None = None
    #: The loader's `seed=`, which is the same on every rank and worker.
    seed: int | None = None
    #: Takes a failure that the stream can read on from, and its file. Raises it, or records it if the
    #: loader's `on_error` says so.
    report: Callable[[Exception, str | None], None] = _raise
    #: Takes the items that `shard` is given, which all readers must agree on.
    note_items: Callable[[Sequence[Any]], None] | None = None

    @property
    def reader(self) -> int:
        """This reader's number among the workers of all ranks. Neighbours are on different ranks."""
        return self.worker * self.world_size + self.rank

    @property
    def num_readers(self) -> int:
        return self.num_workers * self.world_size


class TaskContext:
    #: Set under a loader's `concurrency=` and `retries=`: its `Threads`, how often a remote read is tried
    #: again, and the files that the running task has fetched or failed to.
    threads: Any = None
    retries: int | None = None
    fetched: dict[str, bytes | OSError] | None = None
    #: False while a sample that is loaded side by side with others may not draw random numbers yet.
    has_turn = True

    def __init__(self, allocate: Allocate = allocate_plainly, fuse: bool = True) -> None:
        #: Makes an uninitialised batch tensor where it is cheapest to hand over.
        self.allocate = allocate
        #: Below this many bytes, `allocate` gives plain memory, so a caller need not go out of its way.
        self.plain_below = 0
        #: Whether a fused batch may leave its images `Unscaled`, for the device to finish.
        self.defer_scaling = False
        #: The task's `Deferral`, from the moment that it starts to defer images.
        self.deferral: Any = None
        #: The loader's epoch number and its `seed=`. None outside Stoker's loader.
        self.epoch: int | None = None
        self.seed: int | None = None
        #: False under `DataLoader(fuse=False)`.
        self.fuse = fuse
        #: Stands in for torch's global generator, which threads cannot share repeatably.
        self.generator: torch.Generator | None = None
        #: The dataset's indices of the samples being collated, so that an error can name them.
        self.indices: Sequence[object] = ()
        self.timer = StageTimer()
        self.worker: WorkerInfo | None = None
        self.stream: StreamInfo | None = None
        #: Whether the code has looked at those two. A stream that never does is read whole by every worker.
        self.asked_place = False

    def take_turn(self) -> None:
        """Wait until the samples before this one in its batch are done."""


class _Current(threading.local):
    def __init__(self) -> None:
        self.context = TaskContext()


current = _Current()


def get_worker_info() -> Any:
    """The calling worker's `id`, `num_workers`, `seed` and `dataset`, or None outside a worker."""
    return current.context.worker or torch.utils.data.get_worker_info()


@contextmanager
def plain_path() -> Iterator[None]:
    """Run a block as under `fuse=False`."""
    context = current.context
    before = context.fuse, context.deferral
    context.fuse, context.deferral = False, None
    try:
        yield
    finally:
        context.fuse, context.deferral = before


def draw_keys(count: int) -> npt.NDArray[np.int64]:
    """Draw random keys. One call for `n` keys gives what `n` calls for one key give."""
    generator = current.context.generator
    return torch.randint(_KEY_LIMIT, (count,), generator=generator, device="cpu").numpy()
