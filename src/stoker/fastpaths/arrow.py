"""Rows out of Arrow record batches, read from their buffers.

Arrow's own `take` first joins all the batches of a table, and its slices and scalars cost more than most
rows. Common types are read here. Any other, and any column with nulls, is left to Arrow.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stoker.base.extras import require
from stoker.collate.columns import Column, Columns, Ragged

#: By column: something that gives a row's value, as Arrow's `as_py` would, when it is indexed.
Cells = dict[str, Any]

_NUMBERS = {"int8": "b", "int16": "h", "int32": "i", "int64": "q", "float": "f", "double": "d"}
_NUMBERS |= {"uint8": "B", "uint16": "H", "uint32": "I"}


class _Spans:
    __slots__ = ("data", "offsets")

    def __init__(self, offsets: Any, data: memoryview) -> None:
        self.offsets, self.data = offsets, data


class _Strings(_Spans):
    def __getitem__(self, row: int) -> str:
        return str(self.data[self.offsets[row] : self.offsets[row + 1]], "utf-8")


class _Binaries(_Spans):
    def __getitem__(self, row: int) -> bytes:
        return bytes(self.data[self.offsets[row] : self.offsets[row + 1]])


class _Lists(_Spans):
    def __getitem__(self, row: int) -> Any:
        return self.data[self.offsets[row] : self.offsets[row + 1]].tolist()


class _Others:
    def __init__(self, array: Any) -> None:
        array.validate(full=True)  # Arrow would follow a damaged offset out of its buffer.
        self._array = array

    def __getitem__(self, row: int) -> Any:
        return self._array[row].as_py()


def cells_of(batch: Any, names: Iterable[str]) -> Cells:
    return {name: _cells(batch.column(name)) for name in names}


def _cells(array: Any) -> Any:
    types, kind = require("pyarrow", "tables").types, array.type
    if array.null_count or not len(array):
        return _Others(array)
    if str(kind) in _NUMBERS:
        return _numbers(array)
    if str(kind) in ("string", "large_string", "binary", "large_binary"):
        spans = _Strings if str(kind).endswith("string") else _Binaries
        return spans(_offsets(array), memoryview(array.buffers()[2] or b""))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        values = array.values
        if str(values.type) in _NUMBERS and not values.null_count:
            return _Lists(_offsets(array), _numbers(values))
    return _Others(array)


def _numbers(array: Any) -> memoryview:
    return _items(array.buffers()[1], _NUMBERS[str(array.type)], array.offset, len(array))


def _offsets(array: Any) -> Any:
    kind, count = array.type, len(array) + 1
    if (size := getattr(kind, "list_size", None)) is not None:
        return range(array.offset * size, (array.offset + count) * size, size) if size else bytes(count)
    return _items(array.buffers()[1], "q" if str(kind).startswith("large") else "i", array.offset, count)


def _items(buffer: Any, code: Any, start: int, count: int) -> memoryview:
    width = np.dtype(code).itemsize
    items: memoryview = memoryview(buffer or b"")[start * width : (start + count) * width].cast(code)
    return items


def gather_rows(batches: Sequence[Cells], rows: Sequence[int], names: Iterable[str]) -> Columns:
    """A copy of one row of each batch. A batch may be listed many times."""
    return {name: _gather([batch[name] for batch in batches], rows) for name in names}


def _gather(columns: list[Any], rows: Sequence[int]) -> Column:
    pairs = zip(columns, rows, strict=True)
    if set(map(type, columns)) != {_Lists} or len({lists.data.format for lists in set(columns)}) > 1:
        return [cells[row] for cells, row in pairs]
    spans = [lists.data[lists.offsets[row] : lists.offsets[row + 1]] for lists, row in pairs]
    values = np.frombuffer(b"".join(spans), spans[0].format)
    return Ragged(values, np.fromiter(map(len, spans), np.int64, len(spans)))
