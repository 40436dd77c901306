"""Boxes and keypoints of any format, as points in pixels."""

import numpy as np
import torch

from stoker.inspection.ranges import Array, to_numpy
from stoker.inspection.samples import Field
from stoker.transforms.functional.coordinates import corners_of
from stoker.tv_tensors.kinds import kind_of


def outlines_of(part: Field, box_format: str, image: Array) -> Array:
    """The corners of each box, as (N, 4, 2)."""
    boxes = to_numpy(part.value).astype(np.float64)
    if not boxes.size:
        return np.empty((0, 4, 2))
    is_typed = kind_of(part.value) == "BoundingBoxes"
    form = part.value.format.name if is_typed else box_format
    if form in ("XYWHR", "CXCYWHR", "XYXYXYXY"):
        return _rotated(boxes.reshape(-1, boxes.shape[-1]), form)
    if boxes.ndim == 0 or boxes.shape[-1] < 4:
        raise ValueError(f"The field {part.name!r} has the shape {boxes.shape}, but boxes are (N, 4).")
    boxes = boxes[..., :4].reshape(-1, 4)
    if not is_typed and boxes.max() <= 1:  # Shares of the image, as YOLO and DETR have them.
        boxes = boxes * np.tile(image.shape[1::-1], 2)
    corners: Array = corners_of(torch.from_numpy(boxes), form).numpy()
    return corners[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def _rotated(boxes: Array, form: str) -> Array:
    if form == "XYXYXYXY":
        return boxes.reshape(-1, 4, 2)
    across, down = np.array([[0, 1, 1, 0], [0, 0, 1, 1]]) - (0.5 if form == "CXCYWHR" else 0)
    x, y, width, height, degrees = boxes.T[..., None]
    points = x + 1j * y + (width * across + 1j * height * down) * np.exp(-1j * np.radians(degrees))
    return np.stack([points.real, points.imag], axis=-1)


def points_of(part: Field) -> Array:
    """x, y and visibility, as (N, K, 3)."""
    points = to_numpy(part.value).astype(np.float64)
    if not points.size:
        return np.empty((0, 0, 3))
    if points.ndim == 1:  # In one row, as files have them.
        is_triples = points.size % 3 == 0 and np.isin(points[2::3], (0, 1, 2)).all()
        points = points.reshape(-1, 3 if is_triples else 2) if is_triples or points.size % 2 == 0 else points
    if points.ndim < 2 or points.shape[-1] not in (2, 3):
        raise ValueError(
            f"The field {part.name!r} has the shape {points.shape}, but keypoints are (..., 2 or 3)."
        )
    points = points.reshape(-1, *points.shape[-2:])
    return points if points.shape[2] == 3 else np.dstack([points, np.ones(points.shape[:2])])
