"""Table columns as numbers, with a decimal point or a decimal comma but never a guess between them."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from stoker.base.extras import require
from stoker.io.table import Column, Table

DecimalMark = Literal[".", ","]

#: What spreadsheets and statistics programs write for "no value", in lower case.
NO_VALUE = ("", "?", "na", "n/a", "#n/a", "nan", "null", r"\n")

_SIGN = "[-+\N{MINUS SIGN}]"
_EITHER_WAY = "^" + _SIGN + r"?[1-9]\d{0,2}[%s]\d{3}$"
#: What may stand between groups of three digits, under each decimal mark.
_THOUSANDS = {".": "[, '\u00a0\u202f\u2019]", ",": "[. '\u00a0\u202f\u2019]"}


def _pattern(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}({_THOUSANDS[mark]}\d{{3}})+)"
    return rf"^{_SIGN}?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def is_text(column: Column) -> bool:
    arrow = require("pyarrow", "tables")
    return column.cells.type in (arrow.string(), arrow.large_string())


def looks_numeric(column: Column) -> npt.NDArray[np.bool_]:
    """Which cells of a text column are numbers under either decimal mark."""
    return _matches(column, _pattern(".")) | _matches(column, _pattern(","))


def choose_decimal_mark(table: Table, columns: Sequence[Column], given: str | None) -> DecimalMark:
    """Take the mark that the cells prove. "1,234" proves nothing: it may be a thousand times "1.234"."""
    if given in (".", ","):
        return "." if given == "." else ","
    if given is not None:
        raise ValueError(f'decimal must be "." or ",", not {given!r}.')
    columns = [column for column in columns if is_text(column)]
    # Files with semicolons come from the countries that write 1.234 for a thousand and more.
    doubtful = ".," if table.delimiter == ";" else ","
    if not any(_matches(column, f"[{doubtful}]").any() for column in columns):
        return "."

    proof: dict[DecimalMark, str] = {}
    for column in columns:
        point, comma = _matches(column, _pattern(".")), _matches(column, _pattern(","))
        if (point & ~comma).any():
            proof.setdefault(".", column.describe(int((point & ~comma).argmax())))
        if (comma & ~point).any():
            proof.setdefault(",", column.describe(int((comma & ~point).argmax())))
    if len(proof) == 2:
        raise ValueError(
            f"{table.path} mixes decimal points ({proof['.']}) and decimal commas ({proof[',']}). "
            "Write all its numbers one way."
        )
    if proof:
        return next(iter(proof))
    for column in columns:
        if (unclear := _matches(column, _EITHER_WAY % doubtful)).any():
            raise column.error(
                int(unclear.argmax()),
                'may have a decimal mark or a thousands separator. Pass decimal="," or decimal=".".',
            )
    return "."


def to_numbers(
    column: Column, mark: DecimalMark, remedy: str, missing: float | None = None
) -> npt.NDArray[Any]:
    """Give a column as float64 values that fit float32. `remedy` says what to do about a cell with none."""
    values, empty = _parse_text(column, mark) if is_text(column) else _convert_typed(column, remedy)
    with np.errstate(over="ignore"):
        bad = ~np.isfinite(values.astype(np.float32))
    if missing is not None:
        values, bad = np.where(empty, missing, values), bad & ~empty
    if bad.any():
        place, others = int(bad.argmax()), int(bad.sum()) - 1
        problem = "is not a number" if np.isnan(values[place]) else "is too large for float32"
        more = f" (the column has {others} more such)" if others else ""
        raise column.error(place, f"{problem}{more}. {remedy}")
    return values


def _matches(column: Column, pattern: str) -> npt.NDArray[np.bool_]:
    return np.asarray(require("pyarrow.compute", "tables").match_substring_regex(column.cells, pattern))


def _convert_typed(column: Column, remedy: str) -> tuple[npt.NDArray[Any], npt.NDArray[np.bool_]]:
    arrow = require("pyarrow", "tables")
    try:
        values = np.asarray(column.cells.cast(arrow.float64(), safe=False))
    except arrow.ArrowException:
        raise column.error(0, f"is of type {column.cells.type}, not a number. {remedy}") from None
    return values, np.isnan(values)


def _parse_text(column: Column, mark: DecimalMark) -> tuple[npt.NDArray[Any], npt.NDArray[np.bool_]]:
    """The values, NaN where there is none, and which cells say that they have none."""
    arrow, compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
    if mark == ".":
        try:
            values = np.asarray(column.cells.cast(arrow.float64()))
            return values, np.isnan(values)
        except arrow.ArrowInvalid:
            pass

    words = compute.utf8_lower(column.cells)
    empty = np.asarray(compute.is_in(words, arrow.array(NO_VALUE)))
    true, false = (np.asarray(compute.equal(words, word)) for word in ("true", "false"))
    if (true | false | empty).all():
        return np.where(empty, np.nan, true), empty

    cells = compute.if_else(_matches(column, _pattern(mark)), column.cells, "nan")
    cells = compute.replace_substring_regex(cells, _THOUSANDS[mark], "")
    cells = compute.replace_substring(compute.replace_substring(cells, ",", "."), "\N{MINUS SIGN}", "-")
    return np.asarray(cells.cast(arrow.float64())), empty
