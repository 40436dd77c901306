"""The core without the plan above it. Nothing here needs torch, which keeps sanitizer runs quick."""

import io
import os
import warnings

import numpy as np
import pytest
from PIL import Image, ImageOps

from stoker import _native
from stoker.core.libraries import DECODERS

#: For each kind of file.
MUTATIONS = int(os.environ.get("STOKER_MUTATIONS", 100))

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
    TRANSPOSE,
) = range(16)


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


def picture(rng, height=75, width=107, mode="RGB"):
    """Smooth in some columns and grainy in others, so that blocks have few coefficients and many."""
    coarse = Image.frombytes("CMYK", (9, 9), rng.bytes(324)).resize((width, height))
    grain = rng.normal(0, 30, (height, width, 4)) * (np.arange(width) % 40 < 20)[:, None]
    pixels = (coarse + grain).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels if mode.endswith("A") else pixels[..., :3]).convert(mode)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def make_file(rng, format, height=75, width=107, mode="RGB", **options):
    return saved(picture(rng, height, width, mode), format, **options)


def new_marks(size=1 << 20):
    return _native.Marks(np.zeros(size, np.uint8))


def open_file(content, channels=3, upright=False, draft=(0, 0), marks=None):
    return _native.open_files([(content, False, channels, upright, *draft)], 10**8, 10**9, marks)[0]


def by_pillow(content, channels=3, upright=False, draft=None):
    with warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(content))
        if draft:
            image.draft(None, draft)
        if upright:
            tags = image.getexif()
            for tag in tags.keys() - {0x0112}:  # Pillow fails to write mistyped ones back.
                del tags[tag]
            image.info["exif"] = tags.tobytes()
            image = ImageOps.exif_transpose(image)
        return np.atleast_3d(image.convert({3: "RGB", 1: "L"}[channels]) if channels else image)


def crop(file, box):
    return run(file, (*box[2:], file.shape[2]), (WINDOW, *box))


def part(pixels, box):
    top, left, height, width = box
    return pixels[top : top + height, left : left + width]


def assert_crops_are_exact(rng, content, count, **options):
    """Without marks, and with those that the crops before have left."""
    expected = by_pillow(content, **options)
    size = expected.shape[:2]
    boxes = [*(some_box(rng, *size) for _ in range(count)), (0, 0, *size), some_box(rng, *size)]
    for marks in None, new_marks():
        file = open_file(content, marks=marks, **options)
        assert file is not None and file.shape == expected.shape
        for box in boxes:
            assert np.array_equal(crop(file, box), part(expected, box)), box


def mutated(rng, content):
    """A few bytes changed, or a few cut out. The start of a file, which has its structure, is hit most."""
    damaged = np.frombuffer(content, np.uint8).copy()
    places = rng.integers(
        min(len(content), rng.choice([40, 200, 700, 10**6, 10**6])), size=rng.integers(1, 4)
    )
    if rng.random() < 0.1:
        return np.delete(damaged, places).tobytes()
    damaged[places] = rng.choice([0, 255, damaged[places[0]] ^ 1, *rng.integers(256, size=3)], len(places))
    return damaged.tobytes()


def assert_declined_or_exact(rng, contents, **options):
    """Pillow must decode each file that the core does or calls sound, and to the same pixels."""
    marks, outcomes = new_marks(1 << 26), set()
    for content in contents:
        file = open_file(content, marks=marks, **options)
        if file is None or file.shape[0] * file.shape[1] > 10**6:
            outcomes.add("declined")
            continue
        boxes = [some_box(rng, *file.shape[:2]) for _ in range(3)]
        results = [(box, pixels) for box in boxes if (pixels := crop(file, box)) is not None]
        outcomes.add("decoded" if results else "declined")
        if results or file.is_sound:
            expected = by_pillow(content, **options)
            assert file.shape == expected.shape
            assert all(np.array_equal(pixels, part(expected, box)) for box, pixels in results)
    assert outcomes == {"declined", "decoded"}


def needs(format):
    return pytest.mark.skipif(DECODERS[format] == "Pillow", reason=f"the core has no library for {format}")
