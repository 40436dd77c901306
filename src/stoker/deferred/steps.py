"""Steps on PIL images that Pillow has no one operation for, which torchvision and Stoker both have."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.core import program as op
from stoker.core import tensors
from stoker.core.render import Output, bytes_output, render, unit_output
from stoker.deferred.endings import note_ending
from stoker.deferred.images import is_plain_image, is_worth_the_core, program_of
from stoker.deferred.pillow import derive, on_images, pixels_of

HUE_TRIAL = on_images((0.1,), (-0.37,), channels=(3,))


def as_tensor(
    image: Any, call: str, channels_last: bool, dtype: torch.dtype = torch.uint8, output: Output | None = None
) -> Any:
    """A (C, H, W) tensor of bytes, of floats from 0 to 1, or of what `output` makes of each level."""
    if not is_plain_image(image) or not is_worth_the_core(*image.size) or min(image.size) < 2:
        return NotImplemented
    if (pixels := pixels_of(image)) is not None:
        note_ending(pixels, stays_image=False, call=call)
    program = program_of(image)
    channels = program.channels
    channels_last |= channels == 1
    tensor, out = tensors.empty((channels, program.height, program.width), dtype, channels_last)
    if dtype is torch.uint8:
        output = bytes_output(channels, channels_last)
    render([program], output or unit_output(channels, channels_last, True), out)
    return tensor


def to_tensor(pic: Any) -> Any:
    is_usual = torch.get_default_dtype() is torch.float32
    return as_tensor(pic, "to_tensor", False, torch.float32) if is_usual else NotImplemented


def pil_to_tensor(pic: Any) -> Any:
    return as_tensor(pic, "pil_to_tensor", channels_last=True)


def turn_hue(img: Any, hue_factor: Any, keeps_info: bool = True) -> Any:
    if not (tensors.is_number(hue_factor, -0.5, 0.5) and is_plain_image(img) and img.mode == "RGB"):
        return NotImplemented
    if "transparency" in img.info:
        return NotImplemented
    shift = int(hue_factor * 255)
    return derive(
        img,
        (op.HUE, shift),
        lambda image: shift_hue(image, shift),
        info=None if keeps_info else {},
        costly=True,
    )


def shift_hue(image: Image.Image, shift: int) -> Image.Image:
    """By Pillow, in 256ths of a turn."""
    turned = np.roll(np.arange(256), -shift).tolist()
    return image.convert("HSV").point([*turned, *range(256), *range(256)]).convert(image.mode)
