"""Splits in which every class keeps its share."""

from collections.abc import Sequence, Sized
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import torch
import torch.utils.data

from stoker.containers import Subset, length, split_sizes
from stoker.datasets.array import ArrayDataset
from stoker.datasets.base import PairDataset
from stoker.datasets.columns import as_column
from stoker.datasets.image_table import ImageTable
from stoker.datasets.table import TableDataset
from stoker.datasets.wrappers import TransformedDataset
from stoker.fastpaths.layouts import NO_TARGET, Pictures
from stoker.fastpaths.recognise import layout_of

T_co = TypeVar("T_co", covariant=True)


def stratified_split(
    dataset: torch.utils.data.Dataset[T_co],
    lengths: Sequence[int | float],
    generator: torch.Generator | None = torch.default_generator,
    *,
    labels: Any = None,
) -> list[Subset[T_co]]:
    """Like `random_split`, but each part gets its share of each class, to within one sample.

    `labels` has the class of each sample. By default these are the dataset's targets.
    """
    total = length(dataset)
    sizes = np.array(split_sizes(total, lengths))
    classes = _class_numbers(_labels_of(dataset) if labels is None else as_column(labels, "labels"))
    if len(classes) != total:
        raise ValueError(
            f"There are {total} samples but {len(classes)} labels: give labels= with one for each."
        )
    if total == 0:
        return [Subset(dataset, []) for _ in sizes]
    order = torch.randperm(total, generator=generator).numpy()
    # Classes are numbered anew at random, so that rounding favours none of them.
    classes = torch.randperm(int(classes.max()) + 1, generator=generator).numpy()[classes[order]]
    shares = _shares(np.bincount(classes), sizes)
    parts = np.empty(total, np.int64)
    parts[np.argsort(classes, kind="stable")] = np.repeat(np.indices(shares.shape)[1], shares.ravel())
    mixed = torch.randperm(total, generator=generator).numpy()
    return [Subset(dataset, order[mixed][parts[mixed] == part].tolist()) for part in range(len(sizes))]


def _shares(class_sizes: npt.NDArray[Any], part_sizes: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """How many samples of each class (row) go to each part (column), with both sums exact."""
    shares: npt.NDArray[Any] = np.outer(class_sizes, part_sizes) // part_sizes.sum()
    lacking = part_sizes - shares.sum(axis=0)
    for row, spare in enumerate(class_sizes - shares.sum(axis=1)):
        neediest = np.argsort(-lacking, kind="stable")[:spare]
        shares[row, neediest] += 1
        lacking[neediest] -= 1
    return shares


def _labels_of(dataset: Any) -> Any:
    """The targets before any transform, without reading the samples where that can be avoided."""
    if isinstance(dataset, torch.utils.data.Subset):
        return _as_array(_labels_of(dataset.dataset))[np.asarray(dataset.indices, dtype=np.int64)]
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        return np.concatenate([_as_array(_labels_of(part)) for part in dataset.datasets if length(part)])
    if isinstance(dataset, TransformedDataset):
        return _labels_of(dataset.dataset)
    if isinstance(dataset, torch.utils.data.TensorDataset) and len(dataset.tensors) > 1:
        return dataset.tensors[1]
    if isinstance(dataset, ArrayDataset) and len(dataset.arrays) > 1:
        return dataset.arrays[1]
    indices = range(len(dataset))
    if isinstance(layout := layout_of(dataset), Pictures):
        if indices and isinstance(
            layout.target(0), torch.Tensor
        ):  # A tensor for each would be slow and large.
            return layout.targets(np.arange(len(indices)))
        return [layout.target(index) for index in indices]
    if getattr(type(dataset), "_target", None) in (TableDataset._target, ImageTable._target):
        return dataset.targets
    if isinstance(dataset, PairDataset):
        return [dataset._target(index) for index in indices]
    for name in ("targets", "labels"):
        if isinstance(found := getattr(dataset, name, None), Sized) and len(found) == len(dataset):
            return as_column(found, name)
    samples = (dataset[index] for index in indices)
    return [s[1] if isinstance(s, tuple | list) and len(s) > 1 else NO_TARGET for s in samples]


def _as_array(labels: Any) -> npt.NDArray[Any]:
    try:
        array = labels.numpy(force=True) if isinstance(labels, torch.Tensor) else np.asarray(labels)
        if array.dtype == object and all(isinstance(label, str) for label in array):
            array = array.astype(str)
    except ValueError:  # Targets of different shapes.
        array = np.empty(0, object)
    if array.dtype == object:
        raise ValueError(
            "Not every sample has a class for its target: give labels=, with one class for each."
        )
    return array


def _class_numbers(labels: Any) -> npt.NDArray[np.intp]:
    array = _as_array(labels)
    if array.dtype.kind == "f" and (odd := np.argwhere(array != np.round(array))).size:
        raise ValueError(
            f"Sample {odd[0, 0]} has the target {array[tuple(odd[0])]}, which is no class. Give labels=, "
            "for example the targets put into bins by numpy.digitize."
        )
    return np.unique(array, return_inverse=True, axis=0 if array.ndim > 1 else None)[1].ravel()
