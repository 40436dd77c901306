"""Transforms for images with boxes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.base.tree import children_of, leaves_of, with_children
from stoker.base.windows import Window
from stoker.transforms import functional as F
from stoker.transforms.arguments import (
    Fills,
    Padding,
    Size,
    check_fill,
    check_fraction,
    check_length,
    fill_for,
)
from stoker.transforms.base import Geometric, Transform
from stoker.transforms.functional.coordinates import Format, corners_of
from stoker.transforms.functional.inputs import TARGETS, only_torchvision_knows
from stoker.transforms.rng import Rng, fresh_rng
from stoker.transforms.samples import check_labels_getter, common_size, find_labels, roles_of
from stoker.tv_tensors.kinds import kind_of, plain, rewrap

#: Where no option of RandomIoUCrop can be met, it gives up after this many.
_ROUNDS = 100
#: Endings of the names of fields that describe the whole image, yet may have as many entries as it has boxes.
_OF_THE_IMAGE = ("image_id", "img_id", "size", "shape", "captions")


def _boxes_among(leaves: Sequence[Any], step: Transform, error: type[Exception]) -> Any:
    for leaf in leaves:
        if kind_of(leaf) == "BoundingBoxes":
            return leaf
    raise error(f"{type(step).__name__} needs tv_tensors.BoundingBoxes in the sample, but it holds none.")


class ConvertBoundingBoxFormat(Transform):
    """Rewrite boxes as XYXY, XYWH or CXCYWH."""

    def __init__(self, format: Format) -> None:
        super().__init__()
        self.format = format

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return role == "BoundingBoxes"

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.convert_bounding_box_format(inpt, new_format=self.format)


class ClampBoundingBoxes(Transform):
    """Cut boxes off at the edges of their canvas."""

    def __init__(self, clamping_mode: str | None = "auto") -> None:
        super().__init__()
        self.clamping_mode = clamping_mode

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return role == "BoundingBoxes"

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.clamp_bounding_boxes(inpt, clamping_mode=self.clamping_mode)


class SanitizeBoundingBoxes(Transform):
    """Drop the objects whose boxes are too small or outside the image, with their labels and masks.

    A field is filtered if it has one row for each box, and is a mask, keypoints, or a tensor, array or list
    in the same dict or tuple as the boxes. To choose the plain fields yourself, pass a `labels_getter` that
    returns them, or None to filter none.
    """

    def __init__(
        self,
        min_size: float = 1.0,
        min_area: float = 1.0,
        labels_getter: Callable[[Any], Any] | str | None = "default",
    ) -> None:
        super().__init__()
        if min_size < 1 or min_area < 1:
            raise ValueError(f"min_size and min_area are at least 1, not {min_size} and {min_area}.")
        self.min_size = min_size
        self.min_area = min_area
        self.labels_getter = check_labels_getter(labels_getter)

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        leaves = list(leaves_of(sample))
        boxes = _boxes_among(leaves, self, ValueError)
        _, keep = F.sanitize_bounding_boxes(boxes, min_size=self.min_size, min_area=self.min_area)
        labels = self._labels(sample, len(boxes))
        images = [
            leaf
            for leaf, role in zip(leaves, roles_of(leaves), strict=True)
            if role == "Image" and _is_picture(leaf, boxes)
        ]

        def visit(node: Any, name: Any, beside_boxes: bool) -> Any:
            named = any(node is field for field in labels)
            guessed = beside_boxes and not str(name).lower().endswith(_OF_THE_IMAGE)
            guessed = guessed and not any(leaf is image for leaf in leaves_of(node) for image in images)
            if _rows(node) == len(keep) and (named or guessed or kind_of(node) in TARGETS):
                return _kept(node, keep)
            if (children := children_of(node)) is None:
                return node
            holds_boxes = self.labels_getter == "default" and any(x is boxes for x in children.values())
            # In (image, boxes, {"labels": ...}) the dict holds more of their fields.
            beside_boxes = holds_boxes or (guessed and isinstance(name, int) and isinstance(node, Mapping))
            return with_children(node, {key: visit(x, key, beside_boxes) for key, x in children.items()})

        return visit(sample, None, False)

    def _labels(self, sample: Any, count: int) -> Sequence[Any]:
        found = find_labels(sample, self.labels_getter)
        if found is None or (self.labels_getter == "default" and _rows(found) is None):
            return []
        several = isinstance(found, list | tuple) and self.labels_getter != "default"
        fields = found if several else [found]
        for field in fields:
            if _rows(field) != count:
                raise ValueError(
                    f"There are {count} boxes, but the labels have {_rows(field) or 'no'} rows. "
                    "Pass a labels_getter that returns the fields with a row for each box, or None."
                )
        return fields


def _is_picture(leaf: Any, boxes: Any) -> bool:
    """A sample may have no image, and then its first plain tensor only seems to be one."""
    return getattr(leaf, "ndim", 2) >= 2 and F.get_size(leaf) == F.get_size(boxes)


def _rows(field: Any) -> int | None:
    if isinstance(field, torch.Tensor | np.ndarray):
        # A mask of two dimensions labels the whole image.
        return len(field) if field.ndim >= (3 if kind_of(field) == "Mask" else 1) else None
    return len(field) if isinstance(field, list) else None


def _kept(field: Any, keep: torch.Tensor) -> Any:
    if isinstance(field, torch.Tensor):
        return rewrap(plain(field)[keep.to(field.device)], field)
    if isinstance(field, np.ndarray):
        return field[keep.cpu().numpy()]
    return [entry for entry, kept in zip(field, keep.tolist(), strict=True) if kept]


class ObjectCrop(NamedTuple):
    window: Window
    #: For each box, whether its centre lies in the window.
    inside: list[bool]


class RandomIoUCrop(Geometric):
    """Crop a random window that overlaps some box by at least a randomly chosen amount, as SSD does.

    Boxes whose centres fall outside the window become all zeros. Add `SanitizeBoundingBoxes` to drop them.
    """

    random = True

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        super().__init__()
        self.min_scale = min_scale
        self.max_scale = max_scale
        self.min_aspect_ratio = min_aspect_ratio
        self.max_aspect_ratio = max_aspect_ratio
        self.options = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0] if sampler_options is None else sampler_options
        self.trials = trials

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if only_torchvision_knows(_boxes_among(flat_inputs, self, TypeError)):
            raise TypeError("RandomIoUCrop takes upright boxes only, but these are rotated.")

    def make_params(self, flat_inputs: list[Any]) -> ObjectCrop | None:
        rng, size = fresh_rng(), common_size(flat_inputs)
        boxes = corners_of(_boxes_among(flat_inputs, self, TypeError)).numpy(force=True)
        for _ in range(_ROUNDS if len(boxes) else 0):
            if (least_overlap := self.options[rng.below(len(self.options))]) >= 1:
                break
            for _ in range(self.trials):
                if found := self._attempt(rng, size, boxes, least_overlap):
                    return found
        return None

    def _attempt(self, rng: Rng, size: Size, boxes: Any, least_overlap: float) -> ObjectCrop | None:
        height, width = (int(side * rng.uniform(self.min_scale, self.max_scale)) for side in size)
        if not (height and width and self.min_aspect_ratio <= width / height <= self.max_aspect_ratio):
            return None
        top, left = rng.below(size[0] - height), rng.below(size[1] - width)
        start, end, low, high = (left, top), (left + width, top + height), boxes[:, :2], boxes[:, 2:]
        centres = (low + high) / 2
        inside = ((centres > start) & (centres < end)).all(1)
        shared = (np.minimum(high, end) - np.maximum(low, start)).clip(0).prod(1)
        overlaps = shared / ((high - low).prod(1) + height * width - shared)
        if not (overlaps[inside] >= least_overlap).any():
            return None
        return ObjectCrop(Window(top, left, height, width), inside.tolist())

    def transform(self, inpt: Any, params: ObjectCrop | None) -> Any:
        if params is None:
            return inpt
        cropped = F.crop(inpt, *params.window)
        if kind_of(cropped) == "BoundingBoxes":
            cropped[[not inside for inside in params.inside]] = 0
        return cropped


class RandomZoomOut(Geometric):
    """With probability `p`, place the image at random on a canvas `side_range` times as wide and high."""

    random = True

    def __init__(self, fill: Fills = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__()
        check_length(side_range, "side_range")
        if not 1 <= side_range[0] <= side_range[1]:
            raise ValueError(f"side_range rises from 1 or more, so it cannot be {side_range}.")
        self.p = check_fraction(p, "p")
        self.fill = check_fill(fill)
        self.side_range = side_range

    def draw(self, rng: Rng, size: Size) -> Padding | None:
        if rng.random() >= self.p:
            return None
        factor = rng.uniform(*self.side_range)
        rows, columns = (int(side * factor) - side for side in size)
        left, top = rng.below(columns), rng.below(rows)
        return left, top, columns - left, rows - top

    def transform(self, inpt: Any, params: Padding | None) -> Any:
        return inpt if params is None else F.pad(inpt, params, fill_for(inpt, self.fill))
