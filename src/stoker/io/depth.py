"""Images of more than 8 bits, or of more bands than Pillow holds, on their way to an 8-bit PIL image."""

import io
import warnings
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, SAMPLESPERPIXEL, TiffImageFile

from stoker.io.tiff import fits_pillow, is_tiff, read_pages

#: The brightest level, of 255, in an image that counts as nearly black. 12-bit values reach 16.
NEARLY_BLACK = 20

KEEP_VALUES = (
    "To keep the stored values, read such files with stoker.io.read, as in "
    "DatasetFolder(root, stoker.io.read, extensions)."
)

#: The first warning about each folder and kind of loss.
_warnings: dict[tuple[str, str], str] = {}


def to_8_bits(image: ImageFile.ImageFile, file: BinaryIO, clip: bool) -> tuple[Image.Image, str | None]:
    """Prepare a newly opened image for `convert` to an 8-bit mode, and say what that loses, if anything.

    16-bit values are scaled down, or with `clip` are cut off at 255, as Pillow and so torchvision do.
    """
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image, clip)
    if isinstance(image, TiffImageFile):
        return _tiff(image, file, clip)
    return image, _darkness(image) if ";16" in stored_layout(image) and not clip else None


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
    values = np.asarray(image)
    lowest, highest = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    holds = f"holds values from {lowest:g} to {highest:g}"
    if clip or image.mode == "F":  # Floats have no range to scale from.
        if lowest < 0 or highest > 255:
            return image, f"{holds}, which Pillow clips to 0-255"
        brightest = 255 if clip else highest
    elif lowest < 0 or highest > 65535:
        raise ValueError("its 32-bit values do not fit 16 bits, so read it with stoker.io.read")
    else:
        info = {key: value for key, value in image.info.items() if key != "transparency"}
        image = Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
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
    if (bands := tags.get(SAMPLESPERPIXEL, 1)) > kept:
        return result, f"has {bands} bands, of which a PIL image holds only {kept}"
    return result, _darkness(result) if is_deep and not clip else None


def _darkness(high_bytes: Image.Image) -> str | None:
    if np.asarray(high_bytes.convert("RGB")).max() <= NEARLY_BLACK:
        return "uses little of its 16-bit range, so it is nearly black at 8 bits"
    return None


def warn_of_loss(name: str, loss: str, folder: str) -> None:
    """Repeat the first such warning about a folder, which Python then shows once and not for every file."""
    message = f"{name} {loss}, and the files beside it may be alike. {KEEP_VALUES}"
    kind = loss.rpartition(",")[2]  # What precedes the comma has the file's own numbers.
    warnings.warn(_warnings.setdefault((folder, kind), message), stacklevel=2)
