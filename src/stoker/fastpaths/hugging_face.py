"""The map-style datasets of Hugging Face `datasets`, read straight from their Arrow tables."""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from stoker.base.fusion import Indices
from stoker.base.recent import Recent
from stoker.collate.columns import Column, Columns, Ragged
from stoker.compat.hugging_face import ArrowParts, Batches, arrow_parts
from stoker.fastpaths.arrow import Cells, cells_reader, gather_rows
from stoker.fastpaths.gather import from_start
from stoker.fastpaths.layouts import Layout, unfused
from stoker.fastpaths.recognise import Kind, register
from stoker.fastpaths.records import Records

# Each open record batch takes about a kilobyte for each column.
_KEPT_OPEN = 16_384
_ROWS = "indices"
_AS_STORED = ("Value", "ClassLabel")
_LISTS = ("List", "LargeList", "Sequence")
# What the format "torch" makes of Python's and NumPy's numbers.
_TORCH_TYPES = {int: torch.int64, float: torch.float32, bool: torch.bool}
_NUMPY_TYPES = {"i": np.int64, "u": np.int64, "f": np.float32}


class _Table:
    def __init__(self, table: Batches, names: list[str]) -> None:
        self._batches, self._bounds, self._read = (
            table.batches,
            table.bounds,
            cells_reader(table.schema, names),
        )
        self._listed_bounds = table.bounds.data
        self._opened: Recent[int, Cells] = Recent(_KEPT_OPEN)

    def _open(self, number: int) -> Cells:
        return self._read(self._batches[number])

    def take(self, indices: Indices, names: Sequence[str]) -> Columns:
        numbers, get, open_ = self._bounds.searchsorted(indices, "right") - 1, self._opened.get, self._open
        batches = [get(number, open_) for number in numbers.tolist()]
        return gather_rows(batches, (indices - self._bounds[numbers]).tolist(), names)

    def row(self, index: int) -> dict[str, Any]:
        number = bisect.bisect_right(self._listed_bounds, index) - 1
        row = index - self._listed_bounds[number]
        return {name: cells[row] for name, cells in self._opened.get(number, self._open).items()}


class _Reader:
    def __init__(self, dataset: Any, parts: ArrowParts) -> None:
        self._dataset, self._parts, self._size = dataset, parts, len(dataset)
        self._table = _Table(parts.table, parts.names)
        self._selection = parts.selection and _Table(parts.selection, [_ROWS])

    def take(self, indices: Indices, names: Sequence[str] | None) -> Columns:
        rows = from_start(indices, self._size)
        if self._selection:
            rows = np.array(self._selection.take(rows, [_ROWS])[_ROWS], np.int64)
        columns = self._table.take(rows, names or self._parts.names)
        for name in self._parts.tensors.intersection(columns):
            column = _as_tensors(columns[name])
            columns[name] = list(self._dataset[indices.tolist()][name]) if column is None else column
        return columns

    def sample(self, index: int) -> Any:
        if not 0 <= index < self._size:
            return self._dataset[index]
        return self._table.row(self._selection.row(index)[_ROWS] if self._selection else index)


def _as_tensors(column: Column) -> Column | None:
    """The column under the format "torch". None for nulls and nested values, which `datasets` converts."""
    if isinstance(column, Ragged):
        return Ragged(column.values.astype(_NUMPY_TYPES[column.values.dtype.kind]), column.lengths, True)
    kinds = set(map(type, column))
    if kinds == {str}:
        return column
    dtype = _TORCH_TYPES.get(kinds.pop())
    return None if kinds or dtype is None else torch.tensor(column, dtype=dtype, device="cpu")


def _is_stored_as_read(feature: Any) -> bool:
    if isinstance(feature, dict | list):
        return all(map(_is_stored_as_read, feature.values() if isinstance(feature, dict) else feature))
    kind = type(feature).__name__
    return kind in _AS_STORED or (kind in _LISTS and _is_stored_as_read(feature.feature))


def _layout(dataset: Any) -> Layout:
    parts = arrow_parts(dataset)
    if isinstance(parts, str):
        return unfused(parts)
    for name in parts.names:
        if not _is_stored_as_read(feature := dataset.features[name]):
            return unfused(f"`datasets` decodes the column {name!r} ({type(feature).__name__}) itself.")
    reader = _Reader(dataset, parts)
    return Records(reader.take, None if parts.tensors else reader.sample)


def register_hugging_face() -> None:
    register("datasets.arrow_dataset.Dataset", Kind(_layout))
