"""Image files as arrays at their full depth."""

import io
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageFile, ImageSequence

from stoker.core.program import Program
from stoker.core.render import render_pixels
from stoker.core.sources import Request, open_files
from stoker.deferred.scope import notice_image
from stoker.io import tiff
from stoker.io.depth import stored_layout
from stoker.io.exif import upright
from stoker.io.images import Encoded

Array = npt.NDArray[Any]

#: The most pixels in all the frames of one file.
MAX_PIXELS = 2**31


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
    """Decode each frame to HW or HWC, and name the format."""
    encoded = Encoded(source, mode=None)
    if (decoded := _decode_natively(source, options)) is not None:
        notice_image(*decoded[0][0].shape[1::-1])  # torchvision's steps on the tensor have stand-ins too.
        return decoded
    with open(source, "rb") if isinstance(source, str) else io.BytesIO(source) as file:
        if tiff.is_tiff(file):
            return _decode_tiff(file, encoded.label, options.exif), "TIFF"
    try:
        with _open(source) as image:
            count = 1 if image.format in options.stills else getattr(image, "n_frames", 1)
            if count * image.width * image.height > MAX_PIXELS:
                raise ValueError(f"its {count} frames hold more than the limit of {MAX_PIXELS} pixels")
            if options.luminance:
                image.draft("L", None)
            if count == 1:
                return [_decode_still(image, source, options)], image.format
            return _decode_sequence(image, options), image.format
    except Exception as error:  # Pillow's format plugins report damage with many types.
        encoded.decode_with_loss()  # Raises the usual error, unless the fault lies past the first frame.
        raise OSError(f"Cannot decode {encoded.label}: {str(error).rstrip('.')}.") from error


def _decode_natively(source: str | bytes, options: Options) -> tuple[list[Array], str] | None:
    def request(channels: int) -> Request:
        return Request(
            source, channels, options.exif, Encoded(source, "RGB" if channels else None, options.exif).decode
        )

    (file,) = open_files([request(0)])
    if file is None or (options.luminance and file.native.format == "JPEG" and file.shape[2] == 3):
        return None
    wants_colours = file.native.has_palette and not options.indices
    if file.native.has_transparency and (wants_colours or options.transparency):
        return None
    if wants_colours and (file := open_files([request(3)])[0]) is None:
        return None
    pixels = render_pixels(Program.of(file))
    return [pixels if pixels.shape[2] == 3 else pixels[..., 0]], file.native.format


def _decode_tiff(file: BinaryIO, name: str, exif: bool) -> list[Array]:
    try:
        return tiff.read_pages(file, name, exif)
    except Exception as error:  # tifffile and its codecs report damage with many types.
        raise OSError(f"Cannot decode {name}: {str(error).rstrip('.')}.") from error


def _open(source: str | bytes) -> ImageFile.ImageFile:
    return Image.open(source if isinstance(source, str) else io.BytesIO(source))


def _decode_sequence(image: ImageFile.ImageFile, options: Options) -> list[Array]:
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return [_to_array(frame.convert(mode), options.exif) for frame in ImageSequence.Iterator(image)]


def _decode_still(image: ImageFile.ImageFile, source: str | bytes, options: Options) -> Array:
    exif = options.exif
    layout = stored_layout(image)
    if layout in ("RGB;16B", "RGBA;16B", "LA;16B"):
        pixels = _decode_deep_colour(source, layout, exif)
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


def _decode_deep_colour(source: str | bytes, layout: str, exif: bool) -> Array:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low."""

    def decode_as(layout: str) -> npt.NDArray[np.uint16]:
        with _open(source) as image:
            image.tile = [
                tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
                for tile in image.tile
            ]
            return _to_array(image, exif).astype(np.uint16)

    if layout == "LA;16B":
        both = decode_as("RGBA")
        return both[..., ::2] << 8 | both[..., 1::2]
    return decode_as(layout) << 8 | decode_as(layout[:-1] + "L")


def _to_array(image: Image.Image, exif: bool) -> Array:
    pixels = np.asarray(upright(image) if exif else image)
    return pixels.astype(pixels.dtype.newbyteorder("="))
