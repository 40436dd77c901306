"""The bytes of a shard, wherever it lies."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, cast

from stoker.datasets.shards.compression import uncompressed
from stoker.storage.remote.client import Client, Span
from stoker.storage.remote.http import WORTH_A_REQUEST
from stoker.storage.remote.spans import PartialFile, merged
from stoker.storage.remote.urls import is_local

_SMALL_READ = 1 << 16


@dataclass(frozen=True, slots=True)
class Storage:
    client: Client

    @contextmanager
    def open(self, url: str, start: int = 0, only: Sequence[Span] = ()) -> Iterator[IO[bytes]]:
        """Open a shard uncompressed, to read it from `start` on, or `only` these spans of it."""
        if is_local(url):
            with open(url, "rb", _SMALL_READ) as file, uncompressed(file) as tar:
                yield tar
            return
        with self.client.reader(url) as reader:
            if (only or start > WORTH_A_REQUEST) and self.client.cache is None:
                reader.stop = _SMALL_READ  # The first bytes only tell how the shard is compressed.
            with self.client.open(reader) as file, uncompressed(file) as tar:
                reader.stop = None
                if only and tar is file and reader.has_ranges and reader.version:
                    spans = merged(only, WORTH_A_REQUEST)
                    tar = cast(
                        IO[bytes], PartialFile(spans, self.client.read_spans(url, reader.version, spans))
                    )
                yield tar
