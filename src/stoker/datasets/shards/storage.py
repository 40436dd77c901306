"""The bytes of a shard, wherever it lies, over connections that may drop."""

import http.client
import io
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, cast

from stoker.base.extras import require
from stoker.datasets.shards.compression import uncompressed
from stoker.datasets.shards.urls import is_http, is_local

HTTP_OPTIONS = ("headers", "timeout")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_SMALL_READ = 1 << 16
_LARGE_READ = 1 << 23  # An object store answers each read with a request of its own.
_WORTH_A_REQUEST = 1 << 20


@dataclass(frozen=True, slots=True)
class Storage:
    options: Mapping[str, Any]
    retries: int

    @contextmanager
    def open(self, url: str, sparse: bool = False) -> Iterator[IO[bytes]]:
        """Open a shard uncompressed. `sparse` says that little of it will be read."""
        raw: io.RawIOBase
        if is_local(url):
            raw, size = io.FileIO(url), _SMALL_READ
        elif is_http(url):
            raw, size = _HttpFile(url, self), _SMALL_READ
        else:
            raw, size = _FsspecFile(url, self), _SMALL_READ if sparse else _LARGE_READ
        with io.BufferedReader(raw, size) as file, uncompressed(file) as tar:
            yield tar


class _RetriedFile(io.RawIOBase):
    """Connects when it is read, and again from the same offset after a failure."""

    def __init__(self, url: str, storage: Storage) -> None:
        self._url = url
        self._storage = storage
        self._offset = 0
        self._connection: Any = None

    def _fetch(self, size: int) -> bytes:
        """Read up to `size` bytes at the offset, and none only at the end."""
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._offset}[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        failures = 0
        while True:
            try:
                data = self._fetch(len(buffer))
            except Exception as error:  # Each storage library has exceptions of its own.
                self._disconnect()
                if _is_lasting(error):
                    raise
                if failures == self._storage.retries:
                    raise ConnectionError(
                        f"reading at byte {self._offset} failed {failures + 1} times, last with {error!r}"
                    ) from error
                time.sleep(min(_FIRST_PAUSE * (2**failures - 1), _LONGEST_PAUSE))
                failures += 1
            else:
                buffer[: len(data)] = data
                self._offset += len(data)
                return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(OSError):
                connection.close()


def _is_lasting(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code < 500 and error.code not in (408, 429)
    lasting = FileNotFoundError | PermissionError | IsADirectoryError | ImportError | TypeError | ValueError
    return isinstance(error, lasting | http.client.InvalidURL)


class _FsspecFile(_RetriedFile):
    def _fetch(self, size: int) -> bytes:
        if self._connection is None:
            system, path = require("fsspec.core", "remote").url_to_fs(self._url, **self._storage.options)
            self._connection = system.open(path, "rb", cache_type="none")
        self._connection.seek(self._offset)
        return cast(bytes, self._connection.read(size))


class _HttpFile(_RetriedFile):
    """One request for the rest of the file.

    fsspec's reader would forget what a dropped response had delivered, report a busy server as a missing
    file, and fail on servers that know no ranges.
    """

    _arrived = 0  # The offset of the next byte on the connection.
    _has_ranges = True

    def _fetch(self, size: int) -> bytes:
        gap = self._offset - self._arrived
        if self._connection is None or gap < 0 or (gap > _WORTH_A_REQUEST and self._has_ranges):
            self._connect()
        while self._arrived < self._offset:
            if not self._receive(min(self._offset - self._arrived, _SMALL_READ)):
                return b""
        return self._receive(size)

    def _connect(self) -> None:
        self._disconnect()
        options = self._storage.options
        request = urllib.request.Request(self._url, headers={"Range": f"bytes={self._offset}-"})
        for name, value in options.get("headers", {}).items():
            request.add_unredirected_header(name, value)  # A token must not follow to another host.
        try:
            self._connection = urllib.request.urlopen(request, timeout=options.get("timeout", 60))
        except urllib.error.HTTPError as error:
            error.close()
            if error.code != http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            self._connection, self._arrived = io.BytesIO(), self._offset
        else:
            self._has_ranges = self._connection.status == http.HTTPStatus.PARTIAL_CONTENT
            self._arrived = self._offset if self._has_ranges else 0

    def _receive(self, size: int) -> bytes:
        data: bytes = self._connection.read1(size)
        if not data and getattr(self._connection, "length", None):
            raise ConnectionResetError("the server closed the connection early")
        self._arrived += len(data)
        return data
