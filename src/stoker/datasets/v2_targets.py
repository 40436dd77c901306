"""`wrap_dataset_for_transforms_v2`: targets as boxes and masks, in the form that torchvision gives them."""

import copy
import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker import tv_tensors
from stoker.compat.torchvision_names import is_their_dataset, wrap_their_dataset
from stoker.datasets.base import ImageDataset
from stoker.datasets.coco import CocoCaptions, CocoDetection
from stoker.datasets.voc import VOCDetection, VOCSegmentation
from stoker.fastpaths.layouts import Steps
from stoker.io.coco import decode_mask
from stoker.transforms.arguments import Size
from stoker.transforms.samples import size_of

Keys = Collection[str] | None


def wrap_dataset_for_transforms_v2(dataset: Any, target_keys: Keys = None) -> Any:
    """Wrap a dataset of Stoker's or torchvision's so that transforms move its targets with the image.

    `target_keys` chooses the fields of a detection target: some names, or "all".
    """
    name = type(dataset).__name__
    if is_their_dataset(type(dataset)):
        return wrap_their_dataset(dataset, target_keys)
    if not isinstance(dataset, ImageDataset):
        raise TypeError(
            f"The targets of a {name} are not known. Wrap them in tv_tensors.BoundingBoxes or "
            "tv_tensors.Mask in its __getitem__."
        )
    kind = next((_KINDS[cls] for cls in type(dataset).__mro__ if cls in _KINDS), None)
    if kind is None or isinstance(dataset, _Wrapped) or getattr(dataset, "_tensors", False):
        if target_keys is not None:
            raise ValueError(f"The targets of this {name} need no wrapping, so it takes no target_keys.")
        return dataset
    keys = kind.default if target_keys is None else kind.available if target_keys == "all" else target_keys
    if isinstance(keys, str) or not set(keys) <= set(kind.available):
        choice = f'"all" or a list of some of {", ".join(kind.available)}' if kind.available else "None"
        raise ValueError(f"target_keys of a {name} is {choice}, not {target_keys!r}.")
    cls: type = type(dataset)
    return _wrapped_class(cls)(dataset, kind.convert, [key for key in kind.available if key in keys])


class _Wrapped:
    """Converts the target between reading a sample and transforming it. All else is the dataset's."""

    def __init__(self, dataset: ImageDataset, convert: Callable[..., Any], keys: list[str]) -> None:
        self._convert, self._keys = convert, keys
        self._source = source = copy.copy(dataset)
        self.transform, self.target_transform, self._joint = dataset._steps()
        source.transform = source.target_transform = source.transforms = None
        source._constructed_with = Steps()

    def __getitem__(self, index: int) -> Any:
        image, target = self._source[index]
        target = self._convert(self._source, index, size_of(image), target, self._keys)
        return Steps(self.transform, self.target_transform, self._joint).run(image, target)

    def __len__(self) -> int:
        return len(self._source)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_source"), name)

    @property
    def coco(self) -> Any:
        return self._source.coco  # type: ignore[attr-defined]  # The one that samples come from.

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self._source),), vars(self)


@functools.cache
def _wrapped_class(cls: type) -> Any:
    """A subclass, since programs ask a wrapped dataset whether it is a `CocoDetection`."""
    return type(f"Wrapped{cls.__name__}", (_Wrapped, cls), {})


def _blank(cls: type) -> Any:
    return object.__new__(_wrapped_class(cls))


def _coco_target(dataset: Any, index: int, size: Size, objects: list[Any], keys: list[str]) -> dict[str, Any]:
    if not objects:
        return {"image_id": dataset.ids[index]}

    def field(key: str) -> Any:
        match key:
            case "image_id":
                return dataset.ids[index]
            case "boxes":
                boxes = torch.tensor(field("bbox"))
                boxes[:, 2:] += boxes[:, :2]
                return tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size)
            case "masks":
                masks = np.stack([decode_mask(outline, *size) for outline in field("segmentation")])
                return tv_tensors.Mask(torch.from_numpy(np.ascontiguousarray(masks)))
            case "labels":
                return torch.tensor([dataset._label(id) for id in field("category_id")])
        return [each[key] for each in objects]

    return {key: field(key) for key in keys}


def _voc_target(dataset: Any, index: int, size: Size, parsed: Any, keys: list[str]) -> dict[str, Any]:
    objects = parsed["annotation"].get("object", [])
    corners = [[float(each["bndbox"][side]) for side in ("xmin", "ymin", "xmax", "ymax")] for each in objects]
    boxes = torch.tensor(corners).reshape(-1, 4)
    boxes = boxes if boxes.frac().any() else boxes.long()  # Labelling tools write fractions.
    target = {
        "annotation": parsed["annotation"],
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
    }
    if "labels" in keys:
        labels = [dataset._label(each["name"], dataset.targets[index]) for each in objects]
        target["labels"] = torch.tensor(labels, dtype=torch.int64)
    return {key: target[key] for key in keys}


def _mask_target(dataset: Any, index: int, size: Size, mask: Any, keys: list[str]) -> Any:
    return tv_tensors.Mask(mask)


class _Kind(NamedTuple):
    convert: Callable[..., Any]
    default: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def available(self) -> tuple[str, ...]:
        return self.default + self.optional


_KINDS: dict[type, _Kind | None] = {
    CocoDetection: _Kind(
        _coco_target,
        ("image_id", "boxes", "labels"),
        ("masks", "segmentation", "area", "iscrowd", "bbox", "category_id"),
    ),
    CocoCaptions: None,
    VOCDetection: _Kind(_voc_target, ("boxes", "labels"), ("annotation",)),
    VOCSegmentation: _Kind(_mask_target),
}
