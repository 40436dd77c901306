"""Images beside labels in YOLO's format."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from stoker import tv_tensors
from stoker.datasets.annotated import BACKGROUND, as_boxes, canvas_size, wants_tensors
from stoker.datasets.base import ImageDataset
from stoker.datasets.cache import Budget
from stoker.datasets.packed import Paths
from stoker.datasets.pairing import pair_files, warn_of_left_out
from stoker.datasets.scan import StrPath
from stoker.datasets.side_by_side import HELD_OUT, IMAGE_FOLDERS, TRAINING, find_folder
from stoker.fastpaths.layouts import Step
from stoker.io import yolo
from stoker.io.coco import decode_mask
from stoker.io.images import Encoded

LABEL_FOLDERS = ("labels", "label")


class YoloDetection(ImageDataset):
    """The images in `root/images`, each with the objects in the .txt file of its name in `root/labels`.

    The target is a dict of `boxes` (XYXY, in pixels) and `labels`, and for poses of `keypoints` and
    `keypoint_visibility`. An image with no .txt file has no objects.

    Args:
        split: Such as "train", for `root/train/images` or `root/images/train`.
        images: The folder of images, if it has another name.
        labels: The folder of labels, if it has another name. It may be the folder of images.
        classes: The names of the classes. By default those in data.yaml or classes.txt.
        background: Keep class 0 for the background, as torchvision's models do, and number the rest from 1.
        masks: Add `masks`, drawn from labels that are polygons.
        exif: Whether to turn photos upright, as YOLO's own tools do.
    """

    def __init__(
        self,
        root: StrPath,
        transform: Step | None = None,
        target_transform: Step | None = None,
        transforms: Step | None = None,
        *,
        split: str | None = None,
        images: StrPath | None = None,
        labels: StrPath | None = None,
        classes: Sequence[str] | None = None,
        background: bool = False,
        masks: bool = False,
        exif: bool = True,
        cache: Budget | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        wants_tensors("tensors")
        self.root, self.exif = os.path.expanduser(root), exif
        self._first_label, self._masks = int(background), masks
        images = find_folder(self.root, split, images, IMAGE_FOLDERS, "images")
        labels = find_folder(self.root, split, labels, LABEL_FOLDERS, "labels")
        matched, unlabelled, lone_labels = pair_files(images, labels, (".txt",), yolo.NO_LABELS)
        if not matched:
            raise FileNotFoundError(
                f"No image in {images} has a .txt file of its name in {labels}. The first are "
                f"{unlabelled[:1]} and {lone_labels[:1]}."
            )
        warn_of_left_out(lone_labels, "labels with no image")
        self.images = Paths(sorted([*matched, *unlabelled]))
        #: The label file of each image. Empty for an image that has no file of labels.
        self.annotations = Paths(matched.get(image, "") for image in self.images)

        named, self._keypoints = describe(self.root, labels)
        if (classes := named if classes is None else classes) is None:
            objects = (each for path in matched.values() for each in self._objects(path, yolo.MAX_CLASSES))
            classes = list(map(str, range(max((each.label for each in objects), default=0) + 1)))
        self.classes = [BACKGROUND] * background + list(classes)
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.images)

    def _objects(self, path: str, classes: int) -> list[yolo.YoloObject]:
        return yolo.read_objects(path, classes, self._keypoints) if path else []

    def _image(self, index: int) -> Encoded:
        return Encoded(os.fspath(self.images[index]), exif=self.exif)

    def _target(self, index: int) -> dict[str, Any]:
        path = os.fspath(self.annotations[index])
        objects = self._objects(path, len(self.classes) - self._first_label)
        size = canvas_size(os.fspath(self.images[index]), self.exif, None)
        scale = np.array(size[::-1])
        corners = np.array([each.box for each in objects]).reshape(-1, 4) * np.tile(scale, 2)
        target = {
            "boxes": as_boxes(torch.from_numpy(corners), size),
            "labels": torch.tensor([each.label + self._first_label for each in objects], dtype=torch.int64),
        }
        if self._keypoints:
            points = np.array([each.keypoints for each in objects]).reshape(-1, self._keypoints[0], 3)
            places = torch.tensor(points[..., :2] * scale, dtype=torch.float32)
            target["keypoints"] = tv_tensors.KeyPoints(places, canvas_size=size)
            target["keypoint_visibility"] = torch.tensor(points[..., 2]).long()
        if self._masks:
            masks = np.empty((len(objects), *size), np.uint8)
            for mask, each in zip(masks, objects, strict=True):
                if each.polygon is None:
                    raise ValueError(f"{path} has a box, and masks=True needs a polygon for each object.")
                mask[:] = decode_mask([(each.polygon * scale).ravel().tolist()], *size)
            target["masks"] = tv_tensors.Mask(torch.from_numpy(masks))
        return target


def describe(root: str, labels: str) -> yolo.Description:
    """What the files around the labels say. Where `root` is a split, that includes the folder above it."""
    above, name = os.path.split(os.path.abspath(root))
    around = [root, labels, os.path.dirname(labels)]
    return yolo.read_description(
        [*around, above] if TRAINING.fullmatch(name) or HELD_OUT.fullmatch(name) else around
    )
