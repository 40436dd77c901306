"""Table columns as training targets: class numbers, multi-hot rows, or values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from stoker.io.tables import label_lists
from stoker.io.tables.classes import find_classes, in_order, is_no_class, to_classes
from stoker.io.tables.columns import Column, DecimalMark, Table, arrow
from stoker.io.tables.missing import Blanks
from stoker.io.tables.numbers import Array, looks_numeric, matches, parse, to_numbers

Kind = Literal["auto", "class", "labels", "value"]

#: Whole numbers from 0 to below this are taken for class numbers, larger ones for values.
MAX_CLASS_NUMBER = 1000

_NAMES = 'Repair the cell, or pass kind="class" if it is the name of a class.'
_BLANKS = 'Give empty cells a value with missing=, or leave their rows out with missing="drop".'


class Labels(NamedTuple):
    values: Array
    #: The name of each class number, or of each column of a row of values. Empty for a single value.
    classes: list[str]


@dataclass
class Targets:
    """The target columns, and what the user has said of them."""

    columns: list[Column]
    #: Whether one column was asked for, and not a list.
    single: bool
    kind: Kind
    classes: Sequence[Any] | None
    separator: str | None

    def __post_init__(self) -> None:
        if self.kind not in ("auto", "class", "labels", "value"):
            raise ValueError(f'kind must be "auto", "class", "labels" or "value", not {self.kind!r}.')
        if self.separator is not None:
            if self.kind not in ("auto", "labels") or not self.separator:
                raise ValueError('separator is the text between the labels in a cell, for kind="labels".')
            self.kind = "labels"
        if not self.single and (self.kind in ("class", "labels") or self.classes is not None):
            raise ValueError(
                'classes=, kind="class" and kind="labels" are for one column. Name it with target=.'
            )
        if self.classes is not None and self.kind == "value":
            raise ValueError('classes= and kind="value" contradict each other. Pass one of them.')
        if self.single and self.kind == "auto" and label_lists.holds_lists_of_names(self.columns[0]):
            self.kind = "labels"

    @property
    def needed(self) -> list[Column]:
        """The columns in which a blank cell lacks something. A list of labels may be empty."""
        return [] if self.kind == "labels" else self.columns

    @cached_property
    def numeric(self) -> list[Column]:
        """The columns that will be read as numbers."""
        if self.kind == "labels" or self.classes is not None:
            return []
        if not self.single or self.kind == "value":
            return self.columns
        share = _share_of_numbers(self.columns[0])
        # Where most cells are numbers, the rest are mistakes and not classes.
        return self.columns if share >= (1 if self.kind == "class" else 0.5) else []

    def refuse_lists_of_numbers(self, table: Table) -> None:
        """Cells such as "14 616" and "1,2" are numbers in some countries, and elsewhere lists."""
        if not (self.single and self.kind == "auto" and self.numeric and self.columns[0].is_text):
            return
        column = self.columns[0]
        names = [name for name in column.distinct[0] if not is_no_class(name)]
        others = (other for other in table.columns if other is not column and other.is_text)
        for mark in " ,":
            is_list = re.compile(rf"(0|[1-9]\d*)({mark} *+(0|[1-9]\d*))*").fullmatch
            listed = next((name for name in names if mark in name), None)
            if listed is None or not all(map(is_list, names)):
                continue
            if mark == "," and (
                table.delimiter == ";" or any(matches(c.texts, r"^-?\d+,\d+$").any() for c in others)
            ):
                continue
            raise column.error(
                column.first(listed),
                f'may be one number or several. {label_lists.ADVICE} If it is a number, pass kind="value", '
                "or say with decimal= how the file writes numbers.",
            )

    def read(self, mark: DecimalMark, blanks: Blanks, dtype: str) -> Labels:
        columns = list(map(blanks.kept, self.columns))
        column = columns[0]
        given = None if self.classes is None else [str(name) for name in self.classes]
        if self.kind == "labels":
            return Labels(*label_lists.to_multi_hot(column, self.separator, given))
        if not self.single:
            remedy = f"Several target columns must all hold numbers: choose them with target=. {_BLANKS}"
            values = [to_numbers(c, mark, remedy, blanks.value_for(c), dtype) for c in columns]
            return Labels(np.stack(values, axis=1, dtype=dtype), [c.name for c in self.columns])
        if self.numeric:
            return self._from_numbers(column, mark, blanks.value_for(column), dtype)
        classes = find_classes(column) if given is None else given
        if given is None and self.kind == "auto":
            label_lists.warn_if_lists(column, classes)
        return Labels(to_classes(column, classes, blanks.value_for(column)), classes)

    def _from_numbers(self, column: Column, mark: DecimalMark, missing: float | None, dtype: str) -> Labels:
        remedy = f"{_NAMES} {label_lists.ADVICE} {_BLANKS}"
        if self.kind != "value":
            values = parse(column, mark, remedy)
            if (gaps := np.isnan(values)).any():
                values = to_numbers(column, mark, remedy, missing, "float64")
            # A negative `missing` marks a blank, and is no class.
            marked = gaps & (missing is not None and missing < 0 and missing % 1 == 0)
            known = values[~marked] if marked.any() else values
            if (
                len(known)
                and 0 <= known.min() <= known.max() < MAX_CLASS_NUMBER
                and (known == known.round()).all()
            ):
                return Labels(
                    values.astype(np.int64), [str(number) for number in range(int(known.max()) + 1)]
                )
            if self.kind == "class" and np.abs(known).max(initial=0) < 2**53:
                distinct = np.unique(known)
                numbers = np.where(marked, values, np.searchsorted(distinct, values)).astype(np.int64)
                return Labels(numbers, [str(value).removesuffix(".0") for value in distinct])
            if self.kind == "class":  # Ids too long for a float.
                classes = in_order(find_classes(column))
                return Labels(to_classes(column, classes, missing), classes)
        return Labels(to_numbers(column, mark, remedy, missing, dtype).astype(dtype), [])


def _share_of_numbers(column: Column) -> float:
    """Among the cells that are not blank."""
    if not column.is_text:
        return float(column.cells.type != "bool")
    names, which = column.distinct
    numeric = looks_numeric(arrow.array(names, arrow.string()))
    if not numeric.any():
        return 0.0
    counts = np.bincount(which) * np.array([not is_no_class(name) for name in names])
    return float(counts[numeric].sum() / counts.sum())
