"""Where a loader's work is done, and where its batches go."""

from dataclasses import dataclass
from typing import Literal

import torch

from stoker.engine.batching import Distributed
from stoker.engine.ranks import Ranks

ExecutorName = Literal["auto", "processes", "threads"]


@dataclass(frozen=True)
class Placement:
    executor: ExecutorName
    distributed: Distributed
    process_group: "torch.distributed.ProcessGroup | None"
    device: torch.device | None

    def __post_init__(self) -> None:
        if self.process_group is not None and not self.distributed:
            raise ValueError("process_group names the ranks to shard over, so it needs distributed=True.")

    @property
    def ranks(self) -> Ranks:
        """Asked anew each time: a loader may be older than the process group."""
        return Ranks.of(self.process_group)

    @property
    def equal_steps(self) -> bool:
        return self.distributed is True

    @property
    def device_type(self) -> str:
        return "cpu" if self.device is None else self.device.type
