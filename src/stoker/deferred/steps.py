"""Steps on PIL images that Pillow has no one operation for, which torchvision and Stoker both have."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.core import program as op
from stoker.core import tensors
from stoker.core.render import render, unit_output
from stoker.deferred.endings import note_ending
from stoker.deferred.images import is_plain_image, program_of
from stoker.deferred.pillow import derive, on_images, pixels_of

HUE_TRIAL = on_images((0.1,), (-0.37,), channels=(3,))


def to_tensor(pic: Any) -> Any:
    if torch.get_default_dtype() is not torch.float32 or not is_plain_image(pic):
        return NotImplemented
    if min(pic.size) < 2:  # torch gives these strides of its own.
        return NotImplemented
    if (pixels := pixels_of(pic)) is not None:
        note_ending(pixels, stays_image=False, call="to_tensor")
    program = program_of(pic)
    grey = program.channels == 1
    tensor, out = tensors.empty((program.channels, program.height, program.width), torch.float32, grey)
    render([program], unit_output(program.channels, grey, divides=True), out)
    return tensor


def turn_hue(img: Any, hue_factor: Any, keeps_info: bool = True) -> Any:
    if not (tensors.is_number(hue_factor, -0.5, 0.5) and is_plain_image(img) and img.mode == "RGB"):
        return NotImplemented
    if "transparency" in img.info:
        return NotImplemented
    shift = int(hue_factor * 255)
    return derive(img, (op.HUE, shift), lambda image: shift_hue(image, shift), info=None if keeps_info else {}, costly=True)


def shift_hue(image: Image.Image, shift: int) -> Image.Image:
    """By Pillow, in 256ths of a turn."""
    turned = np.roll(np.arange(256), -shift).tolist()
    return image.convert("HSV").point([*turned, *range(256), *range(256)]).convert(image.mode)
