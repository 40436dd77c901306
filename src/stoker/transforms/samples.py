"""What each leaf of a nested sample is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch

from stoker.base.tree import children_of
from stoker.transforms.arguments import Size
from stoker.tv_tensors.kinds import kind_of

_ARRAYS = (PIL.Image.Image, torch.Tensor, np.ndarray)


def size_of(leaf: Any) -> Size:
    if isinstance(leaf, PIL.Image.Image):
        return leaf.height, leaf.width
    if isinstance(leaf, np.ndarray) and leaf.ndim in (2, 3):
        return leaf.shape[0], leaf.shape[1]
    if kind_of(leaf) in ("BoundingBoxes", "KeyPoints"):
        height, width = leaf.canvas_size
        return height, width
    if isinstance(leaf, torch.Tensor) and leaf.ndim >= 2:
        return leaf.shape[-2], leaf.shape[-1]
    raise not_an_image(leaf)


def not_an_image(value: Any) -> TypeError:
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    return TypeError(
        "This needs a PIL image, a (..., C, H, W) tensor, or an (H, W) or (H, W, C) array, "
        f"but got {type(value).__name__}{shape}."
    )


def common_size(leaves: Sequence[Any]) -> Size:
    sizes = {size_of(leaf): leaf for leaf in leaves if kind_of(leaf) != "TVTensor"}
    if len(sizes) != 1:
        found = ", ".join(f"{type(leaf).__name__} {size}" for size, leaf in sizes.items()) or "nothing"
        raise ValueError(f"An image and its targets must share one (height, width), but found {found}.")
    return next(iter(sizes))


def roles_of(leaves: Sequence[Any]) -> list[str | None]:
    """Say for each leaf whether it is an Image, a Mask, BoundingBoxes..., or (None) a bystander.

    As in torchvision, a plain tensor is the image only if it is the first, and no other leaf is plainly
    an image. Arrays follow that rule, but count too when they have the image's height and width, or
    are plainly pictures: eight-bit, with channels last.
    """
    roles = ["Image" if isinstance(leaf, PIL.Image.Image) else kind_of(leaf) for leaf in leaves]
    roles = ["Image" if role == "Video" else role for role in roles]
    untyped = [index for index, leaf in enumerate(leaves) if not roles[index] and _may_be_image(leaf)]
    if "Image" not in roles:
        if not untyped:
            return roles
        roles[_likeliest(leaves, untyped)] = "Image"
    image = leaves[roles.index("Image")]
    for index, leaf in enumerate(leaves):
        if leaf is image and isinstance(leaf, PIL.Image.Image):
            continue
        if isinstance(leaf, PIL.Image.Image) and leaf.mode in ("P", "1"):
            roles[index] = "Mask"
        elif isinstance(leaf, np.ndarray) and not roles[index] and _goes_with(image, leaf):
            roles[index] = "Mask" if leaf.ndim == 2 else "Image"
    return roles


def _goes_with(image: Any, array: Any) -> bool:
    if array.dtype == np.uint8 and array.shape[2:] in ((1,), (3,), (4,)):
        return True
    return array.ndim in (2, 3) and getattr(image, "ndim", 2) >= 2 and size_of(array) == size_of(image)


def _likeliest(leaves: Sequence[Any], candidates: list[int]) -> int:
    """The first, unless it is a flat array, which may be a table, and something with channels follows."""
    if isinstance(leaves[candidates[0]], np.ndarray):
        return next((index for index in candidates if leaves[index].ndim > 2), candidates[0])
    return candidates[0]


def _may_be_image(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) or (isinstance(leaf, np.ndarray) and leaf.ndim in (2, 3))


def find_labels(sample: Any, labels_getter: Any) -> Any:
    """The labels of `(image, labels)`, `(image, {"labels": ...})` or a dict, or what the getter finds."""
    if labels_getter != "default":
        return labels_getter and labels_getter(sample)
    target = sample[1] if isinstance(sample, list | tuple) and len(sample) > 1 else sample
    if isinstance(target, torch.Tensor) and target is not sample and not kind_of(target):
        return target
    named = {str(key).lower(): child for key, child in (children_of(target) or {}).items()}
    return named.get("labels", next((child for key, child in named.items() if "label" in key), None))


def check_labels_getter(labels_getter: Any) -> Any:
    if labels_getter not in ("default", None) and not callable(labels_getter):
        raise ValueError(f"labels_getter is 'default', None or a function, not {labels_getter!r}.")
    return labels_getter
