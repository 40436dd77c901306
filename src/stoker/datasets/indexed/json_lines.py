"""JSON Lines, plain or compressed. The index has each record's first byte and its line number."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from stoker.base.extras import require
from stoker.base.fusion import Indices
from stoker.datasets.indexed.formats import (
    SKIP_HINT,
    Advance,
    BadRecord,
    RecordFile,
    Write,
    check_unpacked,
    read_exactly,
    runs,
)
from stoker.datasets.indexed.index import Index, Notes
from stoker.storage.slots import Bytes

_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
SUFFIXES = tuple(plain + packed for plain in (".jsonl", ".ndjson", ".json") for packed in ("", *_CODECS))

_CHUNK, _MAX_LINE = 4 << 20, 1 << 30
_LF, _CR, _BRACE = b"\n\r{"
_BLANK = b" \t\r\n\x0b\x0c"
_DECODER = json.JSONDecoder()


class JsonLines(RecordFile):
    name = "JSON Lines"

    @property
    def _codec(self) -> str | None:
        return _CODECS.get("." + self.file.name.lower().rpartition(".")[2])

    @contextmanager
    def _text(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The text, and the file that it comes from."""
        with self.file.open() as file:
            if self._codec is None:
                yield file, file
            else:
                yield io.BufferedReader(require("pyarrow", "tables").input_stream(file, self._codec)), file

    def _scan(self, write: Write, advance: Advance) -> Notes:
        size, lines, passed = 0, 0, 0
        with self._text() as (text, file):
            for chunk in self._chunks(text):
                if not size:
                    self._check_start(chunk)
                starts, filled = _lines_of(chunk)
                write(np.column_stack([starts[filled] + size, filled + lines + 1]))
                size, lines = size + len(chunk), lines + len(starts)
                advance(file.tell() - passed)
                passed = file.tell()
                if self._codec:
                    check_unpacked(self.file, size)
        write([size, lines + 1])
        return {"decoded": self._codec is not None}

    def _chunks(self, text: IO[bytes]) -> Iterator[bytes]:
        """Whole lines, a few megabytes at a time."""
        try:
            while chunk := text.read(_CHUNK):
                if len(rest := text.readline(_MAX_LINE)) == _MAX_LINE:
                    raise ValueError(f"{self.file.path} has a line over the limit of {_MAX_LINE >> 30} GiB.")
                yield chunk + rest
        except OSError as error:
            raise OSError(f"Cannot read {self.file.path}: {error}") from error

    def _check_start(self, chunk: bytes) -> None:
        start = chunk[:4096].removeprefix(codecs.BOM_UTF8).lstrip()
        if b"\0" in start[:4] or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ValueError(f"{self.file.path} is UTF-16 or no text at all. Save it as UTF-8.")
        if start.startswith(b"[") or start.split(b"\n", 1)[0].strip() == b"{":
            raise ValueError(
                f"{self.file.path} is a JSON array or an indented document, and JSON Lines has one object on "
                "each line. `jq -c '.[]'` rewrites an array, and `jq -c .` indented objects."
            )

    def blocks(self, index: Index) -> tuple[Indices, Indices]:
        rows, size = len(index.table) - 1, int(index.table[-1, 0])
        return (np.array([rows]), np.array([size])) if self._codec else runs(rows, size)

    def decode(self, block: int) -> bytearray:
        with self._text() as (text, _):
            return read_exactly(text, int(self.index.table[-1, 0]))

    def parse(self, block: int, data: Bytes | None) -> Bytes | None:
        return data

    def fetch(self, parsed: Bytes | None, row: int, row_in_block: int) -> bytes:
        start, stop = self.index.table[row : row + 2, 0].tolist()
        return (
            self.reading.files.read(self.file, start, stop)
            if parsed is None
            else parsed[start:stop].tobytes()
        )

    def finish(self, fetched: bytes, row: int) -> dict[str, Any]:
        try:
            # Files that were joined have a byte-order mark wherever one of them began.
            record = _DECODER.decode(fetched.decode().strip("\ufeff \t\r\n\x0b\x0c"))
        except UnicodeDecodeError as error:
            raise self._bad(row, f"its byte {error.start + 1} is not UTF-8") from None
        except json.JSONDecodeError as error:
            raise self._bad(row, f"it is not JSON ({error.msg}: column {error.pos + 1})") from None
        except (ValueError, RecursionError) as error:
            raise self._bad(row, str(error)) from None
        if type(record) is not dict:
            raise self._bad(row, f"it holds a {type(record).__name__}, not an object")
        if (columns := self.reading.columns) is None:
            return record
        try:
            return {name: record[name] for name in columns}
        except KeyError as error:
            raise self._bad(row, f"it has no {error}, only {list(record)[:20]}") from None

    def _bad(self, row: int, cause: str) -> BadRecord:
        self.file.check()
        return BadRecord(f"Cannot read {self.where(row)}: {cause}. {SKIP_HINT}")

    def where(self, row: int) -> str:
        return f"{self.file.path}, line {self.index.table[row, 1]}"


def _lines_of(chunk: bytes) -> tuple[Indices, Indices]:
    """Where each line starts, and the numbers of those that are not blank."""
    data = np.frombuffer(chunk, np.uint8)
    ends = data[:-1] == _LF
    if _CR in chunk:
        ends |= (data[:-1] == _CR) & (data[1:] != _LF)
    bounds = np.concatenate([[0], np.flatnonzero(ends) + 1, [len(chunk)]])
    firsts = data[bounds[:-1]]
    filled = firsts == _BRACE
    for line in np.flatnonzero(~filled & (firsts != _LF) & (firsts != _CR)).tolist():
        filled[line] = bool(
            chunk[bounds[line] : bounds[line + 1]].removeprefix(codecs.BOM_UTF8).strip(_BLANK)
        )
    return bounds[:-1], np.flatnonzero(filled)
