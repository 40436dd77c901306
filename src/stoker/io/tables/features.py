"""Table columns as the rows of one array."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stoker.io.tables.classes import to_codes
from stoker.io.tables.columns import Column, DecimalMark, arrow, fold_title
from stoker.io.tables.missing import Blanks
from stoker.io.tables.numbers import Array, to_numbers

#: What pandas' reset_index calls the column that it makes of row labels.
_RESET_INDEX = ("index", "level_0")
#: What people call such a column.
_INDEX_NAMES = ("id", "idx", "index", "no", "row", "rowid", "rownames", "row.names", "rownumber")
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


def counts_rows(column: Column) -> bool:
    """Whether it goes 0, 1, 2... or 1, 2, 3..."""
    values = _whole_numbers(column)
    return values is not None and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def may_be_row_numbers(column: Column) -> bool:
    if column.name == "X":  # R's name for them, but a coordinate's too.
        return counts_rows(column)
    values = _whole_numbers(column) if column.name in _RESET_INDEX else None
    return values is not None and len(np.unique(values)) == len(values)


def _whole_numbers(column: Column) -> Array | None:
    try:
        return np.asarray(column.cells.cast(arrow.int64()))
    except arrow.ArrowException:
        return None


def warn_of_row_numbers(columns: Sequence[Column], role: str, advice: str) -> None:
    for column in columns:
        is_named_index = len(column) >= 10 and fold_title(column.name) in _INDEX_NAMES and counts_rows(column)
        if not (is_named_index or may_be_row_numbers(column)):
            continue
        warnings.warn(
            f"{column.spans[0].source}: the column {column.name!r} looks like row numbers, and is read as "
            f"{role}. {advice}",
            stacklevel=3,
        )
