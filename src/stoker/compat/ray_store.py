"""The small key-value store of a Ray cluster, which outlives its actors and has no public name."""

import importlib
from typing import Any

_NAMESPACE = b"stoker"


def _store() -> Any:
    return importlib.import_module("ray.experimental.internal_kv")


def put(key: str, value: bytes) -> None:
    _store()._internal_kv_put(key, value, namespace=_NAMESPACE)


def get(key: str) -> bytes | None:
    value: bytes | None = _store()._internal_kv_get(key, namespace=_NAMESPACE)
    return value


def delete_all(prefix: str) -> None:
    _store()._internal_kv_del(prefix, del_by_prefix=True, namespace=_NAMESPACE)
