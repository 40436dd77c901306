"""A loader's settings, as one iterator sees them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.utils.data

from stoker.base.fusion import Fusion

Distributed = bool | Literal["exact"]
OnError = Literal["raise", "skip", "replace"]
#: Part of a checkpoint: plain data only.
State = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """Arguments that a loader keeps apart from its attributes, whose names a subclass may use otherwise."""

    executor: str
    distributed: Distributed
    process_group: "torch.distributed.ProcessGroup | None"
    device: torch.device | None
    concurrency: int = 1
    retries: int | None = None

    def __post_init__(self) -> None:
        if self.process_group is not None and not self.distributed:
            raise ValueError("process_group names the ranks to shard over, so it needs distributed=True.")


@dataclass(frozen=True)
class Job:
    """What every task of an iterator has in common. Each worker gets it once."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    num_workers: int
    #: False with `batch_size=None`: a task is then one sample, which `collate_fn` gets bare.
    batched: bool
    #: Only streams need these two. The task of a map-style dataset lists its indices.
    batch_size: int | None
    drop_last: bool
    #: Takes the dataset and `collate_fn`. None with `fuse=False`.
    find_fusion: Callable[[Any, Any], Fusion] | None
    path_of: Callable[[Any, Any], str | None]
    on_error: OnError
    max_errors: int
    defer_scaling: bool
    rank: int
    world_size: int
    distributed: Distributed
    concurrency: int = 1
    #: None leaves the user's code untried again, and Stoker's remote reads to their default.
    retries: int | None = None

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, torch.utils.data.IterableDataset)

    @property
    def refills(self) -> bool:
        """Whether a batch that skipping has emptied is filled again, to keep ranks in step."""
        return self.on_error == "skip" and self.distributed is True

    def suits_threads(self) -> bool:
        """Whether whole batches are made by code of ours, which mostly runs without Python's lock."""
        fusion = self.find_fusion(self.dataset, self.collate_fn) if self.find_fusion else Fusion()
        return bool(self.batched and fusion.batch and not fusion.holds_gil)


@dataclass(frozen=True)
class Config:
    job: Job
    options: Options
    sampler: Any
    batch_sampler: Any
    generator: torch.Generator | None
    multiprocessing_context: Any
    persistent_workers: bool
    prefetch_factor: int | None
    pin_memory: bool
    in_order: bool
    timeout: float
    max_restarts: int
    #: The warnings that the loader has already given.
    warned: set[str]

    @property
    def feeds_gpu(self) -> bool:
        return self.options.device is not None and self.options.device.type == "cuda"

    @property
    def window(self) -> int:
        """How many tasks are out while the trainer has a batch."""
        return (self.prefetch_factor or 2) * self.job.num_workers or int(self.feeds_gpu)
