"""Files over HTTP, by RFC 9110.

fsspec's reader would forget what a dropped response had delivered, report a busy server as a missing file,
and fail on servers that know no ranges.
"""

import functools
import os
import re
import urllib.request
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urljoin

import urllib3

from stoker.storage.remote.reader import Reader, Version
from stoker.storage.remote.urls import shown

#: Reading on over a gap of this many bytes takes about as long as a new request.
WORTH_A_REQUEST = 1 << 20

_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+|\*)", re.IGNORECASE)
_MOST_REDIRECTS = 10
_KEPT_CONNECTIONS = 256
_LARGEST_READ = 1 << 20


class HttpError(OSError):
    status: int
    headers: Any


class _NotFound(HttpError, FileNotFoundError):
    pass


class _Refused(HttpError, PermissionError):
    pass


_ERRORS = {401: _Refused, 403: _Refused, 404: _NotFound, 410: _NotFound}


@functools.lru_cache(64)
def _connections(pid: int, scheme: str, host: str) -> urllib3.PoolManager:
    """A forked worker must not talk over its parent's."""
    proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
    if proxy is None:
        return urllib3.PoolManager(maxsize=_KEPT_CONNECTIONS)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=_KEPT_CONNECTIONS)


def _version_of(response: Any) -> Version:
    headers = response.headers
    size = headers.get("Content-Length", "")
    if response.status != HTTPStatus.OK:
        size = headers.get("Content-Range", "").rpartition("/")[2]
    tag = headers.get("ETag") or headers.get("Last-Modified", "")
    return Version(int(size) if size.isdecimal() else None, tag)


class HttpReader(Reader):
    """One request for the rest of the file, or up to `stop`."""

    chunk_size = 1 << 16

    _response: Any = None
    #: The offset of the next byte on the connection.
    _arrived = 0
    #: Where the response ends, if the file may go on after it.
    _part_end: int | None = None

    def _fetch(self, size: int) -> bytes:
        if self.version and self.version.size is not None and self._offset >= self.version.size:
            return b""
        gap = self._offset - self._arrived
        is_used_up = self._part_end is not None and self._offset >= self._part_end
        if self._response is None or is_used_up or gap < 0 or (gap > WORTH_A_REQUEST and self.has_ranges):
            self._connect()
        while self._response is not None and self._arrived < self._offset:
            if not self._receive(min(self._offset - self._arrived, _LARGEST_READ)):
                return b""
        return b"" if self._response is None else self._receive(min(size, _LARGEST_READ))

    def _connect(self) -> None:
        self._disconnect()
        last = self.stop - 1 if self.stop is not None and self.stop > self._offset else ""
        headers = {"Range": f"bytes={self._offset}-{last}"}
        if self.version and self.version.tag and not self.version.tag.startswith("W/"):
            headers["If-Range"] = self.version.tag
        self._response = response = self._request("GET", headers)
        if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            if (size := _version_of(response).size) is not None:
                self._saw(Version(size, ""))
            return self._disconnect()
        self._saw(_version_of(response))
        self.has_ranges = response.status == HTTPStatus.PARTIAL_CONTENT
        self._arrived, self._part_end = self._offset if self.has_ranges else 0, None
        # A server may send another range than the one that it was asked for.
        if self.has_ranges and (part := _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))):
            self._arrived, self._part_end = int(part[1]), int(part[2]) + 1
            if not self._arrived <= self._offset < self._part_end:
                raise ConnectionError(f"the server sent {part[0]} for byte {self._offset}")

    def _receive(self, size: int) -> bytes:
        data: bytes = self._response.read1(size, decode_content=False)
        if not data and self._part_end is not None:
            raise ConnectionResetError("the server closed the connection early")
        self._arrived += len(data)
        return data

    def _look_up(self) -> Version:
        try:
            self._response = self._request("HEAD", {})
        except HttpError as error:
            # A signed URL is valid for GET alone.
            if error.status not in (400, 403, 405, 501):
                raise
        if self._response is None or _version_of(self._response).size is None:
            self._disconnect()
            self._response = self._request("GET", {"Range": "bytes=0-0"})
        version = _version_of(self._response)
        self._disconnect()
        return version

    def _request(self, method: str, headers: dict[str, str]) -> Any:
        url, private = self.url, self._options.get("headers", {})
        for _ in range(_MOST_REDIRECTS):
            parts = urllib3.util.parse_url(url)  # This escapes spaces and all that is not ASCII.
            login = urllib3.make_headers(basic_auth=unquote(parts.auth, "latin-1")) if parts.auth else {}
            response = _connections(os.getpid(), parts.scheme, parts.netloc).urlopen(
                method,
                parts._replace(auth=None).url,
                headers={**login, **private, **headers},
                timeout=self._options.get("timeout", 60),
                redirect=False,
                retries=False,
                preload_content=False,
                decode_content=False,
            )
            if response.status < 300 or response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return response
            _release(response)
            if not (target := response.get_redirect_location()):
                kind = _ERRORS.get(response.status, HttpError)
                error = kind(f"HTTP {response.status} {response.reason} for {shown(self.url)}")
                error.status, error.headers = response.status, response.headers
                raise error
            # A token must not follow to another host.
            url, private = urljoin(url, target.encode("latin-1").decode(errors="replace")), {}
        raise ValueError(f"{shown(self.url)} is redirected more than {_MOST_REDIRECTS} times.")

    def _disconnect(self, has_failed: bool = False) -> None:
        response, self._response = self._response, None
        if response is not None:
            _release(response)


def _release(response: Any) -> None:
    """A connection serves another request only once its response has been read to the end."""
    if response.length_remaining == 0:
        response.drain_conn()
    else:
        response.close()
    response.release_conn()
