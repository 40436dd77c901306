"""CSV, TSV and other text tables."""

import codecs
import itertools
import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stoker.io.tables import dialect
from stoker.io.tables.columns import (
    NO_VALUE,
    Column,
    DecimalMark,
    NoRows,
    Span,
    Table,
    arrow,
    compute,
    fold_title,
    trim,
)
from stoker.io.tables.dialect import Options, Text
from stoker.io.tables.rows import Rows

Sample = list[tuple[str, ...]]

#: A number in which the mark cannot stand between thousands.
_SHOWS_MARK = re.compile(r"^-?\d+([.,])(\d\d?|\d{4,})$", re.MULTILINE)


def read_delimited(data: Text, path: str, options: Options) -> Table:
    text, options = _plain_text(data, path, options)
    head = dialect.read_head(text, options, path)
    titles, above = dialect.find_header(head, options, path)
    widths = Counter(len(row) for row in head.rows[above:] if any(row)).most_common(1)
    if not widths:
        raise NoRows(f"{path} has no rows of data below its header. Export it again.")
    width = widths[0][0]
    if titles:
        titles = [titles[0].removeprefix("# "), *titles[1:]]

    text = dialect.squeeze(text) if head.is_aligned else text
    start = head.offsets[above]
    has_quotes = options.quoting is not False and text.find(b'"', start) >= 0
    if has_quotes and (unpadded := dialect.unpad_quotes(text, head.delimiter)) is not text:
        text, start = unpadded, len(dialect.unpad_quotes(text[:start], head.delimiter))
    content = memoryview(text)[start:]
    body = Rows(path, content, above + 1, head.delimiter, width, has_quotes, options.quoting is None)

    sample = head.columns_below(above, width)
    if len(titles) == width - 1 and any(sample[-1]) and _starts_with_row_names(body, sample, options):
        titles = ["", *titles]
    is_numeric, mark = _numeric_columns(titles, sample, head.delimiter, options)
    cells, rows = body.with_numbers(is_numeric, mark or "") or body.as_text
    spans = (Span(path, rows),)

    columns: list[Column] = []
    index: list[Column] = []
    for place, (title, values) in enumerate(itertools.zip_longest(titles or [""] * width, cells)):
        if not title and (values is None or _is_empty(values)):
            continue
        if title is None or values is None:
            raise ValueError(
                f"{path}: the header has {len(titles)} cells, but row {rows[0]} has {width}. Give each "
                "column a name, and put quotes around numbers with a decimal comma or text with a delimiter."
                + ' If the first cells are row names, pass decimal=".".'
                * (len(titles) == width - 1)
            )
        # pandas and R write their row labels in the first columns, under no name.
        is_index = any(titles) and not any(titles[: place + 1])
        name = title or (f"Unnamed: {place}" if is_index else f"column {place + 1}")
        if values.type != arrow.float64():
            column = Column(name, values, spans, is_index=is_index)
        else:
            proves_mark = bool(_SHOWS_MARK.search("\n".join(sample[place])))
            column = Column(name, values, spans, mark, partial(body.spelling, place), is_index, proves_mark)
        if not (name.startswith("Unnamed: ") and _is_empty(values)):
            (index if is_index else columns).append(column)
    return Table(path, columns, index, head.delimiter)


def _plain_text(data: Text, path: str, options: Options) -> tuple[Text, Options]:
    """UTF-8, without what only one program writes."""
    if options.encoding != "utf-8" or data[:3] == codecs.BOM_UTF8 or not _is_utf8(data):
        try:
            data = str(data, options.encoding).removeprefix("\ufeff").encode()
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not {options.encoding} text ({error}). Save it as UTF-8, or pass one such as "
                '"cp1252" or "utf-16", as encoding=.'
            ) from error
    if hint := re.match(rb'"?sep=([\0-\x7f])"?(?=[\r\n])', data):  # Excel's way to state the delimiter.
        data, options = data[hint.end() :], replace(options, delimiter=options.delimiter or hint[1].decode())
    # R's write.table puts a backslash before a quote inside a text, where all others double the quote.
    may_escape = options.quoting is not False and data[:1] == b'"' and data.find(b"\\", 0) >= 0
    if may_escape and re.search(rb'\\"[^\t;|,\r\n]', data) and not re.search(rb'[^\\\t;|, \r\n]""', data):
        data = data[:].replace(b'\\"', b'""')
    return data, options


def _is_utf8(data: Text) -> bool:
    if np.frombuffer(data, np.uint8).max(initial=0) < 0x80:
        return True
    pieces = (data[start : start + 2**16] for start in range(0, len(data), 2**16))
    try:
        return all(codecs.iterdecode(pieces, "utf-8"))
    except UnicodeError:
        return False


def _starts_with_row_names(body: Rows, sample: Sample, options: Options) -> bool:
    """Whether that is why the header is a cell short, rather than a delimiter inside a cell of each row."""
    names = sample[0]
    if len(set(names)) < len(names) or any(re.fullmatch(r"-?\d*[.,]\d+", name) for name in names):
        return False
    if body.delimiter != "," or options.decimal == "." or body.text[0] == ord('"'):
        return True
    whole = [all(re.fullmatch(r"-?\d+", cell) for cell in cells) for cells in sample]
    return not any(map(all, itertools.pairwise(whole)))


def _numeric_columns(
    titles: list[str], sample: Sample, delimiter: str, options: Options
) -> tuple[list[bool], DecimalMark | None]:
    """Which columns start with plain numbers, and their decimal mark, or None if that is still open."""
    texts = ["\n".join(cell for cell in set(cells) if cell.lower() not in NO_VALUE) for cells in sample]
    mark: DecimalMark | None = options.decimal or "."
    if options.decimal is None and delimiter == ";":  # Here 1.234 and 1,234 show no decimal mark.
        proof = _SHOWS_MARK.search("\n".join(texts))
        mark = None if proof is None else "," if proof[1] == "," else "."
    fraction = rf"(?:[{mark}]\d*+)?+" if mark else ""
    plain = re.compile(rf"(?:-?(?=[.,]?\d)\d*+{fraction}(?:[eE][-+]?\d++)?+(?:\n|\Z))++", re.ASCII)
    names = itertools.chain(map(fold_title, titles), itertools.repeat(""))
    return [
        bool(plain.fullmatch(text)) and name not in options.textual
        for text, name in zip(texts, names, strict=False)
    ], mark


def _is_empty(cells: Any) -> bool:
    return cells.type != arrow.float64() and not compute.max(trim(cells)).as_py()
