"""Finding, sizing and reading the files of an indexed dataset. No other module touches them."""

import glob
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import IO, NamedTuple

import numpy as np
import numpy.typing as npt

from stoker import system
from stoker.base.concurrency import in_threads
from stoker.base.recent import Recent
from stoker.base.retries import GaveUp
from stoker.datasets.scan import files_under, is_litter, with_slashes
from stoker.datasets.shards.urls import expand_braces
from stoker.datasets.side_by_side import HELD_OUT, TRAINING
from stoker.storage.remote import urls
from stoker.storage.remote.client import Client, Span, naming
from stoker.storage.remote.reader import FileChanged as FileChanged
from stoker.storage.remote.reader import Version
from stoker.storage.shared import map_file

Location = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
#: Picks those of a folder's files that are to be read.
Choose = Callable[[list[str]], list[str]]

# Well below the usual limits of a process: 1,024 descriptors and 65,530 mappings.
_KEPT_OPEN, _KEPT_MAPPED = 64, 8192
#: How many remote files are looked up or opened side by side.
FILES_AT_ONCE = 32


class Remote(NamedTuple):
    client: Client
    #: With its secrets, which a file's `path` leaves out.
    url: str
    version: Version

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.client.reader(self.url, self.version) as reader, self.client.open(reader) as file:
                yield file
        except (GaveUp, FileNotFoundError):  # Not any OSError, since the caller may be writing an index.
            with naming(self.url):
                raise


class File(NamedTuple):
    """A file as it was when the dataset was made."""

    path: str
    size: int
    modified: int
    #: Differs after any write, even one that restores the size and the time.
    stamp: str
    remote: Remote | None = None

    @classmethod
    def at(cls, path: str) -> "File":
        status = os.stat(path)
        size, modified = status.st_size, status.st_mtime_ns
        return cls(
            os.path.abspath(path), size, modified, f"{size} {modified} {system.change_time(path, status)}"
        )

    @classmethod
    def at_url(cls, client: Client, url: str, version: Version | None = None) -> "File":
        if version is None or version.size is None:
            version = client.look_up(url)
        if version.size is None:
            raise OSError(f"The server does not tell the size of {urls.shown(url)}. Download the file.")
        return cls(urls.shown(url), version.size, 0, client.stamp(version), Remote(client, url, version))

    @property
    def name(self) -> str:
        """What to look at for the file's suffix."""
        return urls.name_of(self.path)

    @property
    def key(self) -> str:
        """Tells the file from any other."""
        if self.remote is None:
            return self.path
        # Without a tag each rank has another stamp, and they must not replace each other's index.
        return self.remote.client.key(self.remote.url) + ("" if self.remote.version.tag else self.stamp)

    def check(self) -> None:
        if self.remote is not None:  # Each read checks for itself.
            return
        now = File.at(self.path)
        if (now.size, now.modified) != (self.size, self.modified):
            raise FileChanged(f"{self.path} has changed since the dataset was made. Make the dataset again.")

    def open(self) -> AbstractContextManager[IO[bytes]]:
        self.check()
        return open(self.path, "rb") if self.remote is None else self.remote.open()

    def read(self, start: int, stop: int) -> bytes:
        if self.remote is not None:
            return self.remote.client.read_span(self.remote.url, self.remote.version, start, stop)
        with self.open() as file:
            return system.read_at(file.fileno(), stop - start, start)

    def read_spans(self, spans: Sequence[Span]) -> list[bytes]:
        """Of a remote file, side by side."""
        assert self.remote is not None
        with naming(self.remote.url):
            return self.remote.client.read_spans(self.remote.url, self.remote.version, spans)

    def read_beside(self, path: str) -> bytes:
        """Another file, by a path that is relative to this one's folder."""
        if self.remote is not None:
            return self.remote.client.read(urls.beside(self.remote.url, path))
        with open(os.path.join(os.path.dirname(self.path), path), "rb") as file:
            return file.read()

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
        return system.read_at(descriptor.fileno(), stop - start, start)

    def map(self, file: File) -> npt.NDArray[np.uint8]:
        return self._mapped.get(file, File.map)


def _descriptor(file: File) -> _Descriptor:
    file.check()
    return _Descriptor(file.path)


def find_files(
    location: Location, suffixes: tuple[str, ...], client: Client, choose: Choose = list
) -> list[File]:
    """The files of a path, a folder or a pattern, or of a list of those.

    A folder stands for the files at any depth that have one of `suffixes`, as far as `choose` keeps them.
    """
    given = [location] if isinstance(location, str | os.PathLike) else list(location)
    if not given:
        raise ValueError("The list of files is empty.")
    names = [name for each in given for name in expand_braces(os.path.expanduser(each))]

    def files_of(name: str) -> list[File]:
        if urls.is_local(name):
            return [File.at(path) for path in _matches(name, suffixes, choose)]
        return _remote_matches(name, suffixes, client, choose)

    if all(map(urls.is_local, names)):
        return [file for name in names for file in files_of(name)]
    client.check_options(names)
    return [file for files in in_threads(files_of, names, FILES_AT_ONCE) for file in files]


def _data_in(folder: str, paths: list[str], suffixes: tuple[str, ...], choose: Choose) -> list[str]:
    # Spark and Delta keep their logs, which are Parquet and JSON too, under names that start so.
    if not (found := choose([path for path in paths if "/_" not in f"/{path}"])):
        raise FileNotFoundError(f"The folder {folder} holds no file that ends in {', '.join(suffixes)}.")
    _warn_of_splits(folder, found := sorted(found))
    return found


def _warn_of_splits(folder: str, paths: list[str]) -> None:
    examples: dict[bool, str] = {}
    for path in paths:
        words = re.findall("[a-z]+", path.lower())
        is_training = any(map(TRAINING.fullmatch, words))
        if is_training != any(map(HELD_OUT.fullmatch, words)):
            examples.setdefault(is_training, path)
    if len(examples) > 1:
        warnings.warn(
            f"The folder {folder} holds several splits, such as {examples[True]} and {examples[False]}, and "
            'all of them are read. Choose one with a pattern, as in "folder/train*".',
            stacklevel=1,
        )


def _remote_matches(url: str, suffixes: tuple[str, ...], client: Client, choose: Choose) -> list[File]:
    name = urls.name_of(url)
    if urls.is_pattern(url):
        found = sorted(client.matches(url).items())
    elif (name.endswith("/") or not urls.is_http(url)) and (files := client.files_under(url)):
        paths = [p for p in files if p.lower().endswith(suffixes) and not any(map(is_litter, p.split("/")))]
        found = [files[path] for path in _data_in(urls.shown(url), paths, suffixes, choose)]
    else:
        found = [(url, client.look_up(url))]
    if not found:
        raise FileNotFoundError(f"No file matches {urls.shown(url)}.")
    return in_threads(lambda each: File.at_url(client, *each), found, FILES_AT_ONCE)


def _matches(name: str, suffixes: tuple[str, ...], choose: Choose) -> list[str]:
    if os.path.isdir(name):
        paths = [with_slashes(path) for path in files_under(name, suffixes)]
        return [os.path.join(name, *path.split("/")) for path in _data_in(name, paths, suffixes, choose)]
    if os.path.exists(name):
        return [name]
    # Brackets may be part of a folder's name.
    literal = "*".join(map(glob.escape, name.split("*")))
    found = glob.glob(literal, recursive=True) or glob.glob(name, recursive=True)
    if not (found := [path for path in found if not os.path.isdir(path)]):
        raise FileNotFoundError(f"No file is called or matches {name}.")
    return sorted(found, key=with_slashes)
