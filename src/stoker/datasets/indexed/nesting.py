"""What is known of a dataset that may hold indexed ones: its blocks, its order and its identity."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from stoker.compat.definitions import defined_as
from stoker.compat.hugging_face import fingerprint_of
from stoker.datasets.indexed.base import IndexedDataset
from stoker.datasets.indexed.identity import Identity, code_of, digest
from stoker.datasets.wrappers import TransformedDataset
from stoker.samplers.base import DrawnSampler
from stoker.samplers.computed import ComputedSampler, MixtureSampler
from stoker.samplers.orders import Blocks, FullOrder, Order, order_for
from stoker.samplers.standard import RandomSampler, SequentialSampler


def check_indexed(dataset: Any, owner: str) -> None:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise TypeError(
            f"{owner} reads by index, and {type(dataset).__name__} is a stream or has no length. "
            "RecordDataset reads the files of most streams by index."
        )
    if isinstance(dataset, str | dict):
        raise TypeError(f"{owner} takes a dataset, such as a RecordDataset, not a {type(dataset).__name__}.")


def _parts(dataset: Any) -> list[Any]:
    """A subclass may never have called the constructor that sets these attributes."""
    if isinstance(dataset, Subset | TransformedDataset):
        return [getattr(dataset, "dataset", None)]
    return list(getattr(dataset, "datasets", ())) if isinstance(dataset, ConcatDataset) else []


def _all_parts(dataset: Any) -> Iterator[Any]:
    """A dataset and all that it holds, which `+` may have nested very deeply."""
    waiting, seen = [dataset], set()
    while waiting:
        if id(dataset := waiting.pop()) not in seen:
            seen.add(id(dataset))
            waiting += _parts(dataset)
            yield dataset


def leaves_of(dataset: Any) -> Iterator[Any]:
    """The datasets inside subsets, concatenations and transforms."""
    return (part for part in _all_parts(dataset) if not _parts(part))


def default_sampler(dataset: Any, shuffle: bool, generator: torch.Generator | None) -> DrawnSampler:
    """torch's choice, unless the dataset brings an order of its own."""
    if varies := varies_by_epoch(dataset):
        _warn_of_split_mixture(dataset)
    if not shuffle:
        return MixtureSampler(dataset, order_of(dataset)) if varies else SequentialSampler(dataset)
    if any(isinstance(leaf, IndexedDataset) for leaf in leaves_of(dataset)):
        return ComputedSampler(dataset, order_of(dataset), generator)
    return RandomSampler(dataset, generator=generator)


def _warn_of_split_mixture(dataset: Any) -> None:
    if any(isinstance(part, Subset) and varies_by_epoch(part) for part in _all_parts(dataset)):
        warnings.warn(
            "A Subset of a MixedDataset holds other samples in each epoch, so the parts of a split trade "
            "samples, and training sees the held-out ones. Split each source, and mix the parts.",
            stacklevel=4,
        )


def varies_by_epoch(dataset: Any) -> bool:
    return any(isinstance(leaf, IndexedDataset) and leaf._varies for leaf in leaves_of(dataset))


def order_of(dataset: Any) -> Order:
    size = len(dataset)
    if isinstance(dataset, IndexedDataset):
        order = dataset._order()
    elif isinstance(dataset, TransformedDataset):
        order = order_of(dataset.dataset)
    else:
        order = order_for(size, blocks_of(dataset))
    return order if order.size == size else FullOrder(size)  # A subclass may count its samples otherwise.


def blocks_of(dataset: Any) -> Blocks | None:
    blocks = None
    if isinstance(dataset, IndexedDataset):
        blocks = dataset._blocks()
    elif isinstance(dataset, TransformedDataset):
        blocks = blocks_of(dataset.dataset)
    elif isinstance(dataset, Subset):
        blocks = _subset_blocks(dataset)
    elif isinstance(dataset, ConcatDataset):
        blocks = _joined_blocks(dataset.datasets)
    return blocks if blocks is not None and blocks.bounds[-1] == len(dataset) else None


def _subset_blocks(subset: Any) -> Blocks | None:
    if (inner := blocks_of(subset.dataset)) is None or not len(subset.indices):
        return None
    places = np.asarray(subset.indices, np.int64) % inner.bounds[-1]
    if inner.indices is not None:
        places = inner.indices.argsort()[places]
    indices = places.argsort(kind="stable")
    return Blocks(np.unique(places[indices].searchsorted(inner.bounds)), inner.at_once, indices)


def _joined_blocks(datasets: list[Any]) -> Blocks | None:
    known = [blocks_of(dataset) for dataset in datasets]
    if not (found := [blocks for blocks in known if blocks is not None]):
        return None
    # A part that is small enough to be in use all at once sets no limit, and only adds its blocks.
    limits = [blocks.at_once for blocks in found if len(blocks.bounds) - 1 > blocks.at_once]
    if not limits:
        return None
    step = max(sum(int(blocks.bounds[-1]) for blocks in found) // sum(len(b.bounds) - 1 for b in found), 1)
    bounds, indices, start = [np.zeros(1, np.int64)], [], 0
    is_sorted = all(blocks.indices is None for blocks in found)
    for dataset, blocks in zip(datasets, known, strict=True):
        size = len(dataset)
        bounds.append(
            start + (np.append(np.arange(0, size, step), size) if blocks is None else blocks.bounds)[1:]
        )
        if not is_sorted:
            indices.append(
                start + (np.arange(size) if blocks is None or blocks.indices is None else blocks.indices)
            )
        start += size
    return Blocks(np.concatenate(bounds), min(limits), np.concatenate(indices) if indices else None)


def identity_of(dataset: Any) -> Identity | None:
    """None unless the samples follow from files, and from nothing else but transforms."""
    reads_as_usual = defined_as(getattr(type(dataset), "__getitem__", None)).startswith(("stoker.", "torch."))
    if not reads_as_usual:
        fingerprint = fingerprint_of(dataset)
        return None if fingerprint is None else Identity(fingerprint, "")
    if isinstance(dataset, IndexedDataset):
        return dataset._identity()
    if isinstance(dataset, Subset):
        return joined_identity(_parts(dataset), "subset", np.asarray(dataset.indices, np.int64))
    if isinstance(dataset, TransformedDataset):
        return joined_identity(_parts(dataset), "transformed", *map(code_of, dataset._steps()))
    return joined_identity(_parts(dataset), "joined") if isinstance(dataset, ConcatDataset) else None


def joined_identity(parts: Iterable[Any], *settings: Any) -> Identity | None:
    identities = [identity_of(part) for part in parts]
    if None in identities:
        return None
    names, stamps = zip(*filter(None, identities), strict=True)
    return Identity(digest(names, *settings), digest(stamps))
