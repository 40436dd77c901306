"""Table columns as the rows of one array."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stoker.io.tables.classes import to_codes
from stoker.io.tables.columns import Column, DecimalMark, arrow
from stoker.io.tables.missing import Blanks
from stoker.io.tables.numbers import Array, to_numbers

#: What pandas' reset_index and R's read.csv call the column that they make of row labels.
_COUNTERS = ("index", "level_0", "X")
_REMEDY = (
    "Repair the cell, give empty cells a value with missing=, turn text into codes with categorical=, or "
    "leave the column out with exclude=."
)


def to_features(
    columns: Sequence[Column],
    categorical: Mapping[Column, Sequence[Any] | None],
    mark: DecimalMark,
    blanks: Blanks,
    dtype: str,
) -> tuple[Array, dict[str, list[str]]]:
    """A row for each sample, and the vocabulary of each categorical column."""
    arrays, vocabularies = [], {}
    for column in columns:
        if column in categorical:
            values, vocabularies[column.name] = to_codes(blanks.kept(column), categorical[column])
            if dtype == "float32" and len(vocabularies[column.name]) > 2**24:
                raise column.error(
                    0, "is in a column with too many codes for float32. Pass dtype=torch.float64."
                )
        else:
            values = to_numbers(blanks.kept(column), mark, _REMEDY, blanks.value_for(column), dtype)
        arrays.append(values)
    data = np.empty((len(arrays[0]), len(columns)), dtype)
    step = max(2**16 // len(columns), 1024)  # Rows that stay in the processor's cache until they are whole.
    for start in range(0, len(data), step):
        rows = slice(start, start + step)
        for place, values in enumerate(arrays):
            data[rows, place] = values[rows]
    return data, vocabularies


def may_be_row_numbers(column: Column) -> bool:
    if column.name not in _COUNTERS:
        return False
    try:
        values = np.asarray(column.cells.cast(arrow.int64()))
    except arrow.ArrowException:
        return False
    if column.name == "X":  # A coordinate too, unless it counts the rows.
        return np.array_equal(values, np.arange(1, len(values) + 1))
    return len(np.unique(values)) == len(values)


def warn_of_row_numbers(columns: Sequence[Column], role: str, advice: str) -> None:
    for column in filter(may_be_row_numbers, columns):
        warnings.warn(
            f"{column.spans[0].source}: the column {column.name!r} looks like row numbers, and is read as "
            f"{role}. {advice}",
            stacklevel=3,
        )
