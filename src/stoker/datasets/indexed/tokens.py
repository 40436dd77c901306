"""Windows of flat files of tokens."""

import io
import operator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.concurrency import in_threads, side_by_side
from stoker.base.context import allocate_plainly
from stoker.base.fusion import Indices
from stoker.base.recent import Recent
from stoker.datasets.cache import Budget
from stoker.datasets.indexed.base import IndexedDataset
from stoker.datasets.indexed.files import FILES_AT_ONCE, File, Location, find_files
from stoker.datasets.indexed.identity import Identity, digest
from stoker.datasets.indexed.layout import WindowLayout
from stoker.datasets.remote import CacheDir, StorageOptions, make_client
from stoker.fastpaths.gather import from_start
from stoker.fastpaths.layouts import Columns, Layout
from stoker.fastpaths.nesting import Joining
from stoker.samplers.arguments import positive
from stoker.samplers.orders import Blocks

# The system reads ahead of each window, so a block is worth reading whole. Blocks lie in its page cache.
_BLOCK_BYTES, _BLOCKS_AT_ONCE, _MOST_BLOCKS = 1 << 20, 1024, 1 << 18
_KEPT_MAPPED = 8192
# A cache on disk keeps remote files in pieces of this size, and checks a whole one for each window.
_PIECE_BYTES = 1 << 17
_NPY_MAGIC = b"\x93NUMPY"
# llm.c's files, which much of FineWeb is shared as, start with 256 int32: a magic number, a version, a count.
_LLMC_TYPES = {20240520: "<u2", 20240801: "<u4"}
_LLMC_HEADER = 1024


class _TokenFile(NamedTuple):
    file: File
    dtype: np.dtype[Any]
    #: The bytes before the first token.
    offset: int

    @property
    def tokens(self) -> int:
        return (self.file.size - self.offset) // self.dtype.itemsize

    def fetch(self, first: int, count: int) -> npt.NDArray[Any]:
        """Tokens that are read, not mapped."""
        start, size = self.offset + first * self.dtype.itemsize, count * self.dtype.itemsize
        if self.file.remote is None or self.file.remote.client.cache is None:
            return np.frombuffer(self.file.read(start, start + size), self.dtype)
        pieces = range(start - start % _PIECE_BYTES, start + size, _PIECE_BYTES)
        data = b"".join(self.file.read(piece, piece + _PIECE_BYTES) for piece in pieces)
        return np.frombuffer(data, self.dtype, count, start % _PIECE_BYTES)


class TokenDataset(IndexedDataset):
    """Windows of `length` tokens from memory-mapped `.bin` or `.npy` files. A sample is an int64 tensor.

    A window lies within one file. The tokens at a file's end that fill no window are not read.

    Args:
        location: A file, a folder or a pattern, or a list of those. Each may be a URL.
        length: The tokens in a window.
        dtype: The type of the tokens in a file that has no header, such as "uint16".
        overlap: How many tokens a window shares with the next. With 1, every token is a target once.
        eos_token_id: The token that ends a document. A sample is then a dict like a `PackedDataset`'s,
            in which a document starts with each window and after each such token.
        storage_options: For URLs: passed to fsspec. HTTP takes `headers` and `timeout`.
        cache_dir: For URLs: a local folder that keeps what has been downloaded.
        cache_limit: The most that `cache_dir` may hold, such as "200GB".
    """

    def __init__(
        self,
        location: Location,
        length: int,
        dtype: Any = None,
        *,
        overlap: int = 0,
        eos_token_id: int | None = None,
        storage_options: StorageOptions = None,
        cache_dir: CacheDir = None,
        cache_limit: Budget | None = None,
    ) -> None:
        self._length = positive("length", length)
        if not 0 <= operator.index(overlap) < length:
            raise ValueError(
                f"overlap must be from 0 to length - 1, which is {length - 1}, but is {overlap}."
            )
        self._stride = self._length - int(overlap)
        self.eos_token_id = None if eos_token_id is None else operator.index(eos_token_id)
        given = None if dtype is None else _token_type(dtype)
        found = find_files(location, (".bin", ".npy"), make_client(storage_options, cache_dir, cache_limit))
        self._reads_remotely = any(file.remote for file in found)
        files = in_threads(lambda file: _inspect(file, given), found, FILES_AT_ONCE)
        self._files = [part for part in files if part.tokens >= length]
        if not self._files:
            longest = max(files, key=lambda part: part.tokens)
            raise ValueError(
                f"No file fills a window of {length} tokens. The longest, {longest.file.path}, has "
                f"{longest.tokens}."
            )
        self._bounds = np.cumsum([0, *((part.tokens - length) // self._stride + 1 for part in self._files)])
        self._size = int(self._bounds[-1])
        self._windows: Recent[int, npt.NDArray[Any]] = Recent(_KEPT_MAPPED)

    def __repr__(self) -> str:
        return (
            f"TokenDataset of {self._size:,} windows of {self._length:,} tokens in {len(self._files):,} files"
        )

    def _map(self, number: int) -> npt.NDArray[Any]:
        """A file's windows, as the rows of a view."""
        file, dtype, offset = self._files[number]
        shape = int(self._bounds[number + 1] - self._bounds[number]), self._length
        return np.ndarray(shape, dtype, file.map(), offset, (self._stride * dtype.itemsize, dtype.itemsize))

    def _sample(self, index: int) -> Any:
        lay_out = WindowLayout(self._length, self.eos_token_id)
        sample = lay_out(self._views(np.array([index])), allocate_plainly)
        return sample[0] if self.eos_token_id is None else {name: rows[0] for name, rows in sample.items()}

    def _views(self, indices: Indices) -> Any:
        if len(self._files) == 1 and not self._reads_remotely:
            return self._windows.get(0, self._map)[indices]
        indices = from_start(indices, self._size)
        numbers = self._bounds.searchsorted(indices, "right") - 1
        pairs = zip(numbers.tolist(), (indices - self._bounds[numbers]).tolist(), strict=True)
        if self._reads_remotely:
            return side_by_side(self._fetch, list(pairs))
        return [self._windows.get(number, self._map)[place] for number, place in pairs]

    def _fetch(self, window: tuple[int, int]) -> npt.NDArray[Any]:
        return self._files[window[0]].fetch(window[1] * self._stride, self._length)

    def _layout(self) -> Layout:
        return Columns(Joining(self._views, WindowLayout(self._length, self.eos_token_id)))

    def _path(self, index: int) -> str:
        return self._files[int(self._bounds.searchsorted(index, "right")) - 1].file.path

    def _blocks(self) -> Blocks:
        window_bytes = self._stride * self._files[0].dtype.itemsize
        step = max(_BLOCK_BYTES // window_bytes, self._size // _MOST_BLOCKS, 1)
        return Blocks(np.append(np.arange(0, self._size, step), self._size), _BLOCKS_AT_ONCE)

    def _identity(self) -> Identity:
        files = [(file.key, dtype.str) for file, dtype, _ in self._files]
        name = digest("tokens", files, self._length, self._stride)
        return Identity(name, digest([part.file.stamp for part in self._files]))


def _token_type(dtype: Any) -> np.dtype[Any]:
    found = np.dtype(str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype)
    if found.kind not in "iu":
        raise ValueError(f"Tokens are integers, so dtype cannot be {found}.")
    return found


def _inspect(file: File, given: np.dtype[Any] | None) -> _TokenFile:
    head = file.read(0, 1 << 14)
    header = _npy_header(file, head) if head.startswith(_NPY_MAGIC) else _llmc_header(head)
    if header is None:
        if given is None:
            raise ValueError(
                f"{file.path} has no header that says how its tokens are stored. Pass the type that it was "
                'written with, such as dtype="uint16".'
            )
        if file.size % given.itemsize:
            raise ValueError(
                f"{file.path} has {file.size:,} bytes, which is no whole number of {given} tokens. It is cut "
                "short, or was written with another dtype."
            )
        return _TokenFile(file, given, 0)
    dtype, offset, count = header
    if given is not None and given.name != dtype.name:
        raise ValueError(f"{file.path} says that it holds {dtype.name}, but dtype is {given.name}.")
    if file.size != offset + count * dtype.itemsize:
        raise ValueError(
            f"{file.path} has {file.size - offset:,} bytes of tokens, but its header promises {count:,} of "
            f"{dtype.name}. It is cut short or damaged."
        )
    return _TokenFile(file, dtype, offset)


def _npy_header(file: File, head: bytes) -> tuple[np.dtype[Any], int, int]:
    stream, formats = io.BytesIO(head), np.lib.format
    try:
        is_first = formats.read_magic(stream) == (1, 0)
        read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, by_column, dtype = read(stream)
    except ValueError as error:
        raise ValueError(f"The header of {file.path} is damaged: {error}") from None
    if dtype.kind not in "iu":
        raise ValueError(f"{file.path} holds {dtype}, and tokens are integers.")
    if by_column and sum(side > 1 for side in shape) > 1:
        raise ValueError(f"{file.path} is stored column by column. Save numpy.ascontiguousarray(tokens).")
    return dtype, stream.tell(), int(np.prod(shape))


def _llmc_header(head: bytes) -> tuple[np.dtype[Any], int, int] | None:
    words = np.frombuffer(head[:_LLMC_HEADER].ljust(_LLMC_HEADER, b"\xff"), "<u4").tolist()
    if words[0] not in _LLMC_TYPES or any(words[3:]):
        return None
    return np.dtype(_LLMC_TYPES[words[0]]), _LLMC_HEADER, words[2]
