"""COCO, and anything else annotated in its JSON."""

import os
import pickle
from array import array
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from stoker import tv_tensors
from stoker.compat.definitions import home_of
from stoker.compat.torchvision_names import hand_on
from stoker.datasets.annotated import TargetFormat, as_boxes, canvas_size, wants_tensors
from stoker.datasets.base import ImageDataset
from stoker.datasets.cache import Budget
from stoker.io.coco import Record, build_index, decode_mask, file_names, number_categories, read_coco
from stoker.io.images import Encoded


class CocoDetection(ImageDataset):
    """The photos in `root` with their objects from `annFile`, in the order of their ids.

    The target is the list of the photo's annotations. With `targets="tensors"` it is a dict of `image_id`,
    `boxes`, `labels` (the category ids), `area` and `iscrowd`; of `masks`, if the file has any and `masks` is
    not False; and of `keypoints` and `keypoint_visibility`, if the file has any.
    """

    _free_for_subclasses = ("transform", "target_transform")
    _text_labels: Mapping[str, int] = {}

    def __init__(
        self,
        root: str | os.PathLike[str],
        annFile: str | os.PathLike[str],
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        transforms: Callable[..., Any] | None = None,
        *,
        targets: TargetFormat = "raw",
        masks: bool = True,
        exif: bool = False,
        cache: Budget | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        self.root, self.annFile = os.path.expanduser(root), os.path.expanduser(annFile)
        self.exif = exif
        self._tensors = wants_tensors(targets)

        content, images = read_coco(self.annFile)
        annotations = content.get("annotations") or []
        self._masks = masks and any(annotation.get("segmentation") for annotation in annotations)
        self._keypoints = max((len(a.get("keypoints") or ()) // 3 for a in annotations), default=0)
        if not self._overrides("_load_image"):
            for place, image in enumerate(content["images"] or ()):
                if not file_names(image):
                    raise ValueError(
                        f"{self.annFile}: images[{place}] has no 'file_name'. Add it, or remove the entry."
                    )
        self._text_labels, names = number_categories(content, self.annFile)
        as_written = {c["id"]: c.get("name", str(c["id"])) for c in content.get("categories") or []}
        #: The name of each category id, as the targets have it.
        self.categories = names if self._tensors else as_written
        self.ids = sorted(images, key=lambda id: (isinstance(id, str), id))
        self._places = {id: place for place, id in enumerate(images)}
        self._images = _Packed(image for image, _ in images.values())
        self._annotations = _Packed(annotations for _, annotations in images.values())

    @cached_property
    def coco(self) -> Any:
        """pycocotools' index of the file, built on first use. Later samples come from it, edits too."""
        return build_index(self.annFile)

    def __len__(self) -> int:
        return len(self.ids)

    # Programs written for torchvision override these two.

    def _load_image(self, id: int) -> Image.Image:
        return Encoded(self._file_of(id), exif=self.exif).decode()

    def _load_target(self, id: int) -> list[Any]:
        if "coco" in vars(self):
            return list(self.coco.loadAnns(self.coco.getAnnIds([id])))
        return list(self._annotations[self._places[id]])

    def _overrides(self, name: str) -> bool:
        return home_of(getattr(self, name)) != __name__

    def _user_code(self) -> str | None:
        overridden = filter(self._overrides, ("_load_image", "_load_target"))
        return next((f"{name} is overridden." for name in overridden), None)

    def _record_of(self, id: int) -> Record:
        record: Record = self.coco.imgs[id] if "coco" in vars(self) else self._images[self._places[id]]
        return record

    def _file_of(self, id: int) -> str:
        paths = [os.path.join(self.root, name) for name in file_names(self._record_of(id))] or [
            f"image {id!r}"
        ]
        return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])

    def _label(self, category_id: Any) -> int:
        return int(self._text_labels.get(category_id, category_id))

    def _path(self, index: int) -> str:
        return self._file_of(self.ids[index])

    def _image(self, index: int) -> Encoded | Image.Image:
        if self._overrides("_load_image"):
            return self._load_image(self.ids[index])
        return Encoded(self._path(index), exif=self.exif)

    def _target(self, index: int) -> Any:
        id = self.ids[index]
        annotations = self._load_target(id)
        if not self._tensors:
            return annotations
        size = self._size_of(id)
        try:
            return {"image_id": id, **self._as_tensors(annotations, size)}
        except (KeyError, TypeError, ValueError) as error:
            cause = f"an object has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(
                f"{self.annFile}, image {id!r} ({self._file_of(id)}): {cause}. Repair its annotations."
            ) from error

    def _size_of(self, id: int) -> tuple[int, int]:
        if self._overrides("_load_image"):
            image = self._load_image(id)
            return image.height, image.width
        record = self._record_of(id)
        stated = (int(record.get("height") or 0), int(record.get("width") or 0))
        return canvas_size(self._file_of(id), self.exif, stated if all(stated) else None)

    def _as_tensors(self, objects: list[Record], size: tuple[int, int]) -> dict[str, Any]:
        boxes = _rows([o["bbox"] for o in objects], 4, "bbox")
        areas = [o.get("area") or w * h for o, (w, h) in zip(objects, boxes[:, 2:].tolist(), strict=True)]
        boxes[:, 2:] += boxes[:, :2]
        target = {
            "boxes": as_boxes(boxes, size),
            "labels": torch.tensor([self._label(o["category_id"]) for o in objects], dtype=torch.int64),
            "area": torch.tensor([float(area) for area in areas], dtype=torch.float32),
            "iscrowd": torch.tensor([int(o.get("iscrowd") or 0) for o in objects], dtype=torch.int64),
        }
        if self._masks:
            masks = np.empty((len(objects), *size), np.uint8)
            for mask, annotation in zip(masks, objects, strict=True):
                mask[:] = decode_mask(annotation.get("segmentation"), *size)
            target["masks"] = tv_tensors.Mask(torch.from_numpy(masks))
        if count := self._keypoints:
            # Categories may differ in their number of points. The ones an object lacks count as unlabelled.
            lists = [list(o.get("keypoints") or ()) for o in objects]
            padded = [points + [0, 0, 0] * (count - len(points) // 3) for points in lists]
            points = _rows(padded, 3 * count, "keypoints").reshape(len(objects), count, 3)
            target["keypoints"] = tv_tensors.KeyPoints(points[..., :2].contiguous(), canvas_size=size)
            target["keypoint_visibility"] = points[..., 2].long()
        return target


class CocoCaptions(CocoDetection):
    """The photos in `root`, each with the list of its captions from `annFile`."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        annFile: str | os.PathLike[str],
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        transforms: Callable[..., Any] | None = None,
        *,
        exif: bool = False,
        cache: Budget | None = None,
    ) -> None:
        super().__init__(root, annFile, transform, target_transform, transforms, exif=exif, cache=cache)

    def _load_target(self, id: int) -> list[str]:
        annotations = super()._load_target(id)
        if not all("caption" in annotation for annotation in annotations):
            raise ValueError(f"{self.annFile} has no captions for image {id!r}. Use a captions_*.json file.")
        return [annotation["caption"] for annotation in annotations]


class _Packed:
    """Records in one block of memory. As Python objects, each worker would copy all that it touched."""

    def __init__(self, records: Iterable[Any]) -> None:
        self._content = bytearray()
        self._starts = array("q", [0])
        for record in records:
            self._content += pickle.dumps(record)
            self._starts.append(len(self._content))

    def __getitem__(self, place: int) -> Any:
        return pickle.loads(self._content[self._starts[place] : self._starts[place + 1]])


def _rows(lists: list[Any], length: int, field: str) -> torch.Tensor:
    for numbers in lists:
        if not isinstance(numbers, list | tuple) or len(numbers) != length:
            raise ValueError(f"an object's {field!r} is {str(numbers)[:60]}, not {length} numbers")
    rows = np.array(lists, np.float32).reshape(len(lists), length)
    if not np.isfinite(rows).all():
        raise ValueError(f"an object's {field!r} holds something that is not a finite number")
    return torch.from_numpy(rows)


if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
