"""The samplers that a loader shows to frameworks.

Lightning and Fabric tell the epoch to samplers alone, and shard any that is not a `DistributedSampler`.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch.utils.data

from stoker.base.shard import rank_and_world_size
from stoker.engine.config import Config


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


def stand_ins(config: Config, counts_epochs: bool, announce: Callable[[int], None]) -> dict[str, Any]:
    """The attributes that a loader needs for a framework's `set_epoch` to reach `announce`."""
    sampler, options = config.sampler, config.options
    if config.job.is_stream:
        return {"sampler": EpochSampler(sampler, announce)}
    if options.distributed and not isinstance(sampler, torch.utils.data.DistributedSampler):
        return {"sampler": RankSampler(sampler, options.process_group, announce)}
    if not counts_epochs or config.batch_sampler is None:
        return {}
    if config.job.batch_size is None:  # The batch sampler is the user's, and the sampler an unused default.
        return {"sampler": EpochSampler(sampler, announce)}
    batches = copy.copy(config.batch_sampler)  # Users seldom look inside this one.
    batches.sampler = EpochSampler(user_sampler(batches.sampler), announce)
    return {"batch_sampler": batches}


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
