"""Warnings that a PIL image has lost some of the values in its file."""

import os
import warnings

import numpy as np
from PIL import Image, ImageFile

from stoker.core.sources import load_once

KEEP_VALUES = (
    "To keep the stored values, read such files with stoker.io.read, as in "
    "DatasetFolder(root, stoker.io.read, extensions)."
)

#: The first warning about each folder and kind of loss.
_warnings: dict[tuple[str, str], str] = {}


def warn_of_loss(name: str, loss: str, folder: str) -> None:
    """Repeat the first such warning about a folder, which Python then shows once and not for every file."""
    message = f"{name} {loss}, and the files beside it may be alike. {KEEP_VALUES}"
    kind = loss.rpartition(",")[2]  # What precedes the comma has the file's own numbers.
    warnings.warn(_warnings.setdefault((folder, kind), message), stacklevel=2)


def is_deep_grey(mode: str) -> bool:
    return mode.startswith(("I", "F"))


def value_range(image: Image.Image) -> tuple[float, float]:
    """Without NaN."""
    values = np.asarray(image)
    return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))


def clipping(lowest: float, highest: float) -> str | None:
    """What Pillow's `convert` to 8 bits loses of such values, if anything."""
    if lowest < 0 or highest > 255:
        return f"holds values from {lowest:g} to {highest:g}, which Pillow clips to 0-255"
    return None


def warn_of_clipping(image: Image.Image, mode: object) -> None:
    """Before `convert(mode)`, which clips a newly opened deep file without a word."""
    if not (is_deep_grey(image.mode) and mode in ("RGB", "RGBA", "L")):
        return
    if not (isinstance(image, ImageFile.ImageFile) and getattr(image, "tile", None)):
        return
    name = image.filename or getattr(image.fp, "name", None)  # Loading lets go of the file.
    path = os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""
    load_once(image)
    if loss := clipping(*value_range(image)):
        warn_of_loss(path or f"A {image.format} image", loss, os.path.dirname(path))
