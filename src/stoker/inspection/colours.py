"""From an image's numbers back to the colours it had."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.inspection.ranges import Array, Range, to_numpy

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NOT_FINITE = (255, 0, 255)
# Bicubic resizing and noise take values a little out of their range.
_OVERSHOOT = 0.1


def channels_last(image: Any) -> Array:
    """One image as (H, W, C). Tensors are taken for CHW and arrays for HWC, unless the shape says not."""
    if isinstance(image, Image.Image):
        return np.atleast_3d(np.asarray(image if image.mode[0] in "IF" else image.convert("RGB")))
    is_tensor = isinstance(image, torch.Tensor)
    pixels = to_numpy(image)
    if pixels.dtype.kind == "c":
        pixels = np.abs(pixels)
    if pixels.ndim == 2:
        return pixels[..., None]
    first, _, last = pixels.shape
    is_chw = is_tensor if (first if is_tensor else last) <= 4 else first < last
    return pixels.transpose(1, 2, 0) if is_chw else pixels


def to_pictures(images: list[Array], normalisation: tuple[Any, Any] | None) -> list[Image.Image]:
    """Images of one field as RGB. Their range is judged together, so a dark one stays dark."""
    floats = Range()
    for pixels in images:
        if pixels.dtype.kind == "f":
            floats.include(pixels[..., :3])
    return [_picture(_levels(pixels, normalisation, floats), pixels) for pixels in images]


def _levels(pixels: Array, normalisation: tuple[Any, Any] | None, floats: Range) -> Array:
    """From 0 to 255."""
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels.astype(np.float32)
    if pixels.dtype.kind != "f":
        is_8_bit = pixels.dtype.kind != "b" and values.min() >= 0 and 1 < values.max() <= 255
        return values if is_8_bit else _stretched(values)
    if normalisation is not None:
        mean, std = (_per_channel(numbers, pixels.shape[2]) for numbers in normalisation)
        # A mean such as 123.7 was taken of values up to 255.
        return (values * std + mean) * (1 if mean.max() > 1 else 255)
    low, high = floats.low, floats.high
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return values * 255
    if low >= -1 - _OVERSHOOT and high <= 1 + _OVERSHOOT:
        return (values + 1) * 127.5
    if pixels.shape[2] == 3 and low < 0 and low >= -2.2 and high <= 2.7:
        return (values * IMAGENET_STD + IMAGENET_MEAN) * 255
    return values if low >= 0 and 32 < high <= 255 else _stretched(values)


def _per_channel(numbers: Any, channels: int) -> Array:
    values = to_numpy(numbers).ravel().astype(np.float32)
    if len(values) not in (1, channels):
        raise ValueError(f"mean or std has {len(values)} values, but the images' channels number {channels}.")
    return values


def _stretched(values: Array) -> Array:
    found = Range()
    found.include(values)
    if not found.high > found.low:
        return np.full_like(values, 255 * (found.low > 0))
    return (values - found.low) * (255 / (found.high - found.low))  # type: ignore[no-any-return]


def _picture(levels: Array, pixels: Array) -> Image.Image:
    if levels.dtype != np.uint8:
        levels = np.nan_to_num(levels).round().clip(0, 255).astype(np.uint8)
    rgb = levels[..., [0, 1, 2] if levels.shape[2] >= 3 else [0, 0, 0]]
    if pixels.dtype.kind == "f":
        rgb[~np.isfinite(pixels).all(axis=2)] = NOT_FINITE
    return Image.fromarray(np.ascontiguousarray(rgb))
