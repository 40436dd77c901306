"""Images beside their segmentation masks."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from stoker import tv_tensors
from stoker.datasets.annotated import canvas_size, wants_tensors
from stoker.datasets.base import ImageDataset
from stoker.datasets.cache import Budget
from stoker.datasets.packed import Paths
from stoker.datasets.pairing import pair_files, warn_of_left_out
from stoker.datasets.scan import StrPath
from stoker.datasets.side_by_side import IMAGE_FOLDERS, find_folder
from stoker.fastpaths.layouts import Step
from stoker.io import masks as mask_files
from stoker.io.images import Encoded

MASK_FOLDERS = ("masks", "mask", "annotations", "labels")

_LOOKED_AT = 16


class ImageMaskFolder(ImageDataset):
    """The images in `root/images`, each with the mask of the same name in `root/masks`.

    A sample is an RGB image and a `Mask` of shape (H, W), which joint `transforms` move together.

    Args:
        split: Such as "train", for `root/train/images` or `root/images/train`.
        images: The folder of images, if it has another name.
        masks: The folder of masks, if it has another name.
        values: The grey level or the colour that is stored for each class, in order, such as [0, 255]. Or a
            dict of the class number for each. By default a mask's stored numbers are its classes.
        classes: The names of the classes, for `stoker.show`.
        exif: Whether to turn photos upright.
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
        masks: StrPath | None = None,
        values: mask_files.Values | None = None,
        classes: Sequence[str] = (),
        exif: bool = False,
        cache: Budget | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        wants_tensors("tensors")
        self.root, self.exif, self.classes = os.path.expanduser(root), exif, list(classes)
        self.values = None if values is None else mask_files.as_mapping(values)
        images = find_folder(self.root, split, images, IMAGE_FOLDERS, "images")
        masks = find_folder(self.root, split, masks, MASK_FOLDERS, "masks")
        if os.path.samefile(images, masks):
            raise ValueError(f"The images and the masks need a folder each, but both are {images}.")
        matched, lone_images, lone_masks = pair_files(images, masks, mask_files.SUFFIXES)
        if not matched:
            raise FileNotFoundError(
                f"No image in {images} has a mask of its name in {masks}. The first are {lone_images[:1]} "
                f"and {lone_masks[:1]}."
            )
        warn_of_left_out(lone_images, "images with no mask")
        warn_of_left_out(lone_masks, "masks with no image")
        self.images, self.masks = Paths(matched), Paths(matched.values())
        if values is None:
            self._warn_of_unlikely_classes()

    def _warn_of_unlikely_classes(self) -> None:
        paths = self.masks[:: -(-len(self) // _LOOKED_AT)]
        if lossy := [path for path in paths if path.lower().endswith(mask_files.JPEG_SUFFIXES)]:
            warnings.warn(
                f"{lossy[0]} is a JPEG, which blurs its class numbers. Pass the true ones as values=, such "
                "as [0, 255], and each pixel gets the nearest.",
                stacklevel=3,
            )
            return
        found: set[Any] = set()
        for path in paths:
            try:
                found.update(mask_files.count_values(mask_files.read_stored(path)))
            except (OSError, ValueError):
                continue  # Its own sample raises this, where the loader can skip it.
            if found - {0, 255}:
                return
        if 255 in found:
            warnings.warn(
                f"Masks such as {paths[0]} hold only 0 and 255, and losses often ignore 255. For the classes "
                "0 and 1, pass values=[0, 255]. To keep them, pass values={0: 0, 255: 255}.",
                stacklevel=3,
            )

    def __len__(self) -> int:
        return len(self.images)

    def _image(self, index: int) -> Encoded:
        return Encoded(os.fspath(self.images[index]), exif=self.exif)

    def _target(self, index: int) -> Any:
        mask = mask_files.read_mask(os.fspath(self.masks[index]), self.values, self.exif)
        canvas_size(os.fspath(self.images[index]), self.exif, (mask.shape[0], mask.shape[1]))
        return tv_tensors.Mask(torch.from_numpy(mask).contiguous())
