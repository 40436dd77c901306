"""Sparse tar members, which leave out runs of zeros. GNU tar has written their map in four ways."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

BLOCK = 512


class SparseMap(NamedTuple):
    #: Of the whole file, holes included.
    size: int
    #: The offset and length of each stored piece, one after the other. None if they precede the data.
    numbers: list[int] | None

    def expand(self, stored: bytes) -> bytes:
        source = io.BytesIO(stored)
        numbers = _read_map(source) if self.numbers is None else self.numbers
        whole, end = bytearray(self.size), 0
        for offset, length in zip(numbers[::2], numbers[1::2], strict=True):
            if not end <= offset <= offset + length <= self.size or length > len(stored) - source.tell():
                raise ValueError("a piece lies outside the file")
            whole[offset : (end := offset + length)] = source.read(length)
        if source.read(1):
            raise ValueError("it leaves data unused")
        return bytes(whole)


def number(digits: bytes) -> int:
    """A number in a tar header: octal, or binary where that would not fit."""
    return int.from_bytes(digits[1:]) if digits[0] == 0x80 else int(digits.strip(b"\0 ") or b"0", 8)


def from_pax(records: Sequence[tuple[bytes, bytes]]) -> SparseMap | None:
    last = dict(records)
    if b"GNU.sparse.realsize" in last:
        return SparseMap(int(last[b"GNU.sparse.realsize"]), None)
    if b"GNU.sparse.size" not in last:
        return None
    repeated = [value for name, value in records if name in (b"GNU.sparse.offset", b"GNU.sparse.numbytes")]
    listed = filter(None, last.get(b"GNU.sparse.map", b"").split(b","))
    return SparseMap(int(last[b"GNU.sparse.size"]), [int(value) for value in repeated or listed])


def from_gnu_header(header: bytes, blocks: Iterator[bytes]) -> tuple[SparseMap, int]:
    """The map, and how many of the `blocks` that follow the header it goes on in."""
    entries, goes_on, used = [header[386:482]], header[482], 0
    while goes_on:
        if len(block := next(blocks, b"")) < BLOCK:
            raise ValueError("it has no end")
        entries.append(block[:504])
        goes_on, used = block[504], used + 1
    text = b"".join(entries)
    fields = (text[at : at + 12] for at in range(0, len(text), 12))
    return SparseMap(number(header[483:495]), [number(field) for field in fields if any(field)]), used


def _read_map(source: io.BytesIO) -> list[int]:
    """A count of pieces and their numbers, each on a line, padded to a whole block."""
    numbers = [int(source.readline(32)) for _ in range(2 * int(source.readline(32)))]
    source.seek(-source.tell() % BLOCK, io.SEEK_CUR)
    return numbers
