"""This process's place among the ranks, and how ranks exchange values."""

import os
import pickle
import weakref
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from stoker.compat.torch_groups import gloo_twin

T = TypeVar("T")

_twins: "weakref.WeakKeyDictionary[dist.ProcessGroup, Any]" = weakref.WeakKeyDictionary()


def rank_and_world_size(group: "dist.ProcessGroup | None" = None) -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        if (rank := dist.get_rank(group)) < 0:
            raise ValueError("This rank is not a member of process_group, so it has no share of the data.")
        return rank, dist.get_world_size(group)
    return 0, 1


def local_world_size() -> int:
    """How many ranks run on this machine. Lightning's launchers and `multiprocessing.spawn` do not say."""
    for name in ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if size := _number_in(name):
            return size
    size = max(rank_and_world_size()[1], _number_in("WORLD_SIZE"))
    if size == 1 or os.environ.get("MASTER_ADDR", "").startswith(("127.", "localhost", "::1")):
        return size
    return min(size, torch.cuda.device_count() or 1)


def _number_in(variable: str) -> int:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else 0


def _cpu_group(group: "dist.ProcessGroup") -> Any:
    """A group of the same ranks that needs no device, and so never waits behind the training step."""
    if dist.get_backend(group) == dist.Backend.GLOO:
        return group
    if group not in _twins:
        _twins[group] = gloo_twin(group)
    return _twins[group]


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = None

    @classmethod
    def of(cls, group: "dist.ProcessGroup | None") -> "Ranks":
        return cls(*rank_and_world_size(group), group)

    def gather(self, value: T) -> list[T]:
        data = pickle.dumps(value)
        return [pickle.loads(each) for each in self.gather_bytes(data, self._longest(data))]

    def gather_bytes(self, data: bytes, size: int) -> list[memoryview]:
        """Each rank's data, padded with zeros to a size that all agree on. That halves the round trips."""
        frames = torch.empty(self.size, size, dtype=torch.uint8, device="cpu")
        self._gloo().allgather([list(frames)], [_padded(data, size)]).wait()
        return [frame.data for frame in frames.numpy()]

    def from_first(self, value: T) -> T:
        data = b"" if self.rank else pickle.dumps(value)
        self._gloo().broadcast(frame := _padded(data, self._longest(data)), 0).wait()
        return pickle.loads(frame.numpy().data) if self.rank else value

    def _longest(self, data: bytes) -> int:
        sizes = self.gather_bytes(len(data).to_bytes(8), 8)
        return max(map(int.from_bytes, sizes))

    def _gloo(self) -> Any:
        return _cpu_group(self.group or dist.group.WORLD)  # type: ignore[arg-type]


def _padded(data: bytes, size: int) -> torch.Tensor:
    return torch.frombuffer(bytearray(data.ljust(size, b"\0")), dtype=torch.uint8)
