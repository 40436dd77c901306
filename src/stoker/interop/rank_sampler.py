"""The face that a loader shows to frameworks.

Lightning shards any sampler that is not a torch `DistributedSampler`. It tells the epoch to samplers alone,
and does not restore a loader from a checkpoint that was taken between epochs.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch.utils.data

from stoker.base.streams import rank_and_world_size


class EpochSampler:
    """Stands for `source` where Lightning looks for a `set_epoch`, and passes the epoch to the loader."""

    def __init__(self, source: Any, set_epoch: Callable[[int], None]) -> None:
        self.source, self.set_epoch = source, set_epoch

    def __iter__(self) -> Iterator[Any]:
        yield from self.source

    def __len__(self) -> int:
        return len(self.source)


def source_of(sampler: Any) -> Any:
    return sampler.source if isinstance(sampler, EpochSampler) else sampler


def listen_for_epochs(loader: dict[str, Any], set_epoch: Callable[[int], None]) -> None:
    """Give a loader, by its attributes, an `EpochSampler` in a place that users seldom look at."""
    if isinstance(loader["dataset"], torch.utils.data.IterableDataset):
        loader["sampler"] = EpochSampler(source_of(loader["sampler"]), set_epoch)
    elif loader["batch_size"] is not None:  # Then the batch sampler is the loader's own.
        loader["batch_sampler"] = batches = copy.copy(loader["batch_sampler"])
        batches.sampler = EpochSampler(source_of(batches.sampler), set_epoch)
    elif loader["batch_sampler"] is not None:  # Then the sampler is an unused default.
        loader["sampler"] = EpochSampler(source_of(loader["sampler"]), set_epoch)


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
