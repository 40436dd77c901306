"""Images that are stored inside records."""

import io
import re
from typing import Any

from PIL import Image, UnidentifiedImageError

# JPEG, PNG, GIF, WebP, TIFF, AVIF and BMP. Pillow's own guess would take much other data for an image.
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|....ftypavif|BM....\0\0\0\0", re.DOTALL
)


def looks_like_image(value: Any) -> bool:
    data = value.get("bytes") if isinstance(value, dict) else value
    return isinstance(data, bytes) and _SIGNATURE.match(data) is not None


def open_image(data: bytes) -> Image.Image:
    """The image in the mode it was stored in. Only its header is read, so a JPEG can take the native path."""
    try:
        return Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise UnidentifiedImageError("it is in no known image format" if data else "it is empty") from None
