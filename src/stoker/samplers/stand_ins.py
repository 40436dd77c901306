"""Samplers that stand for the user's, where frameworks look at a loader. The loader never runs them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch.utils.data

from stoker.base.ranks import rank_and_world_size


class EpochSampler:
    """Stands for `source` where frameworks look for a `set_epoch`, and passes the epoch to the loader."""

    def __init__(self, source: Any, set_epoch: Callable[[int], None]) -> None:
        self.source, self.set_epoch = source, set_epoch

    def __iter__(self) -> Iterator[Any]:
        yield from self.source

    def __len__(self) -> int:
        return len(self.source)


class RankSampler(torch.utils.data.DistributedSampler[Any]):
    """Stands as `loader.sampler`. The loader deals out `source` itself and never iterates this."""

    def __init__(self, source: Any, group: Any, set_epoch: Callable[[int], None]) -> None:
        self.source = source
        self.shuffle = not isinstance(source, torch.utils.data.SequentialSampler)
        self._group, self._set_epoch = group, set_epoch

    @property
    def rank(self) -> int:  # type: ignore[override]
        return rank_and_world_size(self._group)[0]

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return rank_and_world_size(self._group)[1]

    def set_epoch(self, epoch: int) -> None:
        self._set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.source, self.rank, None, self.num_replicas)

    def __len__(self) -> int:
        return len(range(self.rank, len(self.source), self.num_replicas))


def user_sampler(sampler: Any) -> Any:
    return sampler.source if isinstance(sampler, EpochSampler | RankSampler) else sampler


def without_stand_in(sampler: Any) -> Any:
    """As `user_sampler`, inside another sampler, where a `RankSampler` does shard."""
    return sampler.source if isinstance(sampler, EpochSampler) else sampler


def inner_samplers(sampler: Any) -> list[Any]:
    """A sampler and those that it wraps."""
    chain: list[Any] = []
    while sampler is not None and not any(sampler is seen for seen in chain):
        chain.append(sampler)
        sampler = without_stand_in(getattr(sampler, "sampler", None))
    return chain
