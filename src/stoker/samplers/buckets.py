"""Batches of samples of like length."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.fusion import Indices
from stoker.samplers.arguments import epoch_rng, positive
from stoker.samplers.base import DrawnBatchSampler


class BucketBatchSampler(DrawnBatchSampler):
    """Batches that hold at most `max_tokens` once padded. Give it to the loader as `batch_sampler=`.

    Every epoch has each sample once, and the same number of batches.

    Args:
        lengths: The length of each sample.
        max_tokens: The most that a batch's size times its longest length may be.
        max_batch_size: The most samples in a batch, however short they are.
        multiple_of: Count lengths as rounded up to a multiple of this, as `collate.Pad` rounds them.
        slack: Samples whose lengths differ by up to this fraction share a bucket, and trade places from
            epoch to epoch. More slack gives more varied batches and more padding.
        shuffle: False gives the same batches every epoch, longest first.
    """

    def __init__(
        self,
        lengths: npt.ArrayLike,
        max_tokens: int,
        *,
        max_batch_size: int | None = None,
        multiple_of: int = 1,
        slack: float = 0.05,
        shuffle: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        self.max_tokens = positive("max_tokens", max_tokens)
        self.shuffle = shuffle
        self.generator = generator
        most = max_tokens if max_batch_size is None else positive("max_batch_size", max_batch_size)
        if not slack >= 0:
            raise ValueError(f"slack must be a fraction of zero or more, but is {slack!r}.")
        padded = _padded_lengths(lengths, positive("multiple_of", multiple_of), max_tokens)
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
            size = min(max_tokens // longest, most)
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


def _padded_lengths(lengths: npt.ArrayLike, multiple_of: int, max_tokens: int) -> Indices:
    array = np.asarray(lengths)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"lengths must hold one integer for each sample, but has shape {array.shape} and type "
            f"{array.dtype}. Pass something like [len(tokens) for tokens in texts]."
        )
    if array.size and array.min() < 0:
        raise ValueError(f"Sample {array.argmin()} has the negative length {array.min()}.")
    padded: Indices = -(-np.maximum(array.astype(np.int64, copy=False), 1) // multiple_of) * multiple_of
    if array.size and padded.max() > max_tokens:
        raise ValueError(
            f"Sample {padded.argmax()} takes {padded.max()} tokens, more than max_tokens={max_tokens}. Raise "
            "max_tokens, or truncate with collate.Pad(max_length=n) and pass numpy.minimum(lengths, n)."
        )
    return padded
