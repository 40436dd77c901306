"""What a loader's samplers come to: a source of units, and how units are dealt into ranks' batches."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch.utils.data

from stoker.base.ranks import Ranks
from stoker.engine.config import Config, Distributed
from stoker.samplers.distributed import DistributedSampler
from stoker.samplers.draws import Draw, find_draw, unpadded_size
from stoker.samplers.stand_ins import inner_samplers, without_stand_in
from stoker.samplers.standard import BatchSampler


def length_of(value: Any) -> int | None:
    try:
        return len(value)
    except (TypeError, NotImplementedError):
        return None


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
    def of(cls, config: Config) -> "Batching":
        batches, distributed = config.batch_sampler, config.options.distributed
        source = config.sampler if batches is None else batches
        own = own_ranks(source)
        ranks = Ranks.of(config.options.process_group) if distributed and own is None else Ranks()
        dealing = (distributed, ranks, (own or ranks).rank)
        if batches is None:
            return cls(source, "single", 1, False, *dealing)
        drop_last = getattr(batches, "drop_last", False) is True
        if type(source) in (BatchSampler, torch.utils.data.BatchSampler):
            return cls(without_stand_in(source.sampler), "index", source.batch_size, drop_last, *dealing)
        return cls(source, "batch", 1, drop_last, *dealing)

    @property
    def units_a_step(self) -> int:
        return self.units_a_batch * self.ranks.size

    def draw(self) -> Draw | None:
        return find_draw(self.source, self.unit == "batch", self.distributed == "exact")

    def share(self, units: Sequence[Any], head: Sequence[Any]) -> Sequence[Any]:
        """This rank's part of one step's units. A short last step is padded from the epoch's `head`.

        The parts lie one after the other, so a gather gives the sampler's order with the padding last.
        """
        rank, (each, extra) = self.ranks.rank, divmod(len(units), self.ranks.size)
        if self.distributed == "exact":
            start = rank * each + min(rank, extra)
            mine = units[start : start + each + (rank < extra)]
            return () if self.drop_last and len(mine) < self.units_a_batch else mine
        if self.drop_last and len(units) < self.units_a_step:
            return ()
        if extra:
            padding = itertools.islice(itertools.cycle(head), self.ranks.size - extra)
            units, each = [*(units.tolist() if hasattr(units, "tolist") else units), *padding], each + 1
        return units[rank * each : (rank + 1) * each]

    def count(self, units: int) -> int:
        """The batches that this rank gets of so many units."""
        steps, rest = divmod(units, self.units_a_step)
        return steps + bool(self.share(range(rest), [0]))

    def length(self) -> int:
        source = self.source
        is_padded = type(source) in (DistributedSampler, torch.utils.data.DistributedSampler)
        if self.distributed == "exact" and is_padded:
            return self.count(len(range(source.rank, unpadded_size(source), source.num_replicas)))
        return self.count(len(source))
