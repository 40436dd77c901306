"""Byte strings on the local disk, for all processes and for later runs, within a budget.

The folder `stoker-v1` has a file for each entry, named by the digest of its key: the content, then the CRC-32
of the name and the content. An entry that was cut short or damaged fails that check and is fetched again, so
writing needs neither a rename nor a flush. The file `used` holds the bytes that the entries take.
"""

import hashlib
import os
import re
import shutil
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stoker import system
from stoker.base.context import current

VERSION = 1

_ENTRY = re.compile(r"[0-9a-f]{32}")
_CHECKSUM_BYTES = 4
_DISK_BLOCK = 4096
# Making room looks at every entry, so it makes room for many.
_KEPT_SHARE = 0.9
# Another process that fetches the same entry is waited for this long. It may have been suspended.
_PATIENCE_SECONDS, _POLL_SECONDS = 30.0, 0.002


class DiskCache:
    """Drops the entries that were used longest ago. Without a `limit`, it takes half of the free space."""

    def __init__(self, folder: str | os.PathLike[str], limit: int | None = None) -> None:
        self.folder = os.path.join(os.path.abspath(os.path.expanduser(folder)), f"stoker-v{VERSION}")
        try:
            os.makedirs(self.folder, exist_ok=True)
            with self._ledger() as ledger:
                available = shutil.disk_usage(self.folder).free + (_read_used(ledger) or 0)
        except OSError as error:
            raise OSError(
                error.errno, f"Cannot keep a cache in {folder} ({error.strerror}). Name another cache_dir="
            ) from None
        #: For the keys of entries that a later run must not find.
        self.session = os.urandom(8).hex()
        self.limit = available // 2 if limit is None else limit

    def peek(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with open(system.open_file(path), "rb", buffering=0) as file:
                data = file.read(max(os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES, 0))
                if file.read(_CHECKSUM_BYTES) != _checksum(path, data):
                    return None
        except OSError:  # Whatever keeps an entry from being read, the source still has it.
            return None
        with suppress(OSError):
            os.utime(path)
        current.context.timer.cache_hits += 1
        return data

    def get(self, key: str, fetch: Callable[[], bytes]) -> bytes:
        """The entry. If it is missing, one caller fetches it and the others wait for that."""
        if (data := self.peek(key)) is not None:
            return data
        path = self._path(key)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            entry = system.open_file(path, writable=True)
        except OSError as error:
            self._warn(error)
            return fetch()
        is_whole = False
        try:
            _wait_for(entry)
            if is_whole := (data := self.peek(key)) is not None:
                return data
            current.context.timer.cache_misses += 1
            data = fetch()
            is_whole = self._write(entry, path, data)
            return data
        finally:
            if not is_whole:
                with suppress(OSError):
                    os.remove(path)
            _unlock_and_close(entry)

    def _path(self, key: str) -> str:
        name = hashlib.blake2b(key.encode(errors="surrogateescape"), digest_size=16).hexdigest()
        return os.path.join(self.folder, name[:2], name)

    def _write(self, entry: int, path: str, data: bytes) -> bool:
        size = len(data) + _CHECKSUM_BYTES
        if _on_disk(size) > self.limit:
            return False
        try:
            with self._ledger() as ledger:
                os.ftruncate(entry, 0)
                used = _read_used(ledger)
                if used is None or used + _on_disk(size) > self.limit:
                    used = self._make_room(int(self.limit * _KEPT_SHARE) - _on_disk(size))
                # Counted first, so a writer that is killed leaves the count too high, never too low.
                system.write_at(ledger, [b"%020d" % (used + _on_disk(size))], 0)
                os.ftruncate(entry, size)
            with open(entry, "wb", closefd=False) as file:
                file.write(data)
                file.write(_checksum(path, data))
        except OSError as error:
            self._warn(error)
            return False
        return True

    def _make_room(self, most: int) -> int:
        """Remove the oldest entries until at most this many bytes are left. Gives how many are."""
        entries = []
        for folder, _, names in os.walk(self.folder):
            for name in filter(_ENTRY.fullmatch, names):
                with suppress(FileNotFoundError):
                    status = os.stat(path := os.path.join(folder, name))
                    entries.append((status.st_mtime_ns, _on_disk(status.st_size), path))
        used = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if used <= most:
                break
            if size:  # An empty one is being fetched.
                with suppress(FileNotFoundError):
                    os.remove(path)
                used -= size
        return used

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        ledger = system.open_file(os.path.join(self.folder, "used"), writable=True)
        try:
            system.lock_file(ledger)
            yield ledger
        finally:
            _unlock_and_close(ledger)

    def _warn(self, error: OSError) -> None:
        warnings.warn(
            f"Cannot write to the cache in {self.folder}: {error.strerror}. The data is right, but will be "
            "fetched again. Free some space, or lower cache_limit.",
            stacklevel=1,
        )


def _checksum(path: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(os.path.basename(path).encode())).to_bytes(_CHECKSUM_BYTES, "little")


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK


def _read_used(ledger: int) -> int | None:
    text = system.read_at(ledger, 20, 0)
    return int(text) if len(text) == 20 and text.isdigit() else None


def _wait_for(entry: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not system.lock_file(entry, wait=False) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _unlock_and_close(descriptor: int) -> None:
    system.unlock_file(descriptor)  # A child that was forked meanwhile would keep the lock.
    os.close(descriptor)
