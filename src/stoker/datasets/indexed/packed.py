"""Documents packed into rows of one length."""

import bisect
import functools
import operator
from typing import Any, get_args

import numpy as np
import torch

from stoker.base.context import Allocate, allocate_plainly, current
from stoker.base.fusion import Indices
from stoker.base.recent import Recent
from stoker.datasets.indexed.base import IndexedDataset, Turn, reading
from stoker.datasets.indexed.documents import (
    LABELS,
    UNREADABLE,
    Lengths,
    Read,
    Tokens,
    first_documents,
    has_labels,
    reader,
    take_of,
)
from stoker.datasets.indexed.identity import Identity, digest
from stoker.datasets.indexed.index import Folder, Index
from stoker.datasets.indexed.nesting import blocks_of, check_indexed, order_of, varies_by_epoch
from stoker.datasets.indexed.plan import DOCUMENT, ROW, ROWS_A_RUN, Planner, TooLong
from stoker.fastpaths.gather import from_start
from stoker.fastpaths.layouts import Columns, Layout, unfused
from stoker.fastpaths.recognise import path_of
from stoker.samplers.arguments import positive
from stoker.samplers.orders import Blocks, LocalOrder, Order

#: The label that Hugging Face's models and torch's `cross_entropy` leave out of the loss.
IGNORED = -100


class PackedDataset(IndexedDataset):
    """Whole documents, packed into rows of `length` tokens.

    A sample is a dict of int64 tensors, as a Hugging Face model takes them. `position_ids` start from 0 in
    each document. `labels` are the tokens, or the documents' own `labels`, but -100 for padding and for each
    document's first token.

    Args:
        dataset: The documents, each a dict or a list of tokens. It must give the same tokens every time.
        length: The tokens in a row.
        field: The key of a document's tokens.
        too_long: What happens to a document that is longer than a row: it is "split" over several,
            cut by "truncate", left out by "drop", or an error under "raise".
        pad_token_id: What fills the rest of a row.
        index_dir: Where the documents' lengths and the rows are kept. By default, in the user's cache folder.
    """

    def __init__(
        self,
        dataset: Any,
        length: int,
        field: str = "input_ids",
        *,
        too_long: TooLong = "split",
        pad_token_id: int = 0,
        index_dir: Folder = None,
    ) -> None:
        check_indexed(dataset, "PackedDataset")
        self._length = positive("length", length)
        if too_long not in get_args(TooLong):
            raise ValueError(
                f"too_long cannot be {too_long!r}: it takes {', '.join(map(repr, get_args(TooLong)))}."
            )
        if not len(dataset):
            raise ValueError("There are no documents to pack.")
        self._dataset, self._varies = dataset, varies_by_epoch(dataset)
        self._padding = np.full(self._length, operator.index(pad_token_id))
        self._counting = np.arange(self._length)
        with reading(Turn(0, 0)):
            self._fields = [field, LABELS] if has_labels(first_documents(dataset, field), field) else [field]
        self._readers: Recent[None, Read] = Recent(1)
        lengths = Lengths(dataset, field, index_dir)
        self._plans = _Plans(Planner(lengths, len(dataset), blocks_of(dataset), length, too_long, index_dir))
        notes = self._plans.of(0).notes
        self._size = notes["rows"]
        if not self._size:
            raise ValueError("There is nothing to pack: every document is empty or was dropped.")
        #: The share of all tokens in the rows that are not padding.
        self.fill: float = notes["tokens"] / (self._size * self._length)

    @property
    def dataset(self) -> Any:
        return self._dataset

    def __repr__(self) -> str:
        return f"PackedDataset of {self._size:,} rows of {self._length:,} tokens, {self.fill:.1%} full"

    def _sample(self, index: int) -> dict[str, torch.Tensor]:
        rows = self._rows(self._readers.get(None, self._reader), allocate_plainly, np.array([index]))
        return {name: tensor[0] for name, tensor in rows.items()}

    def _reader(self, _: None) -> Read:
        return reader(self._dataset, self._fields, take_of(self._dataset))

    def _layout(self) -> Layout:
        if (take := take_of(self._dataset)) is None:
            return unfused("The documents of this PackedDataset are read one at a time.")
        read = reader(self._dataset, self._fields, take)
        return Columns(
            lambda indices: self._rows(read, current.context.allocate, from_start(indices, self._size))
        )

    def _locate(self, indices: Indices) -> list[tuple[int, Any, Indices]]:
        """For each epoch of the documents that these rows are from: their places, and their rows in it."""
        if not self._varies:
            return [(0, range(len(indices)), indices)]
        return self._plans.locate(self._turn().epoch * self._size + indices)

    def _rows(self, read: Read, allocate: Allocate, indices: Indices) -> dict[str, torch.Tensor]:
        # For each row and field, its pieces of documents.
        rows: list[Any] = [None] * len(indices)
        for epoch, places, numbers in self._locate(indices):
            for place, pieces in zip(places, self._read(read, epoch, numbers), strict=True):
                rows[place] = pieces
        shape, length = (len(indices), self._length), self._length
        batch = {name: allocate(shape, torch.int64) for name in ("input_ids", LABELS, "position_ids")}
        tokens, labels, positions = (tensor.numpy().reshape(-1) for tensor in batch.values())
        fields: list[list[Tokens]] = [[] for _ in self._fields]
        for row in rows:
            padding = self._padding[: length - sum(map(len, row[0]))]
            for field, pieces in zip(fields, row, strict=True):
                field += pieces
                field.append(padding)
        sizes = list(map(len, fields[0]))
        np.concatenate(fields[0], out=tokens, casting="unsafe")
        np.concatenate([self._counting[:size] for size in sizes], out=positions)
        np.concatenate(fields[1] if fields[1:] else [tokens], out=labels, casting="unsafe")
        labels[np.cumsum([0, *sizes[:-1]]) % len(labels)] = IGNORED
        for end, row in zip(range(length, len(labels) + 1, length), rows, strict=True):
            labels[end - length + sum(map(len, row[0])) : end] = IGNORED
        return batch

    def _read(self, read: Read, epoch: int, rows: Indices) -> list[list[list[Tokens]]]:
        table = self._plans.of(epoch).table
        firsts, ends = table[:, ROW].searchsorted([rows, rows + 1])
        counts = ends - firsts
        stops = counts.cumsum()
        pieces = table[np.arange(stops[-1]) + (ends - stops).repeat(counts)]
        with reading(Turn(epoch, 0)):
            fields = read(pieces[:, DOCUMENT])
        _, documents, starts, totals = pieces.T.tolist()
        for name, field in zip(self._fields, fields, strict=True):
            if list(map(len, field)) != totals:
                raise self._mismatch(name, epoch, documents, totals, field)
            if max(totals) > self._length:
                field[:] = [
                    tokens[start : start + self._length] for tokens, start in zip(field, starts, strict=True)
                ]
        spans = zip((stops - counts).tolist(), stops.tolist(), strict=True)
        return [[field[start:stop] for field in fields] for start, stop in spans]

    def _mismatch(
        self, name: str, epoch: int, documents: list[int], totals: list[int], found: list[Tokens]
    ) -> ValueError:
        place = next(place for place, tokens in enumerate(found) if len(tokens) != totals[place])
        now = f"Document {documents[place]} has {len(found[place])} {name}"
        if name != self._fields[0]:
            return ValueError(f"{now} for {totals[place]} {self._fields[0]}.")
        then = "could not be read" if totals[place] == UNREADABLE else f"had {totals[place]}"
        paths = [*self._plans.planner.lengths.paths(), *filter(None, [self._plans.of(epoch).path])]
        return ValueError(
            f"{now}, but {then} when the rows were packed. The dataset must give the same tokens every time."
            + f" If you have changed it, delete {' and '.join(paths)}." * bool(paths)
        )

    def _path(self, index: int) -> str | None:
        ((epoch, _, rows),) = self._locate(np.array([index]))
        table = self._plans.of(epoch).table
        first, end = table[:, ROW].searchsorted([rows[0], rows[0] + 1])
        with reading(Turn(epoch, 0)):
            path = path_of(self._dataset, document := int(table[first, DOCUMENT]))
        return (path or f"document {document}") + f" and {end - first - 1} more documents" * int(
            end - first > 1
        )

    def _order(self) -> Order:
        # A mixture has ordered its documents by their blocks, so its rows stay near their places.
        if self._varies and order_of(self._dataset).has_blocks:
            return LocalOrder(self._size, 2 * ROWS_A_RUN)
        return super()._order()

    def _blocks(self) -> Blocks | None:
        inner = self._plans.planner.blocks
        if inner is None or self._varies:
            return None
        bounds = np.array(self._plans.of(0).notes["bounds"])
        return Blocks(bounds, max(inner.at_once * (len(bounds) - 1) // (len(inner.bounds) - 1), 1))

    def _identity(self) -> Identity | None:
        planner = self._plans.planner
        identity = planner.lengths.identity
        settings = self._length, planner.too_long, int(self._padding[0])
        return identity and identity._replace(name=digest("packed", identity.name, settings))


class _Plans:
    """The rows of each epoch of the documents, one epoch after another.

    A mixture's epochs pack into slightly different numbers of rows, and a dataset's length cannot change.
    So rows that an epoch has no room for open the next one.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._first = planner.open(0)
        self._later: Recent[int, Index] = Recent(3)
        self._starts = {0: 0}

    def of(self, epoch: int) -> Index:
        if epoch:
            return self._later.get(epoch, self.planner.open)
        return self._first

    def locate(self, rows: Indices) -> list[tuple[int, Any, Indices]]:
        last, known = int(rows.max()), self._starts
        while known[epoch := len(known) - 1] <= last:
            known[epoch + 1] = known[epoch] + self.of(epoch).notes["rows"]
        starts = list(known.values())
        epochs = np.array([bisect.bisect_right(starts, row) - 1 for row in rows.tolist()])
        groups = [(epoch, np.flatnonzero(epochs == epoch)) for epoch in np.unique(epochs).tolist()]
        return [(epoch, places.tolist(), rows[places] - starts[epoch]) for epoch, places in groups]

    @functools.cached_property
    def _first(self) -> Index:
        return self.planner.open(0)

    def __getstate__(self) -> dict[str, Any]:
        """A stored table is mapped again, not copied."""
        return {name: value for name, value in vars(self).items() if name != "_first" or value.path is None}
