"""Rows out of Arrow record batches, read from their buffers.

Arrow's own `take` first joins all the batches of a table, and its slices and scalars cost more than most
rows. Common types are read here. Any other, and any column with nulls, is left to Arrow.
"""

import functools
import struct
from collections.abc import Callable, Iterable, Sequence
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
        self._array = array

    def __getitem__(self, row: int) -> Any:
        return self._array[row].as_py()


def cells_of(batch: Any, names: Iterable[str]) -> Cells:
    """For a batch from a file that may be damaged: Arrow would follow a bad offset out of its buffer."""
    cells = cells_reader(batch.schema, names)(batch)
    for name, column in cells.items():
        batch.column(name).validate(full=isinstance(column, _Others))
    return cells


def cells_reader(schema: Any, names: Iterable[str]) -> Callable[[Any], Cells]:
    """Opens batches of this schema. A table may have a great many, so its types are looked at only once."""
    columns = [(name, schema.get_field_index(name), _opener(schema.field(name).type)) for name in names]

    def read(batch: Any) -> Cells:
        return {
            name: _Others(array) if (array := batch.column(number)).null_count else open_(array)
            for name, number, open_ in columns
        }

    return read


def _opener(kind: Any) -> Callable[[Any], Any]:
    types, name = require("pyarrow", "tables").types, str(kind)
    offset_code = "q" if name.startswith("large") else "i"
    if code := "Q" if name == "uint64" else _NUMBERS.get(name):
        return lambda array: _items(array.buffers()[1], code, array.offset, len(array))
    if name in ("string", "large_string", "binary", "large_binary"):
        return functools.partial(_open_bytes, _Strings if name.endswith("string") else _Binaries, offset_code)
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if is_list and (code := _NUMBERS.get(str(kind.value_type))):
        return functools.partial(_open_lists, getattr(kind, "list_size", offset_code), code)
    return _Others


def _open_bytes(spans: type[_Spans], offset_code: str, array: Any) -> _Spans:
    _, offsets, data = array.buffers()
    return spans(_items(offsets, offset_code, array.offset, len(array) + 1), memoryview(data or b""))


def _open_lists(size_or_code: int | str, code: str, array: Any) -> Any:
    values, buffers, start, count = array.values, array.buffers(), array.offset, len(array) + 1
    if values.null_count or not size_or_code:
        return _Others(array)
    data = _items(buffers[-1], code, values.offset, len(values))
    if isinstance(size_or_code, int):
        return _Lists(range(start * size_or_code, (start + count) * size_or_code, size_or_code), data)
    return _Lists(_items(buffers[1], size_or_code, start, count), data)


def _items(buffer: Any, code: Any, start: int, count: int) -> memoryview:
    width = struct.calcsize(code)
    items: memoryview = memoryview(buffer or b"")[start * width : (start + count) * width].cast(code)
    return items


def gather_rows(batches: Sequence[Cells], rows: Sequence[int], names: Iterable[str]) -> Columns:
    """A copy of one row of each batch. A batch may be listed many times."""
    return {name: _gather([batch[name] for batch in batches], rows) for name in names}


def _gather(columns: list[Any], rows: Sequence[int]) -> Column:
    pairs = zip(columns, rows, strict=True)
    if (kinds := set(map(type, columns))) == {_Strings}:  # Spares a call for each row.
        return [str(texts.data[texts.offsets[row] : texts.offsets[row + 1]], "utf-8") for texts, row in pairs]
    if kinds != {_Lists} or len({lists.data.format for lists in set(columns)}) > 1:
        return [cells[row] for cells, row in pairs]
    spans = [lists.data[lists.offsets[row] : lists.offsets[row + 1]] for lists, row in pairs]
    values = np.frombuffer(b"".join(spans), spans[0].format)
    return Ragged(values, np.fromiter(map(len, spans), np.int64, len(spans)))
