"""The core without the plan above it. Nothing here needs torch, which keeps sanitizer runs quick."""

import io

import numpy as np
from PIL import Image

from stoker import _native

(
    SKIP,
    WINDOW,
    RESIZE,
    FLIP,
    WARP,
    BRIGHTNESS,
    CONTRAST,
    SATURATION,
    SHARPNESS,
    HUE,
    GREY,
    POSTERIZE,
    SOLARIZE,
    AUTOCONTRAST,
    EQUALIZE,
) = range(15)


def programs(*instructions, count=1):
    table = np.zeros((count, len(instructions), _native.INSTRUCTION_SIZE))
    for place, instruction in enumerate(instructions):
        table[:, place, : len(instruction)] = instruction
    return table


def as_bytes(channels):
    return _native.Output(bytes(range(256)) * channels, 1, True, [0] * channels, [1] * channels)


def run(image, shape, *instructions):
    """The result, HW or HWC as `shape` is, or None if the core declines."""
    out = np.empty((1, *shape[:2], shape[2] if len(shape) == 3 else 1), np.uint8)
    declined, _, _ = _native.render((image,), programs(*instructions), as_bytes(out.shape[3]), out)
    return None if declined else out.reshape(shape)


def noise(rng, channels=3, most=70):
    height, width = rng.integers(1, most, 2)
    return rng.integers(0, 256, (height, width, 3) if channels == 3 else (height, width), np.uint8)


def some_box(rng, height, width):
    top, left = int(rng.integers(height)), int(rng.integers(width))
    return top, left, int(rng.integers(height - top)) + 1, int(rng.integers(width - left)) + 1


def make_jpeg(rng, height=75, width=107, mode="RGB", **options):
    coarse = Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8)).resize((width, height))
    grain = rng.normal(0, 30, (height, width, 3)) * (np.arange(width) % 40 < 20)[:, None]
    file = io.BytesIO()
    Image.fromarray((coarse + grain).clip(0, 255).astype(np.uint8)).convert(mode).save(
        file, "JPEG", **options
    )
    return file.getvalue()


def open_jpeg(content, channels=3, upright=False):
    return _native.open_jpegs([(content, False, channels, upright)], 10**7, 10**9)[0]
