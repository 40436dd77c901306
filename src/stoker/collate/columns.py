"""A batch of dicts, held as one column for each key, so that no object is made for a sample or a token."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.context import current
from stoker.base.dtypes import TORCH_DTYPES
from stoker.base.fusion import Indices
from stoker.collate.default import collate_field


@dataclass(slots=True)
class Ragged:
    """A list of numbers for each sample, laid end to end."""

    values: npt.NDArray[Any]
    lengths: Indices
    #: Whether a sample holds its numbers as a tensor of the values' type, and not as a list.
    tensors: bool = False

    def __len__(self) -> int:
        return len(self.lengths)

    def rows(self) -> list[npt.NDArray[Any]]:
        bounds = itertools.pairwise([0, *self.lengths.cumsum().tolist()])
        return [self.values[start:end] for start, end in bounds]


#: The samples' values one by one, their lists of numbers, or their tensors already stacked.
Column = list[Any] | Ragged | torch.Tensor
Columns = dict[str, Column]


def values_of(column: Column) -> list[Any]:
    """What each sample holds."""
    if isinstance(column, Ragged):
        return [torch.tensor(row) if column.tensors else row.tolist() for row in column.rows()]
    return list(column)


def collate_columns(columns: Columns) -> dict[str, Any]:
    """What `default_collate` makes of the samples."""
    return {name: _collate(column, name) for name, column in columns.items()}


def _collate(column: Column, name: str) -> Any:
    if isinstance(column, torch.Tensor):
        return column
    if isinstance(column, Ragged) and column.tensors and (column.lengths == column.lengths[0]).all():
        shape = len(column), int(column.lengths[0])
        batch = current.context.allocate(shape, TORCH_DTYPES[column.values.dtype])
        batch.numpy()[...] = column.values.reshape(shape)
        return batch
    return collate_field(values_of(column), (name,))


def interleave(pieces: Sequence[Columns], places: Sequence[Any]) -> Columns:
    """One batch from pieces of it, given the places that each piece's samples take."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    for piece in pieces:
        if piece.keys() != first.keys():
            raise KeyError(f"Some samples have the keys {list(first)}, and others {list(piece)}.")
    order = np.concatenate(places).argsort().tolist()
    return {name: _interleave([piece[name] for piece in pieces], order) for name in first}


def _interleave(columns: list[Column], order: list[int]) -> Column:
    ragged = [column for column in columns if isinstance(column, Ragged)]
    if len(ragged) == len(columns) and len({(part.tensors, part.values.dtype.kind) for part in ragged}) == 1:
        rows = [row for part in ragged for row in part.rows()]
        lengths = np.concatenate([part.lengths for part in ragged])[order]
        return Ragged(np.concatenate([rows[place] for place in order]), lengths, ragged[0].tensors)
    values = [value for column in columns for value in values_of(column)]
    return [values[place] for place in order]
