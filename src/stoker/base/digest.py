"""A checksum of a sample or a batch that takes microseconds, to notice that two of them differ."""

import itertools
import zlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

_DEEPEST = 3
_MOST_NAMES, _MOST_SAMPLES = 1 << 18, 1 << 10


def digest_of(value: Any, most: int = 16) -> int:
    """It covers `most` values of each array and container, and is the same in every process."""
    return zlib.crc32(repr(_excerpt(value, most, _DEEPEST)).encode(errors="replace"))


class ItemsDigest:
    """The items that some calls of `shard` were given, for readers to compare."""

    def __init__(self) -> None:
        #: A checksum of the items of a reader's first call, in any order.
        self.first: int | None = None
        #: A checksum of each order, by that of its items and by how often the reader had given those before.
        #: Readers that mix several streams come to the calls in different orders.
        self.orders: dict[tuple[int, int], int] = {}

    def add(self, items: Any, earlier: list[int]) -> None:
        """`earlier` has the checksums of this reader's calls, and gets this one's."""
        some = items[:_MOST_NAMES]
        if getattr(some, "ndim", None) == 1:
            some = some.tolist()
        if len(some) and is_name(some[0]):
            digests = [zlib.crc32(ascii(item).encode()) for item in some]
        else:
            digests = [digest_of(item) for item in some[:_MOST_SAMPLES]]
        content = sum(digests) + len(items)
        self.orders[content, earlier.count(content)] = zlib.crc32(np.array(digests, np.uint32).tobytes())
        if not earlier:
            self.first = content
        earlier.append(content)

    def merge(self, other: "ItemsDigest") -> tuple[bool, bool]:
        """Take in another reader's. Returns whether its first items agree, and whether its orders do."""
        if self.first is None:
            self.first = other.first
        agree = [self.orders.setdefault(items, order) == order for items, order in other.orders.items()]
        return other.first in (None, self.first), all(agree)


def is_name(item: Any) -> bool:
    return isinstance(item, str | int | np.integer | PurePath)


def _excerpt(value: Any, most: int, depth: int) -> Any:
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_nested or value.is_meta:
            return None
        return (value if value.ndim == 1 else value.reshape(-1))[:: value.numel() // most + 1].tolist()
    if isinstance(value, str | bytes):
        return value[: 16 * most], value[-16 * most :]
    if isinstance(value, int | float | np.number | PurePath):
        return str(value)
    if isinstance(value, np.ndarray):
        return _excerpt(value.flat[:: value.size // most + 1].tolist(), most, 1)
    if depth and isinstance(value, list | tuple | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return len(value), [_excerpt(item, most, depth - 1) for item in itertools.islice(items, most)]
    return None  # The text of any other object may hold an address.
