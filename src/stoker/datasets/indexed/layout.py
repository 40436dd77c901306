"""Tokens, laid into the tensors of a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.context import Allocate, current
from stoker.base.fusion import Indices
from stoker.core.tokens import mark_documents, pack_rows

#: The label that Hugging Face's models and torch's `cross_entropy` leave out of the loss.
IGNORED = -100

_FIELDS = ("input_ids", "labels", "position_ids")


@dataclass(eq=False, slots=True)
class Documents:
    """The documents of some packed rows, which were read together. Each lies here once for each piece."""

    tokens: npt.NDArray[Any]
    labels: npt.NDArray[Any]
    #: For each piece: where it starts in its document, and that document's length.
    spans: Indices
    #: For each row: how many pieces it has.
    counts: Indices


#: A packed row, by its number among those that were read together.
Row = tuple[Documents, int]


def _empty_batch(shape: tuple[int, int], allocate: Allocate | None) -> dict[str, torch.Tensor]:
    return {name: (allocate or current.context.allocate)(shape, torch.int64) for name in _FIELDS}


@dataclass(frozen=True, slots=True)
class RowLayout:
    """Makes a batch of packed rows."""

    length: int
    pad_token_id: int

    def __call__(self, rows: list[Row], allocate: Allocate | None = None) -> dict[str, torch.Tensor]:
        places: dict[Documents, list[int]] = {}
        for place, (documents, number) in enumerate(rows):
            if documents not in places:
                places[documents] = [-1] * len(documents.counts)
            places[documents][number] = place
        batch = _empty_batch((len(rows), self.length), allocate)
        tokens, labels, positions = (tensor.numpy() for tensor in batch.values())
        for read, own in places.items():
            pieces = np.empty((len(read.spans), 3), np.int64)
            pieces[:, 0], pieces[:, 1:] = np.array(own).repeat(read.counts), read.spans
            pack_rows(read.tokens, read.labels, pieces, self.pad_token_id, IGNORED, tokens, labels, positions)
        return batch


@dataclass(frozen=True, slots=True)
class WindowLayout:
    """Makes a batch of windows."""

    length: int
    eos_token_id: int | None

    def __call__(self, windows: Any, allocate: Allocate | None = None) -> Any:
        shape = len(windows), self.length
        if self.eos_token_id is None:
            stacked = (allocate or current.context.allocate)(shape, torch.int64)
            stacked.numpy()[...] = windows
            return stacked
        batch = _empty_batch(shape, allocate)
        tokens, labels, positions = (tensor.numpy() for tensor in batch.values())
        tokens[...] = windows
        mark_documents(tokens, self.eos_token_id, IGNORED, labels, positions)
        return batch
