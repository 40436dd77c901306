"""A stand-in for the search of torchvision's `RandomIoUCrop`, which takes longer than all the pixels.

It tries hundreds of windows, with some sixty small tensor operations for each. This draws the same numbers
from torch, and does the same float32 arithmetic on them in NumPy.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from stoker.core.stand_in import OwnGenerator

_V2 = "torchvision.transforms.v2"


def make_params(self: Any, flat_inputs: list[Any]) -> Any:
    v2 = sys.modules[_V2]
    size, boxes = v2.query_size(flat_inputs), v2.get_bounding_boxes(flat_inputs)
    if not (
        boxes.dtype is torch.get_default_dtype() is torch.float32 and boxes.is_cpu and boxes.shape[1:] == (4,)
    ):
        return NotImplemented
    if boxes.requires_grad or min(size) * min(self.min_scale, self.max_scale) < 2:
        return NotImplemented
    convert = v2.functional.convert_bounding_box_format
    corners = convert(boxes.as_subclass(torch.Tensor), boxes.format, type(boxes.format).XYXY).numpy()
    low, high = corners[:, :2], corners[:, 2:]
    centres, areas = ((low + high) * np.float32(0.5)).tolist(), (high - low).prod(1)
    while (least := self.options[int(torch.randint(len(self.options), (1,)))]) < 1:
        for left, top, width, height in _windows(self, *size):
            inside = [left < x < left + width and top < y < top + height for x, y in centres]
            if not any(inside):
                continue
            start, end = np.array([(left, top), (left + width, top + height)], np.float32)
            shared = (np.minimum(high, end) - np.maximum(low, start)).clip(0).prod(1)[inside]
            overlaps = shared / (areas[inside] + np.float32(width * height) - shared)
            if not overlaps.max() < np.float32(least):
                window = {"top": top, "left": left, "height": height, "width": width}
                return window | {"is_within_crop_area": torch.tensor(inside)}
    return {}


def _windows(crop: Any, rows: int, columns: int) -> Iterator[tuple[int, int, int, int]]:
    smallest, spread = np.float32(crop.min_scale), np.float32(crop.max_scale - crop.min_scale)
    sides = np.array([columns, rows], np.float32)
    for _ in range(crop.trials):
        width, height = map(int, sides * (smallest + spread * torch.rand(2).numpy()))
        if crop.min_aspect_ratio <= width / height <= crop.max_aspect_ratio:
            room = np.array([columns - width, rows - height], np.float32)
            left, top = map(int, room * torch.rand(2).numpy())
            yield left, top, width, height


def trial(make_params: Callable[..., Any]) -> Iterator[Any]:
    crop = sys.modules[_V2].RandomIoUCrop(sampler_options=[0.1, 0.4, 0.8, 1], trials=6)
    boxes = [[20.5, 30, 310.25, 280], [200, 10, 90, 150.5], [5, 300, 40, 33]]
    boxes = sys.modules["torchvision.tv_tensors"].BoundingBoxes(boxes, format="XYWH", canvas_size=(357, 501))
    with OwnGenerator() as mode:
        found = [make_params(crop, [boxes]) for _ in range(8)]
    for params in found:
        yield from (*params, *params.values())
    yield mode.generator.get_state()
