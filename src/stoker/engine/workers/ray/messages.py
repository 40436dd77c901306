"""The job on its way to an actor, and a result on its way back."""

import functools
import io
import pickle
from typing import Any

import numpy as np
import torch

from stoker.base.context import Allocate
from stoker.base.extras import require
from stoker.base.fusion import Unscaled
from stoker.base.generators import GLOBAL_GENERATORS
from stoker.engine.transport.buffers import Bytes
from stoker.engine.transport.serialize import split
from stoker.storage.pickling import TensorPickler

#: The pickle, and the large arrays, which Ray moves without pickling them.
Message = tuple[bytes, list[Bytes]]

_GENERATOR_NAMES = {id(generator): name for name, generator in GLOBAL_GENERATORS.items()}

cloudpickle = require("ray.cloudpickle", "ray")


class _Pickler(cloudpickle.CloudPickler, TensorPickler):  # type: ignore[name-defined, misc]
    """Classes and functions of the trainer's script travel whole, since no actor runs that script."""

    def reducer_override(self, value: Any) -> Any:
        # After `from random import randint`, a function would take a copy along, which no seed reaches.
        if id(value) in _GENERATOR_NAMES:
            return _global_generator, (_GENERATOR_NAMES[id(value)],)
        if type(value) is Unscaled:
            return Unscaled, (value.pixels, value.mean, value.std, value.dtype)
        reduced = TensorPickler.reducer_override(self, value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


def _global_generator(name: str) -> Any:
    return GLOBAL_GENERATORS[name]


class _ScalingUnpickler(pickle.Unpickler):
    """Finishes images wherever in a batch they lie."""

    allocate: Allocate

    def find_class(self, module: str, name: str) -> Any:
        found, allocate = super().find_class(module, name), self.allocate
        return (lambda *fields: scaled(Unscaled(*fields), allocate)) if found is Unscaled else found


def pack(value: Any) -> Message:
    return split(value, _Pickler)


def unpack(message: Message, allocate: Allocate, scale: bool = False) -> Any:
    """Ray's arrays are read-only and take room in its store, so they are copied out."""
    pickled, arrays = message
    copies = [allocate(array.shape, torch.uint8).numpy() for array in arrays]
    for copy, array in zip(copies, arrays, strict=True):
        copy[:] = array
    if not scale:
        return pickle.loads(pickled, buffers=copies)
    unpickler = _ScalingUnpickler(io.BytesIO(pickled), buffers=copies)
    unpickler.allocate = allocate
    return unpickler.load()


def scaled(images: Unscaled, allocate: Allocate) -> torch.Tensor:
    """What `images.scale` gives, on one core. Looking up two pixels at once is quicker than computing."""
    count, channels = images.pixels.shape[:2]
    batch = allocate(images.pixels.shape, images.dtype)
    levels = images.pixels.reshape(count, channels, -1).numpy()
    values = batch.view(count, channels, -1, 1).view(torch.uint8).numpy()
    pairs, width = levels.shape[2] // 2, images.dtype.itemsize
    for channel, table in enumerate(_pair_tables(images.mean, images.std, images.dtype)):
        for plane, out in zip(levels[:, channel], values[:, channel], strict=True):
            paired = out[: 2 * pairs].reshape(pairs, 2 * width)
            table.take(plane[: 2 * pairs].view(np.uint16), 0, paired, "wrap")  # The default mode copies.
        odd = levels[:, channel, 2 * pairs :].astype(np.uint16) * 0x101
        values[:, channel, 2 * pairs :] = table[odd, :width]
    return batch


@functools.lru_cache(8)
def _pair_tables(mean: tuple[float, ...], std: tuple[float, ...], dtype: torch.dtype) -> Bytes:
    """For each channel and each two levels, the bytes of their two values."""
    levels = torch.from_numpy(np.arange(1 << 16, dtype=np.uint16).view(np.uint8))
    levels = levels.view(1, -1, 2).repeat(len(mean), 1, 1)
    return Unscaled(levels, mean, std, dtype).scale(levels).view(torch.uint8).numpy()
