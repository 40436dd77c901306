"""Samples out of a tar file in the WebDataset layout, where neighbours named `KEY.SUFFIX` make one sample.

The standard library's reader is several times slower, and takes a cut or a bad header for the end.
"""

import itertools
import math
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

from stoker.datasets.shards import sparse
from stoker.datasets.shards.sparse import BLOCK

MAX_SAMPLE_BYTES = 2**31
_MAX_NAME_BYTES = 2**20
_END_MARK = bytes(BLOCK)
_FILES, _LINKS, _SPARSE = b"0\x007S", b"12", ord("S")
_PAX, _PAX_GLOBAL, _LONG_NAME, _LONG_LINK = _EXTENSIONS = b"xgLK"
_METADATA = re.compile(r"(\./)?__[^/]*(__|MACOSX)($|/)")


class DamagedShard(OSError):
    """The bytes of a shard are not a whole tar file."""


@dataclass(slots=True)
class RawSample:
    key: str
    #: Where the sample starts in the uncompressed shard, and where the next one does.
    start: int
    end: int
    fields: dict[str, bytes]
    #: Why the sample cannot be used, although the shard can be read on.
    fault: str | None = None
    is_last: bool = False


class _Member(NamedTuple):
    name: str
    is_link: bool
    #: How many bytes are stored.
    size: int
    holes: sparse.SparseMap | None
    start: int
    end: int


def split_name(name: str, dotted_keys: bool = False) -> tuple[str, str] | None:
    """A member's key and suffix. None for what is no sample's: no suffix, hidden, or metadata.

    The key ends at the first dot of the file's name, or with `dotted_keys` at the last, but for ".gz".
    """
    base = name.rfind("/") + 1
    dot = name.find(".", base)
    if dotted_keys and dot > base:
        dot = max(dot, name.removesuffix(".gz").rfind("."))
    return None if dot <= base or _METADATA.match(name) else (name[:dot], name[dot + 1 :].lower())


def read_sample(
    file: IO[bytes], start: int, end: int, wanted: Callable[[str], bool], dotted_keys: bool = False
) -> RawSample:
    """Read a sample again, and nothing around it."""
    found = list(read_samples(file, start, lambda _, suffix: wanted(suffix), end, dotted_keys))
    if [(sample.start, sample.end) for sample in found] != [(start, end)]:
        raise DamagedShard(f"it has changed, and no longer has a sample at byte {start}")
    return found[0]


def read_samples(
    file: IO[bytes],
    start: int,
    wanted: Callable[[int, str], bool],
    stop: float = math.inf,
    dotted_keys: bool = False,
) -> Iterator[RawSample]:
    """Yield the samples from byte `start` to byte `stop`, or to the end mark.

    `wanted(count, suffix)` says whether to read a field of the sample that follows `count` others. A field
    that is not wanted is listed, but left empty.
    """
    file.seek(start)
    sample, count, filled = None, -1, 0
    for member in _members(file, start, stop):
        name, is_link, _, holes, begin, end = member
        if (parts := split_name(name, dotted_keys)) is None:
            continue
        key, suffix = parts
        if sample is None or key != sample.key:
            if sample is not None:
                yield sample
            sample, count, filled = RawSample(key, begin, end, {}), count + 1, 0
        sample.end, filled = end, filled + (holes.size if holes else 0)
        if is_link:
            sample.fault = f"{name} is a link (pack with tar -h --hard-dereference)"
        elif suffix in sample.fields:
            sample.fault = f"{name} is in the shard twice"
        elif end - sample.start + filled > MAX_SAMPLE_BYTES:
            sample.fault = f"it is over the limit of {MAX_SAMPLE_BYTES >> 30} GiB"
        elif wanted(count, suffix):
            sample.fields[suffix] = _content(file, member)
        else:
            sample.fields[suffix] = b""
    if sample is not None:
        sample.is_last = True
        yield sample


def _content(file: IO[bytes], member: _Member) -> bytes:
    data = file.read(member.size)
    if len(data) < member.size:
        raise DamagedShard(f"it is cut short inside {member.name}")
    try:
        return data if member.holes is None else member.holes.expand(data)
    except ValueError as error:
        raise DamagedShard(f"the map of the sparse file {member.name} is corrupt: {error}") from None


def _members(file: IO[bytes], offset: int, stop: float) -> Iterator[_Member]:
    """Yield each file and link, with `file` at its data."""
    begin = offset
    records: list[tuple[bytes, bytes]] = []
    while (header := file.read(BLOCK)) != _END_MARK:
        size = _checked_size(header, offset)
        kind = header[156]
        if kind in _EXTENSIONS:
            if size > _MAX_NAME_BYTES:
                raise DamagedShard(f"the extended header at byte {offset} is over the limit of 1 MiB")
            data = file.read(size + -size % BLOCK)
            if len(data) < size:
                raise DamagedShard(f"it is cut short in the header at byte {offset}")
            if kind == _LONG_NAME:
                records.append((b"path", data.partition(b"\0")[0]))
            elif kind == _PAX:
                records += _pax_records(data[:size], offset)
            offset += BLOCK + len(data)
            continue
        name = header[:100].partition(b"\0")[0]
        if header[345] and header[257:263] == b"ustar\0":
            name = header[345:500].partition(b"\0")[0] + b"/" + name
        holes = None
        if records or kind == _SPARSE:
            holes, blocks = _holes(file, header, records, offset)
            extended, records = dict(records), []
            name = extended.get(b"GNU.sparse.name") or extended.get(b"path", name)
            size, offset = int(extended.get(b"size", size)), offset + blocks * BLOCK
        offset += BLOCK + size + -size % BLOCK
        if kind in _FILES or kind in _LINKS:
            yield _Member(name.decode(errors="surrogateescape"), kind in _LINKS, size, holes, begin, offset)
        if offset >= stop:
            return
        begin = offset
        file.seek(offset)
    # Reading to the very end tells the end mark from a hole of zeros, and has a decompressor check its sum.
    while rest := file.read(1 << 16):
        if rest.strip(b"\0"):
            raise DamagedShard(
                f"data follows the end mark at byte {offset}, as if part were wiped or two shards joined"
            )


def _holes(
    file: IO[bytes], header: bytes, records: list[tuple[bytes, bytes]], offset: int
) -> tuple[sparse.SparseMap | None, int]:
    """A member's map, if it is sparse, and how many blocks of that lie between its header and its data."""
    try:
        if header[156] != _SPARSE:
            return sparse.from_pax(records), 0
        blocks = itertools.islice(iter(lambda: file.read(BLOCK), b""), _MAX_NAME_BYTES // BLOCK)
        return sparse.from_gnu_header(header, blocks)
    except ValueError as error:
        raise DamagedShard(f"the map of the sparse file at byte {offset} is corrupt: {error}") from None


def _checked_size(header: bytes, offset: int) -> int:
    if len(header) < BLOCK:
        where = f"before byte {offset + BLOCK}" if offset or header else "to nothing"
        raise DamagedShard(f"it is cut short {where}, with no end mark")
    try:
        stated, size = header[148:156], sparse.number(header[124:136])
        # The low half of Adler-32 is one more than the sum of the bytes, and far quicker than `sum`.
        total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(stated) + 8 * ord(" ")
        if (int(stated.strip(b"\0 "), 8) - total) % 65521 == 0 and 0 <= size < 2**62:
            return size
    except ValueError:
        pass
    raise DamagedShard(
        f"the header at byte {offset} is corrupt" if offset else "it does not start as a .tar file does"
    )


def _pax_records(data: bytes, offset: int) -> Iterator[tuple[bytes, bytes]]:
    """Each record reads `LENGTH NAME=VALUE` and a newline."""
    place = 0
    while place < len(data):
        space = data.find(b" ", place, place + 12)
        length = data[place:space]
        end = place + int(length) if space > 0 and length.isdigit() else 0
        name, equals, value = data[space + 1 : max(end - 1, 0)].partition(b"=")
        if not equals or end > len(data) or (name == b"size" and not (value.isdigit() and len(value) < 19)):
            raise DamagedShard(f"the extended header at byte {offset} is corrupt")
        yield name, value
        place = end
