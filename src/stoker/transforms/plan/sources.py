"""Turn images of every kind into what the core reads."""

import os
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

from stoker import _native
from stoker.base.context import current
from stoker.base.timer import profiled
from stoker.io.images import Decoded, Encoded, Pixels
from stoker.transforms.plan.instructions import Program, table_of_each

Source = _native.Jpeg | _native.Lent | Pixels

#: A batch is worked through in groups, so that it never holds more than about this much in files or pixels.
_GROUP_BYTES = 32 << 20
_CHANNELS = {"RGB": 3, "L": 1}
_MAX_PIXELS = 1 << 29


def suits_core(image: Any) -> bool:
    """Whether this is, or stands for, a PIL image of mode RGB or L."""
    if isinstance(image, Encoded):
        return image.mode in _CHANNELS
    if isinstance(image, Decoded):
        return suits_as_pixels(image.pixels.dtype, image.pixels.shape)
    return isinstance(image, Image.Image) and image.mode in _CHANNELS and 0 not in image.size


def suits_as_pixels(dtype: Any, shape: tuple[int, ...]) -> bool:
    return bool(dtype == np.uint8) and len(shape) >= 2 and shape[2:] in ((), (1,), (3,)) and 0 not in shape


def in_groups(images: Sequence[Any]) -> Iterator[tuple[list[Source], list[float]]]:
    """Open the images a group at a time. Gives their sources and the seconds that each has taken."""
    done = 0
    while done < len(images):
        jpegs = iter(_open_jpegs([image for image in images[done:] if isinstance(image, Encoded)]))
        sources: list[Source] = []
        seconds: list[float] = []
        held = read = 0.0
        for image in images[done:]:
            jpeg = next(jpegs, ...) if isinstance(image, Encoded) else None
            if jpeg is ...:
                break
            source: Source
            if jpeg is not None:
                source, taken = jpeg, jpeg.read_seconds
                read += taken
            elif isinstance(image, Decoded):
                source, taken = image.pixels, 0.0
            else:
                started = perf_counter()
                source = by_pillow(image)
                taken = perf_counter() - started
                held += 4 * source.shape[0] * source.shape[1]
            sources.append(source)
            seconds.append(taken)
            if held > _GROUP_BYTES:
                yield sources, seconds
                done += len(sources)
                sources, seconds, held = [], [], 0
        if read:
            current.context.timer.add("read", read)
        if sources:
            yield sources, seconds
            done += len(sources)


def _open_jpegs(images: Sequence[Encoded]) -> list[_native.Jpeg | None]:
    if not (images and _native.DECODES_JPEG):
        return [None] * len(images)
    requests = [
        (os.fsencode(source), isinstance(source, str), _CHANNELS[mode or ""], bool(exif))
        for source, mode, exif, *_ in images
    ]
    # Above its limit Pillow warns or refuses, so it gets those files.
    max_pixels = int(min(Image.MAX_IMAGE_PIXELS or _MAX_PIXELS, _MAX_PIXELS))
    with profiled("read"):
        return _native.open_jpegs(requests, max_pixels, _GROUP_BYTES)


def decode(image: Any) -> Any:
    """The PIL image that a placeholder stands for. Anything else passes."""
    if isinstance(image, Encoded):
        with current.context.timer.stage("decode"):
            return image.decode()
    return image.decode() if isinstance(image, Decoded) else image


def by_pillow(image: Encoded | Image.Image) -> Source:
    picture = decode(image)
    picture.load()
    # Since 11.2 Pillow lends out the memory that it owns, if that is in one piece.
    if picture.mode == "RGB" and not picture.readonly and hasattr(picture, "__arrow_c_array__"):
        try:
            return _native.Lent(picture.__arrow_c_array__()[1], picture.height, picture.width)
        except ValueError:
            pass
    return np.asarray(picture)


def decode_pixels(image: Encoded) -> Pixels:
    """`np.asarray(image.decode())`, by the core where it can."""
    if suits_core(image) and (jpeg := _open_jpegs([image])[0]) is not None:
        channels, timer = jpeg.shape[2], current.context.timer
        output = _native.Output(bytes(range(256)) * channels, 1, True, [0] * channels, [1] * channels)
        pixels = np.empty(jpeg.shape, np.uint8)
        timer.add("read", jpeg.read_seconds)
        unchanged = table_of_each([Program(*jpeg.shape)])
        with timer.stage("decode"):
            declined, _, _ = _native.render((jpeg,), unchanged, output, pixels[None])
        if not declined:
            return pixels if channels == 3 else pixels[..., 0]
    return np.asarray(decode(image))
