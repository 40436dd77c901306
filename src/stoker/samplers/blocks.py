"""A shuffle that keeps reads close together."""

from collections.abc import Iterator, Sized

import numpy as np
import torch

from stoker.base.fusion import Indices
from stoker.samplers.arguments import epoch_rng, positive
from stoker.samplers.base import DrawnSampler

_INDICES_AT_ONCE = 1 << 16


class BlockShuffleSampler(DrawnSampler):
    """Shuffles blocks of neighbouring samples, then the samples of a few blocks at a time.

    For storage where a random read is slow, but reading on from the last one is fast.

    Args:
        data_source: The dataset, or anything of its length.
        block_size: How many neighbouring samples make a block.
        window: How many blocks are mixed at a time. They should fit the storage's cache together.
    """

    def __init__(
        self,
        data_source: Sized,
        block_size: int,
        window: int = 8,
        *,
        generator: torch.Generator | None = None,
    ) -> None:
        self.data_source = data_source
        self.block_size = positive("block_size", block_size)
        self.window = positive("window", window)
        self.generator = generator

    def __len__(self) -> int:
        return len(self.data_source)

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        rng, count = epoch_rng(generator), len(self)
        size = min(self.block_size, max(count, 1))
        starts = np.arange(0, count, size)
        rng.shuffle(starts)
        window = min(self.window, max(len(starts), 1))
        # Blocks past the end square off the last window. They are dropped with the last block's overhang.
        windows = np.append(starts, np.full(-len(starts) % window, count)).reshape(-1, window, 1)
        step = max(1, _INDICES_AT_ONCE // (window * size))
        for first in range(0, len(windows), step):
            indices = (windows[first : first + step] + np.arange(size)).reshape(-1, window * size)
            rng.permuted(indices, axis=1, out=indices)
            yield indices[indices < count]
