"""The rows below the header of a text table, as columns.

The core reads plain rows, numbers and all, in one pass. pyarrow reads any others, as text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stoker.core.tables import parse_rows
from stoker.io.tables.columns import NO_VALUE, Mask, arrow, compute, parser, trim

_QUOTE_ADVICE = "If quotes in this file are only text, pass quoting=False."


class Parsed(NamedTuple):
    columns: list[Any]
    #: The number of each row.
    rows: Any


@dataclass(frozen=True)
class Rows:
    path: str
    text: memoryview
    first_row: int
    delimiter: str
    width: int
    has_quotes: bool
    doubts_quotes: bool

    def spelling(self, place: int) -> Any:
        return self.as_text.columns[place]

    def with_numbers(self, is_numeric: Sequence[bool], decimal_mark: str) -> Parsed | None:
        """With some columns as float64. None where it takes `as_text` to read the rows, or to say why not."""
        found = parse_rows(self.text, self.delimiter, decimal_mark, self.has_quotes, is_numeric, NO_VALUE)
        if found is None:
            return None
        count, buffers, skipped = found
        kinds = (arrow.float64() if numeric else arrow.large_string() for numeric in is_numeric)
        columns = [_wrapped(kind, count, *own) for kind, own in zip(kinds, buffers, strict=True)]
        # A row that says "NA" in each cell is no empty row, but its numbers do not show that.
        return None if _empty_rows(columns).any() else Parsed(columns, self._row_numbers(count, skipped))

    @cached_property
    def as_text(self) -> Parsed:
        columns, rows = self._parse()
        if self.has_quotes:
            self._check_last_quote(columns[-1][-1].as_py(), rows[-1])
        if self.has_quotes and self.doubts_quotes:
            for place, cells in enumerate(columns):
                self._check_swallowed_rows(cells, place, rows)
        empty = _empty_rows(columns)
        if not empty.any():
            return Parsed(columns, rows)
        return Parsed([cells.filter(~empty) for cells in columns], np.asarray(rows)[~empty])

    def _row_numbers(self, count: int, skipped: list[int]) -> Any:
        rows = range(self.first_row, self.first_row + count + len(skipped))
        return np.delete(np.arange(rows.start, rows.stop), skipped) if skipped else rows

    def _parse(self) -> Parsed:
        skipped: list[int] = []
        ragged: list[str] = []

        def on_odd_row(row: Any) -> str:
            if not row.text.replace(self.delimiter, "").replace('""', "").strip():
                skipped.append(row.number - 1)
                return "skip"
            ragged.append(
                f"row {self.first_row + row.number - 1} has {row.actual_columns} cells where others have "
                f"{self.width}: {row.text[:80]!r}. Repair the row, and put quotes around any cell that holds "
                f"{self.delimiter!r}." + f" {_QUOTE_ADVICE}" * (self.has_quotes and '"' in row.text)
            )
            return "error"

        keys = list(map(str, range(self.width)))
        try:
            columns = parser.read_csv(
                arrow.BufferReader(arrow.py_buffer(self.text)),
                parser.ReadOptions(column_names=keys, use_threads=False, block_size=2**24),
                parser.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=self.has_quotes and '"',
                    newlines_in_values=self.has_quotes,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                parser.ConvertOptions(
                    column_types=dict.fromkeys(keys, arrow.large_string()), check_utf8=False
                ),
            ).columns
        except arrow.ArrowInvalid as error:
            unread = f"a row cannot be read ({error}). Look for an unclosed quote. {_QUOTE_ADVICE}"
            raise ValueError(f"{self.path}: {ragged[0] if ragged else unread}") from None
        return Parsed(columns, self._row_numbers(len(columns[0]), skipped))

    def _check_last_quote(self, last_cell: str, row: int) -> None:
        unclosed = (self.delimiter + '"' + last_cell.replace('"', '""')).encode()
        if self.text[-len(unclosed) :] == unclosed:
            raise ValueError(
                f"{self.path}: a quote that opens in row {row} is never closed. Repair it. {_QUOTE_ADVICE}"
            )

    def _check_swallowed_rows(self, cells: Any, place: int, rows: Any) -> None:
        """Two stray quotes make one cell of the rest of a row, some whole rows, and the start of another."""
        long = np.flatnonzero(compute.match_substring_regex(cells, "[\r\n]"))
        if not len(long):
            return
        mark = f"\\x{ord(self.delimiter):02x}"
        cell, counts = f"[^{mark}\r\n]*", (self.width - 1 - place, self.width - 1, place)
        rest, whole, start = (cell + (mark + cell) * count for count in counts)
        pattern = f"^{rest}[\r\n]+({whole}[\r\n]+)*{start}$"
        swallows = np.asarray(compute.match_substring_regex(cells.take(long), pattern))
        if 2 * swallows.sum() >= len(long):  # Among many real paragraphs, a few fit by chance.
            raise ValueError(
                f"{self.path}: a quote that opens in row {rows[long[swallows.argmax()]]} runs on over what "
                f"look like further rows. {_QUOTE_ADVICE} If that is one cell, pass quoting=True."
            )


def _wrapped(kind: Any, count: int, *buffers: Any) -> Any:
    return arrow.chunked_array(
        [arrow.Array.from_buffers(kind, count, [None, *map(arrow.py_buffer, buffers)])]
    )


def _empty_rows(columns: list[Any]) -> Mask:
    empty = np.ones(len(columns[0]), bool)
    for cells in sorted(columns, key=lambda cells: cells.type != arrow.float64()):
        if cells.type == arrow.float64():
            empty &= np.isnan(np.asarray(cells))
        else:
            empty[empty] = np.asarray(compute.binary_length(trim(cells.filter(empty)))) == 0
        if not empty.any():
            break
    return empty
