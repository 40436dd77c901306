"""The layouts of torch's containers and ours, from those of what they hold."""

import functools
import itertools
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.context import current
from stoker.base.fusion import Fusion, Indices
from stoker.collate.columns import interleave
from stoker.collate.default import default_collate
from stoker.containers import locate
from stoker.fastpaths.gather import from_start, gather, take_ints
from stoker.fastpaths.layouts import NO_TARGET, Columns, Layout, Pictures, Step, fusion_of, unfused
from stoker.fastpaths.recognise import Kind, kind_of, layout_of, path_of, register
from stoker.fastpaths.records import Records, Take
from stoker.io.images import Rows
from stoker.transforms.plan import Plan, plan_for

#: Every part is looked at for every batch, which costs more than it gains beyond this many.
MAX_PARTS = 256
_ROWS_WORTH_A_GATHER = 4

#: Pickled pipelines, to compare them by. One that is changed gets a new plan.
_settings: WeakKeyDictionary[Plan, bytes | None] = WeakKeyDictionary()


def columns_layout(columns: Sequence[Any]) -> Columns:
    return Columns(lambda indices: [gather(column, indices) for column in columns])


def _subset_layout(subset: Any) -> Layout:
    inner, kept = layout_of(subset.dataset), subset.indices
    if isinstance(kept, torch.Tensor):
        kept = kept.numpy(force=True)
    if not _holds_integers(kept):
        return unfused("The subset's `indices` are not a sequence of integers.")

    def one(read: Callable[[int], Any]) -> Callable[[int], Any]:
        return lambda index: read(kept[index])

    def many(read: Callable[[Indices], Any]) -> Callable[[Indices], Any]:
        return lambda indices: read(take_ints(kept, indices))

    if isinstance(inner, Columns):
        read = inner.take
        read = Joining(many(read.views), read.join) if isinstance(read, Joining) else many(read)
        return replace(inner, take=read)
    if isinstance(inner, Pictures):
        return Pictures(
            one(inner.image), one(inner.target), many(inner.images), many(inner.targets), inner.steps
        )
    if isinstance(inner, Records):
        take = inner.take
        return Records(
            lambda indices, names: take(take_ints(kept, indices), names), inner.sample and one(inner.sample)
        )
    return replace(inner, batch=inner.batch and many(inner.batch), sample=inner.sample and one(inner.sample))


def _holds_integers(indices: Any) -> bool:
    if isinstance(indices, np.ndarray):
        return indices.ndim == 1 and indices.dtype.kind in "iu"
    if not isinstance(indices, list | tuple | range):
        return False
    return not indices or type(indices[0]) is int or isinstance(indices[0], np.integer)


@dataclass(frozen=True, slots=True)
class Joining:
    """Reads a batch as views of its samples, and copies those once, however many datasets they are from."""

    views: Callable[[Indices], list[Any]]
    #: Datasets whose `join` is equal can share a batch.
    join: Callable[[list[Any]], Any]

    def __call__(self, indices: Indices) -> Any:
        return self.join(self.views(indices))


class Parts(ABC):
    """Reads from a dataset whose samples are those of several others, given how to read from each."""

    @abstractmethod
    def one(self, readers: Sequence[Callable[[int], Any]]) -> Callable[[int], Any]: ...

    @abstractmethod
    def many(
        self, readers: Sequence[Callable[[Indices], Any]], indices: Indices
    ) -> list[tuple[Indices, Any]]:
        """For each part that a batch touches: its places in the batch, and what its reader gives."""

    def listed(self, readers: Sequence[Callable[[Indices], list[Any]]], indices: Indices) -> list[Any]:
        items = [None] * len(indices)
        for places, piece in self.many(readers, indices):
            for place, item in zip(places.tolist(), piece, strict=True):
                items[place] = item
        return items

    def is_scattered(self, indices: Indices) -> bool:
        """Whether a batch has so few rows from each part that gathering them costs more than it saves."""
        return False

    def collated(
        self, readers: Sequence[Callable[[Indices], Any]], sample: Callable[[int], Any]
    ) -> Callable[[Indices], Any]:
        joining = [reader for reader in readers if isinstance(reader, Joining)]
        if len(joining) == len(readers) and all(reader.join == joining[0].join for reader in joining):
            return Joining(
                functools.partial(self.listed, [reader.views for reader in joining]), joining[0].join
            )

        def read(indices: Indices) -> Any:
            places, pieces = zip(*self.many(readers, indices), strict=True)
            batch = pieces[0] if len(pieces) == 1 else _interleave(pieces, places, len(indices))
            if batch is None:
                return default_collate(tuple([sample(index) for index in indices.tolist()]))
            return batch

        return read

    def records(self, parts: Sequence[Records]) -> Take:
        def take(indices: Indices, names: Sequence[str] | None) -> Any:
            readers = [functools.partial(part.take, names=names) for part in parts]
            places, pieces = zip(*self.many(readers, indices), strict=True)
            return interleave(pieces, places)

        return take

    def images(self, parts: Sequence[Pictures]) -> Callable[[Indices], Any]:
        def read(indices: Indices) -> Any:
            pieces = self.many([part.images for part in parts], indices)
            shapes = {piece.array.shape[1:] if isinstance(piece, Rows) else None for _, piece in pieces}
            if len(shapes) == 1 and (shape := shapes.pop()):
                # In the parts' own order of axes, which for torchvision's CIFAR is not C's.
                array = np.empty_like(pieces[0][1].array, shape=(len(indices), *shape))
                for places, rows in pieces:
                    array[places] = rows.array[rows.indices]
                return Rows(array, np.arange(len(indices)))
            images = [None] * len(indices)
            for places, piece in pieces:
                for inner, place in enumerate(places.tolist()):
                    images[place] = piece[inner]
            return images

        return read


class _Joined(Parts):
    """Datasets that lie one after another."""

    def __init__(self, ends: list[int]) -> None:
        self.ends, self._end_array = ends, np.array(ends)

    def is_scattered(self, indices: Indices) -> bool:
        if _ROWS_WORTH_A_GATHER * len(self.ends) <= len(indices):
            return False
        parts = self._end_array.searchsorted(indices, side="right")
        return _ROWS_WORTH_A_GATHER * len(set(parts.tolist())) > len(indices)

    def one(self, readers: Sequence[Callable[[int], Any]]) -> Callable[[int], Any]:
        def read(index: int) -> Any:
            part, inner = locate(self.ends, index)
            return readers[part](inner)

        return read

    def many(
        self, readers: Sequence[Callable[[Indices], Any]], indices: Indices
    ) -> list[tuple[Indices, Any]]:
        if (lowest := int(indices.min())) < 0:
            locate(self.ends, lowest)  # Too low an index has an error type of its own.
        indices = from_start(indices, self.ends[-1])
        parts, pieces = self._end_array.searchsorted(indices, side="right"), []
        for part in np.bincount(parts).nonzero()[0].tolist():
            (places,) = (parts == part).nonzero()
            pieces.append((places, readers[part](indices[places] - (self.ends[part - 1] if part else 0))))
        return pieces


def _interleave(pieces: Sequence[Any], places: Sequence[npt.NDArray[np.intp]], size: int) -> Any:
    """One batch from its collated pieces. None unless they are like tensors, or containers of such."""
    first = pieces[0]
    if any(type(piece) is not type(first) for piece in pieces):
        return None
    if first is NO_TARGET:
        return first
    if type(first) is list and all(len(piece) == len(first) for piece in pieces):
        fields = [_interleave(field, places, size) for field in zip(*pieces, strict=True)]
        return None if any(field is None for field in fields) else fields
    if type(first) is dict and all(piece.keys() == first.keys() for piece in pieces):
        values = _interleave([[piece[key] for key in first] for piece in pieces], places, size)
        return values and dict(zip(first, values, strict=True))
    if type(first) is not torch.Tensor:
        return None
    try:
        arrays = [piece.numpy() for piece in pieces]
    except (TypeError, RuntimeError):  # Gradients, or a device or a dtype that NumPy lacks.
        return None
    if len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
        return None
    batch = current.context.allocate((size, *arrays[0].shape[1:]), first.dtype)
    rows = batch.numpy()
    for array, where in zip(arrays, places, strict=True):
        rows[where] = array
    return batch


def _concat_layout(concat: Any) -> Layout:
    """`+` nests one level each time, so the parts of inner ConcatDatasets count as this one's."""
    parts: list[Any] = []
    ends, pending = [], [(concat, 0, 0)]
    while pending and len(parts) <= MAX_PARTS:
        dataset, start, end = pending.pop()
        kind = kind_of(dataset) if hasattr(dataset, "cumulative_sizes") and dataset is not concat else None
        if dataset is concat or (isinstance(kind, Kind) and kind.layout is _concat_layout):
            bounds = itertools.pairwise([start, *(start + size for size in dataset.cumulative_sizes)])
            pending += reversed([(part, *span) for part, span in zip(dataset.datasets, bounds, strict=False)])
        else:
            parts.append(dataset)
            ends.append(end)
    return joined_layout(concat, _Joined(ends), parts)


def joined_layout(whole: Any, joined: Parts, datasets: Sequence[Any] | None = None) -> Layout:
    datasets = datasets or whole.datasets
    if len(datasets) > MAX_PARTS:
        return unfused(
            f"A {type(whole).__name__} of more than {MAX_PARTS} datasets is read sample by sample."
        )
    layouts = [layout_of(dataset) for dataset in datasets]

    columns = [layout for layout in layouts if isinstance(layout, Columns)]
    if len(columns) == len(layouts):
        row = joined.one([dataset.__getitem__ for dataset in datasets])
        gathered = joined.collated([part.take for part in columns], row)

        def take(indices: Indices) -> Any:
            if joined.is_scattered(indices):
                return default_collate(tuple([row(index) for index in indices.tolist()]))
            return gathered(indices)

        holds_gil = any(part.holds_gil for part in columns)
        return Columns(take, all(part.starts_with_image for part in columns), holds_gil)

    pictures = [layout for layout in layouts if isinstance(layout, Pictures)]
    if len(pictures) == len(layouts) and all(_same_steps(part, pictures[0]) for part in pictures):
        target = joined.one([part.target for part in pictures])
        return Pictures(
            joined.one([part.image for part in pictures]),
            target,
            joined.images(pictures),
            joined.collated([part.targets for part in pictures], target),
            pictures[0].steps,
        )

    # Random keys go to the samples in order, so parts with transforms of their own take turns.
    fusions = [fusion_of(layout) for layout in layouts]
    sample = joined.one([f.sample or d.__getitem__ for f, d in zip(fusions, datasets, strict=True)])
    records = [layout for layout in layouts if isinstance(layout, Records)]
    if len(records) == len(layouts):
        return Records(joined.records(records), sample if any(part.sample for part in records) else None)
    return _sample_by_sample(sample, fusions)


def _same_steps(one: Pictures, other: Pictures) -> bool:
    return all(a is b or _set_up_alike(a, b) for a, b in zip(one.steps, other.steps, strict=True))


def _set_up_alike(one: Step | None, other: Step | None) -> bool:
    """Whether two pipelines with no code of the user's have the same steps and settings."""
    settings = _settings_of(one)
    return settings is not None and settings == _settings_of(other)


def _settings_of(transform: Step | None) -> bytes | None:
    plan = plan_for(transform)
    if plan.whole and plan not in _settings:
        try:
            _settings[plan] = pickle.dumps(transform)
        except (pickle.PicklingError, AttributeError, TypeError):
            _settings[plan] = None
    return _settings.get(plan)


def _sample_by_sample(sample: Callable[[int], Any], parts: Sequence[Fusion]) -> Fusion:
    def batch(indices: Indices) -> Any:
        return default_collate([sample(index) for index in indices.tolist()])

    return Fusion(
        batch if all(part.batch for part in parts) else None,
        sample if any(part.sample for part in parts) else None,
        tuple(dict.fromkeys(phrase for part in parts for phrase in part.fused)),
        tuple(dict.fromkeys(reason for part in parts for reason in part.reasons)),
    )


def _concat_path(concat: Any, index: int) -> str | None:
    part, inner = locate(concat.cumulative_sizes, index)
    return path_of(concat.datasets[part], inner)


def _stacked(stack: Any) -> Any:
    return stack.datasets.values() if isinstance(stack.datasets, dict) else stack.datasets


def _stack_layout(stack: Any) -> Layout:
    takes = []
    for dataset in _stacked(stack):
        is_numbers = type(dataset) in (list, tuple, range) and dataset and type(dataset[0]) in (int, float)
        layout = Columns(functools.partial(gather, dataset)) if is_numbers else layout_of(dataset)
        if not isinstance(layout, Columns):
            return unfused("A StackDataset is read in whole batches only if it holds tensors and arrays.")
        takes.append(layout.take)
    if isinstance(stack.datasets, dict):
        named = list(zip(stack.datasets, takes, strict=True))
        return Columns(lambda indices: {name: take(indices) for name, take in named})
    return Columns(lambda indices: [take(indices) for take in takes])


def _stack_path(stack: Any, index: int) -> str | None:
    paths = {path for dataset in _stacked(stack) if (path := path_of(dataset, index))}
    return paths.pop() if len(paths) == 1 else None


def register_containers(module: str) -> None:
    register(f"{module}.TensorDataset", Kind(lambda dataset: columns_layout(dataset.tensors)))
    register(f"{module}.Subset", Kind(_subset_layout, lambda s, index: path_of(s.dataset, s.indices[index])))
    register(f"{module}.ConcatDataset", Kind(_concat_layout, _concat_path))
    register(f"{module}.StackDataset", Kind(_stack_layout, _stack_path))
