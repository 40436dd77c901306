"""Where a table may come from: a file, several, a folder, or an object in memory."""

import bz2
import gzip
import io
import lzma
import mmap
import os
import re
import urllib.parse
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from stoker.base.extras import require
from stoker.io.tables.columns import Column, NoRows, Span, Table, arrow, compute, fold_title
from stoker.io.tables.delimited import read_delimited
from stoker.io.tables.dialect import Options, Text

#: A path, a list of paths, a pandas DataFrame, or whatever `pyarrow.table` takes.
Source = Any

#: A compressed table may unpack to this many bytes, and `MAX_RATIO` times its own size more.
MAX_UNPACKED = 2**30
MAX_RATIO = 100

_TABLE_FILE = re.compile(
    r"[^._].*\.(csv|tsv|tab|data|parquet|pq|feather|arrow)(\.(gz|bz2|xz|zip))?", re.IGNORECASE
)
_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}


def read_table(source: Source, options: Options) -> Table:
    """Read a table without its title and empty rows. Several are joined by the names of their columns."""
    if isinstance(source, list | tuple):
        return _joined(
            [table for part in source for table in _read_part(part, options)], "The list of tables"
        )
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"The {type(source).__name__}"
    return _joined(_read_part(source, options), name)


def _read_part(source: Source, options: Options) -> list[Table | NoRows]:
    if not isinstance(source, str | os.PathLike):
        return [_from_memory(source)]
    path = os.path.expanduser(source)
    if not os.path.isdir(path):
        return [_read_file(path, options)]
    files = [
        file
        for file in sorted(Path(path).rglob("*"))
        if _TABLE_FILE.fullmatch(file.name)
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        and file.is_file()
    ]
    if not files:
        raise FileNotFoundError(f"{path} holds no .csv, .tsv, .parquet or .feather file. List the tables.")
    return [_with_partitions(_read_file(str(file), options), file.relative_to(path)) for file in files]


def _read_file(path: str, options: Options) -> Table | NoRows:
    with open(path, "rb") as file:
        magic = file.read(10)
    if magic.startswith((b"PAR1", b"ARROW1")):
        return _read_typed(path, "Parquet" if magic.startswith(b"PAR1") else "Feather")
    try:
        return read_delimited(_unpacked(path, magic), path, options)
    except NoRows as error:  # Harmless among several files.
        return error


def _unpacked(path: str, magic: bytes) -> Text:
    opener = next((opener for start, opener in _COMPRESSIONS.items() if re.match(start, magic)), None)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        opener = _open_only_member
    if opener is None:
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if magic else b""
    limit, whole = MAX_UNPACKED + MAX_RATIO * os.path.getsize(path), io.BytesIO()
    try:
        with opener(path) as file:
            while whole.write(file.read(2**20)):
                if whole.tell() > limit:
                    raise ValueError(
                        f"{path} unpacks to more than the limit of {limit:,} bytes. Unpack it first."
                    )
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        raise ValueError(f"Cannot unpack {path}: {error}. Export or download it again.") from error
    return whole.getvalue()


def _open_only_member(path: str) -> Any:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
            if len(names) == 1:
                return archive.open(names[0])
    raise ValueError(f"{path} is a workbook or an archive. Save or unpack it as CSV, TSV or Parquet.")


def _read_typed(path: str, format: str) -> Table:
    try:
        if format == "Feather":
            return _from_arrow(require("pyarrow.feather", "tables").read_table(path, use_threads=False), path)
        with require("pyarrow.parquet", "tables").ParquetFile(path) as file:
            return _from_arrow(file.read(use_threads=False), path)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {path} as {format}: {error}") from error


def _from_memory(source: Any) -> Table:
    name = f"The {type(source).__name__}"
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        spans = (Span(name, range(1, len(source) + 1)),)
        columns = [Column(str(title), _from_series(cells), spans) for title, cells in source.items()]
        index = [
            Column(
                str(title or f"Unnamed: {n}"),
                _from_series(source.index.get_level_values(n)),
                spans,
                is_index=True,
            )
            for n, title in enumerate(source.index.names)
        ]
        return Table(name, columns, index, None, any(isinstance(title, Integral) for title in source.columns))
    try:
        return _from_arrow(arrow.table(source), name)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"A table is a path, a list of paths, or a pandas or Arrow table. {name} is none: {error}"
        ) from error


def _from_series(series: Any) -> Any:
    try:
        cells = arrow.array(series, from_pandas=True)
    except (arrow.ArrowException, OverflowError):  # Objects of several types, or paths.
        cells = arrow.array(map(str, series), arrow.string(), size=len(series))
        cells = compute.if_else(list(series.isna()), "", cells)
    return _plain(cells if isinstance(cells, arrow.ChunkedArray) else arrow.chunked_array([cells]))


def _from_arrow(content: Any, name: str) -> Table:
    spans = (Span(name, range(1, len(content) + 1)),)
    labels = (content.schema.pandas_metadata or {}).get("index_columns", ())
    columns: list[Column] = []
    index: list[Column] = []
    for title, cells in zip(content.column_names, content.columns, strict=True):
        is_nameless = title.startswith("__index_level_")
        column = Column(title, _plain(cells), spans, is_index=is_nameless or title in labels)
        (index if is_nameless else columns).append(column)
    return Table(name, columns, index)


def _plain(cells: Any) -> Any:
    if arrow.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    return cells.cast(arrow.large_string()) if cells.type == "string_view" else cells


def _with_partitions(table: Table | NoRows, file: Path) -> Table | NoRows:
    """pandas and Spark keep a column that they partition by in the names of folders, as in year=2024/."""
    if isinstance(table, NoRows) or not table.columns:
        return table
    added = []
    for folder in file.parent.parts:
        name, is_partition, value = map(urllib.parse.unquote, folder.partition("="))
        if is_partition and name not in (column.name for column in table.columns):
            cells = arrow.repeat(value.replace("__HIVE_DEFAULT_PARTITION__", ""), len(table))
            added.append(Column(name, arrow.chunked_array([cells]), table.columns[0].spans))
    return replace(table, columns=table.columns + added)


def _joined(parts: list[Table | NoRows], name: str) -> Table:
    tables = [part for part in parts if isinstance(part, Table) and part.columns and len(part)]
    if not tables:
        causes = (part for part in parts if isinstance(part, NoRows))
        raise next(causes, NoRows(f"{name} has no rows of data. Export it again."))
    if len(tables) == 1:
        return tables[0]
    first = tables[0]
    titles = [column.name for column in first.others([])]
    for table in tables[1:]:
        own = [column.name for column in table.others([])]
        if sorted(map(fold_title, own)) != sorted(map(fold_title, titles)):
            raise ValueError(
                f"{table.source} has the columns {own[:30]}, but {first.source} has {titles[:30]}. Give "
                "tables with the same columns, or with header=None if they have no header."
            )
    shared = set.intersection(
        *({fold_title(c.name) for c in table.columns + table.index} for table in tables)
    )

    def join(columns: list[Column]) -> list[Column]:
        wanted = (column.name for column in columns if fold_title(column.name) in shared)
        return [_concatenated([table[title] for table in tables]) for title in wanted]

    delimiter = ";" if any(table.delimiter == ";" for table in tables) else first.delimiter
    return Table(name, join(first.columns), join(first.index), delimiter, first.has_numbered_columns)


def _concatenated(pieces: Sequence[Column]) -> Column:
    def texts() -> Any:
        return _chained([piece.texts.cast(arrow.large_string()) for piece in pieces])

    first, spans = pieces[0], tuple(span for piece in pieces for span in piece.spans)
    if all((piece.cells.type, piece.mark) == (first.cells.type, first.mark) for piece in pieces):
        cells = _chained([piece.cells for piece in pieces])
        spelling, proves_mark = texts if first.spelling else None, any(piece.proves_mark for piece in pieces)
        return replace(first, cells=cells, spans=spans, spelling=spelling, proves_mark=proves_mark)
    return Column(first.name, texts(), spans, is_index=first.is_index)


def _chained(arrays: list[Any]) -> Any:
    return arrow.chunked_array([chunk for array in arrays for chunk in array.chunks], arrays[0].type)
