"""What the core reads: JPEG files, arrays, and Pillow's own memory."""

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
    #: 0 for the file's own number.
    channels: int
    #: Whether EXIF orientation matters.
    upright: bool
    #: Decodes the file, or raises, if the core finds it damaged.
    by_pillow: Callable[[], Image.Image]


@dataclass(slots=True)
class Jpeg:
    """A file in memory, whose header the core has accepted."""

    native: _native.Jpeg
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
    """Whether the core was built with libjpeg-turbo. If not, Pillow decodes."""
    return _native.DECODES_JPEG


def open_jpegs(requests: Sequence[Request]) -> list[Jpeg | None]:
    """Read the first files, up to `GROUP_BYTES` and at least one. None stands for one left to Pillow."""
    if not (requests and native_jpeg() and current.context.fuse):
        return [None] * len(requests)
    plain = [(os.fsencode(r.file), isinstance(r.file, str), r.channels, bool(r.upright)) for r in requests]
    # Above its limit Pillow warns or refuses, so it gets those files.
    max_pixels = int(min(Image.MAX_IMAGE_PIXELS or _MAX_PIXELS, _MAX_PIXELS))
    with profiled("read"):
        opened = _native.open_jpegs(plain, max_pixels, GROUP_BYTES)
    current.context.timer.add("read", sum((jpeg.read_seconds for jpeg in opened if jpeg), 0.0))
    return [jpeg and Jpeg(jpeg, request.by_pillow) for jpeg, request in zip(opened, requests, strict=False)]


def holds_image(dtype: Any, shape: tuple[int, ...]) -> bool:
    """Whether the core reads an array of this type and shape."""
    return bool(dtype == np.uint8) and len(shape) >= 2 and shape[2:] in ((), (1,), (3,)) and 0 not in shape


def memory_of(image: Image.Image) -> _native.Lent | Pixels:
    """The pixels of an RGB or grey image, without a copy where Pillow allows that."""
    image.load()
    # Pillow lends out the memory that it owns, if that is in one piece.
    if _LENDS_MEMORY and image.mode == "RGB" and not image.readonly:
        try:
            return _native.Lent(image.__arrow_c_array__()[1], image.height, image.width)
        except ValueError:
            pass
    return np.asarray(image)


def to_pillow(pixels: Pixels) -> Image.Image:
    """A copy of HW or HWC pixels in Pillow's own memory."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return image.copy() if image.readonly else image
