"""Documents packed into rows of one length."""

import operator
from typing import Any, get_args

import numpy as np
import torch

from stoker.base.context import allocate_plainly
from stoker.base.fusion import Indices
from stoker.base.recent import Recent
from stoker.datasets.indexed.base import IndexedDataset, Turn, reading
from stoker.datasets.indexed.documents import (
    LABELS,
    UNREADABLE,
    Lengths,
    Read,
    labelled_sources,
    reader,
    take_of,
)
from stoker.datasets.indexed.identity import Identity, digest
from stoker.datasets.indexed.index import Folder
from stoker.datasets.indexed.layout import Documents, Row, RowLayout
from stoker.datasets.indexed.nesting import blocks_of, check_indexed, order_of, varies_by_epoch
from stoker.datasets.indexed.plan import (
    DOCUMENT,
    ROWS_A_RUN,
    START,
    TOTAL,
    Planner,
    Plans,
    TooLong,
    pieces_of,
)
from stoker.fastpaths.gather import from_start
from stoker.fastpaths.layouts import Columns, Layout, unfused
from stoker.fastpaths.nesting import Joining
from stoker.fastpaths.recognise import path_of
from stoker.fastpaths.records import Take
from stoker.samplers.arguments import positive
from stoker.samplers.orders import Blocks, LocalOrder, Order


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
        self._lay_out = RowLayout(self._length, operator.index(pad_token_id))
        with reading(Turn(0, 0)):
            labelled = labelled_sources(dataset, field)
        self._fields = [field, LABELS] if any(labelled) else [field]
        self._has_same_columns = all(labelled) or not any(labelled)
        self._readers: Recent[None, Read] = Recent(1)
        lengths = Lengths(dataset, field, index_dir)
        self._plans = Plans(Planner(lengths, len(dataset), blocks_of(dataset), length, too_long, index_dir))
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
        rows = self._rows(self._readers.get(None, self._reader), np.array([index]))
        return {name: tensor[0] for name, tensor in self._lay_out(rows, allocate_plainly).items()}

    def _reader(self, _: None) -> Read:
        return reader(self._dataset, self._fields, self._take())

    def _take(self) -> Take | None:
        return take_of(self._dataset) if self._has_same_columns else None

    def _layout(self) -> Layout:
        if (take := self._take()) is None:
            return unfused("The documents of this PackedDataset are read one at a time.")
        read = reader(self._dataset, self._fields, take)
        rows = Joining(lambda indices: self._rows(read, from_start(indices, self._size)), self._lay_out)
        return Columns(rows, holds_gil=True)

    def _locate(self, indices: Indices) -> list[tuple[int, Any, Indices]]:
        """For each epoch of the documents that these rows are from: their places, and their rows in it."""
        if not self._varies:
            return [(0, range(len(indices)), indices)]
        return self._plans.locate(self._turn().epoch * self._size + indices)

    def _rows(self, read: Read, indices: Indices) -> list[Row]:
        rows: list[Any] = [None] * len(indices)
        for epoch, places, numbers in self._locate(indices):
            documents = self._read(read, epoch, numbers)
            for number, place in enumerate(places):
                rows[place] = documents, number
        return rows

    def _read(self, read: Read, epoch: int, rows: Indices) -> Documents:
        pieces, counts = pieces_of(self._plans.of(epoch), rows)
        with reading(Turn(epoch, 0)):
            fields = read(pieces[:, DOCUMENT])
        for name, field in zip(self._fields, fields, strict=True):
            if len(differing := (field.lengths != pieces[:, TOTAL]).nonzero()[0]):
                raise self._mismatch(name, epoch, pieces[differing[0]], field.lengths[differing[0]])
        return Documents(fields[0].values, fields[-1].values, pieces[:, START:], counts)

    def _mismatch(self, name: str, epoch: int, piece: Indices, found: int) -> ValueError:
        now, total = f"Document {piece[DOCUMENT]} has {found} {name}", piece[TOTAL]
        if name != self._fields[0]:
            return ValueError(f"{now} for {total} {self._fields[0]}.")
        then = "could not be read" if total == UNREADABLE else f"had {total}"
        paths = [*self._plans.planner.lengths.paths(), *filter(None, [self._plans.of(epoch).path])]
        return ValueError(
            f"{now}, but {then} when the rows were packed. The dataset must give the same tokens every time."
            + f" If you have changed it, delete {' and '.join(paths)}." * bool(paths)
        )

    def _path(self, index: int) -> str | None:
        ((epoch, _, rows),) = self._locate(np.array([index]))
        first, *others = pieces_of(self._plans.of(epoch), rows)[0][:, DOCUMENT].tolist()
        with reading(Turn(epoch, 0)):
            path = path_of(self._dataset, first) or f"document {first}"
        return f"{path} and {len(others)} more documents" if others else path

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
        settings = self._lay_out, planner.too_long
        return identity and identity._replace(name=digest("packed", identity.name, settings))
