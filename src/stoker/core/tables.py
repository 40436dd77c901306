"""The rows of a plain CSV file, parsed in one pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker import _native


class Rows(NamedTuple):
    length: int
    #: The buffers of each column: its float64 values, or the int64 offsets and the letters of its texts.
    columns: list[tuple[Any, ...]]
    #: The empty lines, counted from 0.
    skipped: list[int]


def parse_rows(
    text: memoryview,
    delimiter: str,
    decimal_mark: str,
    quoting: bool,
    is_numeric: Sequence[bool],
    blanks: Sequence[str],
) -> Rows | None:
    """None if anything is unusual. A numeric cell that says one of `blanks`, in any letter case, is NaN."""
    letters = np.frombuffer(text, np.uint8)
    out = np.empty((sum(is_numeric), min(_native.count_lines(letters), len(text) // len(is_numeric) + 1)))
    found = _native.parse_table(letters, delimiter, decimal_mark, quoting, is_numeric, blanks, out)
    if found is None:
        return None
    numbers, texts = iter(out), iter(found[1])
    return Rows(found[0], [(next(numbers),) if numeric else next(texts) for numeric in is_numeric], found[2])
