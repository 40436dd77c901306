"""Table columns as training targets: class numbers, or values."""

import unicodedata
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from stoker.base.extras import require
from stoker.io.numbers import NO_VALUE, DecimalMark, is_text, looks_numeric, to_numbers
from stoker.io.table import Column

Kind = Literal["auto", "class", "value"]

#: Whole numbers from 0 to below this are taken for class numbers, larger ones for values.
MAX_CLASS_NUMBER = 1000

_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")


class Labels(NamedTuple):
    values: npt.NDArray[Any]
    #: The name of each class number, or of each column of a row of values. Empty for a single value.
    classes: list[str]


def to_targets(
    columns: Sequence[Column], mark: DecimalMark, kind: Kind, classes: Sequence[Any] | None, *, single: bool
) -> Labels:
    """Give one class or value for each row if `single`, else a float32 row with a value from each column."""
    if kind not in ("auto", "class", "value"):
        raise ValueError(f'kind must be "auto", "class" or "value", not {kind!r}.')
    if single:
        return _to_single_targets(columns[0], mark, kind, classes)
    if kind == "class" or classes is not None:
        raise ValueError('classes= and kind="class" are for one target column, not a list of them.')
    remedy = "Several target columns must all hold numbers: repair the cell, or choose with target=."
    values = np.stack([to_numbers(column, mark, remedy).astype(np.float32) for column in columns], axis=1)
    return Labels(values, [column.name for column in columns])


def _holds_numbers(column: Column) -> bool:
    """Whether most cells are numbers, so that the rest are mistakes and not classes."""
    if is_text(column):
        return bool(looks_numeric(column).mean() >= 0.5)
    return bool(column.cells.type != "bool")


def _to_single_targets(
    column: Column, mark: DecimalMark, kind: Kind, classes: Sequence[Any] | None
) -> Labels:
    if classes is not None:
        if kind == "value":
            raise ValueError('classes= and kind="value" contradict each other. Pass one of them.')
        return _to_given_classes(column, [str(name) for name in classes])
    if kind != "value" and not _holds_numbers(column):
        return _to_found_classes(column)
    if kind == "class" and is_text(column) and not looks_numeric(column).all():
        return _to_found_classes(column)

    values = to_numbers(column, mark, 'Repair the cell, or pass kind="class" if it is the name of a class.')
    if kind != "value" and ((values % 1 == 0) & (values >= 0) & (values < MAX_CLASS_NUMBER)).all():
        return Labels(values.astype(np.int64), [str(number) for number in range(int(values.max()) + 1)])
    if kind == "class":
        distinct, numbers = np.unique(values, return_inverse=True)
        return Labels(numbers.astype(np.int64), [str(value).removesuffix(".0") for value in distinct])
    return Labels(values.astype(np.float32), [])


def _distinct(column: Column) -> tuple[list[str], npt.NDArray[Any]]:
    """The column's different texts, and for each cell which of them it is."""
    arrow, compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
    cells = column.cells if is_text(column) else column.cells.cast(arrow.string()).fill_null("")
    texts = cells.unique()
    # macOS stores an accent apart from its letter.
    names = [unicodedata.normalize("NFC", text) for text in texts.to_pylist()]
    return names, np.asarray(compute.index_in(cells, texts))


def _fold(name: str) -> str:
    """What two spellings of one class have in common. Single letters differ by case, as in EMNIST."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    if len(name) == 1:
        return name
    return name.casefold().removesuffix(".").removesuffix(".0").removesuffix(",0")


def _to_found_classes(column: Column) -> Labels:
    names, which = _distinct(column)
    spellings: dict[str, int] = {}
    for number, name in enumerate(names):
        first = spellings.setdefault(_fold(name), number)
        if name.lower() in NO_VALUE or (name.startswith("#") and name.endswith(("!", "?"))):
            problem = "is no class. Fill it in or remove the row, or if it is one, list them all in classes=."
        elif name.lower() in _SUMMARIES and (which == number).argmax() == len(which) - 1:
            problem = "looks like a row of totals. Remove it, or if it is a class, list them all in classes=."
        elif "\n" in name:
            problem = "spans several lines. Look for a stray quote, or list the classes in classes=."
        elif names[first] != name:
            problem = (
                f"is nearly the same as {column.describe(int((which == first).argmax()))}. Spell them alike, "
                "or list one (to merge them) or both (to keep them apart) in classes=."
            )
        else:
            continue
        raise column.error(int((which == number).argmax()), problem)
    classes = sorted(set(names))
    numbers = {name: number for number, name in enumerate(classes)}
    return Labels(np.array([numbers[name] for name in names], np.int64)[which], classes)


def _to_given_classes(column: Column, classes: list[str]) -> Labels:
    exact = {unicodedata.normalize("NFC", name): number for number, name in enumerate(classes)}
    if len(exact) != len(classes):
        raise ValueError("classes= lists a name twice. Give each class once.")
    loose: dict[str, int] = {}
    for number, name in enumerate(classes):
        loose[_fold(name)] = -1 if _fold(name) in loose else number
    names, which = _distinct(column)
    numbers = np.array([exact.get(name, loose.get(_fold(name), -1)) for name in names], np.int64)[which]
    if (numbers < 0).any():
        raise column.error(int(numbers.argmin()), "is not among classes=. Add it there, or repair the cell.")
    return Labels(numbers, classes)
