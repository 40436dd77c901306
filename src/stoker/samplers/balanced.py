"""Rare classes drawn as often as common ones."""

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.fusion import Indices
from stoker.samplers.arguments import epoch_rng, positive
from stoker.samplers.base import DrawnSampler


class ClassBalancedSampler(DrawnSampler):
    """Gives each class an equal share of the epoch, to within one sample, in random order.

    No sample is repeated in an epoch unless all of its class are used.

    Args:
        labels: The class of each sample, as integers or strings, such as `dataset.targets`.
        num_samples: The length of an epoch. By default, the number of labels.
        balance: 1 makes the classes equally frequent, 0 leaves them as they are, and 0.5 draws them in
            proportion to the square roots of their sizes.
    """

    def __init__(
        self,
        labels: npt.ArrayLike,
        num_samples: int | None = None,
        *,
        balance: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> None:
        if not 0 <= balance <= 1:
            raise ValueError(f"balance must be between 0 and 1, but is {balance!r}.")
        classes, self._sizes = _classes_and_sizes(labels)
        self._classes = classes.astype(np.min_scalar_type(len(self._sizes)))
        self.num_samples = len(classes) if num_samples is None else positive("num_samples", num_samples)
        self.balance = balance
        self.generator = generator

    def __len__(self) -> int:
        return self.num_samples

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        rng = epoch_rng(generator)
        by_class = rng.permutation(len(self._classes))
        by_class = by_class[np.argsort(self._classes[by_class], kind="stable")]
        quotas = self._quotas(rng)
        # Each class is read from its start, round and round, until its quota is met.
        places = np.arange(self.num_samples)
        places -= np.repeat(quotas.cumsum() - quotas, quotas)
        places %= np.repeat(self._sizes, quotas)
        places += np.repeat(self._sizes.cumsum() - self._sizes, quotas)
        indices = by_class[places]
        del by_class, places
        rng.shuffle(indices)
        yield indices

    def _quotas(self, rng: np.random.Generator) -> Indices:
        """Round the classes' shares to whole samples, at random, so that they add up."""
        order = rng.permutation(len(self._sizes))
        shares = np.cumsum(self._sizes[order] ** (1.0 - self.balance))
        ends = np.floor(shares * self.num_samples / shares[-1] + rng.random()).astype(np.int64)
        ends[-1] = self.num_samples
        quotas: Indices = np.empty_like(ends)
        quotas[order] = np.diff(ends, prepend=0)
        return quotas


def _classes_and_sizes(labels: npt.ArrayLike) -> tuple[Indices, Indices]:
    if isinstance(labels, torch.utils.data.Dataset):  # NumPy would read every sample of it.
        raise TypeError("labels takes the class of each sample, such as dataset.targets, not the dataset.")
    array = np.asarray(labels)
    if array.ndim != 1 or not array.size:
        raise ValueError(
            f"labels must hold one class for each sample, as dataset.targets does, not shape {array.shape}."
        )
    if array.dtype.kind in "fO":
        bad = (array != np.round(array)) if array.dtype.kind == "f" else [x is None or x != x for x in array]
        if np.any(bad):
            place = np.argmax(bad)
            raise ValueError(f"The label of sample {place} is {array[place]}, which is not a class.")
    names, sizes = np.unique(array, return_counts=True)
    return names.searchsorted(array), sizes
