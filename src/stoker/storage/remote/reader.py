"""One version of a remote file, read over connections that may drop."""

import ftplib
import io
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from stoker.base.retries import GaveUp, is_lasting, pause
from stoker.storage.remote.urls import check_password, scrubbed, shown

T = TypeVar("T")


class FileChanged(OSError):
    """A file is no longer the one that was being read, or that a dataset's index describes."""


class Version(NamedTuple):
    """What tells a file from the one that replaces it."""

    size: int | None
    #: An ETag or a time of change. Empty if the server gives neither.
    tag: str

    def contradicts(self, other: "Version") -> bool:
        sizes, tags = {self.size, other.size} - {None}, {self.tag, other.tag} - {""}
        return len(sizes) > 1 or len(tags) > 1


def with_retries(attempt: Callable[[], T], url: str, retries: int, doing: str) -> T:
    failures = 0
    while True:
        try:
            return attempt()
        except Exception as error:  # Each storage library has exceptions of its own.
            failure = _without_secrets(_as_os_error(error), url)
            is_final = is_lasting(error) or isinstance(
                error, FileChanged | ImportError | MemoryError | TypeError | ValueError
            )
            if not is_final and failures < retries:
                pause(failures, error)
                failures += 1
                continue
        if is_final:
            raise failure
        times = f"{failures + 1} times, last" if failures else "once,"
        raise GaveUp(f"{doing} failed {times} with {type(failure).__name__}: {failure}") from failure


def _as_os_error(error: Exception) -> Exception:
    """FTP's lasting refusals are of one class. 550 is its code for a file that is not there."""
    if not isinstance(error, ftplib.error_perm):
        return error
    return (FileNotFoundError if str(error).startswith("550") else PermissionError)(str(error))


def _without_secrets(error: Exception, url: str) -> Exception:
    story = "".join(traceback.format_exception(error))
    if scrubbed(story, url) == story:
        return error
    kinds = (FileChanged, FileNotFoundError, PermissionError, ImportError, TypeError, ValueError)
    return next((kind for kind in kinds if isinstance(error, kind)), OSError)(scrubbed(str(error), url))


class Reader(io.RawIOBase):
    """Connects when it is read, and again from the same offset after a failure.

    All bytes are of one version: the one that it is given, or else the first that it sees.
    """

    #: How much to ask for at a time when reading from start to end.
    chunk_size: int
    #: False once the server has shown that it can only send the file from its start.
    has_ranges = True

    def __init__(self, url: str, options: Mapping[str, Any], retries: int, version: Version | None) -> None:
        self.url, self.version = url, version
        check_password(url)
        self._options, self._retries = options, retries
        self._offset = 0
        #: Where the caller will stop reading, if it has said so.
        self.stop: int | None = None

    def _fetch(self, size: int) -> bytes:
        """Read up to `size` bytes at the offset, and none only at the end."""
        raise NotImplementedError

    def _look_up(self) -> Version:
        raise NotImplementedError

    def _disconnect(self, has_failed: bool = False) -> None:
        raise NotImplementedError

    def _saw(self, version: Version) -> None:
        if self.version is None:
            self.version = version
        elif self.version.contradicts(version):
            raise FileChanged(f"{shown(self.url)} was replaced while it was in use. Make the dataset again")

    def _retried(self, call: Callable[[], T], doing: str) -> T:
        def attempt() -> T:
            try:
                return call()
            except Exception:
                self._disconnect(has_failed=True)
                raise

        return with_retries(attempt, self.url, self._retries, doing)

    def _next(self, size: int) -> bytes:
        data = self._retried(lambda: self._fetch(size), f"reading at byte {self._offset}")
        self._offset += len(data)
        return data

    def look_up(self) -> Version:
        return self._retried(self._look_up, "looking it up")

    def read_range(self, start: int, stop: int) -> bytes:
        """Fewer bytes only at the end of the file."""
        self._offset, pieces = start, []
        while self._offset < stop and (piece := self._next(stop - self._offset)):
            pieces.append(piece)
        return b"".join(pieces)

    def read_together(self, spans: Sequence[tuple[int, int]]) -> list[bytes] | None:
        """Several ranges of the version that it was given. None if a reader for each is as quick."""
        return None

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(self.chunk_size), b""))

    def readinto(self, buffer: Any) -> int:
        ahead = len(buffer) if self.stop is None else self.stop - self._offset
        data = self._next(min(len(buffer), ahead) if ahead > 0 else len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._offset}[whence]
        return self._offset

    def close(self, _is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_exiting():  # By then the modules that would hang up are gone.
            self._disconnect()
        super().close()
