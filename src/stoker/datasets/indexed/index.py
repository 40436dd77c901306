"""Tables of integers that take a scan to make, kept on disk so that the scan runs once.

A file holds a table's rows as little-endian int64, then a JSON footer, then the footer's length as one more
int64. The footer has the format's version, the table's width, the stamp of what was scanned, and the notes.
"""

import io
import json
import os
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import filelock
import numpy as np
import numpy.typing as npt
import platformdirs

from stoker import system
from stoker.base.fusion import Indices
from stoker.datasets.indexed.files import File
from stoker.datasets.indexed.identity import Identity, digest

VERSION = 1

Folder = str | os.PathLike[str] | None
Notes = dict[str, Any]
#: Passes the table's rows, a few at a time, to its argument. Returns what else is to be kept, as plain data.
Scan = Callable[[Callable[[npt.ArrayLike], None]], Notes]

_INTEGER = np.dtype("<i8")


class Index(NamedTuple):
    table: Indices
    notes: Notes
    #: None for a table that is in memory only.
    path: str | None = None


def open_index(folder: Folder, identity: Identity | None, width: int, scan: Scan) -> Index:
    """The stored table, scanned first unless it is up to date. With no identity nothing is stored."""
    if identity is None:
        memory = io.BytesIO()
        notes = _write_rows(memory, scan)
        return Index(np.frombuffer(memory.getbuffer(), _INTEGER).reshape(-1, width), notes)
    path, header = _place(folder, identity, width)
    if index := _read(path, header):
        return index
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        lock = filelock.FileLock(f"{path}.lock").acquire()  # One rank scans, and the others wait.
    except OSError as error:
        message = f"Cannot keep an index in {os.path.dirname(path)} ({error.strerror})."
        raise OSError(error.errno, f"{message} Name another with index_dir=") from None
    with lock:
        if not _read(path, header):
            _write(path, header, scan)
        index = _read(path, header)
    assert index is not None
    return index


def has_index(folder: Folder, identity: Identity, width: int) -> bool:
    return _read(*_place(folder, identity, width)) is not None


def _place(folder: Folder, identity: Identity, width: int) -> tuple[str, Notes]:
    """An index's path, and what its footer says if it is up to date."""
    folder = platformdirs.user_cache_path("stoker") / "indexes" if folder is None else folder
    path = os.path.join(os.path.expanduser(folder), f"{digest(identity.name)}.index")
    return path, {"version": VERSION, "width": width, "stamp": identity.stamp}


def _write_rows(file: IO[bytes], scan: Scan) -> Notes:
    def write(rows: npt.ArrayLike) -> None:
        file.write(np.asarray(rows, _INTEGER).tobytes())

    return scan(write)


def _write(path: str, header: Notes, scan: Scan) -> None:
    with open(f"{path}.part", "wb") as file:
        try:
            notes = _write_rows(file, scan)
            footer = json.dumps(header | {"bytes": file.tell(), "notes": notes}).encode()
            file.write(footer + len(footer).to_bytes(_INTEGER.itemsize, "little"))
        except BaseException:
            file.close()
            os.remove(file.name)
            raise
    system.replace_file(file.name, path)


def _read(path: str, header: Notes) -> Index | None:
    """None for a table that is missing, out of date, of another version or cut short."""
    try:
        data = File.at(path).map()
        end = len(data) - _INTEGER.itemsize
        start = end - int.from_bytes(data[end:].tobytes(), "little")
        footer = json.loads(data[max(start, 0) : end].tobytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(footer, dict) or any(footer.get(key) != value for key, value in header.items()):
        return None
    if footer["bytes"] != start:
        return None
    return Index(data[:start].view(_INTEGER).reshape(-1, header["width"]), footer["notes"], path)
