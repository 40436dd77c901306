"""What there is to draw of one sample."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from stoker.inspection.captions import caption_of
from stoker.inspection.colours import channels_last
from stoker.inspection.ranges import Array, to_numpy
from stoker.inspection.samples import Field, holds_classes, is_array, is_picture
from stoker.inspection.shapes import outlines_of, points_of

#: The most crops, frames or other images of one sample.
_MOST_VIEWS = 10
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


def scene_of(sample: list[Field], classes: Mapping[Any, Any], box_format: str) -> Scene:
    scene, masks, rest = Scene(), [], []
    has_objects = any(part.role in ("boxes", "keypoints") for part in sample)
    for part in sorted(sample, key=lambda part: part.role != "image"):
        role, value = part.role, part.value
        if role in ("boxes", "keypoints", "visibility", "unused") or not is_picture(value):
            rest.append(part)
        elif _is_mask(part, scene.views):
            masks.append(to_numpy(value))
        # A matrix of another size than the image is no picture, but features or the like.
        elif role == "image" or not scene.views or _lies_over(value, scene.views) or to_numpy(value).ndim > 2:
            scene.views += map(channels_last, _views(value))
    del scene.views[_MOST_VIEWS:]
    if masks and not scene.views:
        scene.views.append(np.zeros((*_planes(masks[0]).shape[1:], 1), np.uint8))
    if scene.views:
        for mask in masks:
            _add_mask(scene, mask, has_objects)
        for part in rest:
            _add_target(scene, part, classes, box_format, has_objects)
    return scene


def _views(value: Any) -> list[Any]:
    if isinstance(value, Image.Image) or value.ndim <= 3:
        return [value]
    if value.ndim == 4 and value.shape[0] in (1, 3) and min(value.shape[1], value.shape[3]) > 4:
        value = value.swapaxes(0, 1)  # A clip as video models take it: (C, T, H, W).
    return [view for item in value[:_MOST_VIEWS] for view in _views(item)]


def _lies_over(value: Any, views: list[Array]) -> bool:
    size = value.size[::-1] if isinstance(value, Image.Image) else tuple(value.shape[-2:])
    return bool(views) and size == views[0].shape[:2]


def _is_mask(part: Field, views: list[Array]) -> bool:
    """One that is painted in colours counts as another image."""
    if part.role != "masks":
        return part.role != "image" and _lies_over(part.value, views) and holds_classes(part.value)
    if isinstance(part.value, Image.Image):
        return len(part.value.getbands()) == 1
    mask = to_numpy(part.value)
    has_three_planes = mask.ndim == 3 and 3 in (mask.shape[0], mask.shape[2])
    return not (has_three_planes and ((mask > 1) & (mask != 255)).any())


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
        scene.outlines += list(outlines_of(part, form, scene.views[0]))
    elif role == "keypoints":
        scene.keypoints += list(points_of(part))
    elif role == "visibility":
        for points, seen in zip(scene.keypoints, np.atleast_2d(to_numpy(value)), strict=False):
            points[:, 2] = seen if seen.shape == points.shape[:1] else 1
    elif isinstance(value, str):
        if role == "labels" or re.search(_TEXT_NAMES, part.name):
            scene.captions.insert(0 if role == "labels" else len(scene.captions), value)
    elif is_array(value) or isinstance(value, int | float | np.number | list | tuple):
        values = to_numpy(value)
        is_label = role == "labels" or not part.name
        if is_label and has_objects and values.ndim == 1:
            scene.labels = scene.labels or values.tolist()
        elif is_label:
            # Of several numbers without names, only the first is taken for the class.
            is_first = bool(part.name) or not scene.captions
            scene.captions.insert(
                0 if is_first else len(scene.captions), caption_of(values, classes if is_first else {})
            )
        elif values.size == 1:
            scene.captions.append(f"{part.name}: {caption_of(values, {})}")


def _add_annotations(scene: Scene, objects: Any) -> None:
    """Objects as a COCO or VOC file has them."""
    for thing in objects:
        if "bndbox" in thing:
            box, form = [float(thing["bndbox"][edge]) for edge in ("xmin", "ymin", "xmax", "ymax")], "XYXY"
        else:
            box, form = thing["bbox"], "XYWH"
        scene.outlines += list(outlines_of(Field("bbox", box), form, scene.views[0]))
        scene.labels.append(thing.get("category_id", thing.get("name", "")))
        scene.keypoints.append(np.reshape(thing.get("keypoints", ()), (-1, 3)))
