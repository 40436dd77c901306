"""Images on their way to a transform, and their decoding by Pillow."""

import io
import marshal
import os
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from stoker.base.context import current
from stoker.core import sources
from stoker.core.lost_values import KEEP_VALUES, is_deep_grey, warn_of_loss
from stoker.core.program import Program
from stoker.core.render import render_pixels
from stoker.core.sources import Pixels as Pixels
from stoker.deferred.images import image_over
from stoker.io import depth, tiff
from stoker.io.exif import upright

#: A width and a height, or one number for both.
Draft = int | tuple[int, int]

_SKIP_HINT = 'Repair or remove the file, or give the loader on_error="skip".'


class Encoded(NamedTuple):
    """An image that is not decoded yet: a file's path or its content."""

    source: str | bytes
    #: The Pillow mode to convert to. None keeps the file's own mode and depth.
    mode: str | None = "RGB"
    #: Whether to turn the image upright by its EXIF orientation.
    exif: bool = False
    #: What errors call the image, where that is not its path.
    name: str | None = None
    #: Whether 16-bit grey is cut off at 255, as torchvision's datasets have it, and not scaled to 8 bits.
    clip: bool = False
    #: The width and height that a JPEG may be reduced to while it is decoded, as by Pillow's `draft`.
    draft: tuple[int, int] | None = None

    @property
    def label(self) -> str:
        if self.name is not None:
            return self.name
        return self.source if isinstance(self.source, str) else f"<{len(self.source)} bytes>"

    def _open(self) -> BinaryIO:
        return open(self.source, "rb") if isinstance(self.source, str) else io.BytesIO(self.source)

    def request(self) -> sources.Request:
        """How to ask the core for this image, if its mode is RGB or L."""
        return sources.Request(
            self.source, sources.CHANNELS[self.mode or ""], self.exif, self.decode, self.draft
        )

    def metadata(self) -> dict[Any, Any]:
        """The part of a PIL image's `info` that says how its pixels are to be shown."""
        keys = ("icc_profile",) if self.exif else ("icc_profile", "exif", "xmp")
        with self._open() as file:
            info = Image.open(file).info
        return {key: info[key] for key in keys if key in info}

    def decode(self) -> Image.Image:
        image, loss = self.decode_with_loss()
        if loss:
            folder = os.path.dirname(self.source) if isinstance(self.source, str) else ""
            warn_of_loss(self.label, loss, folder)
        return image

    def decode_with_loss(self) -> tuple[Image.Image, str | None]:
        """The image, and what it has lost of the values in the file, if anything."""
        with self._open() as file:
            try:
                opened, context = _identify(file), current.context
                if context.fuse and context.deferral is None:  # Otherwise loading counts it.
                    context.timer.used().pillow_images[str(opened.format)] += 1
                if self.draft:
                    opened.draft(None, self.draft)
                image: Image.Image
                if self.mode is None or is_deep_grey(self.mode):
                    image, loss = opened, depth.loss_on_opening(opened)
                else:
                    image, loss = depth.to_8_bits(opened, file, self.clip)
                if self.exif:
                    image = upright(image)
                # A plain image in every case, so that nothing refers to the closed file.
                return image.copy() if self.mode is None else image.convert(self.mode), loss
            except _NoPilImage as error:
                raise UnidentifiedImageError(f"Cannot decode {self.label}: {error}") from None
            except UnidentifiedImageError:
                cause = "it is in no known image format" if file.seek(0, os.SEEK_END) else "it is empty"
                raise UnidentifiedImageError(f"Cannot decode {self.label}: {cause}. {_SKIP_HINT}") from None
            except Image.DecompressionBombError as error:
                raise Image.DecompressionBombError(
                    f"Cannot decode {self.label}: {error} If the file is sound, raise "
                    "PIL.Image.MAX_IMAGE_PIXELS."
                ) from None
            except Exception as error:  # Pillow's format plugins report damage with many types.
                cause = str(error).rstrip(".") or type(error).__name__
                raise OSError(f"Cannot decode {self.label}: {cause}. {_SKIP_HINT}") from error


@dataclass(slots=True)
class Decoded:
    """uint8 pixels, HW or HWC, that stand for a PIL image."""

    pixels: Pixels
    #: The `metadata()` of the file, marshalled, since it is seldom asked for. Empty for none.
    packed_metadata: bytes | Pixels = b""

    def metadata(self) -> dict[Any, Any]:
        return marshal.loads(bytes(self.packed_metadata)) if len(self.packed_metadata) else {}

    def decode(self) -> Image.Image:
        return image_over(self.pixels, self.metadata())


class Rows(sources.Rows):
    """Rows that each stand for a PIL image."""

    def __getitem__(self, place: int) -> Decoded:
        return Decoded(self.array[self.indices[place]])


def draft_size(draft: Draft | None) -> tuple[int, int] | None:
    """Check the argument `draft=` of a dataset."""
    if draft is None:
        return None
    sides = tuple(draft) if isinstance(draft, tuple | list) else (draft, draft)
    if len(sides) != 2 or not all(_is_side(side) for side in sides):
        raise ValueError(
            "draft= takes the least size in pixels that a photo must keep, as a whole number such as 512 or "
            f"as (width, height), not {draft!r}."
        )
    return int(sides[0]), int(sides[1])


def _is_side(side: Any) -> bool:
    return isinstance(side, int | np.integer) and not isinstance(side, bool) and 0 < int(side) < 2**31


def decode_pixels(image: Encoded) -> Pixels:
    """`np.array(image.decode())`, by the core where it can."""
    if image.mode in sources.CHANNELS and (file := sources.open_files([image.request()])[0]):
        pixels = render_pixels(Program.of(file))
        return pixels if image.mode == "RGB" else pixels[..., 0]
    with current.context.timer.stage("decode"):
        return np.array(image.decode())


class _NoPilImage(Exception):
    """A sound file of a kind that Pillow has no mode for."""


def _identify(file: BinaryIO) -> ImageFile.ImageFile:
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        if not tiff.is_tiff(file):
            raise
        bands = tiff.describe_bands(file)
        raise _NoPilImage(f"it is a TIFF of {bands}, which no PIL image holds. {KEEP_VALUES}") from None
