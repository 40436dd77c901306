"""Parquet, Arrow, JSON Lines and tar shards, read by index where they lie."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from stoker.base.concurrency import in_threads
from stoker.base.context import current
from stoker.datasets.cache import Budget, parse_budget
from stoker.datasets.indexed import json_lines
from stoker.datasets.indexed.base import IndexedDataset
from stoker.datasets.indexed.files import FILES_AT_ONCE, File, Location, find_files
from stoker.datasets.indexed.formats import RUN_BYTES, Reading, RecordFile
from stoker.datasets.indexed.identity import Identity, code_of, digest
from stoker.datasets.indexed.index import Folder
from stoker.datasets.indexed.remote import REMOTE, RemoteTable
from stoker.datasets.indexed.rows import Rows
from stoker.datasets.indexed.tables import Arrow, Parquet, TableFile
from stoker.datasets.indexed.tar import TarShard
from stoker.datasets.remote import CacheDir, StorageOptions, make_client
from stoker.datasets.shards.compression import SHARD_SUFFIXES
from stoker.fastpaths.layouts import Layout, unfused
from stoker.fastpaths.records import Records
from stoker.samplers.orders import Blocks

_FORMATS: dict[type[RecordFile], tuple[str, ...]] = {
    Parquet: (".parquet", ".parq", ".pq"),
    Arrow: (".arrow", ".arrows", ".feather", ".ipc"),
    json_lines.JsonLines: json_lines.SUFFIXES,
    TarShard: SHARD_SUFFIXES,
}
_SUFFIXES = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
# For files whose name says nothing, such as Hive's parts and the blobs in Hugging Face's cache.
_SIGNATURES: dict[type[RecordFile], bytes] = {
    Parquet: rb"PAR1",
    Arrow: rb"ARROW1|\xff\xff\xff\xff",
    TarShard: rb"(?s).{257}ustar",
    json_lines.JsonLines: rb"(\xef\xbb\xbf)?\s*\{",
}
# What `datasets` leaves beside a dataset's own files when it maps or filters them.
_DERIVED = re.compile(r"cache-\w+\.arrow")
# Small remote data is cut finer, so that there are blocks enough for each rank to have its own.
_REMOTE_RUNS, _SMALLEST_RUN = 256, 1 << 14


class RecordDataset(IndexedDataset):
    """The rows of Parquet, Arrow, JSON Lines or tar files, which may be larger than memory.

    A sample is a dict of Python values. An image arrives as a PIL image, in the mode it was stored in.

    Args:
        location: A file, a folder or a pattern, or a list of those. Each may be a URL.
        columns: The columns to read. By default all.
        transform: A function that takes a row's dict and returns the sample.
        buffer_size: About the most memory for decoded blocks, such as row groups, in all workers together.
            A larger buffer shuffles more blocks at a time.
        index_dir: Where indexes are kept. By default, in the user's cache folder.
        dotted_keys: For tar shards: whether the names of samples hold dots, as in `TarShards`.
        storage_options: For URLs: passed to fsspec. HTTP takes `headers` and `timeout`.
        cache_dir: For URLs: a local folder that keeps what has been downloaded.
        cache_limit: The most that `cache_dir` may hold, such as "200GB".
    """

    def __init__(
        self,
        location: Location,
        columns: Sequence[str] | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        *,
        buffer_size: Budget = "1GiB",
        index_dir: Folder = None,
        dotted_keys: bool | None = None,
        storage_options: StorageOptions = None,
        cache_dir: CacheDir = None,
        cache_limit: Budget | None = None,
    ) -> None:
        if columns is not None:
            columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
            if not columns or not all(isinstance(name, str) for name in columns):
                raise ValueError(f"columns must name one column or more, but is {columns!r}.")
        self.transform = transform
        found = find_files(
            location, _SUFFIXES, make_client(storage_options, cache_dir, cache_limit), _data_files
        )
        self._reads_remotely = any(file.remote for file in found)
        run_bytes = min(max(sum(file.size for file in found) // _REMOTE_RUNS, _SMALLEST_RUN), RUN_BYTES)
        self._reading = Reading(columns, index_dir, dotted_keys, found[0].path, run_bytes)
        files = [
            (REMOTE[_format_of(file)] if file.remote else _format_of(file))(file, self._reading)
            for file in found
        ]
        # Their indexes come from small reads, so the time goes into waiting.
        tables = [file for file in files if isinstance(file, RemoteTable)]
        in_threads(lambda file: file.open_index(), tables, FILES_AT_ONCE)
        self._rows = Rows(files, parse_budget(buffer_size, "buffer_size"))
        self._size = self._rows.size
        if not self._size:
            raise ValueError(
                f"There are no rows in {files[0].file.path}{' or the other files' * (len(files) > 1)}."
            )
        _reconcile([file for file in files if isinstance(file, TableFile)])

    @property
    def files(self) -> list[str]:
        return [file.file.path for file in self._rows.files]

    def __repr__(self) -> str:
        return f"RecordDataset of {self._size:,} rows in {len(self._rows.files):,} files"

    def _sample(self, index: int) -> Any:
        record = self._rows.row(index)
        if self.transform is None:
            return record
        current.context.take_turn()
        return self.transform(record)

    def _layout(self) -> Layout:
        rows = self._rows
        if self.transform is not None:
            return unfused("The transform of a RecordDataset runs one sample at a time.")
        if other := next((file for file in rows.files if not isinstance(file, TableFile)), None):
            return unfused(f"The records of {other.name} files are parsed one at a time.")
        first = rows.files[0]
        assert isinstance(first, TableFile)
        if first.images:
            return unfused(f"The images in {first.images[0]!r} are opened one at a time.")
        return Records(lambda indices, names: rows.take(indices, names or first.names))

    def _path(self, index: int) -> str:
        return self._rows.where(index)

    def _blocks(self) -> Blocks:
        return self._rows.blocks()

    def _identity(self) -> Identity:
        settings = self._reading.columns, self._reading.dotted_keys, code_of(self.transform)
        files = [file.file for file in self._rows.files]
        return Identity(
            digest([file.key for file in files], settings), digest([file.stamp for file in files])
        )


def _format_by_name(path: str) -> type[RecordFile] | None:
    return next((kind for kind, suffixes in _FORMATS.items() if path.lower().endswith(suffixes)), None)


def _format_of(file: File) -> type[RecordFile]:
    if kind := _format_by_name(file.name):
        return kind
    head = file.read(0, 512)
    if kind := next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head)), None):
        return kind
    raise ValueError(
        f"{file.path} is not Parquet, Arrow, JSON Lines or a tar shard. TableDataset reads CSV, and "
        "TokenDataset flat files of tokens."
    )


def _data_files(paths: list[str]) -> list[str]:
    """Those of a folder's files that are its data. A .json file beside other data only describes it."""
    paths = [path for path in paths if not _DERIVED.fullmatch(os.path.basename(path))]
    paths = [path for path in paths if not path.lower().endswith(".json")] or paths
    examples = list({_format_by_name(path): path for path in paths}.values())
    if len(examples) > 1:
        raise ValueError(
            f"The folder holds files of several formats, such as {examples[0]} and {examples[1]}. Say which "
            'to read with a pattern, as in "folder/*.parquet".'
        )
    return paths


def _reconcile(tables: list[TableFile]) -> None:
    """Have all files give the same keys, and images in any column where one of them has images."""
    images = list(dict.fromkeys(name for table in tables for name in table.images))
    for table in tables:
        if set(table.names) != set(tables[0].names):
            raise ValueError(
                f"{tables[0].file.path} has the columns {tables[0].names}, but {table.file.path} has "
                f"{table.names}. Name those that they share with columns=."
            )
        table.names, table.images = tables[0].names, images
