"""Reading scattered parts of a file with few requests."""

import bisect
import io
from collections.abc import Iterable, Sequence
from typing import Any

from stoker.storage.remote.client import Span

# Larger parts would leave connections idle that could fetch side by side.
_LARGEST_MERGED = 1 << 23


def merged(spans: Iterable[Span], gap: int) -> list[Span]:
    """The spans in order, joined where at most `gap` bytes lie between them."""
    result: list[Span] = []
    for start, stop in sorted(spans):
        if result and start - result[-1][1] <= gap and stop - result[-1][0] <= _LARGEST_MERGED:
            result[-1] = result[-1][0], max(stop, result[-1][1])
        else:
            result.append((start, stop))
    return result


class PartialFile(io.RawIOBase):
    """A file of which only some spans are at hand. A read ends with the span that it starts in."""

    def __init__(self, spans: Sequence[Span], parts: Sequence[bytes], size: int = 0) -> None:
        self._starts, self._parts, self._size = [start for start, _ in spans], parts, size
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        if (place := bisect.bisect_right(self._starts, self._offset) - 1) < 0:
            return b""
        start = self._offset - self._starts[place]
        data = self._parts[place][start : None if size < 0 else start + size]
        self._offset += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset
