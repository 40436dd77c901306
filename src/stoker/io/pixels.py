"""Image files as arrays at their full depth."""

import io
import sys
from typing import Any, NamedTuple, cast

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageFile, ImageOps, ImageSequence

from stoker.io.images import Encoded

Array = npt.NDArray[Any]

#: The most pixels in all the frames of one file.
MAX_PIXELS = 2**31

_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class Options(NamedTuple):
    #: Turn the image upright.
    exif: bool = False
    #: Leave a palette PNG as indices.
    indices: bool = False
    #: Turn a PNG's transparent colour into an alpha channel.
    transparency: bool = False
    #: Take only the luminance of a JPEG.
    luminance: bool = False
    #: The formats of which only the first frame is wanted. Those of cameras' MPO files are previews.
    stills: tuple[str, ...] = ("MPO",)


def decode_frames(source: str | bytes, options: Options) -> tuple[list[Array], str | None]:
    """Decode each frame to HW, or to HWC with grey and alpha, RGB or RGBA channels; and name the format."""
    try:
        with _open(source) as image:
            count = 1 if image.format in options.stills else getattr(image, "n_frames", 1)
            if count * image.width * image.height > MAX_PIXELS:
                raise ValueError(f"its {count} frames hold more than the limit of {MAX_PIXELS} pixels")
            if options.luminance:
                image.draft("L", None)
            if count == 1:
                return [_decode_still(image, source, options)], image.format
            return _decode_sequence(image, source, options), image.format
    except Exception as error:  # Pillow's format plugins report damage with many types.
        encoded = Encoded(source, mode=None)
        encoded.decode()  # Raises the usual error, unless the fault lies past the first frame.
        raise OSError(f"Cannot decode {encoded.label}: {str(error).rstrip('.')}.") from error


def _open(source: str | bytes, frame: int = 0) -> ImageFile.ImageFile:
    image = Image.open(source if isinstance(source, str) else io.BytesIO(source))
    if frame:
        image.seek(frame)
    return image


def _decode_sequence(image: ImageFile.ImageFile, source: str | bytes, options: Options) -> list[Array]:
    if image.format == "TIFF":
        kind = (image.size, image.mode)  # Pages of another kind are previews.
        pages = (page for page in ImageSequence.Iterator(image) if (page.size, page.mode) == kind)
        return [_decode_still(cast(ImageFile.ImageFile, page), source, options) for page in pages]
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return [_to_array(frame.convert(mode), options.exif) for frame in ImageSequence.Iterator(image)]


def _decode_still(image: ImageFile.ImageFile, source: str | bytes, options: Options) -> Array:
    exif = options.exif
    layout = _layout(image.tile[0].args) if image.tile and image.format in ("PNG", "TIFF") else ""
    if layout[:-1] in ("RGB;16", "RGBA;16", "RGBX;16", "LA;16"):
        pixels = _decode_deep_colour(source, image.tell(), layout, exif)
    elif image.mode in ("P", "PA") and not (options.indices and image.format == "PNG"):
        return _to_array(image.convert("RGBA" if image.has_transparency_data else "RGB"), exif)
    elif image.mode in ("1", "CMYK", "YCbCr", "LAB", "HSV"):
        pixels = _to_array(image.convert("L" if image.mode == "1" else "RGB"), exif)
    else:
        pixels = _to_array(image, exif)
        if image.mode == "I" and image.format in ("PPM", "PNG"):  # Pillow widens their 16 bits to 32.
            pixels = pixels.astype(np.uint16)

    if options.transparency and "transparency" in image.info:
        clear = image.info["transparency"]
        # Pillow stretches 2-bit and 4-bit greys to 8 bits, but in older versions not the transparent one.
        if (step := {"L;2": 85, "L;4": 17}.get(layout)) and clear < step:
            clear *= step
        opaque = (np.atleast_3d(pixels) != clear).any(axis=2)
        pixels = np.dstack([pixels, opaque.astype(pixels.dtype) * np.iinfo(pixels.dtype).max])
    return pixels


def _layout(decoder_arguments: Any) -> str:
    return str(decoder_arguments if isinstance(decoder_arguments, str) else decoder_arguments[0])


def _decode_deep_colour(source: str | bytes, frame: int, layout: str, exif: bool) -> Array:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low."""

    def decode_as(layout: str) -> npt.NDArray[np.uint16]:
        with _open(source, frame) as image:
            image.tile = [
                tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
                for tile in image.tile
            ]
            return _to_array(image, exif).astype(np.uint16)

    if layout == "LA;16B":
        both = decode_as("RGBA")
        return both[..., ::2] << 8 | both[..., 1::2]
    return decode_as(layout) << 8 | decode_as(layout[:-1] + _OTHER_ORDER[layout[-1]])


def _to_array(image: Image.Image, exif: bool) -> Array:
    pixels = np.asarray(ImageOps.exif_transpose(image) if exif else image)
    return pixels.astype(pixels.dtype.newbyteorder("="))
