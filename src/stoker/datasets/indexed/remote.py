"""The formats of `RecordDataset` over a network: a block is fetched whole, once for all workers."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stoker.base.extras import require
from stoker.base.fusion import Indices
from stoker.datasets.indexed.arrow_layout import Layout, find_layout
from stoker.datasets.indexed.files import File
from stoker.datasets.indexed.formats import Advance, RecordFile, Write, runs
from stoker.datasets.indexed.index import Index, Notes
from stoker.datasets.indexed.json_lines import JsonLines
from stoker.datasets.indexed.tables import Arrow, Parquet, TableFile
from stoker.datasets.indexed.tar import TarShard
from stoker.storage.remote.client import Span
from stoker.storage.remote.spans import PartialFile, merged
from stoker.storage.slots import Bytes

_PARQUET_TAIL = 8
# Columns that lie this close are fetched with what lies between them.
_COLUMN_GAP = 1 << 14


class _Runs(RecordFile):
    """A file whose rows lie one after another. Unless it is compressed, a block is a run of them."""

    _bounds: Indices

    def _scan(self, write: Write, advance: Advance) -> Notes:
        notes = super()._scan(write, advance)  # type: ignore[safe-super]
        return notes | {"decoded": True, "compressed": notes["decoded"]}

    def _span(self, first: int, stop: int) -> tuple[int, int]:
        """The bytes of these rows."""
        raise NotImplementedError

    def blocks(self, index: Index) -> tuple[Indices, Indices]:
        rows, sizes = super().blocks(index)  # type: ignore[safe-super]
        if not index.notes["compressed"]:
            rows, sizes = runs(int(rows.sum()), max(self.file.size, 1), self.reading.run_bytes)
        self._bounds = np.append(0, rows.cumsum())
        return rows, sizes

    def decode(self, block: int) -> Any:
        if self.index.notes["compressed"]:
            return super().decode(block)  # type: ignore[safe-super]
        return self.file.read(*self._span(*self._bounds[block : block + 2].tolist())) or b"\0"

    def parse(self, block: int, data: Bytes | None) -> Any:
        assert data is not None
        if self.index.notes["compressed"]:
            return data
        return _Shifted(data, self._span(*self._bounds[block : block + 2].tolist())[0])


class _Shifted:
    """Part of a file, sliced by offsets in the whole."""

    def __init__(self, part: Bytes, start: int) -> None:
        self._part, self._start = part, start

    def __getitem__(self, span: slice) -> Bytes:
        return self._part[span.start - self._start : span.stop - self._start]


class RemoteJsonLines(_Runs, JsonLines):
    def _span(self, first: int, stop: int) -> tuple[int, int]:
        return self.index.table.item(first, 0), self.index.table.item(stop, 0)


class RemoteTarShard(_Runs, TarShard):
    def _span(self, first: int, stop: int) -> tuple[int, int]:
        return self.index.table.item(first, 0), self.index.table.item(stop - 1, 1)


class RemoteTable(TableFile):
    """A file whose index comes from a few small reads."""

    def _settings(self) -> Any:
        return self.reading.columns, self._is_probed

    @property
    def _is_probed(self) -> bool:
        """Looking for images in each file would have every rank fetch a block of each."""
        return self.file.path == self.reading.first_path


class RemoteParquet(RemoteTable, Parquet):
    def _footer(self, file: File) -> Any:
        tail = file.read(max(file.size - _PARQUET_TAIL, 0), file.size)
        start = max(file.size - _PARQUET_TAIL - int.from_bytes(tail[:4], "little"), 0)
        footer = file.read(start, file.size) if tail.endswith(b"PAR1") else tail
        with self._reading(None):
            return require("pyarrow.parquet", "tables").read_metadata(io.BytesIO(b"PAR1" + footer))

    @contextmanager
    def _open(self, block: int | None, names: list[str] | None = None) -> Iterator[Any]:
        footer, spans = self.reading.footers.get(self.file, self._footer), []
        if block is not None:
            prefixes = tuple(f"{name}." for name in names or self.names)
            for chunk in map(footer.row_group(block).column, range(footer.num_columns)):
                if f"{chunk.path_in_schema}.".startswith(prefixes):
                    first = chunk.data_page_offset
                    start = min(chunk.dictionary_page_offset or first, first)
                    spans.append((start, start + chunk.total_compressed_size))
        spans = merged(spans, _COLUMN_GAP)
        file = PartialFile(spans, self.file.read_spans(spans), self.file.size)
        with self._reading(block):
            yield require("pyarrow.parquet", "tables").ParquetFile(
                file, metadata=footer, pre_buffer=False, page_checksum_verification=True
            )

    def _first_rows(self, names: list[str]) -> list[dict[str, Any]]:
        if not (self._is_probed and self.reading.footers.get(self.file, self._footer).num_rows):
            return []
        with self._open(0, names) as file:
            rows: list[dict[str, Any]] = file.read_row_group(0, names, use_threads=False)[:16].to_pylist()
            return rows


class RemoteArrow(RemoteTable, Arrow):
    _layout: Layout

    def open_index(self, advance: Advance = int) -> Index:
        index = super().open_index(advance)
        self._layout = Layout(*index.notes["layout"])
        return index

    def _scan(self, write: Write, advance: Advance) -> Notes:
        with self._reading(None):
            self._layout, sizes = find_layout(self.file)
            schema = self._reader([self._layout.schema]).schema
        names = self._wanted(schema)
        write(sizes)
        advance(self.file.size)
        images = self._image_columns(schema, names)
        return {"decoded": True, "names": names, "images": images, "layout": self._layout}

    def _reader(self, spans: list[Span]) -> Any:
        ipc, parts = require("pyarrow", "tables").ipc, self.file.read_spans(spans)
        options = ipc.IpcReadOptions(use_threads=False)
        if self._layout.is_stream:
            return ipc.open_stream(b"".join(parts), options=options)
        return ipc.open_file(PartialFile(spans, parts, self.file.size), options=options)

    def _whole_batch(self, block: int) -> Any:
        reader = self._reader(self._layout.needed_for(block))
        return reader.read_next_batch() if self._layout.is_stream else reader.get_batch(block)

    def _first_rows(self, names: list[str]) -> list[dict[str, Any]]:
        if not (self._is_probed and self._layout.batches):
            return []
        rows: list[dict[str, Any]] = self._whole_batch(0).select(names)[:16].to_pylist()
        return rows

    def _batch(self, block: int) -> Any:
        return self._whole_batch(block).select(self.names)


REMOTE: dict[type[RecordFile], type[RecordFile]] = {
    Parquet: RemoteParquet,
    Arrow: RemoteArrow,
    JsonLines: RemoteJsonLines,
    TarShard: RemoteTarShard,
}
