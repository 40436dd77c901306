"""The formats of `RecordDataset` over a network: a block is fetched whole, once for all workers."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stoker.base.extras import require
from stoker.base.fusion import Indices
from stoker.datasets.indexed.files import File
from stoker.datasets.indexed.formats import Advance, RecordFile, Write, runs
from stoker.datasets.indexed.index import Index, Notes
from stoker.datasets.indexed.json_lines import JsonLines
from stoker.datasets.indexed.tables import Arrow, Parquet
from stoker.datasets.indexed.tar import TarShard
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


class RemoteParquet(Parquet):
    def _settings(self) -> Any:
        return self.reading.columns, self._is_probed

    @property
    def _is_probed(self) -> bool:
        """Looking for images in each file would have every rank fetch a row group of each."""
        return self.file.path == self.reading.first_path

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


class RemoteArrow(Arrow):
    """Both of Arrow's formats hold a stream of messages. The notes have where each record batch ends."""

    def _scan(self, write: Write, advance: Advance) -> Notes:
        ipc = require("pyarrow", "tables").ipc
        with self._reading(None), self.file.open() as file:
            file.seek(start := 8 if file.read(6) == b"ARROW1" else 0)
            reader = ipc.open_stream(file, options=ipc.IpcReadOptions(use_threads=False))
            names, ends = self._wanted(reader.schema), [start, file.tell()]
            self._head: list[Any] = []
            for batch in reader:
                write([batch.num_rows, batch.select(names).get_total_buffer_size()])
                ends.append(file.tell())
                advance(ends[-1] - ends[-2])
                self._head = self._head or batch.select(names)[:16].to_pylist()
            has_dictionary = reader.stats.num_dictionary_batches > 0
        images, self._head = self._image_columns(reader.schema, names), []
        return {"decoded": True, "names": names, "images": images, "ends": ends, "whole": has_dictionary}

    def _first_rows(self, names: list[str]) -> list[dict[str, Any]]:
        return self._head

    def _batch(self, block: int) -> Any:
        start, *ends = self.index.notes["ends"]
        # A batch may need the dictionaries that come before it.
        first = 0 if self.index.notes["whole"] else block
        spans = [(start, ends[0]), *((ends[n], ends[n + 1]) for n in range(first, block + 1))]
        data = b"".join(self.file.read_spans(spans))
        ipc = require("pyarrow", "tables").ipc
        *_, batch = ipc.open_stream(data, options=ipc.IpcReadOptions(use_threads=False))
        return batch.select(self.names)


REMOTE: dict[type[RecordFile], type[RecordFile]] = {
    Parquet: RemoteParquet,
    Arrow: RemoteArrow,
    JsonLines: RemoteJsonLines,
    TarShard: RemoteTarShard,
}
