"""Datasets made of tensors or of other datasets. They extend torch's classes, which frameworks test for."""

import math
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Sequence, Sized
from itertools import accumulate, pairwise
from typing import Any, TypeVar, cast

import torch
import torch.utils.data
from torch.utils.data import Dataset, IterableDataset

from stoker.base.streams import chained_streams, iterate_chain

T_co = TypeVar("T_co", covariant=True)


def length(dataset: Dataset[Any]) -> int:
    """`len`, which the type `Dataset` does not promise."""
    return len(cast(Sized, dataset))


def read_samples(dataset: Any, indices: list[Any]) -> list[Any]:
    """Read several samples, in one call where the dataset offers that."""
    read_many = getattr(dataset, "__getitems__", None)
    return read_many(indices) if callable(read_many) else [dataset[index] for index in indices]


class TensorDataset(torch.utils.data.TensorDataset):
    """Sample `i` is the tuple of row `i` of each tensor."""

    def __init__(self, *tensors: torch.Tensor) -> None:
        rows = [tensor.size(0) for tensor in tensors]
        if len(set(rows)) > 1:
            raise AssertionError(f"The tensors need one row for each sample, but they have {rows} rows.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[torch.Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])


class StackDataset(torch.utils.data.StackDataset[Any]):
    """Datasets side by side. A sample is a tuple of theirs, or a dict if they are given by keyword."""

    def __init__(self, *args: Dataset[Any], **kwargs: Dataset[Any]) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("Give StackDataset some datasets, either all by position or all by keyword.")
        lengths = [length(dataset) for dataset in args or kwargs.values()]
        if len(set(lengths)) > 1:
            raise ValueError(f"Stacked datasets must be equally long, but these have {lengths} samples.")
        self.datasets = args or kwargs

    def __len__(self) -> int:
        return length(self._parts()[0])

    def __getitem__(self, index: Any) -> Any:
        return self._join([dataset[index] for dataset in self._parts()])

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        if type(self).__getitem__ is not StackDataset.__getitem__:
            return [self[index] for index in indices]
        columns = [read_samples(dataset, indices) for dataset in self._parts()]
        for dataset, column in zip(self._parts(), columns, strict=True):
            if len(column) != len(indices):
                raise ValueError(
                    f"{type(dataset).__name__}.__getitems__ answered {len(indices)} indices with "
                    f"{len(column)} samples. It must return one sample for each index."
                )
        return [self._join(fields) for fields in zip(*columns, strict=True)]

    def _parts(self) -> list[Any]:
        return list(self.datasets.values() if isinstance(self.datasets, dict) else self.datasets)

    def _join(self, fields: Sequence[Any]) -> Any:
        if isinstance(self.datasets, dict):
            return dict(zip(self.datasets, fields, strict=True))
        return tuple(fields)


def locate(ends: Sequence[int], index: int) -> tuple[int, int]:
    """Which of the joined datasets that end at `ends` holds a sample, and at which index."""
    total = ends[-1]
    if not -total <= index < total:
        error = ValueError if index < 0 else IndexError  # The types that torch raises.
        raise error(f"Index {index} is outside the {total} samples of the joined datasets.")
    position = index + total if index < 0 else index
    part = bisect_right(ends, position)
    return part, position - ends[part - 1] if part else position


class ConcatDataset(torch.utils.data.ConcatDataset[T_co]):
    """Map-style datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise AssertionError("ConcatDataset needs at least one dataset.")
        for dataset in self.datasets:
            if isinstance(dataset, IterableDataset):
                raise AssertionError(f"{type(dataset).__name__} is a stream: join streams with ChainDataset.")
        self.cumulative_sizes = list(accumulate(map(length, self.datasets)))

    def __getitem__(self, idx: int) -> T_co:
        part, index = locate(self.cumulative_sizes, idx)
        return self.datasets[part][index]


class ChainDataset(torch.utils.data.ChainDataset):
    """Iterable datasets, one after another."""

    __iter__ = iterate_chain

    def __len__(self) -> int:
        return sum(map(length, chained_streams(self)))


class Subset(torch.utils.data.Subset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, idx: Any) -> T_co:
        inner = [self.indices[index] for index in idx] if isinstance(idx, list) else self.indices[idx]
        return self.dataset[inner]

    def __getitems__(self, indices: list[int]) -> list[T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return read_samples(self.dataset, [self.indices[index] for index in indices])


def random_split(
    dataset: Dataset[T_co],
    lengths: Sequence[int | float],
    generator: torch.Generator | None = torch.default_generator,
) -> list[Subset[T_co]]:
    """Split a dataset at random into parts. `lengths` are numbers of samples, or fractions that add up to 1.

    The parts share the dataset's transform. `datasets.TransformedDataset` gives each part its own.
    """
    counts = split_sizes(length(dataset), lengths)
    order = torch.randperm(sum(counts), generator=generator)
    return [Subset(dataset, order[start:end].tolist()) for start, end in pairwise([0, *accumulate(counts)])]


def split_sizes(total: int, lengths: Sequence[int | float]) -> list[int]:
    """The number of samples in each part of a split."""
    asked = sum(lengths)
    if any(size < 0 for size in lengths):
        raise ValueError(f"No part of a split can have a negative length, as in {list(lengths)}.")
    if asked <= 1 and math.isclose(asked, 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        each, extra = divmod(total - sum(counts), len(counts))
        counts = [count + each + (part < extra) for part, count in enumerate(counts)]
        for part, count in enumerate(counts):
            if count == 0:
                warnings.warn(f"Part {part} of the split gets none of the {total} samples.", stacklevel=3)
        return counts
    if asked != total:
        raise ValueError(
            f"The lengths of a split must add up to 1 or to the dataset's {total} samples, not to {asked}."
        )
    return cast(list[int], list(lengths))
