"""Files and folders behind any of fsspec's protocols."""

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from stoker.base.extras import require
from stoker.storage.remote.reader import Reader, Version
from stoker.storage.remote.urls import around_path, check_password, is_http, joined

# What the file systems call a digest of the content, and failing that the time of the last change.
_TAGS = (
    *("ETag", "etag", "md5Hash", "blob_id", "CRC"),
    *("mtime", "LastModified", "last_modified", "updated", "modify", "created"),
)
_AT_ONCE = 32


def _open_system(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """fsspec keeps one instance for each process, and for each thread where threads cannot share it."""
    check_password(url)
    if is_http(url):
        options = {"headers": options.get("headers", {})}
    system, path = require("fsspec.core", "remote").url_to_fs(url, **options)
    return system, path


def _version_of(details: Mapping[str, Any]) -> Version:
    size, tag = details.get("size"), next((details[key] for key in _TAGS if details.get(key)), "")
    return Version(None if size is None else int(size), str(tag))


def _forget(system: Any, path: str) -> None:
    """fsspec would answer from listings that it has kept."""
    system.invalidate_cache(path)
    system.invalidate_cache(posixpath.dirname(path))


def _details(system: Any, path: str) -> Mapping[str, Any]:
    _forget(system, path)
    details: Mapping[str, Any] = system.info(path)
    if details["type"] == "directory":
        raise IsADirectoryError(f"{path} is a folder")
    return details


def files_under(url: str, options: Mapping[str, Any]) -> dict[str, Version]:
    """The files at any depth, by their paths relative to the folder."""
    system, path = _open_system(url, options)
    system.invalidate_cache()
    folder = path.rstrip("/") + "/" if path else ""
    found = system.find(folder if is_http(url) else path, detail=True)
    # Asked to list a file, fsspec's FTP finds that file within itself.
    if list(found) == [folder + posixpath.basename(path)] and not is_http(url) and system.isfile(path):
        return {}
    return {
        unquote(name[len(folder) :]) if is_http(url) else name[len(folder) :]: _version_of(details)
        for name, details in found.items()
        if name.startswith(folder) and not name.endswith("/") and not (is_http(url) and "?" in name)
    }


def matches(pattern: str, options: Mapping[str, Any]) -> dict[str, Version]:
    """The files that fit, by URLs that keep the pattern's host, login and chain."""
    system, path = _open_system(pattern, options)
    system.invalidate_cache()
    front, rest = around_path(pattern)
    # The two end alike, from the first folder that has a wildcard on.
    fixed = path[: min(path.index(sign) for sign in "*?[" if sign in path)].rfind("/") + 1
    folder = front.rstrip("/").removesuffix(path[fixed:]) + rest
    found = system.glob(path, detail=True)
    return {
        joined(folder, name[fixed:]): _version_of(details)
        for name, details in found.items()
        if details["type"] != "directory"
    }


class FsspecReader(Reader):
    chunk_size = 1 << 23  # An object store answers each read with a request of its own.

    _system: Any = None
    _file: Any = None

    def _connect(self) -> None:
        self._system, self._path = _open_system(self.url, self._options)

    def _look_up(self) -> Version:
        if self._system is None:
            self._connect()
        return _version_of(_details(self._system, self._path))

    def _fetch(self, size: int) -> bytes:
        if self._file is None:
            self._connect()
            _forget(self._system, self._path)
            self._file = self._system.open(self._path, "rb", cache_type="none")
            details = getattr(self._file, "details", None)
            self._saw(_version_of(details) if details else self._look_up())
        self._file.seek(self._offset)
        data: bytes = self._file.read(size)
        # S3 refuses to send from another version. Of other stores we have to ask.
        if data and "IfMatch" not in getattr(self._file, "req_kw", ()):
            self._saw(self._look_up())
        if not data and self.version and self._offset < (self.version.size or 0):
            raise ConnectionResetError("the file ended before its stated size")
        return data

    def read_together(self, spans: Sequence[tuple[int, int]]) -> list[bytes] | None:
        """One look at the version afterwards, where opening the file for each range would take two each."""

        def fetch() -> list[bytes] | None:
            self._connect()
            if not self._system.async_impl:
                return None
            starts, stops = map(list, zip(*spans, strict=True))
            parts: list[Any] = self._system.cat_ranges(
                [self._path] * len(spans), starts, stops, batch_size=_AT_ONCE
            )
            self._saw(version := self._look_up())
            for part, start, stop in zip(parts, starts, stops, strict=True):
                if isinstance(part, BaseException):
                    raise part
                if len(part) < min(stop, version.size or 0) - start:
                    raise ConnectionResetError("a part of the file ended before its stated size")
            return parts

        return self._retried(fetch, "reading")

    def readall(self) -> bytes:
        """One request, where opening the file would take two."""

        def fetch() -> bytes:
            self._connect()
            data: bytes = self._system.cat_file(self._path)
            self._saw(Version(len(data), ""))
            return data

        return self._retried(fetch, "reading")

    def _disconnect(self, has_failed: bool = False) -> None:
        file, system, self._file, self._system = self._file, self._system, None, None
        if file is not None:
            with suppress(OSError):
                file.close()
        while has_failed and system is not None:
            if not system.async_impl:  # Such as FTP's: one connection, which may be broken for good.
                system.clear_instance_cache()
            system = vars(system).get("fs")
