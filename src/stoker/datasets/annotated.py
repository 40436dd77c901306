"""What the datasets with boxes and masks share."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import torch
from PIL import ExifTags, Image

from stoker import tv_tensors

TargetFormat = Literal["raw", "tensors"]

#: torchvision's detection models keep class 0 for this.
BACKGROUND = "__background__"


def wants_tensors(targets: TargetFormat) -> bool:
    if targets not in ("raw", "tensors"):
        raise ValueError(f'targets must be "raw" or "tensors", not {targets!r}.')
    if targets == "tensors":
        _ = tv_tensors.Mask  # The first use imports much: better once here than in each worker.
    return targets == "tensors"


def canvas_size(path: str, exif: bool, stated: tuple[int, int] | None) -> tuple[int, int]:
    """An image's height and width, from its header, with a warning if it was annotated at another size."""
    with Image.open(path) as image:
        size = (image.height, image.width)
        if exif and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            size = (image.width, image.height)
    if stated not in (None, size):
        remedy = f"Try exif={not exif}" if stated == size[::-1] else "Was the image resized? Check them"
        warnings.warn(
            f"{path} has the height and width {size}, but was annotated at {stated}, so its targets may be "
            f"in the wrong place. {remedy}.",
            stacklevel=2,
        )
    return size


def as_boxes(corners: Sequence[Sequence[float]] | torch.Tensor, size: tuple[int, int]) -> Any:
    rows = torch.as_tensor(corners, dtype=torch.float32).reshape(len(corners), 4)
    return tv_tensors.BoundingBoxes(rows, format="XYXY", canvas_size=size)
