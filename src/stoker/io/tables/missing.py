"""What `missing=` says about the blank cells of a table."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Literal

import numpy as np

from stoker.io.tables.columns import Column, ColumnKey, NoRows, Table
from stoker.io.tables.numbers import is_blank

Fill = float | Literal["drop"]
Missing = Fill | Mapping[ColumnKey, Fill] | None


class Blanks:
    def __init__(self, table: Table, missing: Missing, needed: Sequence[Column]) -> None:
        """Only a blank in one of the `needed` columns can drop a row."""
        each = missing if isinstance(missing, Mapping) else {}
        self._default = None if isinstance(missing, Mapping) else missing
        self._fills = {table[key].name: fill for key, fill in each.items()}
        for fill in (self._default, *self._fills.values()):
            if not (fill is None or isinstance(fill, Real) or fill == "drop"):
                raise ValueError(
                    f'missing must be a number, "drop", or a dict of those by column, not {fill!r}.'
                )
        dropping = [is_blank(column) for column in needed if self._fill(column) == "drop"]
        self._dropped = np.any(dropping, axis=0)
        if self._dropped.all():
            raise NoRows(f'Every row of {table.source} has a blank cell, so missing="drop" leaves none.')

    def _fill(self, column: Column) -> Fill | None:
        return self._fills.get(column.name, self._default)

    def value_for(self, column: Column) -> float | None:
        fill = self._fill(column)
        return None if isinstance(fill, str) else fill

    def kept(self, column: Column) -> Column:
        """Without the rows that are dropped."""
        return column.filter(~self._dropped) if self._dropped.any() else column
