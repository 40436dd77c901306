"""torch's samplers, with its arguments and its order, keeping an epoch as an array and not as a list."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
import torch.utils.data

from stoker.base.fusion import Indices
from stoker.samplers.base import DrawnSampler

_RANGE_PIECE = 1 << 16
# torch draws with replacement this many at a time, which shows in a generator that is shared.
_REPLACEMENT_PIECE = 32
_MULTINOMIAL_LIMIT = 1 << 24


def permutation(size: int, generator: torch.Generator | None) -> Indices:
    return torch.randperm(size, generator=generator, device="cpu").numpy()


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


class SequentialSampler(DrawnSampler, torch.utils.data.SequentialSampler):
    """Every index, in order. It takes the arguments of torch's class."""

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        size = len(self.data_source)
        for start in range(0, size, _RANGE_PIECE):
            yield np.arange(start, min(start + _RANGE_PIECE, size))


class RandomSampler(DrawnSampler, torch.utils.data.RandomSampler):
    """Indices in random order, with or without replacement. It takes the arguments of torch's class."""

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        size, wanted = len(self.data_source), self.num_samples
        # Without a generator of its own, torch's sampler takes one number from the global one.
        private = self.generator is None
        if private:
            generator = torch.Generator().manual_seed(draw_seed(generator))
        if self.replacement:
            piece = _RANGE_PIECE if private else _REPLACEMENT_PIECE
            for start in range(0, wanted, piece):
                shape = (min(piece, wanted - start),)
                yield torch.randint(size, shape, generator=generator, device="cpu").numpy()
            return
        rounds, rest = divmod(wanted, size)
        for _ in range(rounds):
            yield permutation(size, generator)
        # torch draws one more even if it needs none of it, and the user's generator must end up the same.
        if rest or not private:
            yield permutation(size, generator)[:rest]


class SubsetRandomSampler(DrawnSampler, torch.utils.data.SubsetRandomSampler):
    """The given indices in random order. It takes the arguments of torch's class."""

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        yield np.asarray(self.indices, dtype=np.int64)[permutation(len(self.indices), generator)]

    def __iter__(self) -> Iterator[int]:
        # The indices may be keys of any type, which `draw` cannot hold.
        for place in map(int, permutation(len(self.indices), self.generator)):
            yield self.indices[place]


class WeightedRandomSampler(DrawnSampler, torch.utils.data.WeightedRandomSampler):
    """Random indices in proportion to their weights. Like torch's class, but for any number of weights."""

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        weights, count = self.weights.cpu(), self.num_samples
        if len(weights) <= _MULTINOMIAL_LIMIT:
            yield torch.multinomial(weights, count, self.replacement, generator=generator).numpy()
            return
        if not (weights.min() >= 0 and 0 < weights.sum() < torch.inf):
            raise RuntimeError(
                "The weights must be finite and not negative, and at least one must be positive."
            )
        if self.replacement:
            bounds = weights.cumsum(0)
            points = torch.rand(count, dtype=torch.float64, generator=generator, device="cpu")
            yield torch.searchsorted(bounds, points.mul_(bounds[-1]), right=True).numpy()
        else:
            # A race of exponential clocks finishes in the order of successive weighted draws.
            arrivals = torch.empty_like(weights).exponential_(generator=generator).div_(weights)
            yield arrivals.topk(count, largest=False).indices.numpy()


class BatchSampler(torch.utils.data.BatchSampler):
    """Groups a sampler's indices into lists of `batch_size`. It takes the arguments of torch's class."""

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        least = self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(indices, self.batch_size))) >= least:
            yield batch
