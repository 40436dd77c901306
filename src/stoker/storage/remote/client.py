"""How one dataset reaches its remote files."""

import io
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from stoker.base.concurrency import in_threads, once_a_task
from stoker.base.context import current
from stoker.base.retries import GaveUp
from stoker.storage.disk import DiskCache
from stoker.storage.remote import filesystems
from stoker.storage.remote.http import HttpReader
from stoker.storage.remote.reader import FileChanged, Reader, Version, with_retries
from stoker.storage.remote.urls import is_http, joined, shown, without_password
from stoker.storage.store import Store

Span = tuple[int, int]

HTTP_OPTIONS = ("headers", "timeout")
DEFAULT_RETRIES = 8
#: A file that is read from start to end is cached in blocks of this size.
BLOCK = 1 << 22

# The options that say which store a URL means.
_PLACES = ("endpoint_url", "host", "port", "account_name")
_MOST_READERS = 16
# Memory is taken only as it is used, about 150 bytes for each file.
_VERSIONS_BYTES = 8 << 30


class Client:
    def __init__(
        self, options: Mapping[str, Any], cache: DiskCache | None = None, retries: int | None = None
    ) -> None:
        """Without `retries`, a read gets as many as the loader says, or else the default."""
        self._options, self.cache, self._retries = options, cache, retries
        #: What each file was when this dataset first saw it, for all workers. It spares a request a read.
        self._versions = None if cache is None else Store(_VERSIONS_BYTES)

    def _tries(self) -> int:
        given = current.context.retries if self._retries is None else self._retries
        return DEFAULT_RETRIES if given is None else given

    def reader(self, url: str, version: Version | None = None) -> Reader:
        if not is_http(url):
            return filesystems.FsspecReader(url, self._options, self._tries(), version)
        return HttpReader(url, self._options, self._tries(), version)

    def check_options(self, urls: Sequence[str]) -> None:
        if self._options.keys() - HTTP_OPTIONS and all(map(is_http, urls)):
            raise ValueError(f"For HTTP, storage_options takes {HTTP_OPTIONS}, not {[*self._options]}.")

    def look_up(self, url: str) -> Version:
        with naming(url), self.reader(url) as reader:
            return reader.look_up()

    def files_under(self, folder: str) -> dict[str, tuple[str, Version]]:
        """The URL and the version of each file at any depth, by its path within the folder."""
        found = self._list(filesystems.files_under, folder)
        escape: Callable[[str], str] = quote if is_http(folder) else str
        return {path: (joined(folder, escape(path)), version) for path, version in found.items()}

    def matches(self, pattern: str) -> dict[str, Version]:
        return self._list(filesystems.matches, pattern)

    def _list(self, find: Callable[[str, Any], dict[str, Version]], url: str) -> dict[str, Version]:
        with naming(url):
            return with_retries(lambda: find(url, self._options), url, self._tries(), "listing it")

    def remember(self, url: str, version: Version) -> None:
        if self._versions is not None and version.size is not None:
            self._versions.put(os.fsencode(url), [json.dumps(version).encode()])

    def stamp(self, version: Version) -> str:
        """Differs from that of any other version. No later run may trust what has no tag."""
        return f"{version.size} {version.tag or (self.cache.session if self.cache else os.urandom(8).hex())}"

    def key(self, url: str) -> str:
        """Tells the file from any other, and holds no password."""
        options = {**self._options.get("client_kwargs", {}), **self._options}
        return json.dumps([without_password(url), *(str(options.get(name)) for name in _PLACES)])

    def _entry(self, url: str, version: Version, part: Span | None) -> str:
        return f"{self.key(url)} {self.stamp(version)} {part}"

    def read(self, url: str) -> bytes:
        """A whole file."""
        with naming(url):
            return once_a_task(url, lambda: self._read(url))

    def _read(self, url: str) -> bytes:
        try:
            if self.cache is None or self._versions is None:
                return self._download(url, None)
            if (known := self._versions.get(os.fsencode(url))) is None:
                with self.reader(url) as reader:
                    self.remember(url, version := reader.look_up())
            else:
                version = Version(*json.loads(known.tobytes()))
            return self.cache.get(self._entry(url, version, None), lambda: self._download(url, version))
        except FileChanged:
            return self._download(url, None)  # The new file is as good a sample, but not under the old key.

    def _download(self, url: str, version: Version | None) -> bytes:
        with self.reader(url, version) as reader:
            return reader.readall()

    def read_spans(self, url: str, version: Version, spans: Sequence[Span]) -> list[bytes]:
        """Parts of one version of a file, fetched side by side."""
        if self.cache is None and len(spans) > 1:
            with self.reader(url, version) as reader:
                if (parts := reader.read_together(spans)) is not None:
                    return parts
        count = min(len(spans), _MOST_READERS)

        def read(first: int) -> list[bytes]:
            with self.reader(url, version) as reader:
                return [self._read_span(reader, version, span) for span in spans[first::count]]

        shares = in_threads(read, range(count), count)
        return [shares[place % count][place // count] for place in range(len(spans))]

    def read_span(self, url: str, version: Version, start: int, stop: int) -> bytes:
        with naming(url):
            key = f"{url} {start} {stop}"
            return once_a_task(key, lambda: self.read_spans(url, version, [(start, stop)])[0])

    def _read_span(self, reader: Reader, version: Version, span: Span) -> bytes:
        def fetch() -> bytes:
            reader.stop = span[1]
            return reader.read_range(*span)

        if self.cache is None:
            return fetch()
        blocks = []
        for number in range(span[0] // BLOCK, -(-span[1] // BLOCK)):  # Left by reading the file through.
            if (block := self.cache.peek(self._entry(reader.url, version, _block(number)))) is None:
                return self.cache.get(self._entry(reader.url, version, span), fetch)
            blocks.append(block)
        return b"".join(blocks)[span[0] % BLOCK :][: span[1] - span[0]]

    def open(self, reader: Reader) -> io.BufferedReader:
        """The reader's file, for reading much of it in order."""
        if self.cache is None:
            return io.BufferedReader(reader, reader.chunk_size)
        cache, version = self.cache, reader.version or reader.look_up()
        reader.version = version

        def block(number: int) -> bytes:
            span = _block(number)
            if version.size is not None and span[0] >= version.size:
                return b""
            return cache.get(self._entry(reader.url, version, span), lambda: reader.read_range(*span))

        return io.BufferedReader(_Blocks(block), 1 << 16)


def _block(number: int) -> Span:
    return number * BLOCK, (number + 1) * BLOCK


@contextmanager
def naming(url: str) -> Iterator[None]:
    """The storage libraries' errors often leave out which file they are about."""
    try:
        yield
    except OSError as error:
        if shown(url) in str(error):
            raise
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(f"There is no file {shown(url)}.") from error
        kinds = (GaveUp, PermissionError, IsADirectoryError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), OSError)
        raise kind(f"Cannot read {shown(url)}: {str(error).rstrip('.')}.") from error


class _Blocks(io.RawIOBase):
    def __init__(self, read_block: Callable[[int], bytes]) -> None:
        self._read_block = read_block
        self._offset, self._number, self._block = 0, -1, memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self._offset, BLOCK)
        if number != self._number:
            self._number, self._block = number, memoryview(self._read_block(number))
        data = self._block[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._offset}[whence]
        return self._offset
