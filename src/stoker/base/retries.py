"""Which errors are worth another try, and how long to wait before it."""

import email.utils
import errno
import ftplib
import http.client
import random
import time
import traceback

from stoker.base.context import current

FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_LONGEST_ASKED = 120.0
_DEEPEST_CAUSE = 8
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ftplib.error_perm)
_BUSY = (http.HTTPStatus.REQUEST_TIMEOUT, http.HTTPStatus.TOO_MANY_REQUESTS)
# These libraries' errors are about the network, but are no OSError.
_CLIENTS = ("aiohttp", "botocore", "ftplib", "http.client", "httpx", "urllib3")
_jitter = random.SystemRandom()  # Forked workers must not come back at the same moment.


class GaveUp(ConnectionError):
    """A read has had all its tries."""


def is_lasting(error: BaseException) -> bool:
    """Whether the storage has answered clearly, and would say the same again."""
    status = _status(error)
    return isinstance(error, _LASTING) if status is None else status < 500 and status not in _BUSY


def is_transient(error: BaseException | None) -> bool:
    """Whether this is an I/O error that may pass, or was raised for one."""
    for _ in range(_DEEPEST_CAUSE):
        if error is None or isinstance(error, GaveUp) or is_lasting(error):
            return False
        if isinstance(error, ConnectionError | TimeoutError) or type(error).__module__.startswith(_CLIENTS):
            return True
        if isinstance(error, OSError) and not _is_about_content(error):
            return error.errno != errno.ENOMEM
        error = error.__cause__ or error.__context__
    return False


def _is_about_content(error: OSError) -> bool:
    """Pillow and Stoker report a damaged file as an OSError without a number."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return error.errno is None and "".join(modules[-1:]).startswith(("PIL.", "stoker."))


def pause(failures: int, error: BaseException) -> None:
    """Wait after `failures` earlier ones, or as long as the server has asked, and count the retry."""
    seconds = min(FIRST_PAUSE * 2 ** min(failures, 16), _LONGEST_PAUSE) * _jitter.uniform(1, 1.25)
    current.context.timer.retries += 1
    time.sleep(max(seconds, min(_asked_seconds(error), _LONGEST_ASKED)))


def _status(error: BaseException) -> int | None:
    """The HTTP status, from where urllib, aiohttp, requests, httpx and botocore keep it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(response, "status_code", None) or getattr(error, "status", None)
    return status if isinstance(status, int) else None


def _asked_seconds(error: BaseException) -> float:
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    asked = headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return float(asked)
    date = email.utils.parsedate_tz(asked)
    return email.utils.mktime_tz(date) - time.time() if date else 0.0
