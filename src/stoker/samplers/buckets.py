"""Batches of samples of like length."""

import math
from collections.abc import Iterator
from itertools import pairwise
from numbers import Integral, Real

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.fusion import Indices
from stoker.samplers.arguments import epoch_rng, positive
from stoker.samplers.base import DrawnBatchSampler

# Fractional lengths are counted in this many parts of the limit, near the precision of a float.
_PARTS = 1 << 50
_ROUNDING = 1e-15


class BucketBatchSampler(DrawnBatchSampler):
    """Batches that hold at most `max_tokens` once padded. Give it to the loader as `batch_sampler=`.

    Every epoch has each sample once, and the same number of batches.

    Args:
        lengths: The length of each sample: whole numbers such as tokens, or fractions such as seconds.
        max_tokens: The most that a batch's size times its longest length may be.
        max_batch_size: The most samples in a batch, however short they are.
        multiple_of: Count lengths as rounded up to a multiple of this, as `collate.Pad` rounds them.
            The default leaves fractions as they are, and 1.0 rounds them up to whole numbers.
        slack: Samples whose lengths differ by up to this fraction share a bucket, and trade places from
            epoch to epoch. More slack gives more varied batches and more padding.
        shuffle: False gives the same batches every epoch, longest first.
    """

    def __init__(
        self,
        lengths: npt.ArrayLike,
        max_tokens: float,
        *,
        max_batch_size: int | None = None,
        multiple_of: float = 1,
        slack: float = 0.05,
        shuffle: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        self.max_tokens = _positive_number("max_tokens", max_tokens)
        self.shuffle = shuffle
        self.generator = generator
        most = math.inf if max_batch_size is None else positive("max_batch_size", max_batch_size)
        if not slack >= 0:
            raise ValueError(f"slack must be a fraction of zero or more, but is {slack!r}.")
        padded, max_tokens = _padded_lengths(lengths, multiple_of, self.max_tokens)
        # Sorting by the room left puts the longest first, and the narrowest type gets NumPy's radix sort.
        room = (max_tokens - padded).astype(np.min_scalar_type(max_tokens))
        self._order = np.argsort(room, kind="stable")
        room = room[self._order]

        # A batch is sized for the longest length of the bucket it starts in, and may run on into shorter
        # ones. So the boundaries hold whichever way each bucket is shuffled, and only one batch is short.
        self._bucket_bounds = [0]
        starts = []
        start = 0
        while self._bucket_bounds[-1] < len(room):
            longest = max_tokens - int(room[self._bucket_bounds[-1]])
            most_room = room.dtype.type(max_tokens - int(np.ceil(longest / (1 + slack))))
            end = int(room.searchsorted(most_room, side="right"))
            size = int(min(max_tokens // longest, most))
            starts.append(np.arange(start, end, size))
            start += len(starts[-1]) * size
            self._bucket_bounds.append(end)
        self._batch_bounds = np.concatenate([*starts, [len(room)]])

    def __len__(self) -> int:
        return len(self._batch_bounds) - 1

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        order, batches = self._order.copy(), np.arange(len(self))
        if self.shuffle:
            rng = epoch_rng(generator)
            for start, end in pairwise(self._bucket_bounds):
                rng.shuffle(order[start:end])
            rng.shuffle(batches)
        for batch in batches:
            yield order[self._batch_bounds[batch] : self._batch_bounds[batch + 1]]


def _positive_number(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number, but is {value!r}.")
    return int(value) if isinstance(value, Integral) else float(value)


def _padded_lengths(lengths: npt.ArrayLike, multiple_of: float, limit: float) -> tuple[Indices, int]:
    """The lengths, rounded up, and the limit, as whole numbers of one unit."""
    array = np.asarray(lengths)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iuf"):
        raise ValueError(
            f"lengths must hold one number for each sample, but has shape {array.shape} and type "
            f"{array.dtype}. Pass something like [len(tokens) for tokens in texts]."
        )
    if array.size and not np.isfinite(array).all():
        raise ValueError(
            f"Sample {np.isfinite(array).argmin()} has the length {array[~np.isfinite(array)][0]}."
        )
    if array.size and array.min() < 0:
        raise ValueError(f"Sample {array.argmin()} has the negative length {array.min()}.")
    unit = _positive_number("multiple_of", multiple_of)
    if array.dtype.kind != "f" and not isinstance(unit, float):
        padded = -(-np.maximum(array.astype(np.int64, copy=False), 1) // unit) * unit
    else:
        padded = array.astype(np.float64)
        if unit != 1 or isinstance(unit, float):  # Rounded first, since 0.3 / 0.1 is not quite 3.
            padded = np.ceil(np.round(padded / unit, 9)).clip(1) * unit
    if array.size and padded.max() > limit * (1 + _ROUNDING):
        raise ValueError(
            f"Sample {padded.argmax()} takes {padded.max()} tokens, more than max_tokens={limit}. Raise "
            "max_tokens, or truncate with collate.Pad(max_length=n) and pass numpy.minimum(lengths, n)."
        )
    if padded.dtype.kind != "f":
        return padded, int(limit)
    return (padded / limit * _PARTS).astype(np.int64).clip(1, _PARTS), _PARTS
