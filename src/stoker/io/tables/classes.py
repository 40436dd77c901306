"""Columns of names as numbers: the classes of a target, and the codes of a categorical feature."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.io.names import Numbering, near_twins
from stoker.io.tables.columns import NO_VALUE, Column
from stoker.io.tables.numbers import Array

_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")
_TWINS = "Spell them alike, or list one (to merge them) or both (to keep them apart) in"


def is_no_class(name: str) -> bool:
    return name.lower() in NO_VALUE


def in_order(names: Sequence[str]) -> list[str]:
    """Sorted, and by their values if all are whole numbers."""
    are_whole = all(re.fullmatch(r"-?\d{1,99}", name) for name in names if name)
    return sorted(names, key=(lambda name: (bool(name), int(name or 0), name)) if are_whole else None)


def find_classes(column: Column) -> list[str]:
    names = [name for name in column.distinct[0] if not is_no_class(name)]
    for name in names:
        if name.startswith("#") and name.endswith(("!", "?")):
            problem = "is no class. Fill it in or remove the row, or if it is one, list them all in classes=."
        elif name.lower() in _SUMMARIES and column.first(name) == len(column) - 1:
            problem = "looks like a row of totals. Remove it, or if it is a class, list them all in classes=."
        elif "\n" in name:
            problem = "spans several lines. Look for a stray quote, or list the classes in classes=."
        else:
            continue
        raise column.error(column.first(name), problem)
    if twins := near_twins(names):
        first = column.describe(column.first(twins[0])).removeprefix(f"{column.spans[0].source}, ")
        raise column.error(column.first(twins[1]), f"is nearly the same as {first}. {_TWINS} classes=.")
    return sorted(names)


def to_classes(column: Column, classes: Sequence[str], missing: float | None) -> Array:
    """Each cell's place in `classes`. Only a negative `missing` is no class's number, so can mark a blank."""
    numbering, (names, which) = Numbering(classes), column.distinct
    numbers = np.array([numbering.find(name) for name in names], np.int64)
    for place in np.flatnonzero(numbers < 0):
        if not is_no_class(names[place]):
            raise column.error(
                column.first(names[place]), "is not among classes=. Add it there, or repair the cell."
            )
        if missing is None or missing >= 0 or missing % 1:
            raise column.error(
                column.first(names[place]),
                'is no class. Pass missing="drop" to leave such rows out, or missing=-100 to give them the '
                "label that torch's losses ignore. If it is a class, list them all in classes=.",
            )
        numbers[place] = missing
    return np.take(numbers, which)


def to_codes(column: Column, given: Sequence[Any] | None) -> tuple[Array, list[str]]:
    """Each cell's place in the vocabulary, and that. What a given one lacks gets the code after its last."""
    names, which = column.distinct
    if given is None:
        if twins := near_twins(names):
            warnings.warn(
                f"{column.describe(column.first(twins[1]))} is nearly the same as {twins[0]!r}, but gets a "
                f"code of its own. {_TWINS} categorical={{{column.name!r}: [...]}}.",
                stacklevel=2,
            )
        vocabulary = in_order(names)
        places = {name: place for place, name in enumerate(vocabulary)}
        return np.array([places[name] for name in names], np.int32).take(which), vocabulary
    vocabulary = [str(name) for name in given]
    numbering = Numbering(vocabulary, "categorical=")
    codes = np.array([numbering.find(name) for name in names], np.int32).take(which)
    if (unknown := codes < 0).any():
        warnings.warn(
            f"{column.describe(int(unknown.argmax()))} is not in the column's vocabulary. Such cells "
            f"({unknown.sum():,} of {len(column):,}) get the code {len(vocabulary)}, which follows its last.",
            stacklevel=2,
        )
    return np.where(unknown, len(vocabulary), codes), vocabulary
