"""Pieces of documents, laid into the three tensors of a packed batch."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.context import Allocate, current

#: The label that Hugging Face's models and torch's `cross_entropy` leave out of the loss.
IGNORED = -100

#: The tokens and the labels of each piece in a row. Slices of memoryviews cost a fraction of NumPy's.
Row = list[tuple[memoryview, memoryview]]


def flat(array: npt.NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array, np.int64).reshape(-1).data.cast("B").cast("q")


@dataclass(frozen=True, slots=True)
class RowLayout:
    length: int
    pad_token_id: int

    def __call__(self, rows: list[Row], allocate: Allocate | None = None) -> dict[str, torch.Tensor]:
        allocate, length = allocate or current.context.allocate, self.length
        batch = {
            name: allocate((len(rows), length), torch.int64)
            for name in ("input_ids", "labels", "position_ids")
        }
        tokens, labels, positions = (flat(tensor.numpy()) for tensor in batch.values())
        padding, ignored, counting = _fillers(length, self.pad_token_id)
        for number, row in enumerate(rows):
            start = number * length
            end = start + length
            for own_tokens, own_labels in row:
                size = len(own_tokens)
                span = slice(start, start + size)
                tokens[span], labels[span], positions[span] = own_tokens, own_labels, counting[:size]
                labels[start] = IGNORED  # It would be predicted from the document before.
                start += size
            if size := end - start:
                span = slice(start, end)
                tokens[span], labels[span], positions[span] = padding[:size], ignored[:size], counting[:size]
        return batch


@functools.lru_cache(8)
def _fillers(length: int, pad_token_id: int) -> tuple[memoryview, memoryview, memoryview]:
    return flat(np.full(length, pad_token_id)), flat(np.full(length, IGNORED)), flat(np.arange(length))
