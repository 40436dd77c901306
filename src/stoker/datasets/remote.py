"""The arguments that the datasets of remote files share."""

import os
from collections.abc import Mapping
from typing import Any

from stoker.datasets.cache import Budget, parse_budget
from stoker.storage.disk import DiskCache
from stoker.storage.remote.client import Client

StorageOptions = Mapping[str, Any] | None
CacheDir = str | os.PathLike[str] | None


def make_disk_cache(cache_dir: CacheDir, cache_limit: Budget | None) -> DiskCache | None:
    limit = None if cache_limit is None else parse_budget(cache_limit, "cache_limit")
    if cache_dir is None:
        if limit is not None:
            raise ValueError("cache_limit is the budget of a cache on disk, so it needs a cache_dir.")
        return None
    if "://" in os.fspath(cache_dir):
        raise ValueError("cache_dir must be a folder on the local disk, not a URL.")
    return DiskCache(cache_dir, limit)


def make_client(storage_options: StorageOptions, cache_dir: CacheDir, cache_limit: Budget | None) -> Client:
    return Client(dict(storage_options or {}), make_disk_cache(cache_dir, cache_limit))
