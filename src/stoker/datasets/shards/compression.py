"""The ways in which a whole shard may be compressed."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import IO, Any, NamedTuple

from stoker.datasets.shards.tar import DamagedShard


class _Compression(NamedTuple):
    suffixes: tuple[str, ...]
    signature: bytes
    reader: Callable[[IO[bytes]], Any]
    writer: Callable[[IO[bytes]], Any]


_COMPRESSIONS = (
    # With no name and no time in it, the same samples give the same bytes.
    _Compression((".tar.gz", ".tgz"), rb"\x1f", gzip.open, lambda f: gzip.GzipFile("", "wb", 6, f, mtime=0)),
    _Compression((".tar.bz2", ".tbz2"), rb"BZh\d1AY&SY", bz2.open, partial(bz2.open, mode="wb")),
    _Compression((".tar.xz", ".txz"), rb"\xfd7zXZ\0", lzma.open, partial(lzma.open, mode="wb")),
)
_OTHER_FORMATS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"PK\x03\x04": "zip"}

SHARD_SUFFIXES = (".tar", *(suffix for compression in _COMPRESSIONS for suffix in compression.suffixes))


@contextmanager
def uncompressed(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The tar file in `file`, whose first bytes say how it is compressed."""
    head = file.read(10)
    file.seek(0)
    if other := _OTHER_FORMATS.get(head[:4]):
        raise DamagedShard(f"it is a {other} file, and a shard is a tar file, plain or in gzip, bzip2 or xz")
    reader = next((c.reader for c in _COMPRESSIONS if re.match(c.signature, head)), nullcontext)
    try:
        with reader(file) as tar:
            yield tar
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        raise DamagedShard(error) from error
    except OSError as error:
        if (
            reader is bz2.open and type(error) is OSError and error.errno is None
        ):  # bz2 has no type of its own.
            raise DamagedShard(error) from error
        raise


def compressing(file: IO[bytes], name: str) -> AbstractContextManager[Any]:
    """What to write a tar file to, so that `file` gets it compressed as a shard of this name should be."""
    return next((c.writer for c in _COMPRESSIONS if name.endswith(c.suffixes)), nullcontext)(file)
