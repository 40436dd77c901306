"""Turning images upright by their EXIF orientation."""

from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import ExifTags, Image, ImageOps


def upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose`, which also takes a photo whose other tags are mistyped."""
    image.load()
    try:
        image.getexif().tobytes()
    except Exception:  # Pillow reads such tags, but fails with many types when it writes them back.
        tags = image.getexif()
        for tag in tags.keys() - {ExifTags.Base.Orientation}:
            del tags[tag]
        image.info["exif"] = tags.tobytes()
    return ImageOps.exif_transpose(image)


def upright_array(pixels: npt.NDArray[Any], orientation: int) -> npt.NDArray[Any]:
    """Turn HW or HWC pixels of any type."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    mirrored = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    return np.ascontiguousarray(np.flip(pixels, mirrored))
