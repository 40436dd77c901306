"""The job on its way to an actor, and a result on its way back."""

import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker import _native
from stoker.base.context import Allocate
from stoker.base.extras import require
from stoker.base.fusion import Unscaled
from stoker.base.generators import GLOBAL_GENERATORS
from stoker.engine.transport.buffers import Bytes
from stoker.engine.transport.serialize import split
from stoker.storage.pickling import TensorPickler

#: The pickle, its large arrays, and the pixels of its unscaled images. Ray moves arrays as they are.
Message = tuple[bytes, list[Bytes], list[Bytes]]

_GENERATOR_NAMES = {id(generator): name for name, generator in GLOBAL_GENERATORS.items()}
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

cloudpickle = require("ray.cloudpickle", "ray")


class _Pickler(cloudpickle.CloudPickler, TensorPickler):  # type: ignore[name-defined, misc]
    """Classes and functions of the trainer's script travel whole, since no actor runs that script."""

    def __init__(self, images: list[Bytes], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._images = images

    def reducer_override(self, value: Any) -> Any:
        # After `from random import randint`, a function would take a copy along, which no seed reaches.
        if id(value) in _GENERATOR_NAMES:
            return _global_generator, (_GENERATOR_NAMES[id(value)],)
        if type(value) is Unscaled:
            self._images.append(value.pixels.numpy())
            return Unscaled, (len(self._images) - 1, value.mean, value.std, value.dtype)
        reduced = TensorPickler.reducer_override(self, value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


def _global_generator(name: str) -> Any:
    return GLOBAL_GENERATORS[name]


class _Unpickler(pickle.Unpickler):
    """Gives images their pixels back, wherever in a batch they lie."""

    make_images: Callable[..., Any]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.make_images if found is Unscaled else found


def pack(value: Any) -> Message:
    images: list[Bytes] = []
    return *split(value, functools.partial(_Pickler, images)), images


def unpack(message: Message, allocate: Allocate, scale: bool = False) -> Any:
    """Ray's arrays are read-only and take room in its store, so they are copied out, or scaled out."""
    pickled, arrays, images = message

    def copied(array: Bytes) -> torch.Tensor:
        copy = allocate(array.shape, torch.uint8)
        copy.numpy()[:] = array
        return copy

    def make_images(number: int, *ending: Any) -> Any:
        pixels = images[number]
        return _scaled(pixels, allocate, *ending) if scale else Unscaled(copied(pixels), *ending)

    unpickler = _Unpickler(io.BytesIO(pickled), buffers=[copied(array).numpy() for array in arrays])
    unpickler.make_images = make_images
    return unpickler.load()


def _scaled(
    pixels: Bytes, allocate: Allocate, mean: tuple[float, ...], std: tuple[float, ...], dtype: torch.dtype
) -> torch.Tensor:
    """What `Unscaled.scale` gives, in one pass on one core."""
    batch, count = allocate(pixels.shape, dtype), len(pixels)
    no_steps = np.zeros((count, 1, _native.INSTRUCTION_SIZE))
    # NumPy has no bfloat16 or float8, and the core only needs the width.
    out = batch.view(_INTEGERS[dtype.itemsize]).numpy()
    _native.render_rows(
        pixels.transpose(0, 2, 3, 1), np.arange(count), no_steps, _output(mean, std, dtype), out
    )
    return batch


@functools.lru_cache(8)
def _output(mean: tuple[float, ...], std: tuple[float, ...], dtype: torch.dtype) -> _native.Output:
    levels = torch.arange(256, dtype=torch.uint8, device="cpu").repeat(len(mean), 1, 1)
    table = Unscaled(levels, mean, std, dtype).scale(levels)
    return _native.Output(table.view(torch.uint8).numpy().tobytes(), dtype.itemsize, False, mean, std)
