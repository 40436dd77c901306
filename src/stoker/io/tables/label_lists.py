"""Cells that list several labels, as multi-hot rows."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np

from stoker.io.names import Numbering, near_twins
from stoker.io.tables.classes import in_order, is_no_class
from stoker.io.tables.columns import PADDING, Column, arrow, compute
from stoker.io.tables.numbers import Array

#: Whole numbers from 0 to below this are their own places in a row, so that all files agree.
MAX_LABEL_NUMBER = 10_000
#: The most values in all rows together.
MAX_VALUES = 2**32

ADVICE = 'If each cell lists several labels, pass kind="labels".'

_SEPARATORS = "|;, "
_TEXT = r"'(?:[^'\\]|\\.)*'" + r'|"(?:[^"\\]|\\.)*"'
#: How pandas and R write a list into a cell.
_WRITTEN_LIST = re.compile(r"\[(.*)\]|c?\((.*)\)|\{(.*)\}", re.DOTALL)


def holds_lists_of_names(column: Column) -> bool:
    """Whether the cells can be nothing else. Lists of numbers may also be boxes or scores."""
    if column.is_list:
        return column.cells.type.value_type in (arrow.string(), arrow.large_string())
    if not column.is_text:
        return False
    names = [name for name in column.distinct[0] if not is_no_class(name)]
    return all(map(_WRITTEN_LIST.fullmatch, names)) and any(re.search(_TEXT, name) for name in names)


def warn_if_lists(column: Column, classes: Sequence[str]) -> None:
    known = set(classes)
    for name in classes:
        parts = _split(name, _separator_in([name]))
        is_made_of_classes = len(parts) > 1 and known.issuperset(parts)
        if is_made_of_classes or "|" in name.strip("|") or re.fullmatch(r"\[[\d, ]*\]|\d+([;, ]+\d+)+", name):
            warnings.warn(
                f"{column.describe(column.first(name))} is taken for one class. {ADVICE} "
                'If not, pass kind="class".',
                stacklevel=2,
            )
            return


def to_multi_hot(
    column: Column, separator: str | None, classes: Sequence[str] | None
) -> tuple[Array, list[str]]:
    if column.is_list:
        cells = column.cells.cast(arrow.list_(arrow.string()))
        column = Column(column.name, compute.binary_join(cells, "\x1f"), column.spans)
        separator = "\x1f"
    texts, which = column.distinct
    separator = separator or _separator_in(texts)
    lists = [[] if is_no_class(text) else _split(text, separator) for text in texts]
    if classes is None:
        classes = _find_classes(column, lists)
    if len(column) * len(classes) > MAX_VALUES:
        raise column.error(0, f"is in a column of {len(classes):,} labels, too many for multi-hot rows.")
    numbering = Numbering(classes)
    rows = np.zeros((len(texts), len(classes)), bool)
    for row, text, names in zip(rows, texts, lists, strict=True):
        numbers = [numbering.find(name) for name in names]
        if -1 in numbers:
            stray = names[numbers.index(-1)]
            raise column.error(
                column.first(text), f"has {stray!r}, which is not among classes=. Add it there."
            )
        row[numbers] = True
    return rows[which].astype(np.float32), list(classes)


def _find_classes(column: Column, lists: list[list[str]]) -> list[str]:
    names = list(dict.fromkeys(name for names in lists for name in names))
    if not names:
        raise column.error(0, "is in a column with no label at all. Check target=, or pass classes=.")
    if all(re.fullmatch(r"0|[1-9]\d{0,8}", name) and int(name) < MAX_LABEL_NUMBER for name in names):
        return list(map(str, range(max(map(int, names)) + 1)))
    if twins := near_twins(names):
        text = next(text for text, names in zip(column.distinct[0], lists, strict=True) if twins[1] in names)
        raise column.error(
            column.first(text),
            f"has {twins[1]!r}, which is nearly the same as {twins[0]!r}. Spell them alike, or list one (to "
            "merge them) or both (to keep them apart) in classes=.",
        )
    return in_order(names)


def _separator_in(texts: Sequence[str]) -> str:
    """The first of the usual ones to turn up, since a name is likelier to hold a space than a bar."""
    return next((mark for mark in _SEPARATORS if any(mark in text for text in texts)), " ")


def _split(text: str, separator: str) -> list[str]:
    if written := _WRITTEN_LIST.fullmatch(text):
        text = written[written.lastindex or 0]
        if quoted := re.findall(_TEXT, text):
            return [unicodedata.normalize("NFC", _unquoted(item)) for item in quoted]
    parts = text.split(None if separator == " " else separator)
    return [name for part in parts if (name := part.strip(PADDING))]


def _unquoted(item: str) -> str:
    return re.sub(r"\\(.)", r"\1", item[1:-1])
