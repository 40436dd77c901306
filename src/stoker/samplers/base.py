"""Samplers whose epoch is a function of one generator.

The loader reads their order as arrays, replays it from the generator's state to resume, and draws it from
a generator of its own under `seed=`.
"""

from collections.abc import Iterator

import torch
from torch.utils.data import Sampler

from stoker.base.fusion import Indices

# Python integers are made a slice at a time: a whole epoch of them is several times the array's size.
_SLICE = 4096


class DrawnSampler(Sampler[int]):
    generator: torch.Generator | None = None

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        """Yield one epoch's indices, in pieces of any length. None is torch's global generator."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[int]:
        for piece in self.draw(self.generator):
            for start in range(0, len(piece), _SLICE):
                yield from piece[start : start + _SLICE].tolist()


class DrawnBatchSampler(Sampler[list[int]]):
    generator: torch.Generator | None = None

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        """Yield one epoch's batches. None is torch's global generator, used only before the first batch."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[list[int]]:
        for batch in self.draw(self.generator):
            yield batch.tolist()
