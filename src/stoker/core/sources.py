"""What the core reads: image files, arrays, and Pillow's own memory."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import PIL
from PIL import Image

from stoker import _native
from stoker.base.context import current
from stoker.base.timer import profiled
from stoker.core import libraries as libraries  # Importing it binds them.
from stoker.core.marks import MARKS

Pixels = npt.NDArray[np.uint8]

#: The modes of Pillow that the core holds.
CHANNELS = {"RGB": 3, "L": 1}
#: A batch is worked through in groups, so that it never holds more than about this much in files or pixels.
GROUP_BYTES = 32 << 20
_MAX_PIXELS = 1 << 29
# 11.2 can too, but never frees what it has lent.
_LENDS_MEMORY = tuple(map(int, PIL.__version__.split(".")[:2])) >= (11, 3)


class Request(NamedTuple):
    #: A path, or a file's content.
    file: str | bytes
    #: 0 for what the file holds. Of a file with a palette, that is the indices.
    channels: int
    #: Whether to turn the image by its EXIF orientation.
    upright: bool
    #: Decodes the file, or raises, if the core finds it damaged.
    by_pillow: Callable[[], Image.Image]
    #: The width and height that a JPEG may be reduced to, as by Pillow's `draft`.
    draft: tuple[int, int] | None = None


@dataclass(slots=True)
class File:
    """A file in memory, whose structure the core has accepted."""

    native: _native.File
    by_pillow: Callable[[], Image.Image]
    #: So that a file which is decoded twice counts once.
    counted: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.native.shape


@dataclass(slots=True)
class Rows:
    """Some images out of one uint8 array, NHW or NHWC."""

    array: Pixels
    indices: npt.NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image."""
        return self.array.shape[1:]


def native_jpeg() -> bool:
    """Whether the core decodes JPEG, as every build does."""
    return True


def open_files(requests: Sequence[Request]) -> list[File | None]:
    """Read the first files, up to `GROUP_BYTES` and at least one. None stands for one left to Pillow."""
    if not (requests and current.context.fuse):
        return [None] * len(requests)
    plain = [
        (os.fsencode(file), isinstance(file, str), channels, bool(upright), *(draft or (0, 0)))
        for file, channels, upright, _, draft in requests
    ]
    # Above its limit Pillow warns or refuses, so it gets those files.
    max_pixels = int(min(Image.MAX_IMAGE_PIXELS or _MAX_PIXELS, _MAX_PIXELS))
    with profiled("read"):
        opened = _native.open_files(plain, max_pixels, GROUP_BYTES, MARKS.native)
    current.context.timer.add("read", sum((file.read_seconds for file in opened if file), 0.0))
    return [file and File(file, request.by_pillow) for file, request in zip(opened, requests, strict=False)]


def holds_image(dtype: Any, shape: tuple[int, ...]) -> bool:
    """Whether the core reads an array of this type and shape."""
    return bool(dtype == np.uint8) and len(shape) >= 2 and shape[2:] in ((), (1,), (3,)) and 0 not in shape


def load_once(image: Image.Image) -> None:
    """`image.load()` in a stand-in. If it fails, the call must not be tried again by Pillow.

    The second `load` of a damaged file raises nothing, and gives half a picture.
    """
    try:
        image.load()
    except Exception as error:
        vars(error)["_from_loading"] = True
        raise


def is_from_loading(error: Exception) -> bool:
    return "_from_loading" in vars(error)


def memory_of(image: Image.Image) -> _native.Lent | Pixels:
    """The pixels of an RGB or grey image, without a copy where Pillow allows that."""
    load_once(image)
    # Pillow lends out the memory that it owns, if that is in one piece.
    if _LENDS_MEMORY and image.mode == "RGB" and not image.readonly:
        try:
            return _native.Lent(image.__arrow_c_array__()[1], image.height, image.width)
        except ValueError:
            pass
    return np.asarray(image)


def to_pillow(pixels: Pixels) -> Image.Image:
    """A copy of HW or HWC pixels in Pillow's own memory."""
    if pixels.shape[2:] == (3,) and pixels.dtype == np.uint8 and pixels.flags.c_contiguous and pixels.size:
        image = Image.new("RGB", pixels.shape[1::-1], None)  # `fromarray` would paint it black first.
        image.frombytes(pixels.data)
        return image
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return image.copy() if image.readonly else image
