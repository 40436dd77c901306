"""How torchvision's folder, MNIST and CIFAR datasets make their samples."""

import os
import sys
from functools import partial
from typing import Any

from PIL import Image

from stoker.base.fusion import Indices
from stoker.collate.default import default_collate
from stoker.compat.definitions import defined_as
from stoker.fastpaths.gather import gather, gather_ints
from stoker.fastpaths.layouts import Layout, Pictures, Steps, as_pixels, pixel_rows, unfused
from stoker.fastpaths.recognise import Kind, register
from stoker.io.images import Encoded

_FOLDER = "torchvision.datasets.folder"


def is_torchvision_loader(loader: Any) -> bool:
    """Whether this is torchvision's own way of opening a file as an RGB image with Pillow."""
    name = defined_as(loader)
    if name == f"{_FOLDER}.default_loader":
        if sys.modules["torchvision"].get_image_backend() != "PIL":
            return False
        name = defined_as(loader.__globals__["pil_loader"])
    return name == f"{_FOLDER}.pil_loader"


def _steps(dataset: Any) -> Steps:
    return Steps(dataset.transform, dataset.target_transform)  # These classes never call `transforms`.


def _folder_layout(folder: Any) -> Layout:
    if not is_torchvision_loader(folder.loader):
        return unfused(f"This {type(folder).__name__} has a `loader` of its own, which opens each file.")
    samples = folder.samples

    is_patched = defined_as(Image.open) != "PIL.Image.open"  # Then the patch decides what a file holds.

    def image(index: int) -> Any:
        path = samples[index][0]
        return folder.loader(path) if is_patched else Encoded(os.fsdecode(path), clip=True)

    def images(indices: Indices) -> list[Any]:
        return [image(index) for index in indices.tolist()]

    def targets(indices: Indices) -> Any:
        return default_collate(tuple([samples[index][1] for index in indices.tolist()]))

    return Pictures(image, lambda index: samples[index][1], images, targets, _steps(folder))


def _mnist_layout(mnist: Any) -> Layout:
    pixels, labels = as_pixels(mnist.data), mnist.targets
    if pixels is mnist.data or (pixels is not None and pixels.ndim != 3):
        return unfused("The dataset's `data` is no longer a tensor of grey images.")
    return pixel_rows(pixels, lambda index: int(labels[index]), partial(gather_ints, labels), _steps(mnist))


def _cifar_layout(cifar: Any) -> Layout:
    pixels, labels = as_pixels(cifar.data), cifar.targets
    if pixels is not cifar.data:
        return unfused("The dataset's `data` is no longer a NumPy array of uint8 images.")
    return pixel_rows(pixels, labels.__getitem__, partial(gather, labels), _steps(cifar))


def register_torchvision() -> None:
    register(f"{_FOLDER}.DatasetFolder", Kind(_folder_layout, lambda f, i: os.fsdecode(f.samples[i][0])))
    register("torchvision.datasets.mnist.MNIST", Kind(_mnist_layout))
    register("torchvision.datasets.cifar.CIFAR10", Kind(_cifar_layout))
