"""A table's columns, which know where each of their cells came from."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from stoker.base.extras import require


class _Module:
    """Imported on first use, so that a worker which is only handed a finished dataset needs no pyarrow."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(require(self._name, "tables"), name)


arrow, compute, parser = map(_Module, ("pyarrow", "pyarrow.compute", "pyarrow.csv"))

#: A column's name, or its position counted from 0.
ColumnKey = str | int
ColumnKeys = ColumnKey | Sequence[ColumnKey]
DecimalMark = Literal[".", ","]
Mask = npt.NDArray[np.bool_]

PADDING = " \t\r\n\0\u00a0\u200b\u202f\u3000"
#: What spreadsheets and statistics programs write for "no value", in lower case.
NO_VALUE = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", r"\n")

#: What pandas and readr call a nameless first column, and then write as its name.
_ROW_LABELS = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.1")


class NoRows(ValueError):
    """A table has no rows of data."""


class Span(NamedTuple):
    """The rows that came from one file."""

    source: str
    #: The number that a spreadsheet would show beside each.
    numbers: range | npt.NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    #: A chunked pyarrow array.
    cells: Any
    spans: tuple[Span, ...]
    #: Where the cells were parsed as numbers: with which mark, if any, and how to read them again as text.
    mark: DecimalMark | None = None
    spelling: Callable[[], Any] | None = None
    #: Whether it is the index of pandas or the row names of R, which count only where they are asked for.
    is_index: bool = False
    #: Whether one of its first cells, such as 1.5, can only be read with `mark`.
    proves_mark: bool = False

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def is_text(self) -> bool:
        return self.cells.type in (arrow.string(), arrow.large_string())

    @property
    def holds_row_labels(self) -> bool:
        return self.is_index or bool(_ROW_LABELS.fullmatch(self.name))

    @property
    def is_list(self) -> bool:
        return isinstance(self.cells.type, arrow.ListType | arrow.LargeListType | arrow.FixedSizeListType)

    def _untrimmed(self) -> Any:
        if self.spelling is not None:
            return self.spelling()
        try:
            return self.cells if self.is_text else self.cells.cast(arrow.string())
        except arrow.ArrowException:
            raise self.error(
                0, f"is of type {self.cells.type}, which is neither text nor a number."
            ) from None

    @cached_property
    def texts(self) -> Any:
        """The cells as trimmed text, which is empty where there is nothing."""
        return trim(self._untrimmed())

    @cached_property
    def distinct(self) -> tuple[list[str], npt.NDArray[Any]]:
        """The different texts in the order in which they turn up, and for each cell which of them it is."""
        encoded = self._untrimmed().dictionary_encode(null_encoding="encode")
        found = trim(encoded.chunks[-1].dictionary).to_pylist()
        numbers: dict[str, int] = {}
        merged = [numbers.setdefault(unicodedata.normalize("NFC", text), len(numbers)) for text in found]
        which = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
        return list(numbers), which if len(numbers) == len(found) else np.array(merged)[which]

    def first(self, name: str) -> int:
        """The place of the first cell with one of the `distinct` texts."""
        names, which = self.distinct
        return int((which == names.index(name)).argmax())

    def filter(self, keep: Mask) -> "Column":
        parts = np.split(keep, np.cumsum([len(span.numbers) for span in self.spans[:-1]], dtype=int))
        spans = tuple(
            Span(s.source, np.asarray(s.numbers)[part]) for s, part in zip(self.spans, parts, strict=True)
        )
        spelling = None if self.spelling is None else lambda: self.texts.filter(keep)
        return replace(self, cells=self.cells.filter(keep), spans=spans, spelling=spelling)

    def describe(self, place: int) -> str:
        cell = self.cells[place].as_py()
        # The spelling takes a second pass over the file, which a warning about large ids is not worth.
        is_id = isinstance(cell, float) and cell.is_integer() and 2**24 <= abs(cell) < 2**53
        if self.is_text or (self.spelling and not is_id):
            cell = self.texts[place].as_py()
        elif isinstance(cell, float):
            cell = str(cell).removesuffix(".0")
        content = "an empty cell" if cell in ("", None) else repr(str(cell)[:60])
        spans = iter(self.spans)
        while place >= len((span := next(spans)).numbers):
            place -= len(span.numbers)
        return f"{span.source}, row {span.numbers[place]}, column {self.name!r}: {content}"

    def error(self, place: int, problem: str) -> ValueError:
        return ValueError(f"{self.describe(place)} {problem}")


@dataclass(frozen=True)
class Table:
    #: What messages call it.
    source: str
    columns: list[Column]
    #: Row labels under no name. They have no position.
    index: list[Column] = field(default_factory=list)
    #: None for a table whose cells have types.
    delimiter: str | None = None
    #: Whether some columns have a number for a name, as in a DataFrame that was read with no header.
    has_numbered_columns: bool = False

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        columns: dict[str, list[Column]] = {}
        for column in self.columns:
            columns.setdefault(fold_title(column.name), []).append(column)
        return {fold_title(column.name): [column] for column in self.index} | columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, key: ColumnKey) -> Column:
        if isinstance(key, int):
            found = [self.columns[key]] if -len(self.columns) <= key < len(self.columns) else []
            if self.has_numbered_columns and self._by_name.get(str(key), found) != found:
                raise ValueError(
                    f"{self.source} has a column named {key}, which is not the one at position {key}. Give "
                    f"the name as text, {str(key)!r}, or a position from the end, such as -1."
                )
        else:
            alike = self._by_name.get(fold_title(key), [])
            found = [column for column in alike if column.name == key] or alike
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"{self.source} has {len(found)} columns named {key!r}. Give a position instead."
            )
        advice = (
            " If that is not the header, pass its row number as header=, or header=None if there is none."
        )
        titles = [column.name[:40] for column in self.columns[:30]]
        raise ValueError(
            f"{self.source} has no column {key!r}. Its columns are {titles}." + advice * bool(self.delimiter)
        )

    def select(self, keys: ColumnKeys | None) -> list[Column]:
        return [self[key] for key in as_keys(keys)]

    def others(self, taken: Sequence[Column]) -> list[Column]:
        """The columns of data beside those."""
        return [column for column in self.columns if not (column in taken or column.holds_row_labels)]


def is_one_key(keys: ColumnKeys | None) -> bool:
    return isinstance(keys, str | int | np.integer)


def as_keys(keys: Any) -> list[ColumnKey]:
    listed = [] if keys is None else [keys] if is_one_key(keys) else keys
    return [int(key) if isinstance(key, np.integer) else key for key in listed]


def fold_title(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).replace("_", "").replace("-", "")


def trim(cells: Any) -> Any:
    return compute.utf8_trim(cells, PADDING).fill_null("")
