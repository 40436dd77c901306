"""What the first rows of a text table show: its delimiter, its header, and which columns hold numbers."""

import csv
import itertools
import mmap
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from stoker.io.tables.columns import NO_VALUE, PADDING, ColumnKey, DecimalMark, NoRows, fold_title

Header = int | Literal["auto"] | None
#: A mapped file can be sliced and searched with `find`, and spares a copy that costs a fifth of the time.
Text = bytes | mmap.mmap

#: How many rows from the top are searched for the header.
HEAD_ROWS = 100

# Where two fit equally well the earlier wins, since commas also turn up inside numbers and names.
_DELIMITERS = "\t;|,"
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,' \u00a0\u202f]*+(e[-+]?\d+)?|true|false", re.IGNORECASE
)
_R_HEADER = re.compile(rb'("[^"\n]*" )+"[^"\n]*"\r?\n"')
_QUOTED = rb'("[^"]*")'


@dataclass(frozen=True)
class Options:
    header: Header = "auto"
    delimiter: str | None = None
    decimal: DecimalMark | None = None
    encoding: str = "utf-8"
    quoting: bool | None = None
    #: Folded names: those that the header must have, and those of columns that will be wanted as text.
    expected: frozenset[str] = frozenset()
    textual: frozenset[str] = frozenset()
    #: Whether the caller can tell for itself if a first row of text is the header.
    checks_header: bool = False

    def __post_init__(self) -> None:
        header = self.header
        if header not in ("auto", None) and not (isinstance(header, int) and header >= 1):
            raise ValueError(f'header must be a row number counted from 1, "auto" or None, not {header!r}.')
        if self.delimiter is not None and len(self.delimiter.encode()) != 1:
            raise ValueError(f"delimiter must be one ASCII character, not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}.')


def folded_names(keys: Iterable[ColumnKey]) -> frozenset[str]:
    return frozenset(fold_title(key) for key in keys if isinstance(key, str))


@dataclass(frozen=True)
class Head:
    """The first rows of a file, split at one delimiter."""

    delimiter: str
    rows: list[list[str]]
    #: Where each row starts in the text, and where the last ends.
    offsets: list[int]
    #: Whether any run of spaces and tabs is one delimiter. The offsets are then those of `squeeze(text)`.
    is_aligned: bool = False

    @cached_property
    def _commonest(self) -> tuple[int, int]:
        # Counted from the bottom, so that a tie goes to the data and not to the title.
        widths = Counter(len(row) for row in reversed(self.rows) if any(row)).most_common(1)
        return widths[0] if widths else (0, 0)

    @property
    def width(self) -> int:
        """How many cells most rows have."""
        return self._commonest[0]

    @property
    def agreeing(self) -> int:
        return self._commonest[1]

    def rows_naming(self, names: frozenset[str]) -> list[int]:
        if not names:
            return []
        # Folding a whole row at once is far quicker, and rules out most.
        rows = (
            (place, row) for place, row in enumerate(self.rows) if max(names) in fold_title("\0".join(row))
        )
        return [place for place, row in rows if names <= set(map(fold_title, row))]

    def columns_below(self, above: int, width: int) -> list[tuple[str, ...]]:
        return list(zip(*(row for row in self.rows[above:] if len(row) == width and any(row)), strict=True))


def squeeze(text: Text) -> bytes:
    """With one space between cells, and none around a row."""
    return re.sub(_QUOTED + rb"|(?<![^ \r\n]) +| +(?![^\r\n])", rb"\1", text[:].replace(b"\t", b" "))


def unpad_quotes(text: Text, delimiter: str) -> Text:
    """pyarrow takes a quote for text where a space precedes it."""
    mark = delimiter.encode()
    if delimiter == " " or text.find(b" ", 0) < 0 or text.find(mark + b' "', 0) < 0:
        return text
    return re.sub(_QUOTED + b"|(?<=" + re.escape(mark) + rb') +(?=")', rb"\1", text)


def read_head(text: Text, options: Options, path: str) -> Head:
    depth = HEAD_ROWS + (options.header if isinstance(options.header, int) else 0)
    start = text[: text.find(b"\n", 2**22) + 1 or None]
    lines = [line[0] for line in itertools.islice(re.finditer(rb"[^\r\n]*(\r\n?|\n|.\Z)", start), 20 * depth)]

    def split(delimiter: str, is_aligned: bool = False) -> Head:
        own = list(map(squeeze, lines[: 2 * depth])) if is_aligned else lines
        return Head(delimiter, *_split(own, delimiter, depth, options.quoting), is_aligned)

    def fit(head: Head) -> tuple[bool, bool]:
        return bool(head.rows_naming(options.expected)), head.width > 1

    def at_spaces() -> Head:
        single, aligned = split(" "), split(" ", is_aligned=True)
        # pandas writes an empty cell as a second space, but then only single spaces give even rows.
        return aligned if aligned.rows != single.rows and aligned.agreeing >= single.agreeing else single

    if options.delimiter == " " or (options.delimiter is None and _R_HEADER.match(start)):
        head = at_spaces()
    elif options.delimiter is not None:
        head = split(options.delimiter)
    else:
        present = [mark for mark in _DELIMITERS if any(mark.encode() in line for line in lines[:depth])]
        heads = [split(mark) for mark in present or ","]
        head = heads[0] if len(heads) == 1 else max(heads, key=lambda head: (fit(head), head.agreeing))
        if head.delimiter == "\t" or head.width < 2 or (options.expected and not fit(head)[0]):
            spaced = at_spaces()
            if fit(spaced) > fit(head) or (head.delimiter == "\t" and _is_aligned_with_tabs(head, spaced)):
                head = spaced
    if not head.width:
        raise NoRows(f"{path} is empty, or is not a table. Export it again.")
    return head


def _is_aligned_with_tabs(tabbed: Head, spaced: Head) -> bool:
    """As in the UCI archive, where numbers are lined up with several tabs, or with spaces and a last tab."""
    rows = [row for row in tabbed.rows if any(row)]
    if not spaced.is_aligned or spaced.agreeing < len(rows):
        return False
    if all(re.search(r"\d\.?  +\d", row[0]) for row in rows):
        return True
    return tabbed.agreeing < len(rows) and not any(" " in cell for row in rows for cell in row)


def _split(
    lines: list[bytes], delimiter: str, depth: int, quoting: bool | None
) -> tuple[list[list[str]], list[int]]:
    starts = [0, *itertools.accumulate(map(len, lines))]
    reader = csv.reader(
        (line.decode() for line in lines),
        delimiter=delimiter,
        skipinitialspace=delimiter != " ",
        quoting=csv.QUOTE_NONE if quoting is False else csv.QUOTE_MINIMAL,
    )
    rows, offsets = [], [0]
    try:
        for row in itertools.islice(reader, depth):
            if row[:1] == ["#"] and delimiter == " ":  # numpy.savetxt writes the header as a comment.
                del row[0]
            rows.append([cell.strip(PADDING) for cell in row])
            offsets.append(starts[reader.line_num])
    except csv.Error:
        pass  # A cell too long for the csv module. The rows above it will do.
    return rows, offsets


def find_header(head: Head, options: Options, path: str) -> tuple[list[str], int]:
    """The names of the columns, if there are any, and how many rows lie above the data."""
    if options.header is None:
        is_title = (len(row) < min(head.width, 2) or not any(row) for row in head.rows)
        return [], sum(itertools.takewhile(bool, is_title))
    number = _guess_header(head, options, path) if options.header == "auto" else options.header
    if number > len(head.rows):
        raise ValueError(f"{path} ends before row {number}, which was given as header=.")
    return head.rows[number - 1], number


def _guess_header(head: Head, options: Options, path: str) -> int:
    filled = [sum(map(bool, row)) for row in head.rows]
    usual = Counter(filter(None, reversed(filled))).most_common(1)[0][0]

    def is_full(place: int) -> bool:
        """A title fills few cells. The header fills as many as the data, less those above the row labels."""
        row = head.rows[place]
        nameless = len(row) - len(list(itertools.dropwhile(lambda cell: not cell, row)))
        return filled[place] >= usual or (filled[place] > 0 and filled[place] + nameless >= usual <= len(row))

    if named := head.rows_naming(options.expected):
        place = next(filter(is_full, named), named[0])
        if not all(map(_NUMBER.fullmatch, options.expected)) or _is_header(head, place, options):
            return place + 1
    place = next(filter(is_full, range(len(filled))))
    is_short = place > 0 and filled[place - 1] == len(head.rows[place - 1]) == head.width - 1
    if is_short and not _is_header(head, place, options) and _is_header(head, place - 1, options):
        return place  # R leaves out the cell above the row names.
    if not options.expected and not _is_header(head, place, options):
        raise ValueError(
            f"{path}: row {place + 1} may be data or column names. Pass header=None if there is no "
            f"header, or header={place + 1} if this is it."
        )
    return place + 1


def _is_header(head: Head, place: int, options: Options) -> bool:
    """Whether a row differs from those below it as only a header does."""
    row, columns = head.rows[place], head.columns_below(place + 1, head.width)
    pairs = zip(row, columns[1:] if len(row) == head.width - 1 else columns, strict=False)
    titled = [(title, cells) for title, cells in pairs if title.lower() not in NO_VALUE]
    numbered = [(title, cells) for title, cells in titled if _NUMBER.fullmatch(title)]
    worded = [(title, cells) for title, cells in titled if not _NUMBER.fullmatch(title)]
    if not columns:
        return not any(map(_NUMBER.fullmatch, row))
    recurs = any(title in cells for title, cells in worded)
    if words_above_numbers := sum(_are_numbers(cells) for _, cells in worded):
        if len(numbered) < words_above_numbers or _count_from_zero(numbered):
            return True
        # A year may name a column, but a word among numbers may also be a row's "unknown".
        return len(numbered) < len(worded) and not recurs and all(title.isdigit() for title, _ in numbered)
    if recurs:
        return False
    if numbered:  # pandas numbers the columns that have no name. A short row of data may be 0,1 too.
        fractions = any(
            not cell.isdigit() for _, cells in numbered for cell in cells if _NUMBER.fullmatch(cell)
        )
        return _count_from_zero(numbered) and (fractions or len(numbered) > 3)
    return options.checks_header  # Words above other words may be rare values.


def _count_from_zero(titled: list[tuple[str, tuple[str, ...]]]) -> bool:
    return [title for title, _ in titled] == list(map(str, range(max(len(titled), 2))))


def _are_numbers(cells: tuple[str, ...]) -> bool:
    values = [cell for cell in cells if cell.lower() not in NO_VALUE]
    return bool(values) and all(map(_NUMBER.fullmatch, values))
