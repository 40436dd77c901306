"""Tar shards in the WebDataset layout. The index has each sample's first and last byte."""

import io
from typing import Any

import numpy as np

from stoker.base.fusion import Indices
from stoker.datasets.indexed.files import File
from stoker.datasets.indexed.formats import (
    SKIP_HINT,
    Advance,
    BadRecord,
    Reading,
    RecordFile,
    Write,
    check_unpacked,
    read_exactly,
    runs,
)
from stoker.datasets.indexed.images import open_image
from stoker.datasets.indexed.index import Index, Notes
from stoker.datasets.shards.compression import uncompressed
from stoker.datasets.shards.fields import IMAGE_SUFFIXES
from stoker.datasets.shards.samples import KEY, SampleMaker
from stoker.datasets.shards.tar import DamagedShard, RawSample, read_sample, read_samples
from stoker.storage.slots import Bytes

_IMAGE_DECODERS = dict.fromkeys(IMAGE_SUFFIXES, open_image)


class TarShard(RecordFile):
    name = "tar"

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__(file, reading)
        self._maker = SampleMaker(None, _IMAGE_DECODERS, None, reading.dotted_keys)

    def _settings(self) -> bool:
        return bool(self.reading.dotted_keys)

    def _scan(self, write: Write, advance: Advance) -> Notes:
        damage, decoded, end, passed = None, False, 0, 0
        with self.file.open() as file:
            try:
                with uncompressed(file) as tar:
                    decoded = tar is not file
                    for sample in read_samples(tar, 0, lambda *_: False, dotted_keys=self._settings()):
                        write([sample.start, end := sample.end])
                        advance(file.tell() - passed)
                        passed = file.tell()
                        if decoded:
                            check_unpacked(self.file, end)
            except DamagedShard as error:
                # One last row stands for all that is lost, and fails when it is read, as `on_error` says.
                damage = str(error)
                write([end, end])
        return {"decoded": decoded and end > 0, "damage": damage}

    def blocks(self, index: Index) -> tuple[Indices, Indices]:
        rows, size = len(index.table), int(index.table[-1:, 1].sum())
        return (np.array([rows]), np.array([size])) if index.notes["decoded"] else runs(rows, max(size, 1))

    def decode(self, block: int) -> bytearray:
        with self.file.open() as file, uncompressed(file) as tar:
            return read_exactly(tar, int(self.index.table[-1, 1]))

    def parse(self, block: int, data: Bytes | None) -> Bytes | None:
        return data

    def fetch(self, parsed: Bytes | None, row: int, row_in_block: int) -> RawSample:
        start, end = self.index.table[row].tolist()
        try:
            if start == end:
                raise DamagedShard(f"{self.index.notes['damage']}, and the samples from there on are lost")
            if parsed is not None:
                return read_sample(
                    io.BytesIO(parsed[start:end].data), 0, end - start, self._wants, self._settings()
                )
            with self.file.open() as file:
                return read_sample(file, start, end, self._wants, self._settings())
        except DamagedShard as error:
            raise BadRecord(f"Cannot read {self.where(row)}: {error}. {SKIP_HINT}") from None

    def _wants(self, suffix: str) -> bool:
        return self.reading.columns is None or suffix in self.reading.columns

    def finish(self, fetched: RawSample, row: int) -> dict[str, Any]:
        columns, stored = self.reading.columns, [KEY, *fetched.fields]
        if missing := [name for name in columns or () if name not in stored and not fetched.fault]:
            raise BadRecord(
                f"Cannot read {self.where(row)}: it has no {missing[0]!r}, only {stored}. {SKIP_HINT}"
            )
        fetched.fields = {suffix: data for suffix, data in fetched.fields.items() if self._wants(suffix)}
        record: dict[str, Any] = self._maker.make(fetched, self.file.path, None, None, None)
        return record if columns is None else {name: record[name] for name in columns}

    def where(self, row: int) -> str:
        return f"{self.file.path}, sample {row}"
