"""Which source each place of a mixture's epoch belongs to, and how far that source has been read."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from stoker.base.fusion import Indices

#: Above this, the products in `Shares.locate` would not fit in 64 bits.
MAX_SAMPLES = 1 << 40

# Shares are rounded at another point in each of this many epochs, so that a source whose share is a fraction
# of a sample gets its turns too. The step is near the golden ratio of the period, which spreads them evenly.
_PERIOD, _STEP = 1024, 633


class Places(NamedTuple):
    sources: Indices
    #: How many samples each place's source has given before it, in this and all earlier epochs.
    counts: Indices


class Shares:
    def __init__(self, weights: npt.NDArray[np.float64], size: int) -> None:
        self.size = size
        points = ((np.arange(_PERIOD) * _STEP + _PERIOD // 2) % _PERIOD + 0.5) / _PERIOD
        sums = np.append(0, weights.cumsum())
        #: For each epoch of the period: the samples of the first `n` sources together.
        self._bounds = (sums / sums[-1] * size + points[:, None]).astype(np.int64).clip(0, size)

    def counts(self, epoch: int) -> Indices:
        counts: Indices = np.diff(self._bounds[epoch % _PERIOD])
        return counts

    def locate(self, indices: Indices, epoch: int) -> Places:
        """Halves the sources again and again. Each half's places lie evenly among those of both."""
        periods, rest = divmod(epoch, _PERIOD)
        bounds, ranks = self._bounds[rest], indices
        low, high = np.zeros_like(indices), np.full_like(indices, len(bounds) - 1)
        for _ in range((len(bounds) - 2).bit_length()):
            middle = (low + high) // 2
            both, left = bounds[high] - bounds[low], bounds[middle] - bounds[low]
            before, remainder = _scaled(ranks, left, both)
            is_left = remainder + left >= both
            ranks = np.where(is_left, before, ranks - before)
            low, high = np.where(is_left, low, middle), np.where(is_left, middle, high)
        earlier = np.diff(self._bounds[:rest].sum(0) + (periods * self._bounds.sum(0) if periods else 0))
        return Places(low, earlier[low] + ranks)


def _scaled(ranks: Indices, parts: Indices, wholes: Indices) -> tuple[Indices, Indices]:
    """`divmod(ranks * parts + wholes // 2, wholes)`, in two steps so that no product overflows."""
    upper, rest = np.divmod((ranks >> 20) * parts, wholes)
    lower, rest = np.divmod((rest << 20) + (ranks & (1 << 20) - 1) * parts + wholes // 2, wholes)
    return (upper << 20) + lower, rest
