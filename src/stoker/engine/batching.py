"""What a loader's samplers come to: a source of units, and how units are dealt into ranks' batches."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch.utils.data

from stoker.engine.ranks import Ranks
from stoker.interop.rank_sampler import without_listener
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
        sampler = without_listener(getattr(sampler, "sampler", None))
    return chain


def own_ranks(sampler: Any) -> Ranks | None:
    """The rank that a sampler shards for, and of how many, if it does."""
    for link in inner_samplers(sampler):
        rank = getattr(link, "rank", getattr(link, "process_index", None))
        for name in ("num_replicas", "world_size", "num_processes"):
            if isinstance(rank, int) and isinstance(size := getattr(link, name, None), int):
                return Ranks(rank, size)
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
        own = own_ranks(source)
        ranks = Ranks.of(group) if distributed and own is None else Ranks()
        dealing = (distributed, ranks, (own or ranks).rank)
        if batch_sampler is None:
            return cls(sampler, "single", 1, False, *dealing)
        drop_last = getattr(batch_sampler, "drop_last", False) is True
        if type(source) in (BatchSampler, torch.utils.data.BatchSampler):
            return cls(without_listener(source.sampler), "index", source.batch_size, drop_last, *dealing)
        return cls(source, "batch", 1, drop_last, *dealing)

    @property
    def units_a_step(self) -> int:
        return self.units_a_batch * self.ranks.size

    def share(self, units: Sequence[Any], head: Sequence[Any]) -> Sequence[Any]:
        """This rank's part of one step's units. A short last step is padded from the epoch's `head`.

        The parts lie one after the other, so a gather gives the sampler's order with the padding last.
        """
        rank, (each, spare) = self.ranks.rank, divmod(len(units), self.ranks.size)
        if self.distributed == "exact":
            start = rank * each + min(rank, spare)
            mine = units[start : start + each + (rank < spare)]
            return () if self.drop_last and len(mine) < self.units_a_batch else mine
        if self.drop_last and len(units) < self.units_a_step:
            return ()
        if spare:
            padding = itertools.islice(itertools.cycle(head), self.ranks.size - spare)
            units, each = [*(units.tolist() if hasattr(units, "tolist") else units), *padding], each + 1
        return units[rank * each : (rank + 1) * each]

    def serves_first_rank(self, units: Sequence[Any]) -> bool:
        """Whether a step gives any rank a batch: none gets more of it than the first."""
        return len(replace(self, ranks=Ranks(0, self.ranks.size)).share(range(len(units)), [0])) > 0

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
