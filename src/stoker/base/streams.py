"""What an iterable dataset can learn about its place among ranks and workers."""

import itertools
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import torch.distributed
import torch.utils.data

T = TypeVar("T")


def _raise(error: Exception, file: str | None) -> NoReturn:
    raise error


@dataclass(frozen=True, slots=True)
class StreamInfo:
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

    @property
    def reader(self) -> int:
        """This reader's number among the workers of all ranks. Neighbours are on different ranks."""
        return self.worker * self.world_size + self.rank

    @property
    def num_readers(self) -> int:
        return self.num_workers * self.world_size


class _Reading(threading.local):
    info: StreamInfo | None = None
    #: Whether the stream has looked at its place. One that never does is read whole by every worker.
    asked = False


reading = _Reading()


def get_stream_info() -> StreamInfo:
    """Where the calling stream is being read, under Stoker's loader, torch's, or none."""
    reading.asked = True
    if reading.info is not None:
        return reading.info
    worker = torch.utils.data.get_worker_info()
    if worker is None:
        return StreamInfo(*rank_and_world_size(), 0, 1)
    if multiprocessing.get_start_method() != "fork" and {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        # Only a fork inherits the process group. Any worker inherits what torchrun has set.
        return StreamInfo(
            int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), worker.id, worker.num_workers
        )
    return StreamInfo(*rank_and_world_size(), worker.id, worker.num_workers)


def rank_and_world_size(group: "torch.distributed.ProcessGroup | None" = None) -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(group), torch.distributed.get_world_size(group)
    return 0, 1


def shard(items: Iterable[T]) -> Iterator[T]:
    """Keep this rank's and worker's share of `items`. Call it in a dataset's `__iter__`."""
    info = get_stream_info()
    return itertools.islice(items, info.reader, None, info.num_readers)
