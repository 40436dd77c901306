"""The job on its way to an actor, and a result on its way back."""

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
    """What `images.scale` gives, on one core, and by the plane, which stays in the processor's cache."""
    batch = allocate(images.pixels.shape, images.dtype)
    is_plain = images.dtype is torch.float32
    means, stds = np.array([images.mean, images.std], np.float32)
    for pixels, image in zip(images.pixels.numpy(), batch, strict=True):
        values = image.numpy() if is_plain else np.empty(pixels.shape, np.float32)
        for levels, plane, mean, std in zip(pixels, values, means, stds, strict=True):
            plane[:] = levels
            plane /= 255
            plane -= mean
            plane /= std
        if not is_plain:
            image.copy_(torch.from_numpy(values))
    return batch
