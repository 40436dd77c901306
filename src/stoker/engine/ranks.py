"""This process's place among the ranks, and the few words that they exchange."""

import functools
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

from stoker.base.streams import rank_and_world_size

T = TypeVar("T")


@functools.cache
def _cpu_group(group: "dist.ProcessGroup") -> Any:
    """A group of the same ranks that needs no device, and so never waits behind the training step."""
    if dist.get_backend(group) == dist.Backend.GLOO:
        return group
    return dist.new_group(dist.get_process_group_ranks(group), backend="gloo", use_local_synchronization=True)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = None

    @classmethod
    def of(cls, group: "dist.ProcessGroup | None") -> "Ranks":
        rank, size = rank_and_world_size(group)
        if rank < 0:
            raise ValueError("This rank is not a member of process_group, so it has no share of the data.")
        return cls(rank, size, group)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        dist.all_gather_object(values, value, group=_cpu_group(self.group or dist.group.WORLD))
        return values

    def from_first(self, value: T) -> T:
        box, group = [value], _cpu_group(self.group or dist.group.WORLD)
        dist.broadcast_object_list(box, dist.get_global_rank(group, 0), group=group)
        return box[0]
