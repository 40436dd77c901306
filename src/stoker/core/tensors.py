"""Steps on RGB image tensors, with the values and the strides that torch's own arithmetic gives.

Each returns `NotImplemented` for what it cannot do exactly.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker import _native
from stoker.core import program as op
from stoker.core.program import Instruction, Program
from stoker.core.render import Output, bytes_output, render, unit_output
from stoker.core.stand_in import on_tensors

_FILTERS = {"bilinear": op.BILINEAR, "bicubic": op.BICUBIC}
# On fewer, torch is done before the core has started.
_LEAST_VALUES = 3 * 64 * 64

FACTOR_TRIAL, HUE_TRIAL = on_tensors((0.3,), (1.7,)), on_tensors((0.1,), (-0.37,))
DTYPE_TRIAL = on_tensors((torch.float32, True))
NORMALIZE_TRIAL = on_tensors(([0.4, 0.5, 0.6], [0.2, 0.3, 0.7]), dtype=torch.float32)


def is_number(value: Any, least: float, most: float) -> bool:
    return isinstance(value, int | float) and least <= value <= most


def _channels_last(image: Any, dtype: torch.dtype = torch.uint8) -> bool | None:
    """Whether the channels of a (3, H, W) or (N, 3, H, W) tensor are interleaved. None for other tensors."""
    if type(image) is not torch.Tensor or image.dtype is not dtype or image.requires_grad:
        return None
    if image.numel() < _LEAST_VALUES:
        return None
    if not (image.is_cpu and image.layout is torch.strided and 3 <= image.ndim <= 4):
        return None
    *count, channels, height, width = image.shape
    *next_image, plane, row, pixel = image.stride()
    if channels != 3 or min(height, width) < 2 or max(height, width) > op.MAX_SIDE or 0 in count:
        return None
    if next_image and next_image[0] < max(3 * plane, height * row):
        return None
    if plane == 1 and pixel == 3 and row >= 3 * width:
        return True
    return False if pixel == 1 and row >= width and plane >= height * row else None


def empty(
    shape: Sequence[int], dtype: torch.dtype, channels_last: bool
) -> tuple[torch.Tensor, npt.NDArray[Any]]:
    """A (..., C, H, W) tensor, and its memory in the order that the core writes."""
    *count, channels, height, width = shape
    plane = height * width
    strides = (1, width * channels, channels) if channels_last else (plane, width, 1)
    tensor = torch.empty_strided(
        shape, (*[channels * plane] * len(count), *strides), dtype=dtype, device="cpu"
    )
    array = tensor.numpy() if count else tensor.numpy()[None]
    return tensor, array.transpose(0, 2, 3, 1) if channels_last else array


def _run(
    image: torch.Tensor,
    instruction: Instruction,
    channels_last: bool,
    shape: Sequence[int] | None = None,
    output: Output | None = None,
) -> torch.Tensor:
    """`shape` is that of one resulting image, and `output` makes floats."""
    shape = shape or image.shape[-3:]
    result, out = empty((*image.shape[:-3], *shape), torch.float32 if output else torch.uint8, channels_last)
    programs = []
    for planes in image.numpy() if image.ndim == 4 else [image.numpy()]:
        programs.append(Program.of(planes.transpose(1, 2, 0)))
        programs[-1].add(*instruction)
    render(programs, output or bytes_output(shape[0], channels_last), out)
    return result


def resize(image: Any, size: Sequence[int], filter: str, keeps_layout: bool) -> Any:
    """With antialiasing. torch gives planes, but torchvision `keeps_layout` for an image without gaps."""
    layout = _channels_last(image)
    if layout is None or (layout and image.ndim == 4) or filter not in _FILTERS:
        return NotImplemented
    if not all(type(side) is int and 1 < side <= op.MAX_SIDE for side in size):
        return NotImplemented
    layout = layout and keeps_layout and image.stride(1) == 3 * image.shape[2]
    return _run(image, (op.RESIZE, *size, _FILTERS[filter], op.TORCH), layout, (3, *size))


def mirror(image: Any) -> Any:
    layout = _channels_last(image)
    return NotImplemented if layout is None else _run(image, (op.FLIP, 1, 0), layout)


def brightness(image: Any, brightness_factor: float) -> Any:
    if (layout := _channels_last(image)) is None or not is_number(brightness_factor, 0, op.MAX_FACTOR):
        return NotImplemented
    return _run(image, (op.TENSOR_BLEND, brightness_factor, 0), layout)


def contrast(image: Any, contrast_factor: float) -> Any:
    if (
        (layout := _channels_last(image)) is None
        or image.ndim > 3
        or not is_number(contrast_factor, 0, op.MAX_FACTOR)
    ):
        return NotImplemented
    # By torch, since the order in which it adds decides the last bit.
    mean = _run(image, (op.TENSOR_GREY,), False, (1, *image.shape[1:])).float().mean((-3, -2, -1))
    return _run(image, (op.TENSOR_BLEND, contrast_factor, mean.item()), layout)


def saturation(image: Any, saturation_factor: float) -> Any:
    if (layout := _channels_last(image)) is None or not is_number(saturation_factor, 0, op.MAX_FACTOR):
        return NotImplemented
    return _run(image, (op.TENSOR_SATURATION, saturation_factor), layout)


def hue(image: Any, hue_factor: float, by_hsv: bool = False) -> Any:
    """torchvision goes by way of HSV. Stoker's `adjust_hue` rounds otherwise. Both end in planes."""
    if _channels_last(image) is None or not is_number(hue_factor, -0.5, 0.5):
        return NotImplemented
    return _run(image, (op.TENSOR_HUE, hue_factor, by_hsv), channels_last=False)


def to_dtype(image: Any, dtype: Any = torch.float32, scale: Any = False) -> Any:
    return _to_unit(image, dtype, divides=False) if scale else NotImplemented


def convert_image_dtype(image: Any, dtype: Any = torch.float32) -> Any:
    return _to_unit(image, dtype, divides=True)


def _to_unit(image: Any, dtype: Any, divides: bool) -> Any:
    if dtype is not torch.float32 or (layout := _channels_last(image)) is None:
        return NotImplemented
    return _run(image, (op.SKIP,), layout, output=unit_output(3, layout, divides))


def normalize(image: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    layout, mean, std = _channels_last(image, torch.float32), _by_channel(mean), _by_channel(std)
    if layout is None or mean is None or std is None or not np.array(std, np.float32).all():
        return NotImplemented
    if inplace and image.is_inference() and not torch.is_inference_mode_enabled():
        return NotImplemented
    values = image.numpy() if image.ndim == 4 else image.numpy()[None]
    values = values.transpose(0, 2, 3, 1) if layout else values
    if not values.flags.c_contiguous:
        return NotImplemented
    result, out = (image, values) if inplace else empty(image.shape, torch.float32, layout)
    flat = (len(values), 1 if layout else 3, -1)
    _native.normalize(values.reshape(flat), mean, std, out.reshape(flat))
    if inplace and not image.is_inference():
        torch.autograd.graph.increment_version(image)  # So autograd notices, if it has saved the tensor.
    return result


def _by_channel(values: Any) -> list[float] | None:
    if type(values) is torch.Tensor and values.ndim == 1 and not values.requires_grad:
        values = values.tolist()
    if type(values) not in (list, tuple) or not all(is_number(value, -1e30, 1e30) for value in values):
        return None
    return list(values) * (3 // len(values)) if len(values) in (1, 3) else None
