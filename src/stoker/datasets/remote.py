"""The arguments and the defaults that the datasets of remote files share."""

import os
from collections.abc import Mapping
from typing import Any

from stoker.compat.definitions import defined_as
from stoker.datasets.cache import Budget, parse_budget
from stoker.storage.disk import DiskCache
from stoker.storage.remote.client import Client

StorageOptions = Mapping[str, Any] | None
CacheDir = str | os.PathLike[str] | None

# At the 30 ms that an object store takes to answer, this many keep a worker busy with photos.
_CONCURRENCY = 32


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


def suggested_concurrency(dataset: Any) -> int:
    """Many for remote files, unless code of the user's reads samples: it may not be safe in threads."""
    waiting, seen, is_remote = [dataset], set(), False
    while waiting:
        if id(dataset := waiting.pop()) in seen:
            continue
        seen.add(id(dataset))
        if not defined_as(getattr(type(dataset), "__getitem__", None)).startswith(("stoker.", "torch.")):
            return 1
        is_remote |= getattr(dataset, "_reads_remotely", False)
        parts = getattr(dataset, "datasets", [dataset.dataset] if hasattr(dataset, "dataset") else [])
        waiting += parts.values() if isinstance(parts, dict) else parts
    return _CONCURRENCY if is_remote else 1
