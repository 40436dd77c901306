"""This process's place among the ranks, and how ranks exchange values."""

import functools
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


def rank_and_world_size(group: "dist.ProcessGroup | None" = None) -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        if (rank := dist.get_rank(group)) < 0:
            raise ValueError("This rank is not a member of process_group, so it has no share of the data.")
        return rank, dist.get_world_size(group)
    return 0, 1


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
        return cls(*rank_and_world_size(group), group)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        dist.all_gather_object(values, value, group=_cpu_group(self.group or dist.group.WORLD))
        return values

    def gather_bytes(self, data: bytes, size: int) -> list[memoryview]:
        """Each rank's data, padded with zeros to a size that all agree on. That halves the round trips."""
        frames = torch.empty(self.size, size, dtype=torch.uint8, device="cpu")
        mine = torch.frombuffer(bytearray(data.ljust(size, b"\0")), dtype=torch.uint8)
        dist.all_gather(list(frames), mine, group=_cpu_group(self.group or dist.group.WORLD))
        return [frame.data for frame in frames.numpy()]

    def from_first(self, value: T) -> T:
        box, group = [value], _cpu_group(self.group or dist.group.WORLD)
        dist.broadcast_object_list(box, dist.get_global_rank(group, 0), group=group)
        return box[0]
