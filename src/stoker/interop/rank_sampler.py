"""The face that a loader with `distributed=` shows to frameworks.

Lightning shards any sampler that is not a torch `DistributedSampler`, and tells it the epoch.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch.utils.data

from stoker.base.streams import rank_and_world_size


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
