"""The IDX files that MNIST comes in."""

import gzip
import math
import struct
import zlib

import numpy as np
import numpy.typing as npt

#: The largest array, in bytes. The 8 million digits of InfiMNIST fit.
MAX_BYTES = 2**33

_CHUNK = 2**24


def read_idx(path: str, ndim: int) -> npt.NDArray[np.uint8]:
    """Read an array of bytes with `ndim` axes, from a plain file or a `.gz`."""
    try:
        with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as file:
            magic, *shape = struct.unpack(f">{1 + ndim}I", file.read(4 + 4 * ndim))
            if magic != 0x0800 + ndim:
                raise ValueError(f"it does not start like an IDX file of bytes with {ndim} axes")
            size = math.prod(shape)
            if size > MAX_BYTES:
                raise ValueError(f"its shape {tuple(shape)} is past the limit of {MAX_BYTES} bytes")
            # Memory follows what the file holds, not what its header claims.
            content = bytearray()
            while len(content) <= size and (chunk := file.read(_CHUNK)):
                content += chunk
        if len(content) != size:
            raise ValueError(f"its length does not fit the shape {tuple(shape)} in its header")
    except (ValueError, EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {error}. Delete the file and download it again.") from error
    return np.frombuffer(content, np.uint8).reshape(shape)
