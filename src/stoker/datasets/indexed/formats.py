"""What `RecordDataset` asks of a file in any format."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar

import numpy as np
import numpy.typing as npt

from stoker.base.fusion import Indices
from stoker.base.recent import Recent
from stoker.datasets.indexed.files import File, OpenFiles
from stoker.datasets.indexed.identity import Identity
from stoker.datasets.indexed.index import Folder, Index, Notes, Scan, has_index, open_index
from stoker.storage.slots import Bytes

Write = Callable[[npt.ArrayLike], None]
Advance = Callable[[int], Any]

SKIP_HINT = 'Repair the file, or give the loader on_error="skip".'

_MAX_UNPACKED_BYTES = 16 << 30
# Where any row can be read by itself, blocks only keep reads close together.
RUN_BYTES = 4 << 20


class BadRecord(ValueError):
    """A row, or the block that holds it, cannot be read."""


@dataclass
class Reading:
    """What the files of one dataset share."""

    columns: list[str] | None
    index_dir: Folder
    dotted_keys: bool | None
    #: For remote files: the first of them, and the size of a block of rows that lie one after another.
    first_path: str = ""
    run_bytes: int = RUN_BYTES
    files: OpenFiles = field(default_factory=OpenFiles)
    indexes: Recent["RecordFile", Index] = field(default_factory=lambda: Recent(8192))
    #: Parsed footers, which are large.
    footers: Recent[File, Any] = field(default_factory=lambda: Recent(32))


class RecordFile(ABC):
    """One file, as rows in blocks. Its index is a table of two columns, whose meaning is the format's."""

    name: ClassVar[str]

    def __init__(self, file: File, reading: Reading) -> None:
        self.file, self.reading = file, reading

    def open_index(self, advance: Advance = int) -> Index:
        """`advance` is told of the bytes that a scan has passed."""
        return self.store_index(lambda write: self._scan(write, advance))

    def store_index(self, scan: Scan) -> Index:
        return open_index(self.reading.index_dir, self.identity, 2, scan)

    def has_index(self) -> bool:
        return has_index(self.reading.index_dir, self.identity, 2)

    @property
    def identity(self) -> Identity:
        return Identity(f"{self.name} {self.file.key} {self._settings()}", self.file.stamp)

    @property
    def index(self) -> Index:
        return self.reading.indexes.get(self, RecordFile.open_index)

    def _settings(self) -> Any:
        """What the index depends on, besides the file."""
        return None

    @abstractmethod
    def _scan(self, write: Write, advance: Advance) -> Notes:
        """The notes must say whether blocks are "decoded": made into other bytes before a row is read."""

    @abstractmethod
    def blocks(self, index: Index) -> tuple[Indices, Indices]:
        """The rows of each block, and about how many bytes it takes in memory."""

    @abstractmethod
    def decode(self, block: int) -> Any:
        """The bytes that a decoded block is kept as."""

    @abstractmethod
    def parse(self, block: int, data: Bytes | None) -> Any:
        """What `fetch` reads a block's rows from. `data` is from `decode`, if the file's blocks need that."""

    @abstractmethod
    def fetch(self, parsed: Any, row: int, row_in_block: int) -> Any:
        """A copy of the row. Other workers may be waiting, so the rest is left to `finish`."""

    @abstractmethod
    def finish(self, fetched: Any, row: int) -> dict[str, Any]: ...

    def where(self, row: int) -> str:
        return f"{self.file.path}, row {row}"


def runs(rows: int, size: int, run_bytes: int = RUN_BYTES) -> tuple[Indices, Indices]:
    """Blocks for a file of `size` bytes whose rows can each be read by themselves."""
    count = min(-(-size // run_bytes), rows)
    return np.diff(np.arange(count + 1) * rows // max(count, 1)), np.full(count, size // max(count, 1))


def check_unpacked(file: File, size: int) -> None:
    if size > _MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{file.path} unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GiB, and a compressed file is "
            "held in memory whole. Unpack it, or split it."
        )


def read_exactly(stream: IO[bytes], size: int) -> bytearray:
    data = bytearray(size)
    view, done = memoryview(data), 0
    while done < size:
        if not (piece := stream.read(min(size - done, 1 << 24))):
            raise EOFError(f"it ends after {done:,} of {size:,} bytes")
        view[done : done + len(piece)] = piece
        done += len(piece)
    return data
