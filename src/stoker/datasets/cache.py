"""What `cache=` makes: decoded images and other values, kept in memory that all workers share."""

import io
import marshal
import math
import os
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.base.context import current
from stoker.io.images import Decoded, Encoded
from stoker.storage.pickling import TensorPickler
from stoker.storage.store import Store
from stoker.transforms.plan import decode_pixels

#: A number of bytes, or a text such as "4GB" or "512 MiB".
Budget = int | str

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_HEIGHT_AND_WIDTH = struct.Struct("=2I")
_CHANNELS = {"RGB": (3,), "L": ()}
#: After this many samples in a row that did not fit, a process takes the cache to be full.
_PATIENCE = 8


def parse_budget(budget: Budget, name: str = "cache") -> int:
    expected = f'{name}= takes a number of bytes or a size such as "4GB" or "512MiB", not {budget!r}.'
    if isinstance(budget, str):
        if not (match := _SIZE.fullmatch(budget)):
            raise ValueError(expected)
        number, prefix, binary = match.groups()
        power = " kmgt".index((prefix or " ").lower())
        return int(float(number) * (1024 if binary else 1000) ** power)
    if isinstance(budget, bool) or not isinstance(budget, int | float | np.integer):
        raise TypeError(expected)
    if not (budget == 0 or 1 <= budget < float("inf")):
        raise ValueError(expected)
    return int(budget)


def make_cache(budget: Budget | None) -> "Cache | None":
    size = 0 if budget is None or budget is False else parse_budget(budget)
    return Cache(size) if size else None


class Cache:
    """Fills up to its budget and then keeps what it has, which under shuffling is as good as any policy."""

    def __init__(self, size: int) -> None:
        self._store = Store(size)
        self._refusals = 0

    def image(self, image: Any, fetch: Callable[[Encoded], Encoded] = lambda image: image) -> Any:
        """The decoded image. One that there is no room for stays encoded, so only its crop is decoded.

        `fetch` gets an image that is not here ready for decoding.
        """
        if not isinstance(image, Encoded):
            return image
        source = image.source if isinstance(image.source, bytes) else os.fsencode(image.source)
        key = f"image {image.mode} {image.exif} {image.draft} ".encode() + source
        if image.mode not in _CHANNELS:
            return self.value(key, lambda: fetch(image).decode())
        if (record := self._look_up(key)) is not None:
            shape = _HEIGHT_AND_WIDTH.unpack_from(record) + _CHANNELS[image.mode]
            end = _HEIGHT_AND_WIDTH.size + math.prod(shape)
            return Decoded(record[_HEIGHT_AND_WIDTH.size : end].reshape(shape), record[end:])
        image = fetch(image)
        if self._refusals >= _PATIENCE:
            return image
        pixels, metadata = decode_pixels(image), image.metadata()
        packed = marshal.dumps(metadata) if metadata else b""
        self._keep(key, [_HEIGHT_AND_WIDTH.pack(*pixels.shape[:2]), pixels.data, packed])
        return Decoded(pixels, packed)

    def value(self, key: bytes, read: Callable[[], Any]) -> Any:
        """A fresh copy of what `read` gave for this key."""
        if (record := self._look_up(key)) is not None:
            return pickle.loads(record.data)  # Written by `dump` below, in memory that is no file.
        value = read()
        if self._refusals < _PATIENCE:
            self._keep(key, [dump(value)])
        return value

    def _keep(self, key: bytes, pieces: list[bytes | memoryview]) -> None:
        self._refusals = 0 if self._store.put(key, pieces) else self._refusals + 1

    def _look_up(self, key: bytes) -> Any:
        record, timer = self._store.get(key), current.context.timer
        if record is None:
            timer.cache_misses += 1
        else:
            timer.cache_hits += 1
        return record


def dump(value: Any) -> memoryview:
    file = io.BytesIO()
    try:
        TensorPickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"A cached sample must be picklable, and this one is not ({error}). Return tensors, arrays, "
            "images or plain data, or do without the cache."
        ) from error
    return file.getbuffer()
