"""The default samplers of a dataset that brings its own order."""

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
import torch

from stoker.base.fusion import Indices
from stoker.samplers.base import DrawnSampler
from stoker.samplers.orders import LANES, Order
from stoker.samplers.standard import SequentialSampler, draw_seed

_PIECE = 8192
# Sorted by these, lanes that are equal modulo 2, 4, 8 and so on lie together. An order with fewer lanes
# than `LANES` counts those as one.
_REVERSED_BITS = np.array([int(f"{lane:0{LANES.bit_length() - 1}b}"[::-1], 2) for lane in range(LANES)])


class MixtureSampler(SequentialSampler):
    """Every index in order, of a dataset that holds other samples in each epoch."""

    counts_epochs = True

    def __init__(self, data_source: Sized, order: Order) -> None:
        super().__init__(data_source)
        self.settings = order.settings


class ComputedSampler(DrawnSampler):
    """Computes an epoch piece by piece, so its start and its memory do not depend on the dataset's size."""

    #: Has the loader count epochs, and tell them, even without `seed=`.
    counts_epochs = True

    def __init__(self, data_source: Sized, order: Order, generator: torch.Generator | None = None) -> None:
        self.data_source, self.order, self.generator = data_source, order, generator
        self.epoch = 0
        #: A checkpoint must match this, as it must every plain attribute.
        self.settings = order.settings

    def __len__(self) -> int:
        return self.order.size

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def draw(self, generator: torch.Generator | None, start: int = 0) -> Iterator[Indices]:
        seed, epoch, size = draw_seed(generator), self.epoch, len(self)
        for first in range(start, size, _PIECE):
            yield self.order.at(np.arange(first, min(first + _PIECE, size)), seed, epoch)

    def by_lane(self, indices: Any, position: int, epoch: int) -> Any:
        """One step's indices, from `position` on, sorted so that each rank's run comes from few lanes."""
        lanes = self.order.lanes(np.arange(position, position + len(indices)), epoch)
        return (
            indices
            if lanes is None or not len(lanes)
            else indices[_REVERSED_BITS[lanes].argsort(kind="stable")]
        )
