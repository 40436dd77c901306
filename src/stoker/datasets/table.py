"""A table of numbers as a dataset."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from stoker.datasets.base import PairDataset
from stoker.io.tables.columns import Column, ColumnKey, ColumnKeys, DecimalMark, as_keys, is_one_key
from stoker.io.tables.dialect import Header, Options, folded_names
from stoker.io.tables.features import to_features, warn_of_row_numbers
from stoker.io.tables.labels import Kind, Targets
from stoker.io.tables.missing import Blanks, Missing
from stoker.io.tables.numbers import choose_decimal_mark, is_blank
from stoker.io.tables.sources import Source, read_table

_DTYPES = {torch.float32: "float32", torch.float64: "float64", torch.int64: "int64"}


class TableDataset(PairDataset):
    """The rows of a table as (float32 features, int64 class or float32 value).

    Args:
        path: A CSV, TSV, Parquet or Feather file, a list or a folder of them, or a pandas or Arrow table.
        target: The column to predict, by name or position. A list of columns gives a float32 row.
        features: The columns to learn from, in this order. By default all the others, in the file's order.
        exclude: Columns to leave out of the features, such as an id.
        categorical: Features to give as codes, whose vocabularies are kept in `categories`. Pass those of
            the training set here, so that validation data gets the same codes.
        kind: Whether the target is a "class", a "value", or a list of "labels", which gives a multi-hot row.
            With "auto", text and whole numbers from 0 to 999 are classes.
        classes: The class names in the order of their numbers, so that several files agree.
        separator: What stands between the labels in a cell. By default the first of `|;,` and a space found.
        missing: What empty cells become: a number, "drop" to leave their rows out, or a dict of those by
            column. By default they are an error.
        dtype: Of the features: float32, float64 or int64. With the last two, values to predict are float64.
        header: The number of the row with the column names, counted from 1, or None if there is none.
        delimiter: The character between cells. By default it is detected, if the file leaves no doubt.
        decimal: The decimal mark. By default it is detected in the same way.
        quoting: Whether quotes enclose a cell, or are only text. By default the former, if nothing suggests
            that a quote is stray.
    """

    categories: Mapping[str, list[str]] = {}

    def __init__(
        self,
        path: Source,
        target: ColumnKeys,
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        *,
        transforms: Callable[..., Any] | None = None,
        features: Sequence[ColumnKey] | None = None,
        exclude: ColumnKeys = (),
        categorical: ColumnKeys | Mapping[Any, Sequence[Any] | None] = (),
        kind: Kind = "auto",
        classes: Sequence[Any] | None = None,
        separator: str | None = None,
        missing: Missing = None,
        dtype: torch.dtype = torch.float32,
        header: Header = "auto",
        delimiter: str | None = None,
        decimal: DecimalMark | None = None,
        quoting: bool | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms)
        if dtype not in _DTYPES:
            raise ValueError(f"dtype must be torch.float32, torch.float64 or torch.int64, not {dtype!r}.")
        self.path = os.path.expanduser(path) if isinstance(path, str | os.PathLike) else None
        coded = dict(categorical) if isinstance(categorical, Mapping) else dict.fromkeys(as_keys(categorical))
        expected = folded_names([*as_keys(target), *as_keys(features), *coded])
        textual = folded_names(
            [*coded, *(as_keys(target) if classes is not None or kind == "labels" else ())]
        )
        table = read_table(path, Options(header, delimiter, decimal, encoding, quoting, expected, textual))

        outputs, excluded = table.select(target), table.select(exclude)
        if not outputs:
            raise ValueError("target must name at least one column.")
        inputs = table.others(outputs) if features is None else table.select(features)
        inputs = [column for column in inputs if column not in excluded]
        if not inputs:
            raise ValueError(
                f"{table.source} has no column for the features. Check features=, exclude= and delimiter=."
            )
        if strays := [key for key in coded if table[key] not in inputs]:
            raise ValueError(f"categorical= names {strays[0]!r}, which is not among the features.")
        vocabularies = {table[key]: vocabulary for key, vocabulary in coded.items()}
        numeric = [column for column in inputs if column not in vocabularies]
        if features is None:
            warn_of_row_numbers(numeric, "a feature", "Leave it out with exclude=, or list it in features=.")
        targets = Targets(outputs, is_one_key(target), kind, classes, separator)
        blanks = Blanks(table, missing, numeric + targets.needed)
        if decimal is None:
            targets.refuse_lists_of_numbers(table)
        mark = choose_decimal_mark(table, numeric + targets.numeric, decimal)

        data, self.categories = to_features(inputs, vocabularies, mark, blanks, _DTYPES[dtype])
        labels = targets.read(mark, blanks, "float32" if dtype is torch.float32 else "float64")
        if isinstance(missing, int | float):
            _warn_of_filled_targets(targets.numeric, missing)
        self.data = torch.from_numpy(data)
        self.targets = torch.from_numpy(labels.values)
        self.feature_names = [column.name for column in inputs]
        self.classes = labels.classes
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def _input(self, index: int) -> torch.Tensor:
        # Copies, so that a transform that works in place cannot change the table.
        return self.data[index].clone()

    def _target(self, index: int) -> torch.Tensor:
        return self.targets[index].clone()

    def _columns(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.data, self.targets


def _warn_of_filled_targets(columns: list[Column], missing: float) -> None:
    """One number for all columns may have been meant for the features alone."""
    for column in columns:
        if (blank := is_blank(column)).any():
            warnings.warn(
                f"{column.describe(int(blank.argmax()))} is a target, and missing= makes it {missing}. To "
                f"say what is meant, give each column its own, as in missing={{{column.name!r}: 'drop'}}.",
                stacklevel=3,
            )
            return
