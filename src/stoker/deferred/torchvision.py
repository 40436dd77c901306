"""Stand-ins for the functions of torchvision that do not go through Pillow's operations."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.core import program as op
from stoker.core import tensors
from stoker.core.stand_in import Trial, is_traced, on_tensors
from stoker.deferred import compose, iou_crop, mixing, resized_crop, steps
from stoker.deferred.patches import Hook, Patch, look_up
from stoker.deferred.pillow import derive, on_images, pixels_of

_CLASSIC = "torchvision.transforms.functional"
_ON_IMAGES = "torchvision.transforms._functional_pil"
_ON_TENSORS = "torchvision.transforms._functional_tensor"
_V2 = "torchvision.transforms.v2.functional"


def _to_grayscale(img: Any, num_output_channels: Any) -> Any:
    if num_output_channels != 3 or pixels_of(img) is None:
        return NotImplemented
    return derive(img, (op.GREY, 3), lambda image: image.convert("L").convert("RGB"), channels=3, info={})


def _permute_channels(image: Any, permutation: Any) -> Any:
    if (
        pixels_of(image) is None
        or image.mode != "RGB"
        or not isinstance(permutation, list | tuple | torch.Tensor)
    ):
        return NotImplemented
    order = np.asarray(permutation).tolist()
    if len(order) != 3 or not all(type(channel) is int and 0 <= channel < 3 for channel in order):
        return NotImplemented
    return derive(
        image,
        (op.PERMUTE, *order),
        lambda image: Image.merge("RGB", [image.split()[c] for c in order]),
        info={},
    )


def _resize(
    image: Any, size: Any, interpolation: Any = "bilinear", max_size: Any = None, antialias: Any = True
) -> Any:
    if (
        antialias is not True
        or max_size is not None
        or not (isinstance(size, list | tuple) and len(size) == 2)
    ):
        return NotImplemented
    filter = getattr(interpolation, "value", interpolation)
    return (
        NotImplemented
        if image.shape[-2:] == tuple(size)
        else tensors.resize(image, size, filter, keeps_layout=True)
    )


def _resize_trial(resize: Callable[..., Any]) -> Any:
    modes = sys.modules[_CLASSIC].InterpolationMode
    return on_tensors(([31, 90], modes.BILINEAR), ([70, 20], modes.BICUBIC))(resize)


def _on_tensors(fast: Callable[..., Any], trial: Trial) -> Hook:
    return Hook(lambda *args, **kwargs: NotImplemented if is_traced() else fast(*args, **kwargs), trial)


_PIL_TO_TENSOR = Hook(steps.pil_to_tensor, on_images(()))

#: The module and the name of a function, and its stand-in.
_HOOKS = [
    (_CLASSIC, "to_tensor", Hook(steps.to_tensor, on_images(()))),
    *[(module, "pil_to_tensor", _PIL_TO_TENSOR) for module in (_CLASSIC, _V2, f"{_V2}._type_conversion")],
    (_ON_IMAGES, "adjust_hue", Hook(functools.partial(steps.turn_hue, keeps_info=False), steps.HUE_TRIAL)),
    (_ON_IMAGES, "to_grayscale", Hook(_to_grayscale, on_images((3,)))),
    (_ON_TENSORS, "normalize", _on_tensors(tensors.normalize, tensors.NORMALIZE_TRIAL)),
    (_ON_TENSORS, "convert_image_dtype", _on_tensors(tensors.convert_image_dtype, on_tensors(()))),
    (
        f"{_V2}._color",
        "_permute_channels_image_pil",
        Hook(_permute_channels, on_images(([2, 0, 1],), channels=(3,))),
    ),
    (f"{_V2}._color", "adjust_brightness_image", _on_tensors(tensors.brightness, tensors.FACTOR_TRIAL)),
    (f"{_V2}._color", "adjust_contrast_image", _on_tensors(tensors.contrast, tensors.FACTOR_TRIAL)),
    (f"{_V2}._color", "adjust_saturation_image", _on_tensors(tensors.saturation, tensors.FACTOR_TRIAL)),
    (
        f"{_V2}._color",
        "adjust_hue_image",
        _on_tensors(functools.partial(tensors.hue, by_hsv=True), tensors.HUE_TRIAL),
    ),
    (f"{_V2}._geometry", "resize_image", _on_tensors(_resize, _resize_trial)),
    (f"{_V2}._geometry", "horizontal_flip_image", _on_tensors(tensors.mirror, on_tensors(()))),
    (f"{_V2}._misc", "to_dtype_image", _on_tensors(tensors.to_dtype, tensors.DTYPE_TRIAL)),
    (f"{_V2}._misc", "normalize_image", _on_tensors(tensors.normalize, tensors.NORMALIZE_TRIAL)),
]
#: The same for the methods of transforms.
_METHODS = [
    ("RandomResizedCrop", "get_params", Hook(resized_crop.get_params, resized_crop.classic_trial)),
    ("v2.RandomResizedCrop", "make_params", Hook(resized_crop.make_params, resized_crop.v2_trial)),
    ("v2.RandomIoUCrop", "make_params", Hook(iou_crop.make_params, iou_crop.trial)),
    ("v2.MixUp", "transform", Hook(mixing.mix_up, functools.partial(mixing.trial, "MixUp"))),
    ("v2.CutMix", "transform", Hook(mixing.cut_mix, functools.partial(mixing.trial, "CutMix"))),
    ("Compose", "__call__", compose.MERGING),
    ("v2.Compose", "forward", compose.MERGING),
]


def patches() -> Iterator[Patch]:
    for path, name, hook in _METHODS:
        module, _, class_name = f"torchvision.transforms.{path}".rpartition(".")
        step = getattr(sys.modules.get(module), class_name, object)
        if name in vars(step):
            yield hook.patch(step, name)
    for module, name, hook in _HOOKS:
        if not hasattr(owner := sys.modules.get(module), name):
            continue
        function = look_up(owner, name)
        yield Patch(owner, name, wrapper := hook.wrapper(function))
        if f"{_V2}._deprecated" in sys.modules:  # The last to be imported, so all kernels are registered.
            yield from _as_kernel(function, wrapper)


@functools.cache
def _as_kernel(function: Any, wrapper: Any) -> list[Patch]:
    """`v2` looks its kernels up by type. For its own types of tensor, it wraps them once more."""
    utils = sys.modules[f"{_V2}._utils"]
    found = []
    for kernels in utils._KERNEL_REGISTRY.values():
        for kind, kernel in kernels.items():
            if kernel is function:
                found.append(Patch(kernels, kind, wrapper))
            elif getattr(kernel, "__wrapped__", None) is function:
                found.append(Patch(kernels, kind, utils._kernel_tv_tensor_wrapper(wrapper)))
    return found
