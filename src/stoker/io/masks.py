"""Files that hold a class for each pixel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image

from stoker.io.arrays import read
from stoker.io.images import Encoded

Array = npt.NDArray[Any]
#: A grey level, an index into a palette, or a colour.
Value = int | tuple[int, int, int]
#: What is stored for each class, in the order of their numbers; or the number for each stored value.
Values = Sequence[Value] | Mapping[Value, int]

JPEG_SUFFIXES = (".jpg", ".jpeg")
SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".webp", ".npy", *JPEG_SUFFIXES)


def as_mapping(values: Values) -> dict[Value, int]:
    pairs = list(values.items() if isinstance(values, Mapping) else ((v, n) for n, v in enumerate(values)))
    shapes = {np.shape(value) for value, _ in pairs}
    mapping: dict[Any, int] = {
        tuple(map(int, np.ravel(v))) if np.ndim(v) else int(np.sum(v)): int(n) for v, n in pairs
    }
    if shapes not in ({()}, {(3,)}) or len(mapping) < len(pairs):
        raise ValueError(
            f"values must be different numbers, as in [0, 255], or colours, as in [(0, 0, 0), (255, 0, 0)], "
            f"not {values!r}."
        )
    return mapping


def read_stored(path: str, exif: bool = False, colours: bool = False) -> Array:
    """Whole numbers as (H, W), or (H, W, 3) if the file is in colour or `colours` are asked for."""
    image, loss = (
        (None, None) if path.lower().endswith(".npy") else Encoded(path, None, exif).decode_with_loss()
    )
    if image is None or loss:
        stored = read(path, exif=exif)
    else:
        is_plain = Image.getmodebands(image.mode) == 1 and not colours
        if image.mode in ("RGBA", "LA") and _has_only_alpha(image):
            raise ValueError(
                f"{path} has its regions in its transparency alone. Save that channel as a grey PNG."
            )
        stored = np.array(image if is_plain else image.convert("RGB"))
    if stored.ndim == 3 and not colours and (stored == stored[..., :1]).all():
        stored = stored[..., 0]
    if (
        stored.ndim < 2
        or stored.shape[2:] not in ((), (3,))
        or (stored.dtype.kind == "f" and (stored % 1).any())
    ):
        raise ValueError(
            f"{path} holds {stored.dtype} of shape {stored.shape}, not a whole number for each pixel."
        )
    if stored.ndim == 3 and not 0 <= stored.min() <= stored.max() <= 255:
        raise ValueError(f"{path} has colours outside 0-255. Save the mask as grey, or as 8-bit colour.")
    # Pillow's True has the bits of 255.
    return (stored != 0).astype(np.uint8) if stored.dtype == bool else stored


def _has_only_alpha(image: Image.Image) -> bool:
    *colours, alpha = (np.ptp(np.asarray(band)) for band in image.split())
    return bool(alpha and not any(colours))


def count_values(stored: Array) -> dict[Value, int]:
    """How many pixels have each value."""
    if stored.ndim == 2 and stored.dtype == np.uint8:
        return {value: count for value, count in enumerate(Image.fromarray(stored).histogram()) if count}
    codes, counts = np.unique(_codes(stored), return_counts=True)
    return {_value(code, stored): count for code, count in zip(codes.tolist(), counts.tolist(), strict=True)}


def read_mask(path: str, values: Mapping[Value, int] | None, exif: bool) -> Array:
    """The class of each pixel: uint8, or int32 where that could not hold them."""
    has_colours = values is not None and isinstance(next(iter(values)), tuple)
    stored = read_stored(path, exif, has_colours)
    is_lossy = path.lower().endswith(JPEG_SUFFIXES)
    if stored.ndim == 3 and not has_colours and is_lossy and values is not None:
        stored = np.array(Image.fromarray(stored).convert("L"))
    if (stored.ndim == 3) != has_colours:
        raise ValueError(
            f"{path} holds {list(count_values(stored))[:8]}, which are "
            + (
                "no colours."
                if has_colours
                else "colours. Pass the colour of each class, in order, as values=."
            )
        )
    if values is None:
        return stored if stored.dtype == np.uint8 else stored.astype(np.int32)

    numbers = np.array(list(values.values()))
    numbers = numbers.astype(np.uint8 if 0 <= numbers.min() <= numbers.max() <= 255 else np.int32)
    if stored.ndim == 2 and stored.dtype == np.uint8:  # Far quicker than sorting the pixels.
        found, which = np.array(list(count_values(stored))), None
    else:
        found, which = np.unique(_codes(stored), return_inverse=True)
    pixels = np.array([_value(code, stored) for code in found.tolist()]).reshape(len(found), 1, -1)
    distances = np.abs(pixels - np.array(list(values)).reshape(1, len(values), -1)).sum(axis=2)
    # JPEG blurs the values, so there the nearest counts.
    if not is_lossy and (unknown := distances.min(axis=1) > 0).any():
        stray = _value(int(found[unknown.argmax()]), stored)
        raise ValueError(f"{path} has pixels of {stray}, which is not among values=. Add it there.")
    classes = numbers[distances.argmin(axis=1)]
    if which is not None:
        return np.reshape(classes.take(which), stored.shape[:2])
    table = np.zeros(256, classes.dtype)
    table[found] = classes
    return table.take(stored)


def _codes(stored: Array) -> Array:
    """One number for each pixel."""
    if stored.ndim == 2:
        return stored.astype(np.int64)
    red, green, blue = np.moveaxis(stored.astype(np.int32), 2, 0)
    return np.asarray(red << 16 | green << 8 | blue)


def _value(code: int, stored: Array) -> Value:
    return code if stored.ndim == 2 else (code >> 16, code >> 8 & 255, code & 255)
