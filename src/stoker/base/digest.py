"""A checksum of a sample or a batch that takes microseconds, to notice that two of them differ."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch

_DEEPEST = 3
_MOST_NAMES, _MOST_SAMPLES = 1 << 18, 1 << 10


def digest_of(value: Any, most: int = 16) -> int:
    """It covers `most` values of each array and container, and is the same in every process."""
    return zlib.crc32(repr(_excerpt(value, most, _DEEPEST)).encode(errors="replace"))


class ItemsDigest(NamedTuple):
    in_order: int
    in_any_order: int

    @classmethod
    def of(cls, items: Sequence[Any]) -> "ItemsDigest":
        if len(items) and isinstance(items[0], str | int | PurePath):
            digests = [zlib.crc32(ascii(item).encode()) for item in items[:_MOST_NAMES]]
        else:
            digests = [digest_of(item) for item in items[:_MOST_SAMPLES]]
        return cls(zlib.crc32(np.array(digests, np.uint32).tobytes()), sum(digests) + len(items))


def _excerpt(value: Any, most: int, depth: int) -> Any:
    if isinstance(value, str | bytes):
        return value[: 16 * most], value[-16 * most :]
    if isinstance(value, int | float | np.number | PurePath):
        return str(value)
    if isinstance(value, torch.Tensor):
        is_dense = value.layout is torch.strided and not (value.is_nested or value.is_meta)
        return value.reshape(-1)[:: value.numel() // most + 1].tolist() if is_dense else None
    if isinstance(value, np.ndarray):
        return _excerpt(value.flat[:: value.size // most + 1].tolist(), most, 1)
    if depth and isinstance(value, list | tuple | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return len(value), [_excerpt(item, most, depth - 1) for item in itertools.islice(items, most)]
    return None  # The text of any other object may hold an address.
