"""CSV, TSV and Parquet files as named columns, parsed by pyarrow."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from stoker.base.extras import require

Header = int | Literal["auto"] | None
#: A column's name, or its position counted from 0.
ColumnKey = str | int

#: How many rows from the top are searched for the header.
HEAD_ROWS = 100

# Where two fit equally well the earlier wins, since commas also turn up inside numbers and names.
_DELIMITERS = "\t;|,"
_PADDING = " \t\n\0\u00a0\u200b\u202f\u3000"
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


@dataclass(frozen=True, eq=False)
class Column:
    path: str
    name: str
    #: A pyarrow array. Text is trimmed, and empty where the file has nothing.
    cells: Any
    #: The number that a spreadsheet would show beside each cell.
    rows: npt.NDArray[np.int64]

    def describe(self, place: int) -> str:
        cell = self.cells[place].as_py()
        content = "an empty cell" if cell in ("", None) else repr(str(cell)[:60])
        return f"row {self.rows[place]}, column {self.name!r}: {content}"

    def error(self, place: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, {self.describe(place)} {problem}")


@dataclass(frozen=True)
class Table:
    path: str
    columns: list[Column]
    #: None for Parquet.
    delimiter: str | None

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        columns: dict[str, list[Column]] = {}
        for column in self.columns:
            columns.setdefault(_fold(column.name), []).append(column)
        return columns

    def __getitem__(self, key: ColumnKey) -> Column:
        if isinstance(key, int):
            found = [self.columns[key]] if -len(self.columns) <= key < len(self.columns) else []
        else:
            alike = self._by_name.get(_fold(key), [])
            found = [column for column in alike if column.name == key] or alike
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"{self.path} has {len(found)} columns named {key!r}. Give a position instead.")
        raise ValueError(
            f"{self.path} has no column {key!r}. Its columns are {[c.name[:40] for c in self.columns[:30]]}. "
            "If that is not the header, pass its row number as header=, or header=None if there is none."
        )

    def select(self, keys: ColumnKey | Sequence[ColumnKey] | None) -> list[Column]:
        return [self[key] for key in as_keys(keys)]


def as_keys(keys: ColumnKey | Sequence[ColumnKey] | None) -> list[ColumnKey]:
    return [] if keys is None else [keys] if isinstance(keys, str | int) else list(keys)


def read_table(
    path: str | os.PathLike[str],
    expected: Sequence[ColumnKey] = (),
    *,
    header: Header = "auto",
    delimiter: str | None = None,
    encoding: str = "utf-8",
) -> Table:
    """Read a table without its title and empty rows. The `expected` columns help to find the header."""
    require("pyarrow", "tables")
    if header not in ("auto", None) and not (isinstance(header, int) and header >= 1):
        raise ValueError(f'header must be a row number counted from 1, "auto" or None, not {header!r}.')
    if delimiter is not None and len(delimiter.encode()) != 1:
        raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}.")
    path = os.fspath(path)
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or magic.startswith(b"\x1f\x8b"):
        raise ValueError(f"{path} is a workbook or an archive. Save or unpack it as CSV, TSV or Parquet.")
    if magic == b"PAR1":
        table = _read_parquet(path)
    else:
        names = {_fold(key) for key in expected if isinstance(key, str)}
        table = _read_delimited(path, names, header, delimiter, encoding)
    if not table.columns or not len(table.columns[0].rows):
        raise ValueError(f"{path} has no rows of data. Export it again.")
    return table


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _trim(cells: Any) -> Any:
    return require("pyarrow.compute", "tables").utf8_trim(cells, _PADDING)


def _read_parquet(path: str) -> Table:
    arrow = require("pyarrow", "tables")
    try:
        with require("pyarrow.parquet", "tables").ParquetFile(path) as file:
            content = file.read(use_threads=False)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from error
    rows = np.arange(1, len(content) + 1)
    columns = []
    for name, cells in zip(content.column_names, content.columns, strict=True):
        if arrow.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if cells.type in (arrow.string(), arrow.large_string()):
            cells = _trim(cells).fill_null("")
        if not name.startswith("__index_level_"):  # pandas' row labels.
            columns.append(Column(path, name, cells, rows))
    return Table(path, columns, None)


class _Head(NamedTuple):
    """The first rows of a file, split at one delimiter."""

    delimiter: str
    rows: list[list[str]]
    #: Where each row starts in the text, and where the last ends.
    offsets: list[int]
    #: How many cells most rows have, and how many rows those are.
    width: int
    agreeing: int

    def rows_naming(self, names: set[str]) -> list[int]:
        return [place for place, row in enumerate(self.rows) if names and names <= set(map(_fold, row))]


def _read_delimited(
    path: str, names: set[str], header: Header, delimiter: str | None, encoding: str
) -> Table:
    try:
        text = Path(path).read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(
            f'{path} is not {encoding} text ({error}). Save it as UTF-8, or pass one such as "cp1252" '
            'or "utf-16", as encoding=.'
        ) from error
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to state the delimiter.
        delimiter, text = delimiter or hint[1], text[hint.end() - 1 :]

    depth = HEAD_ROWS + (header if isinstance(header, int) else 0)
    heads = [_split_head(text, candidate, depth) for candidate in delimiter or _DELIMITERS]
    head = max(heads, key=lambda head: (bool(head.rows_naming(names)), head.width > 1, head.agreeing))
    if not head.width:
        raise ValueError(f"{path} is empty, or is not a table. Export it again.")
    if header == "auto":
        header = _find_header(head, names, path)
    if header is not None and header > len(head.rows):
        raise ValueError(f"{path} ends before row {header}, which was given as header=.")

    above = header or 0
    titles = head.rows[above - 1] if above else [""] * head.width
    body = text[head.offsets[above] :].encode()
    del text
    width = Counter(len(row) for row in head.rows[above:] if any(row)).most_common(1)
    if not width:
        raise ValueError(f"{path} has no rows of data below its header. Export it again.")
    cells, rows = _parse_body(body, head.delimiter, width[0][0], above + 1, path)
    return Table(path, _name_columns(titles, cells, rows, path), head.delimiter)


def _split_head(text: str, delimiter: str, depth: int) -> _Head:
    lines = io.StringIO(text[: text.find("\n", 2**22) + 1 or None])
    rows, offsets = [], [0]
    try:
        for row in itertools.islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), depth):
            rows.append([cell.strip(_PADDING) for cell in row])
            offsets.append(lines.tell())
    except csv.Error:
        pass  # A cell too long for the csv module. The rows above it will do.
    # Counted from the bottom, so that a tie goes to the data and not to the title.
    widths = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)
    return _Head(delimiter, rows, offsets, *(widths[0] if widths else (0, 0)))


def _find_header(head: _Head, names: set[str], path: str) -> int:
    filled = [sum(map(bool, row)) for row in head.rows]
    usual = Counter(filter(None, reversed(filled))).most_common(1)[0][0]

    def is_full(place: int) -> bool:
        """A title fills few cells. The header fills as many as the data, less one above the row labels."""
        row = head.rows[place]
        return filled[place] >= usual or (filled[place] == usual - 1 > 0 and len(row) >= usual and not row[0])

    if named := head.rows_naming(names):
        return next(filter(is_full, named), named[0]) + 1
    place = next(filter(is_full, range(len(filled))))
    titles = [title for title in head.rows[place] if title]
    numbers = [title for title in titles if _NUMBER.fullmatch(title)]
    numbered_from_zero = numbers == list(map(str, range(max(len(numbers), 2))))
    if not names and 2 * len(numbers) >= len(titles) and not numbered_from_zero:
        raise ValueError(
            f"{path}: row {place + 1} looks like data, not column names. Pass header=None if there is no "
            f"header, or header={place + 1} if this is it."
        )
    return place + 1


def _parse_body(
    body: bytes, delimiter: str, width: int, first_row: int, path: str
) -> tuple[list[Any], npt.NDArray[np.int64]]:
    arrow, compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
    parser = require("pyarrow.csv", "tables")
    skipped: list[int] = []
    ragged: list[str] = []

    def on_odd_row(row: Any) -> str:
        if not row.text.replace(delimiter, "").replace('""', "").strip():
            skipped.append(row.number - 1)
            return "skip"
        ragged.append(
            f"row {first_row + row.number - 1} has {row.actual_columns} cells where others have {width}: "
            f"{row.text[:80]!r}. Repair the row, and put quotes around any cell that holds {delimiter!r}."
        )
        return "error"

    # An empty last row shows that no quote was left open: one that is would swallow it.
    keys = list(map(str, range(width)))
    try:
        content = parser.read_csv(
            arrow.BufferReader(body + b"\n" + delimiter.encode() * (width - 1) + b"\n"),
            parser.ReadOptions(column_names=keys, use_threads=False, block_size=2**24),
            parser.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            parser.ConvertOptions(column_types=dict.fromkeys(keys, arrow.string())),
        )
    except arrow.ArrowInvalid as error:
        cause = ragged[0] if ragged else f"a row cannot be read ({error}). Look for an unclosed quote."
        raise ValueError(f"{path}: {cause}") from None

    rows = np.delete(np.arange(len(content) + len(skipped)), skipped) + first_row
    columns = [_trim(cells) for cells in content.columns]
    filled = np.zeros(len(content), bool)
    for cells in columns:
        filled |= np.asarray(compute.binary_length(cells)) > 0
    if filled[-1]:
        raise ValueError(f"{path}: a quote that opens in row {rows[-1]} is never closed. Repair the row.")
    keep = arrow.array(filled)
    columns = [cells.filter(keep) for cells in columns]
    if f'{delimiter} "'.encode() in body:  # pyarrow keeps the quotes of a cell that starts with a space.
        columns = [compute.replace_substring_regex(cells, r'^"(.*)"$', r"\1") for cells in columns]
    return columns, rows[filled]


def _name_columns(
    titles: list[str], cells: list[Any], rows: npt.NDArray[np.int64], path: str
) -> list[Column]:
    compute = require("pyarrow.compute", "tables")
    columns = []
    for place, (title, column) in enumerate(itertools.zip_longest(titles, cells)):
        # A nameless first column holds the row labels that pandas and R write.
        row_labels = place == 0 and any(titles)
        if not title and (row_labels or column is None or not compute.max(column).as_py()):
            continue
        if title is None or column is None:
            raise ValueError(
                f"{path}: the header has {len(titles)} cells, but row {rows[0]} has {len(cells)}. Give each "
                "column a name, and put quotes around numbers with a decimal comma or text with a delimiter."
            )
        columns.append(Column(path, title or f"column {place + 1}", column, rows))
    return columns
