"""A table of numbers as a dataset."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from stoker.datasets.base import PairDataset
from stoker.io.labels import Kind, to_targets
from stoker.io.numbers import DecimalMark, choose_decimal_mark, to_numbers
from stoker.io.table import ColumnKey, Header, as_keys, read_table

_REMEDY = "Repair the cell, leave the column out with exclude=, or give empty cells a value with missing=."


class TableDataset(PairDataset):
    """The rows of a CSV, TSV or Parquet file as (float32 features, int64 class or float32 value).

    Args:
        target: The column to predict, by name or position. A list of columns gives a float32 row.
        features: The columns to learn from, in this order. By default all the others, in the file's order.
        exclude: Columns to leave out of the features, such as an id.
        kind: Whether the target is a "class" or a "value". With "auto", text and whole numbers from 0 to 999
            are classes.
        classes: The class names in the order of their numbers, so that several files agree.
        missing: What empty feature cells become. By default they are an error.
        header: The number of the row with the column names, counted from 1, or None if there is none.
        delimiter, decimal: By default these are taken from the file, where it leaves no doubt.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        target: ColumnKey | Sequence[ColumnKey],
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        *,
        transforms: Callable[..., Any] | None = None,
        features: Sequence[ColumnKey] | None = None,
        exclude: ColumnKey | Sequence[ColumnKey] = (),
        kind: Kind = "auto",
        classes: Sequence[Any] | None = None,
        missing: float | None = None,
        header: Header = "auto",
        delimiter: str | None = None,
        decimal: DecimalMark | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms)
        self.path = os.path.expanduser(path)
        expected = as_keys(target) + as_keys(features)
        table = read_table(self.path, expected, header=header, delimiter=delimiter, encoding=encoding)
        outputs, excluded = table.select(target), table.select(exclude)
        if not outputs:
            raise ValueError("target must name at least one column.")
        others = [column for column in table.columns if column not in outputs]
        inputs = others if features is None else table.select(features)
        inputs = [column for column in inputs if column not in excluded]
        if not inputs:
            raise ValueError(
                f"{self.path} has no column left for the features. Check features=, exclude= and delimiter=."
            )

        mark = choose_decimal_mark(table, inputs + outputs, decimal)
        data = np.empty((len(inputs[0].rows), len(inputs)), np.float32)
        for place, column in enumerate(inputs):
            data[:, place] = to_numbers(column, mark, _REMEDY, missing)
        labels = to_targets(outputs, mark, kind, classes, single=isinstance(target, str | int))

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
