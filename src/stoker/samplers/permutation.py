"""Random permutations that are computed a position at a time, and so take no memory.

Checkpoints continue by these numbers, so nothing here may change, and nothing draws from NumPy's generators.
"""

import numpy as np
import numpy.typing as npt

from stoker.base.fusion import Indices

Keys = npt.NDArray[np.uint64]

_ROUNDS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_HALF = np.uint64(32)


def keys_for(seed: int, numbers: npt.ArrayLike) -> Keys:
    """A random 64-bit key for each number: SplitMix64, read at those places."""
    start = _scramble(np.array([seed % 2**64], np.uint64))
    return _scramble(start + (np.atleast_1d(numbers).astype(np.uint64) + np.uint64(1)) * _GOLDEN)


def subseed(seed: int, *numbers: int) -> int:
    for number in numbers:
        seed = int(keys_for(seed, number)[0])
    return seed


def shuffled(size: int, seed: int) -> Indices:
    """A whole permutation, for sizes that fit in memory."""
    return keys_for(seed, np.arange(size)).argsort()  # The keys of different numbers never tie.


def permute(places: Indices, sizes: npt.ArrayLike, keys: Keys) -> Indices:
    """Where each place goes under the permutation of `range(size)` that its key picks.

    A Feistel network permutes the cells of a square that holds the range. A place that lands outside the
    range is sent through again.
    """
    values, limits, keys = (array.astype(np.uint64) for array in np.broadcast_arrays(places, sizes, keys))
    # On a smaller square the network reaches only some of the permutations.
    sides = np.maximum(np.sqrt(limits).astype(np.uint64) + np.uint64(1), np.uint64(4))
    values = _feistel(values, sides, keys)
    outside = np.flatnonzero(values >= limits)
    while len(outside):
        values[outside] = _feistel(values[outside], sides[outside], keys[outside])
        outside = outside[values[outside] >= limits[outside]]
    return values.astype(np.int64)


def _feistel(values: Keys, sides: Keys, keys: Keys) -> Keys:
    left, right = np.divmod(values, sides)
    for _ in range(_ROUNDS):
        keys = keys * _FIRST + _GOLDEN
        left += (_scramble(right + keys) >> _HALF) * sides >> _HALF
        # Unsigned, so that the difference wraps to a huge number unless the sum has passed the side.
        left, right = right, np.minimum(left, left - sides)
    return left * sides + right


def _scramble(values: Keys) -> Keys:
    values = (values ^ values >> np.uint64(30)) * _FIRST
    values = (values ^ values >> np.uint64(27)) * _SECOND
    return values ^ values >> np.uint64(31)
