"""Parquet and Arrow files. The index has the rows and the bytes of each row group or record batch."""

import itertools
import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stoker.base.extras import require
from stoker.base.fusion import Indices
from stoker.datasets.indexed.files import File, FileChanged
from stoker.datasets.indexed.formats import SKIP_HINT, Advance, BadRecord, RecordFile, Write
from stoker.datasets.indexed.images import looks_like_image, open_image
from stoker.datasets.indexed.index import Index, Notes
from stoker.fastpaths.arrow import Cells, cells_of
from stoker.storage.slots import Bytes

_PROBED_ROWS = 16
# What a value takes once a dictionary's or a run's encoding is undone.
_PARQUET_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "BYTE_ARRAY": 4}


def _arrow() -> Any:
    return require("pyarrow", "tables")


class TableFile(RecordFile):
    _block_name: str
    #: The columns that are read, and those of them that hold images.
    names: list[str]
    images: list[str]

    def open_index(self, advance: Advance = int) -> Index:
        index = super().open_index(advance)
        self.names, self.images = index.notes["names"], index.notes["images"]
        return index

    def _settings(self) -> Any:
        return self.reading.columns

    def blocks(self, index: Index) -> tuple[Indices, Indices]:
        return index.table[:, 0], index.table[:, 1]

    def _wanted(self, schema: Any) -> list[str]:
        names: list[str] = self.reading.columns or schema.names
        for name in names:
            if name not in schema.names:
                raise KeyError(f"{self.file.path} has no column {name!r}, only {schema.names}.")
            if schema.names.count(name) > 1:
                raise KeyError(f"{self.file.path} has several columns called {name!r}.")
        return names

    def _image_columns(self, schema: Any, names: list[str]) -> list[str]:
        """Those that Hugging Face `datasets` has marked so, and those of bytes that start with an image."""
        info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        features = {name: kind for name, kind in info.get("features", {}).items() if isinstance(kind, dict)}
        marked = [name for name in names if features.get(name, {}).get("_type") == "Image"]
        unclear = [name for name in names if name not in marked and _holds_bytes(schema.field(name).type)]
        if unclear:
            with self._reading(None):
                rows = self._first_rows(unclear)
            marked += [name for name in unclear if any(looks_like_image(row[name]) for row in rows)]
        return marked

    @abstractmethod
    def _first_rows(self, names: list[str]) -> list[dict[str, Any]]: ...

    @contextmanager
    def _reading(self, block: int | None) -> Iterator[None]:
        try:
            yield
        except (FileChanged, MemoryError, BadRecord, ConnectionError, FileNotFoundError, PermissionError):
            raise
        except (OSError, _arrow().ArrowException) as error:
            if getattr(error, "errno", None):  # The system's fault, not the file's.
                raise
            cause = " ".join(str(error).split()).rstrip(".")
            if block is None:
                raise BadRecord(f"Cannot read {self.file.path} as {self.name}: {cause}.") from None
            raise BadRecord(
                f"Cannot read {self._block_name} {block} of {self.file.path}: {cause}. {SKIP_HINT}"
            ) from None

    def parse(self, block: int, data: Bytes | None) -> Cells:
        with self._reading(block):
            return cells_of(_arrow().ipc.open_stream(_arrow().py_buffer(data)).read_next_batch(), self.names)

    def fetch(self, parsed: Cells, row: int, row_in_block: int) -> dict[str, Any]:
        return {name: cells[row_in_block] for name, cells in parsed.items()}

    def finish(self, fetched: dict[str, Any], row: int) -> dict[str, Any]:
        for name in self.images:
            if (value := fetched[name]) is not None:
                try:
                    fetched[name] = open_image(self._image_bytes(value))
                except OSError as error:
                    raise BadRecord(
                        f"Cannot open {name!r} of {self.where(row)}: {error}. {SKIP_HINT}"
                    ) from None
        return fetched

    def _image_bytes(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value["bytes"] is not None or not value.get("path"):
            return value["bytes"] or b""
        return self.file.read_beside(value["path"])


def _holds_bytes(kind: Any) -> bool:
    if _arrow().types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return str(kind) in ("binary", "large_binary", "binary_view")


def _serialize(batch: Any) -> Any:
    batch, sink = batch.replace_schema_metadata(), _arrow().BufferOutputStream()
    with _arrow().ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


class Parquet(TableFile):
    name = "Parquet"
    _block_name = "row group"

    @contextmanager
    def _open(self, block: int | None) -> Iterator[Any]:
        parquet = require("pyarrow.parquet", "tables")
        with self._reading(block), self.file.open() as file:
            footer = self.reading.footers.get(self.file, lambda _: parquet.read_metadata(file))
            yield parquet.ParquetFile(
                file, metadata=footer, pre_buffer=False, page_checksum_verification=True
            )

    def _scan(self, write: Write, advance: Advance) -> Notes:
        with self._open(None) as file:
            schema, footer = file.schema_arrow, file.metadata
        names = self._wanted(schema)
        prefixes = tuple(f"{name}." for name in names)
        leaves = [
            n for n in range(footer.num_columns) if f"{footer.schema.column(n).path}.".startswith(prefixes)
        ]
        for group in map(footer.row_group, range(footer.num_row_groups)):
            sizes = (
                max(
                    chunk.total_uncompressed_size,
                    chunk.num_values * _PARQUET_WIDTHS.get(chunk.physical_type, 0),
                )
                for chunk in map(group.column, leaves)
            )
            write([group.num_rows, sum(sizes)])
        advance(self.file.size)
        return {"decoded": True, "names": names, "images": self._image_columns(schema, names)}

    def _first_rows(self, names: list[str]) -> list[dict[str, Any]]:
        with self._open(None) as file:
            batches = file.iter_batches(
                _PROBED_ROWS, range(file.num_row_groups)[:1], names, use_threads=False
            )
            return [row for batch in itertools.islice(batches, 1) for row in batch.to_pylist()]

    def decode(self, block: int) -> Any:
        with self._open(block) as file:
            table = file.read_row_group(block, self.names, use_threads=False)
            if table.num_rows != (rows := file.metadata.row_group(block).num_rows):
                raise OSError(f"it has {table.num_rows} of its {rows} rows")
            batch, *others = table.combine_chunks().to_batches()
            if others:
                raise OSError("one of its columns is over the limit of 2 GiB. Write smaller row groups")
            return _serialize(batch)


class Arrow(TableFile):
    """Arrow's file format, which is also Feather, and its stream format, which `datasets` saves."""

    name = "Arrow"
    _block_name = "record batch"

    def _open(self, names: list[str] | None) -> Any:
        arrow, data = _arrow(), self.reading.files.map(self.file)
        open_ = arrow.ipc.open_file if data[:6].tobytes() == b"ARROW1" else arrow.ipc.open_stream
        reader = open_(arrow.py_buffer(data), options=arrow.ipc.IpcReadOptions(use_threads=False))
        if names is None:
            return reader
        fields = [reader.schema.get_field_index(name) for name in names]
        options = arrow.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        return open_(arrow.py_buffer(data), options=options)

    def _batches(self, names: list[str]) -> Iterator[Any]:
        reader = self._open(names)
        return (
            map(reader.get_batch, range(reader.num_record_batches))
            if hasattr(reader, "get_batch")
            else reader
        )

    def _scan(self, write: Write, advance: Advance) -> Notes:
        with self._reading(None):
            schema = self._open(None).schema
        names, decoded = self._wanted(schema), False
        with self._reading(None):
            for batch in self._batches(names):
                write([batch.num_rows, batch.get_total_buffer_size()])
                decoded = decoded or not self._lies_in_file(batch)
        advance(self.file.size)
        return {"decoded": decoded, "names": names, "images": self._image_columns(schema, names)}

    def _lies_in_file(self, batch: Any) -> bool:
        start = self.reading.files.map(self.file).ctypes.data
        buffers = (buffer for column in batch.columns for buffer in column.buffers() if buffer)
        return all(0 <= buffer.address - start < self.file.size for buffer in buffers)

    def _first_rows(self, names: list[str]) -> list[dict[str, Any]]:
        batches = itertools.islice(self._batches(names), 1)
        return [row for batch in batches for row in batch.slice(0, _PROBED_ROWS).to_pylist()]

    def _batch(self, block: int) -> Any:
        reader = self._open(self.names)
        if hasattr(reader, "get_batch"):
            return reader.get_batch(block)
        messages = self.reading.footers.get(self.file, self._messages)
        if messages is None:
            return next(itertools.islice(reader, block, None))
        return _arrow().ipc.read_record_batch(messages[block], self._open(None).schema).select(self.names)

    def _messages(self, file: File) -> list[Any] | None:
        """A stream's record batches, unread. None if it has dictionaries, which the batches before define."""
        source = _arrow().py_buffer(self.reading.files.map(file))
        _, *messages = _arrow().ipc.MessageReader.open_stream(source)
        return messages if all(message.type == "record batch" for message in messages) else None

    def decode(self, block: int) -> Any:
        with self._reading(block):
            return _serialize(self._batch(block))

    def parse(self, block: int, data: Bytes | None) -> Cells:
        if data is not None:
            return super().parse(block, data)
        with self._reading(block):
            batch = self._batch(block)
            batch.validate()
            return cells_of(batch, self.names)
