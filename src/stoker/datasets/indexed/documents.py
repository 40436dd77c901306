"""The tokens of a dataset's samples, and how many each has."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch.utils.data

from stoker.base.fusion import Indices
from stoker.base.progress import progress_bar
from stoker.collate.columns import Ragged, values_of
from stoker.containers import ConcatDataset, Subset
from stoker.datasets.indexed.base import Turn, reading
from stoker.datasets.indexed.formats import Write
from stoker.datasets.indexed.identity import Identity, digest
from stoker.datasets.indexed.index import Folder, Index, Notes, open_index
from stoker.datasets.indexed.mixed import MixedDataset
from stoker.datasets.indexed.nesting import blocks_of, identity_of, varies_by_epoch
from stoker.fastpaths.recognise import layout_of
from stoker.fastpaths.records import Records, Take

#: For each field, the tokens of each document.
Read = Callable[[Indices], list[Ragged]]

LABELS = "labels"
#: The length of a document that could not be read.
UNREADABLE = -1

_SCANNED_AT_ONCE, _PROBED = 1024, 16
_JOINING = (MixedDataset, ConcatDataset, torch.utils.data.ConcatDataset)
_SELECTING = (Subset, torch.utils.data.Subset)


def tokens_of(sample: Any, field: str) -> npt.NDArray[Any]:
    """A sample is a dict, or the tokens themselves."""
    if isinstance(sample, Mapping):
        if field not in sample:
            raise KeyError(
                f"A document has no {field!r}, only {list(sample)[:20]}. Name the field of its tokens "
                "with field=, or give the dataset a transform that tokenises it."
            )
        sample = sample[field]
    tokens = np.asarray(sample)
    if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
        found = f"{tokens.dtype} of shape {tokens.shape}" if tokens.ndim else f"a {type(sample).__name__}"
        raise TypeError(f"A document's {field!r} must be a list of integers, but is {found}.")
    return tokens


def reader(dataset: Any, fields: Sequence[str], take: Take | None) -> Read:
    def one_by_one(indices: Indices) -> list[Ragged]:
        samples = [dataset[index] for index in indices.tolist()]
        columns = [samples, [_labels_or_tokens(sample, fields[0]) for sample in samples if fields[1:]]]
        return [_joined(column, field) for column, field in zip(columns, fields, strict=False)]

    if take is None:
        return one_by_one

    def by_column(indices: Indices) -> list[Ragged]:
        return [
            column
            if isinstance(column, Ragged) and column.values.dtype.kind in "iu"
            else _joined(values_of(column), field)
            for field, column in take(indices, fields).items()
        ]

    return by_column


def _labels_or_tokens(sample: Any, field: str) -> Any:
    return sample if _lists_labels(sample) else tokens_of(sample, field)


def _lists_labels(sample: Any) -> bool:
    labels = sample.get(LABELS) if isinstance(sample, Mapping) else None
    return isinstance(labels, list | tuple) or getattr(labels, "ndim", 0) > 0


def _joined(samples: list[Any], field: str) -> Ragged:
    documents = [tokens_of(sample, field) for sample in samples]
    values = np.concatenate(documents, dtype=np.int64, casting="unsafe")
    return Ragged(values, np.fromiter(map(len, documents), np.int64))


def take_of(dataset: Any) -> Take | None:
    layout = layout_of(dataset)
    return layout.take if isinstance(layout, Records) else None


def first_documents(dataset: Any, field: str) -> list[Any]:
    """A few samples that can be read. If none can, the whole dataset is at fault, and that is raised."""
    samples: list[Any] = []
    errors = []
    blocks = blocks_of(dataset)
    indices = np.arange(min(len(dataset), _PROBED))
    # In case the first block is the bad one, the last sample is tried too.
    for index in [*(indices if blocks is None or blocks.indices is None else blocks.indices[indices]), -1]:
        try:
            if index >= 0 or not samples:
                tokens_of(sample := dataset[int(index) % len(dataset)], field)
                samples.append(sample)
        except Exception as error:
            errors.append(error)
    if not samples:
        raise errors[0]
    return samples


def labelled_sources(dataset: Any, field: str) -> list[bool]:
    """For each source: whether its documents say which tokens are targets, as for fine-tuning."""
    labelled = []
    for source in _sources_of(dataset):
        samples = first_documents(source, field)
        for sample in samples:
            _check_unpadded(sample)
        # Labels of classes may be lists too, and as long as a document by chance.
        fits = [len(sample[LABELS]) == len(sample[field]) for sample in filter(_lists_labels, samples)]
        labelled.append(field != LABELS and 2 * sum(fits) > len(fits))
    return labelled


def _sources_of(dataset: Any) -> Iterator[Any]:
    waiting = [dataset]
    while waiting:
        dataset = waiting.pop()
        if type(dataset) in _JOINING:
            waiting += dataset.datasets
        elif type(dataset) in _SELECTING and type(dataset.dataset) in (*_JOINING, *_SELECTING):
            waiting.append(dataset.dataset)
        elif len(dataset):
            yield dataset


def _check_unpadded(sample: Any) -> None:
    mask = sample.get("attention_mask") if isinstance(sample, Mapping) else None
    if mask is not None and not np.asarray(mask).all():
        raise ValueError(
            "The documents are padded: their attention_mask has zeros. The padding would be packed and "
            "trained on like any token. Tokenise with padding=False."
        )


class Lengths:
    """Each document's number of tokens. A mixture's follow from those of its sources, in any epoch."""

    def __init__(self, dataset: Any, field: str, folder: Folder) -> None:
        self._dataset, self._field, self._folder = dataset, field, folder
        self._sources = []
        if type(dataset) is MixedDataset:
            self._sources = [Lengths(source, field, folder) for source in dataset.datasets]
        self._indexes: dict[int, Index] = {}
        self.identity = self._identify()

    def _identify(self) -> Identity | None:
        if (identity := identity_of(self._dataset)) is None:
            return None
        # A transform's code does not say which tokeniser it calls, but its results do.
        parts: list[Any] = [source.identity for source in self._sources]
        if not parts and len(self._dataset):
            with reading(Turn(0, 0)):
                samples = first_documents(self._dataset, self._field)
            parts = [tokens_of(sample, self._field).astype(np.int64) for sample in samples]
        return Identity(digest("lengths", identity.name, self._field, *parts), identity.stamp)

    def of(self, indices: Indices, epoch: int) -> Indices:
        if not self._sources:
            lengths: Indices = self._index(epoch if varies_by_epoch(self._dataset) else 0).table[indices, 0]
            return lengths
        lengths = np.empty(len(indices), np.int64)
        for source, turn, places, inner in self._dataset._split(indices, Turn(epoch, 0)):
            lengths[places] = self._sources[source].of(inner, turn.epoch)
        return lengths

    def paths(self) -> list[str]:
        """The files that the lengths are kept in."""
        own = [index.path for index in [self._index(0)] if index.path] if not self._sources else []
        return own + [path for source in self._sources for path in source.paths()]

    def _index(self, epoch: int) -> Index:
        if epoch not in self._indexes:
            identity = self.identity and self.identity._replace(name=f"{self.identity.name} {epoch}")
            with reading(Turn(epoch, 0)):
                self._indexes[epoch] = open_index(self._folder, identity, 1, self._scan)
        return self._indexes[epoch]

    def _scan(self, write: Write) -> Notes:
        dataset, size = self._dataset, len(self._dataset)
        blocks, measure = blocks_of(dataset), functools.partial(self._measure, take_of(dataset))
        order = None if blocks is None else blocks.indices
        found = []
        with progress_bar("Measuring documents", size, "documents") as bar:
            for start in range(0, size, _SCANNED_AT_ONCE):
                places = np.arange(start, min(start + _SCANNED_AT_ONCE, size))
                if order is None:
                    write(measure(places))
                else:
                    found.append(measure(order[places]))
                bar.update(len(places))
        if order is not None:
            write(np.concatenate(found)[order.argsort()])
        return {}

    def _measure(self, take: Take | None, indices: Indices) -> Any:
        if take is not None:
            try:
                return reader(self._dataset, [self._field], take)(indices)[0].lengths
            except (ValueError, TypeError):
                pass  # Some document is bad, and the loop below finds which.
        return [self._measure_one(index) for index in indices.tolist()]

    def _measure_one(self, index: int) -> int:
        try:
            return len(tokens_of(self._dataset[index], self._field))
        except (OSError, MemoryError):
            raise  # These may pass, and must not be stored.
        except Exception:
            return UNREADABLE  # It gets a row of its own, and fails again when the loader reads that.

    def __getstate__(self) -> dict[str, Any]:
        in_memory = {epoch: index for epoch, index in self._indexes.items() if index.path is None}
        return vars(self) | {"_indexes": in_memory}
