"""Finding, sizing and reading the files of an indexed dataset. No other module touches them."""

import glob
import io
import os
from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

import numpy as np
import numpy.typing as npt

from stoker.base.recent import Recent
from stoker.datasets.scan import files_under
from stoker.datasets.shards.urls import expand_braces, is_local, shown
from stoker.storage.shared import map_file

Location = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Well below the usual limits of a process: 1,024 descriptors and 65,530 mappings.
_KEPT_OPEN, _KEPT_MAPPED = 64, 8192


class FileChanged(OSError):
    """A file is no longer what the dataset's index describes."""


class File(NamedTuple):
    """A file as it was when the dataset was made."""

    path: str
    size: int
    modified: int
    #: Differs after any write, even one that restores the size and the time.
    stamp: str

    @classmethod
    def at(cls, path: str) -> "File":
        status = os.stat(path)
        size, modified = status.st_size, status.st_mtime_ns
        return cls(os.path.abspath(path), size, modified, f"{size} {modified} {status.st_ctime_ns}")

    def check(self) -> None:
        now = File.at(self.path)
        if (now.size, now.modified) != (self.size, self.modified):
            raise FileChanged(f"{self.path} has changed since the dataset was made. Make the dataset again.")

    def open(self) -> IO[bytes]:
        self.check()
        return open(self.path, "rb")

    def map(self) -> npt.NDArray[np.uint8]:
        if not self.size:
            return np.empty(0, np.uint8)
        with self.open() as file:
            return map_file(file.fileno(), self.size, writable=False)


class _Descriptor(io.FileIO):
    def __del__(self) -> None:
        self.close()  # Another thread may be reading when it is dropped, so its last user closes it.


class OpenFiles:
    """Keeps the files of one dataset that were opened last."""

    def __init__(self) -> None:
        self._open: Recent[File, _Descriptor] = Recent(_KEPT_OPEN)
        self._mapped: Recent[File, npt.NDArray[np.uint8]] = Recent(_KEPT_MAPPED)

    def read(self, file: File, start: int, stop: int) -> bytes:
        descriptor = self._open.get(file, _descriptor)
        return os.pread(descriptor.fileno(), stop - start, start)

    def map(self, file: File) -> npt.NDArray[np.uint8]:
        return self._mapped.get(file, File.map)


def _descriptor(file: File) -> _Descriptor:
    file.check()
    return _Descriptor(file.path)


def find_files(
    location: Location, suffixes: tuple[str, ...], choose: Callable[[list[str]], list[str]] = list
) -> list[File]:
    """The files of a path, a folder or a pattern, or of a list of those.

    A folder stands for the files at any depth that have one of `suffixes`, as far as `choose` keeps them.
    """
    given = [location] if isinstance(location, str | os.PathLike) else list(location)
    if not given:
        raise ValueError("The list of files is empty.")
    names = [name for each in given for name in expand_braces(os.path.expanduser(each))]
    return [File.at(path) for name in names for path in _matches(name, suffixes, choose)]


def _matches(name: str, suffixes: tuple[str, ...], choose: Callable[[list[str]], list[str]]) -> list[str]:
    if not is_local(name):
        raise ValueError(f"{shown(name)} is a URL, and this dataset reads local files. Download or mount it.")
    if os.path.isdir(name):
        # Spark and Delta keep their logs, which are Parquet and JSON too, under names that start so.
        inner = [path for path in files_under(name, suffixes) if "/_" not in f"/{path}"]
        if not (found := choose([os.path.join(name, path) for path in inner])):
            raise FileNotFoundError(f"The folder {name} holds no file that ends in {', '.join(suffixes)}.")
        return sorted(found)
    if os.path.exists(name):
        return [name]
    # Brackets may be part of a folder's name.
    literal = "*".join(map(glob.escape, name.split("*")))
    found = glob.glob(literal, recursive=True) or glob.glob(name, recursive=True)
    if not (found := [path for path in found if not os.path.isdir(path)]):
        raise FileNotFoundError(f"No file is called or matches {name}.")
    return sorted(found)
