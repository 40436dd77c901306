"""What there is to draw of one sample."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.inspection.colours import Array, channels_last
from stoker.inspection.ranges import to_numpy
from stoker.inspection.samples import Field, holds_classes, is_array, is_picture
from stoker.transforms.functional.coordinates import corners_of
from stoker.tv_tensors.kinds import kind_of

#: The most crops, frames or other images of one sample.
MOST_VIEWS = 10
_IGNORED_LABELS = (255, -1, -100)
_TEXT_NAMES = r"^$|caption|text|txt|path|file|__key__"


@dataclass
class Scene:
    """Coordinates are pixels of the first view."""

    #: (H, W, C) each, with the numbers that the batch has.
    views: list[Array] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    #: For each object, its outline as (4, 2), its mask as bool (H, W), and its (K, 3) x, y and visibility.
    outlines: list[Array] = field(default_factory=list)
    masks: list[Array] = field(default_factory=list)
    keypoints: list[Array] = field(default_factory=list)
    #: Each object's label or name.
    labels: list[Any] = field(default_factory=list)
    #: A class for each pixel, or -1 for none.
    regions: Array | None = None


def name_of(label: Any, classes: Mapping[Any, Any]) -> str:
    name = str(classes.get(label, label))
    # Pillow's own font has few letters beyond ASCII, so such a name keeps its number.
    return name if name.isascii() or isinstance(label, str) else f"{label}: {name}"


def scene_of(sample: list[Field], classes: Mapping[Any, Any], box_format: str) -> Scene:
    scene, masks, rest = Scene(), [], []
    has_objects = any(part.role in ("boxes", "keypoints") for part in sample)
    for part in sorted(sample, key=lambda part: part.role != "image"):
        role, value = part.role, part.value
        if role in ("boxes", "keypoints", "visibility", "unused") or not is_picture(value):
            rest.append(part)
        elif role == "masks" or (role != "image" and scene.views and _is_mask(value, scene.views[0])):
            masks.append(_numbers(value))
        elif role == "image" or not scene.views or isinstance(value, Image.Image) or value.ndim > 2:
            scene.views += map(channels_last, _views(value))
    del scene.views[MOST_VIEWS:]
    if masks and not scene.views:
        scene.views.append(np.zeros((*_planes(masks[0]).shape[1:], 1), np.uint8))
    if scene.views:
        for mask in masks:
            _add_mask(scene, mask, has_objects)
        for part in rest:
            _add_target(scene, part, classes, box_format, has_objects)
    return scene


def _numbers(value: Any) -> Array:
    return to_numpy(value) if isinstance(value, torch.Tensor) else np.asarray(value)


def _views(value: Any) -> list[Any]:
    if isinstance(value, Image.Image) or value.ndim <= 3:
        return [value]
    if value.ndim == 4 and value.shape[0] in (1, 3) and min(value.shape[1], value.shape[3]) > 4:
        value = value.swapaxes(0, 1)  # A clip as video models take it: (C, T, H, W).
    return [view for item in value[:MOST_VIEWS] for view in _views(item)]


def _is_mask(value: Any, image: Array) -> bool:
    size = value.size[::-1] if isinstance(value, Image.Image) else tuple(value.shape[-2:])
    return size == image.shape[:2] and holds_classes(value)


def _planes(mask: Array) -> Array:
    if mask.ndim == 3 and mask.shape[2] <= 4 < min(mask.shape[:2]):
        mask = mask.transpose(2, 0, 1)
    return mask.reshape(-1, *mask.shape[-2:])


def _add_mask(scene: Scene, mask: Array, has_objects: bool) -> None:
    planes = _planes(mask)
    if len(planes) > 1 or (has_objects and mask.ndim > 2):
        scene.masks += list(planes > 0.5)
        return
    regions = np.nan_to_num(planes[0]).round().astype(np.int64)
    if np.isin(regions, (0, 255)).all():  # Black and white, where 255 is the object and not "ignore".
        regions //= 255
    scene.regions = np.where(np.isin(regions, _IGNORED_LABELS), -1, regions)


def _add_target(scene: Scene, part: Field, classes: Mapping[Any, Any], form: str, has_objects: bool) -> None:
    role, value = part.role, part.value
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        _add_annotations(scene, value)
    elif role in ("unused", "masks") or value is None:
        return
    elif role == "boxes":
        scene.outlines += list(_outlines(part, form, scene.views[0]))
    elif role == "keypoints":
        scene.keypoints += list(_keypoints(part))
    elif role == "visibility":
        for points, seen in zip(scene.keypoints, np.atleast_2d(_numbers(value)), strict=False):
            points[:, 2] = seen if seen.shape == points.shape[:1] else 1
    elif isinstance(value, str):
        if role == "labels" or re.search(_TEXT_NAMES, part.name):
            scene.captions.insert(0 if role == "labels" else len(scene.captions), value)
    elif is_array(value) or isinstance(value, int | float | np.number | list | tuple):
        values = _numbers(value)
        is_label = role == "labels" or not part.name
        if is_label and has_objects and values.ndim == 1:
            scene.labels = scene.labels or values.tolist()
        elif is_label:
            # Of several numbers without names, only the first is taken for the class.
            is_first = bool(part.name) or not scene.captions
            scene.captions.insert(
                0 if is_first else len(scene.captions), _caption(values, classes if is_first else {})
            )
        elif values.size == 1:
            scene.captions.append(f"{part.name}: {_caption(values, {})}")


def _caption(values: Array, classes: Mapping[Any, Any]) -> str:
    is_float = values.dtype.kind == "f"
    if values.size > 1 and values.ndim == 1 and values.dtype.kind in "biuf":
        is_share = values.min() >= 0 and values.max() <= 1
        if is_share and (
            len(values) == len(classes) or np.isin(values, (0, 1)).all() or abs(values.sum() - 1) < 0.01
        ):
            # Several classes at once, or two that MixUp has blended.
            heaviest = [
                label
                for label in np.argsort(-values.astype(float), kind="stable").tolist()
                if values[label] >= 0.05
            ]
            shares = ("" if values[label] == 1 else f" ({values[label]:.0%})" for label in heaviest)
            return ", ".join(
                name_of(label, classes) + share for label, share in zip(heaviest, shares, strict=True)
            )
    return ", ".join(
        f"{item:.4g}" if is_float else name_of(item, classes) for item in values.flat[:20].tolist()
    )


def _outlines(part: Field, box_format: str, image: Array) -> Array:
    boxes = _numbers(part.value).astype(np.float64)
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
    square = (
        np.array([0, 1, 1, 0]) - 0.5 * (form == "CXCYWHR"),
        np.array([0, 0, 1, 1]) - 0.5 * (form == "CXCYWHR"),
    )
    x, y, width, height, degrees = boxes.T[..., None]
    points = x + 1j * y + (width * square[0] + 1j * height * square[1]) * np.exp(-1j * np.radians(degrees))
    return np.stack([points.real, points.imag], axis=-1)


def _keypoints(part: Field) -> Array:
    points = _numbers(part.value).astype(np.float64)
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


def _add_annotations(scene: Scene, objects: Any) -> None:
    """Objects as a COCO or VOC file has them."""
    for thing in objects:
        if "bndbox" in thing:
            box, form = [float(thing["bndbox"][edge]) for edge in ("xmin", "ymin", "xmax", "ymax")], "XYXY"
        else:
            box, form = thing["bbox"], "XYWH"
        scene.outlines += list(_outlines(Field("bbox", box), form, scene.views[0]))
        scene.labels.append(thing.get("category_id", thing.get("name", "")))
        scene.keypoints.append(np.reshape(thing.get("keypoints", ()), (-1, 3)))
