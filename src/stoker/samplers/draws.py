"""Recognising the samplers whose epoch is a function of one generator, and so can be drawn again."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.utils.data

from stoker.samplers import standard
from stoker.samplers.base import DrawnBatchSampler, DrawnSampler
from stoker.samplers.distributed import DistributedSampler

Draw = Callable[[torch.Generator | None], Iterator[Any]]

_TWINS: dict[type, Any] = {
    torch.utils.data.SequentialSampler: standard.SequentialSampler,
    torch.utils.data.RandomSampler: standard.RandomSampler,
    torch.utils.data.SubsetRandomSampler: standard.SubsetRandomSampler,
    torch.utils.data.WeightedRandomSampler: standard.WeightedRandomSampler,
    torch.utils.data.DistributedSampler: DistributedSampler,
}
_PIECE = 1 << 16


def find_draw(source: Any, yields_batches: bool, unpadded: bool) -> Draw | None:
    """The function that draws the source's epoch from a generator, if the source is known to be just that."""
    if isinstance(source, range) and not yields_batches:
        starts = range(0, len(source), _PIECE)
        return lambda _: (np.array(source[start : start + _PIECE]) for start in starts)
    kind = _TWINS.get(type(source), type(source))
    base = DrawnBatchSampler if yields_batches else DrawnSampler
    known_iterations = (base.__iter__, standard.SubsetRandomSampler.__iter__)
    if not issubclass(kind, base) or kind.__iter__ not in known_iterations:
        return None
    if issubclass(kind, standard.SubsetRandomSampler) and not _holds_integers(source.indices):
        return None
    if kind is DistributedSampler and unpadded:
        source = copy.copy(source)
        source.total_size = unpadded_size(source)
    return functools.partial(kind.draw, source)


def _holds_integers(indices: Any) -> bool:
    return isinstance(indices, range) or (len(indices) > 0 and isinstance(indices[0], int | np.integer))


def unpadded_size(sampler: Any) -> int:
    """Of a `DistributedSampler`, over all ranks."""
    return min(len(sampler.dataset), int(sampler.total_size))
