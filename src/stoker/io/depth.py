"""Images of more than 8 bits, or of more bands than Pillow holds, on their way to an 8-bit PIL image."""

import io
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, SAMPLESPERPIXEL, TiffImageFile

from stoker.core.lost_values import clipping, is_deep_grey, value_range
from stoker.io.tiff import fits_pillow, is_tiff, read_pages

#: The brightest level, of 255, in an image that counts as nearly black. 12-bit values reach 16.
NEARLY_BLACK = 20


def to_8_bits(image: ImageFile.ImageFile, file: BinaryIO, clip: bool) -> tuple[Image.Image, str | None]:
    """Prepare a newly opened image for `convert` to an 8-bit mode, and say what that loses, if anything.

    16-bit values are scaled down, or with `clip` are cut off at 255, as Pillow and so torchvision do.
    """
    if is_deep_grey(image.mode):
        return _deep_grey(image, clip)
    if isinstance(image, TiffImageFile):
        return _tiff(image, file, clip)
    return image, _darkness(image) if ";16" in stored_layout(image) and not clip else None


def loss_on_opening(image: ImageFile.ImageFile) -> str | None:
    """What a newly opened image lacks of its file even in its own mode, if anything."""
    is_deep = ";16" in stored_layout(image)
    if isinstance(image, TiffImageFile):
        if loss := _lost_bands(image):
            return loss
        is_deep = max(image.tag_v2.get(BITSPERSAMPLE, (1,))) > 8
    if is_deep and not is_deep_grey(image.mode):
        return "has 16 bits in each of several bands, of which a PIL image holds only the upper 8"
    return None


def exceeds_pillow(data: bytes) -> bool:
    """Whether an image file has 16-bit colour, or bands or pages, that no PIL image could hold."""
    if data.startswith(b"\x89PNG"):
        return data[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # The depth and the colour type.
    return is_tiff(file := io.BytesIO(data)) and not fits_pillow(file)


def stored_layout(image: ImageFile.ImageFile) -> str:
    """Pillow's name for the pixels in a PNG file that is not loaded yet, such as "RGB;16B"."""
    arguments = image.tile[0].args if image.tile and image.format == "PNG" else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _deep_grey(image: Image.Image, clip: bool) -> tuple[Image.Image, str | None]:
    lowest, highest = value_range(image)
    holds = f"holds values from {lowest:g} to {highest:g}"
    if clip or image.mode == "F":  # Floats have no range to scale from.
        if loss := clipping(lowest, highest):
            return image, loss
        brightest = 255 if clip else highest
    elif lowest < 0 or highest > 65535:
        raise ValueError("its 32-bit values do not fit 16 bits, so read it with stoker.io.read")
    else:
        info = {key: value for key, value in image.info.items() if key != "transparency"}
        image = Image.fromarray(((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8))
        image.info, brightest = info, highest / 257
    return image, f"{holds}, so it is nearly black at 8 bits" if 0 < brightest <= NEARLY_BLACK else None


def _tiff(image: TiffImageFile, file: BinaryIO, clip: bool) -> tuple[Image.Image, str | None]:
    tags, kept = image.tag_v2, len(image.getbands())
    is_deep = max(tags.get(BITSPERSAMPLE, (1,))) > 8
    result: Image.Image = image
    if is_deep and tags.get(PLANAR_CONFIGURATION) == 2:
        if clip:
            return image, "has a 16-bit plane for each colour, which Pillow may misread"
        high_bytes = (read_pages(file, "a TIFF file", exif=True)[0][..., :kept] >> 8).astype(np.uint8)
        result = Image.frombytes(image.mode, high_bytes.shape[1::-1], high_bytes.tobytes())
    return result, _lost_bands(image) or (_darkness(result) if is_deep and not clip else None)


def _lost_bands(image: TiffImageFile) -> str | None:
    bands, kept = image.tag_v2.get(SAMPLESPERPIXEL, 1), len(image.getbands())
    return f"has {bands} bands, of which a PIL image holds only {kept}" if bands > kept else None


def _darkness(high_bytes: Image.Image) -> str | None:
    if np.asarray(high_bytes.convert("RGB")).max() <= NEARLY_BLACK:
        return "uses little of its 16-bit range, so it is nearly black at 8 bits"
    return None
