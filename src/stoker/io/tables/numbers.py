"""Table columns as numbers, with a decimal point or a decimal comma but never a guess between them."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from stoker.io.tables.columns import NO_VALUE, Column, DecimalMark, Mask, Table, arrow, compute

Array = npt.NDArray[Any]

_SIGN = "[-+\N{MINUS SIGN}]"
_EITHER_WAY = "^" + _SIGN + r"?[1-9]\d{0,2}[%s]\d{3}$"
#: What may stand between groups of three digits, under each decimal mark.
_THOUSANDS = {".": "[, '\u00a0\u202f\u2019]", ",": "[. '\u00a0\u202f\u2019]"}
#: Up to here, each type holds every whole number.
_EXACT = {"float32": 2**24, "float64": 2**53, "int64": 2**53}


def _pattern(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}({_THOUSANDS[mark]}\d{{3}})+)"
    return rf"^{_SIGN}?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def matches(texts: Any, pattern: str) -> Mask:
    return np.asarray(compute.match_substring_regex(texts, pattern))


def looks_numeric(texts: Any) -> Mask:
    """Which texts are numbers under either decimal mark."""
    return matches(texts, f"{_pattern('.')}|{_pattern(',')}")


def is_blank(column: Column) -> Mask:
    if column.is_text:
        return np.asarray(compute.is_in(compute.utf8_lower(column.texts), arrow.array(NO_VALUE)))
    return np.asarray(column.cells.is_null(nan_is_null=True))


def choose_decimal_mark(table: Table, columns: Sequence[Column], given: DecimalMark | None) -> DecimalMark:
    """Take the mark that the cells prove. "1,234" proves nothing: it may be a thousand times "1.234"."""
    if given is not None:
        return given
    parsed = {column.mark for column in columns if column.mark}
    # Files with semicolons come from the countries that write 1.234 for a thousand and more.
    doubtful = ".," if table.delimiter == ";" else ","
    # A column that is left out, such as one of versions or dates, may have suggested the mark to the parser.
    is_settled = len(parsed) < 2 and (parsed.isdisjoint(doubtful) or any(c.proves_mark for c in columns))
    if is_settled and not any(matches(c.texts, f"[{doubtful}]").any() for c in columns if c.is_text):
        return parsed.pop() if parsed else "."

    columns = [column for column in columns if column.is_text or column.mark]
    proof: dict[DecimalMark, str] = {}
    for column in columns:
        point, comma = matches(column.texts, _pattern(".")), matches(column.texts, _pattern(","))
        if (point & ~comma).any():
            proof.setdefault(".", column.describe(int((point & ~comma).argmax())))
        if (comma & ~point).any():
            proof.setdefault(",", column.describe(int((comma & ~point).argmax())))
    if len(proof) == 2:
        raise ValueError(
            f"{table.source} mixes decimal points ({proof['.']}) and decimal commas ({proof[',']}). "
            "Write all its numbers one way."
        )
    if proof:
        return next(iter(proof))
    for column in columns:
        if (unclear := matches(column.texts, _EITHER_WAY % doubtful)).any():
            raise column.error(
                int(unclear.argmax()),
                'may have a decimal mark or a thousands separator. Pass decimal="," or decimal=".".',
            )
    return "."


def parse(column: Column, mark: DecimalMark, remedy: str) -> Array:
    """The column as float64, with NaN for a cell that holds no number."""
    if column.is_text or column.mark not in (None, mark):
        return _parse_text(column, mark)
    try:
        return np.asarray(column.cells.cast(arrow.float64(), safe=False))
    except arrow.ArrowException:
        raise column.error(0, f"is of type {column.cells.type}, not a number. {remedy}") from None


def to_numbers(column: Column, mark: DecimalMark, remedy: str, missing: float | None, dtype: str) -> Array:
    """Values that fit `dtype`, with `missing` for blanks. `remedy` says what to do about a bad cell."""
    values = parse(column, mark, remedy)
    blank = None
    if missing is not None and (gaps := np.isnan(values)).any():
        # As places, since a mask with scattered blanks is several times slower to assign through.
        blank = np.flatnonzero(is_blank(column) if column.is_text else gaps)
        values = values.copy()
        values[blank] = 0
    if not -_EXACT[dtype] < values.min() <= values.max() < _EXACT[dtype]:  # Also where there is a NaN.
        _check_range(column, values, remedy, dtype)
        if _are_whole(values):
            values = _large_integers(column, values, dtype)
    if dtype == "int64" and not _are_whole(values):
        raise column.error(int((values % 1).argmax()), "is no whole number, as dtype=torch.int64 needs.")
    if blank is not None:
        if dtype == "int64" and not _are_whole(np.array(missing)):
            raise ValueError(f"missing must be a whole number for dtype=torch.int64, not {missing}.")
        if missing != 0:
            values[blank] = missing
    return values


def _are_whole(values: Array) -> bool:
    return bool((values == values.round()).all())


def _check_range(column: Column, values: Array, remedy: str, dtype: str) -> None:
    with np.errstate(over="ignore"):
        bad = ~(np.abs(values) < 2.0**63 if dtype == "int64" else np.isfinite(values.astype(dtype)))
    if bad.any():
        place, others = int(bad.argmax()), int(bad.sum()) - 1
        problem = "is not a number" if np.isnan(values[place]) else f"is too large for {dtype}"
        more = f" (the column has {others} more such)" if others else ""
        raise column.error(place, f"{problem}{more}. {remedy}")


def _large_integers(column: Column, values: Array, dtype: str) -> Array:
    """The exact values, with a warning if `dtype` will round them. They may be ids."""
    exact, wider = values, "float64"
    if np.abs(values).max() >= _EXACT["float64"]:
        digits = matches(column.texts, r"^-?\d+$")
        if not (digits | (values == 0)).all():  # Measurements, such as 6.02e23.
            return values
        exact, wider = values.astype(object), "int64"
        exact[digits] = [int(text) for text in column.texts.filter(digits).to_pylist()]
    if dtype == "int64":
        return exact.astype(np.int64)
    if (changed := values.astype(dtype).astype(exact.dtype) != exact).any():
        warnings.warn(
            f"{column.describe(int(changed.argmax()))} is rounded in {dtype}, like {changed.sum():,} cells "
            f"in all. To keep them, pass dtype=torch.{wider}, or if they are ids, name the column in "
            'categorical= (for a target, kind="class").',
            stacklevel=2,
        )
    return values


def _parse_text(column: Column, mark: DecimalMark) -> Array:
    if mark == ".":
        try:
            return np.asarray(column.texts.cast(arrow.float64()))
        except arrow.ArrowInvalid:
            pass

    words = compute.utf8_lower(column.texts)
    empty = np.asarray(compute.is_in(words, arrow.array(NO_VALUE)))
    true, false = (np.asarray(compute.equal(words, word)) for word in ("true", "false"))
    if (true | false | empty).all():
        return np.where(empty, np.nan, true)

    cells = compute.if_else(matches(column.texts, _pattern(mark)), column.texts, "nan")
    cells = compute.replace_substring_regex(cells, _THOUSANDS[mark], "")
    cells = compute.replace_substring(compute.replace_substring(cells, ",", "."), "\N{MINUS SIGN}", "-")
    return np.asarray(cells.cast(arrow.float64()))
