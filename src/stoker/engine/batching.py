"""What a loader's samplers come to: a source of units, and how units are dealt into ranks' batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch.utils.data

from stoker.engine.ranks import Ranks
from stoker.samplers.distributed import DistributedSampler
from stoker.samplers.standard import BatchSampler

Distributed = bool | Literal["exact"]


def length_of(value: Any) -> int | None:
    try:
        return len(value)
    except (TypeError, NotImplementedError):
        return None


def inner_samplers(sampler: Any) -> list[Any]:
    """A sampler and those that it wraps."""
    chain: list[Any] = []
    while sampler is not None and not any(sampler is seen for seen in chain):
        chain.append(sampler)
        sampler = getattr(sampler, "sampler", None)
    return chain


def _own_rank(sampler: Any) -> int | None:
    """The rank that a sampler shards for, if it does."""
    for link in inner_samplers(sampler):
        if any(hasattr(link, name) for name in ("num_replicas", "world_size", "num_processes")):
            rank = getattr(link, "rank", getattr(link, "process_index", None))
            if isinstance(rank, int):
                return rank
    return None


@dataclass(frozen=True)
class Batching:
    source: Any
    #: What the source yields: indices to be batched, whole batches, or indices under `batch_size=None`.
    unit: Literal["index", "batch", "single"]
    units_a_batch: int
    drop_last: bool
    distributed: Distributed
    #: The ranks that we deal to. Only this one, if the source has already been sharded.
    ranks: Ranks
    #: Sets this rank's random draws apart from the others'.
    seed_rank: int

    @classmethod
    def of(cls, sampler: Any, batch_sampler: Any, distributed: Distributed, group: Any) -> "Batching":
        source = sampler if batch_sampler is None else batch_sampler
        own_rank = _own_rank(source)
        ranks = Ranks.of(group) if distributed and own_rank is None else Ranks()
        dealing = (distributed, ranks, own_rank or ranks.rank)
        if batch_sampler is None:
            return cls(sampler, "single", 1, False, *dealing)
        drop_last = getattr(batch_sampler, "drop_last", False) is True
        if type(source) in (BatchSampler, torch.utils.data.BatchSampler):
            return cls(source.sampler, "index", source.batch_size, drop_last, *dealing)
        return cls(source, "batch", 1, drop_last, *dealing)

    @property
    def units_a_step(self) -> int:
        return self.units_a_batch * self.ranks.size

    def share(self, units: Sequence[Any], head: Sequence[Any]) -> Sequence[Any]:
        """This rank's part of one step's units. A short last step is padded from the epoch's `head`."""
        rank, size = self.ranks.rank, self.ranks.size
        mine = units[rank::size] if size > 1 else units
        if len(units) == self.units_a_step:
            return mine
        if self.distributed == "exact":
            return () if self.drop_last and len(mine) < self.units_a_batch else mine
        if self.drop_last:
            return ()
        if len(mine) < math.ceil(len(units) / size):
            padding = head[(rank - len(units) % size) % len(head)]
            return [*(mine.tolist() if hasattr(mine, "tolist") else mine), padding]
        return mine

    def count(self, units: int) -> int:
        """The batches that this rank gets of so many units."""
        steps, rest = divmod(units, self.units_a_step)
        return steps + bool(self.share(range(rest), [0]))

    def length(self) -> int:
        source = self.source
        if self.distributed == "exact" and is_distributed_sampler(source):
            return self.count(len(range(source.rank, unpadded_size(source), source.num_replicas)))
        return self.count(len(source))


def is_distributed_sampler(sampler: Any) -> bool:
    return type(sampler) in (DistributedSampler, torch.utils.data.DistributedSampler)


def unpadded_size(sampler: Any) -> int:
    return min(len(sampler.dataset), int(sampler.total_size))
