"""Loading a JPEG file without decoding it."""

import io
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from PIL import Image, ImageFile, JpegImagePlugin

from stoker.base.context import current, plain_path
from stoker.core.program import MAX_SIDE
from stoker.core.sources import CHANNELS, Request, open_jpegs, to_pillow
from stoker.core.stand_in import noise
from stoker.deferred.images import defer, deferred_pixels
from stoker.deferred.pixels import DeferredPixels


class _PixelAccess:
    """What `load` returns. Most callers drop it, so it renders the image only when it is used."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self._access: Any = None

    def _real(self) -> Any:
        if self._access is None:
            self._access = self._image.im.pixel_access(self._image.readonly)
        return self._access

    def __getitem__(self, position: Any) -> Any:
        return self._real()[position]

    def __setitem__(self, position: Any, value: Any) -> None:
        self._real()[position] = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)


def load_image(image: Image.Image) -> Any:
    return NotImplemented if deferred_pixels(image) is None else _PixelAccess(image)


def load_file(image: ImageFile.ImageFile) -> Any:
    """Read the file, and leave the image as Pillow's `load` does. A file on which that may raise is its."""
    if not image.tile:
        return load_image(image)
    if (pixels := _read(image) if _is_plain_jpeg(image) else None) is None:
        current.context.timer.used().pillow_images[image.format or type(image).__name__] += 1
        return NotImplemented
    if image._exclusive_fp and image.fp:
        image.fp.close()
    image.tile, image.fp, image.map, image.readonly = [], None, None, 0
    return _PixelAccess(defer(image, pixels))


def _is_plain_jpeg(image: ImageFile.ImageFile) -> bool:
    """`draft` and a user's edits to the tile ask for other pixels than the file's."""
    return (
        type(image) is JpegImagePlugin.JpegImageFile
        and image.mode in CHANNELS
        and image.tile == [("jpeg", (0, 0, *image.size), 0, (image.mode, ""))]
        and not image.decoderconfig
        and max(image.size) <= MAX_SIDE
        and isinstance(image.fp, io.IOBase)
    )


def _read(image: Any) -> DeferredPixels | None:
    context, started = current.context, perf_counter()
    image.fp.seek(0)
    content = image.fp.read()
    context.timer.add("read", perf_counter() - started)
    (jpeg,) = open_jpegs([Request(content, 0, False, lambda: Image.open(io.BytesIO(content)))])
    if jpeg is None or jpeg.shape != (image.height, image.width, CHANNELS[image.mode]):
        return None
    pixels = DeferredPixels(jpeg, jpeg.shape, context.deferral.reuse)
    if not jpeg.native.is_complete():
        jpeg.counted = True
        try:
            pixels.array()  # Only decoding tells whether a progressive file is sound.
        except OSError:
            return None  # Pillow's own `load` words the error.
    return pixels


def trial(load: Callable[..., Any]) -> Iterator[Any]:
    for channels in 3, 1:
        with plain_path():
            to_pillow(noise(channels)).save(file := io.BytesIO(), "JPEG")
        load(image := Image.open(file))
        yield from (image.fp, image.tile, sorted(name for name in vars(image) if name[0] != "_"), image)
