"""The values in a TIFF file, through tifffile."""

import struct
import warnings
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
from PIL import Image

from stoker.io.exif import upright_array

Array = npt.NDArray[Any]

#: The most values in one file, over all its pages and bands.
MAX_VALUES = 2**32

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: The colour models whose values are codes for colours, and the bands of each.
_COLOUR_CODES = {"MINISWHITE": 1, "PALETTE": 1, "SEPARATED": 4, "YCBCR": 3, "CIELAB": 3}


def is_tiff(file: BinaryIO) -> bool:
    file.seek(0)
    head = file.read(4)
    file.seek(0)
    return head in _SIGNATURES


def read_pages(file: BinaryIO, name: str, exif: bool = False) -> list[Array]:
    """Each page as HW or HWC, without the file's thumbnails, overviews and masks."""
    with _open(file) as tiff:
        pages = _main_pages(tiff, name)
        # ImageJ describes only the first page of a large stack.
        is_stack = len(pages) == 1 and (tiff.is_imagej or tiff.is_shaped) and tiff.series[0].is_truncated
        if (tiff.series[0].size if is_stack else len(pages) * pages[0].size) > MAX_VALUES:
            raise ValueError(f"it holds more than the limit of {MAX_VALUES} values")
        if _holds_colour_codes(pages[0]):
            return [_colours(file, page.index) for page in pages]
        _check_whole(tiff, pages)
        stored = [tiff.series[0].asarray()] if is_stack else [page.asarray() for page in pages]
        frames = [frame for values in stored for frame in _bands_last(values, pages[0])]
        orientation = pages[0].tags.valueof("Orientation", 1) if exif else 1
    return [upright_array(frame, orientation) for frame in frames]


def describe_bands(file: BinaryIO) -> str:
    """Such as "13 bands of uint16"."""
    with _open(file) as tiff:
        page = tiff.pages.first
        return f"{page.samplesperpixel} band{'s' * (page.samplesperpixel > 1)} of {page.dtype}"


def fits_pillow(file: BinaryIO) -> bool:
    """Whether one PIL image can hold all its values."""
    with _open(file) as tiff:
        page = tiff.pages.first
        if sum(not (each.aspage().is_reduced or each.aspage().is_mask) for each in tiff.pages) > 1:
            return False
        if page.samplesperpixel == 1:
            return page.dtype in ("bool", "uint8", "uint16", "int16", "int32", "float32")
        is_described = len(page.extrasamples) <= 1 and all(page.extrasamples)  # The one extra band is alpha.
        return bool(page.dtype == np.uint8 and page.samplesperpixel <= 4 and is_described)


def _open(file: BinaryIO) -> Any:
    import tifffile  # Slow to import, and few programs need it.

    file.seek(0)
    tiff = tifffile.TiffFile(file)
    if not tiff.pages:
        raise ValueError("it is cut short before its first page")
    return tiff


def _main_pages(tiff: Any, name: str) -> list[Any]:
    every = [page.aspage() for page in tiff.pages]
    pages = [page for page in every if not (page.is_reduced or page.is_mask)] or every
    alike = [page for page in pages if (page.shape, page.dtype) == (pages[0].shape, pages[0].dtype)]
    if len(alike) < len(pages):
        warnings.warn(
            f"{len(pages) - len(alike)} of the {len(pages)} pages of {name} differ from the first in size or "
            "type, and are left out. To have them, read the file with tifffile.",
            stacklevel=2,
        )
    return alike


def _check_whole(tiff: Any, pages: list[Any]) -> None:
    """tifffile only logs that it has lost the later pages."""
    file, layout = tiff.filehandle, tiff.tiff
    file.seek(tiff.pages.next_page_offset)
    link = file.read(layout.offsetsize)
    if len(link) < layout.offsetsize or struct.unpack(layout.offsetformat, link)[0] >= file.size:
        raise ValueError(f"it is cut short after {len(pages)} of its pages")


def _holds_colour_codes(page: Any) -> bool:
    bands = _COLOUR_CODES.get(getattr(page.photometric, "name", ""))
    is_coded = page.dtype == np.uint8 and page.samplesperpixel == bands
    return bool(is_coded or (page.bitspersample < 8 and page.samplesperpixel == 1))


def _colours(file: BinaryIO, page: int) -> Array:
    image = Image.open(file)
    image.seek(page)
    return np.array(image.convert("L" if image.mode in ("1", "L") else "RGB"))


def _bands_last(values: Array, page: Any) -> Array:
    """To NHW or NHWC. A page's own shape is planes, depth, height, width and interleaved bands."""
    planes, _, height, width, interleaved = page.shaped
    values = np.moveaxis(values.reshape(-1, *page.shaped), 1, -1)
    bands = planes * interleaved
    return values.reshape((-1, height, width, bands) if bands > 1 else (-1, height, width))
