"""Let one function, written for PIL images and tensors, take arrays and typed tensors too."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt
import PIL.Image
import torch

from stoker.compat.torchvision_names import apply_their_kernel
from stoker.transforms.samples import not_an_image, size_of
from stoker.tv_tensors.kinds import kind_of, plain, rewrap

Function = TypeVar("Function", bound=Callable[..., Any])

TARGETS = ("Mask", "BoundingBoxes", "KeyPoints")
UPRIGHT_FORMATS = ("XYXY", "XYWH", "CXCYWH")


def tensor_from_array(array: npt.NDArray[Any]) -> torch.Tensor:
    """(H, W) or (H, W, C) as (C, H, W), sharing memory where torch can."""
    if array.ndim not in (2, 3):
        raise ValueError(f"An image array is (H, W) or (H, W, C), but this one is {array.shape}.")
    if not (array.flags.writeable and array.dtype.isnative and min(array.strides) >= 0):
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)


def tensor_from_pillow(image: PIL.Image.Image) -> torch.Tensor:
    array = np.array(image).reshape(image.height, image.width, len(image.getbands()))
    # Pillow's true is the byte 255, which torch's is not.
    return tensor_from_array(array.view(np.uint8) != 0 if image.mode == "1" else array)


def pillow_like(tensor: torch.Tensor, like: PIL.Image.Image) -> PIL.Image.Image:
    array = tensor.permute(1, 2, 0).numpy()
    if len(like.getbands()) == 1 and like.mode != "P":
        return PIL.Image.fromarray(array[..., 0])
    image = PIL.Image.frombytes(like.mode, (array.shape[1], array.shape[0]), array.tobytes())
    if like.mode == "P":
        image.putpalette(like.getpalette() or [])
    return image


def only_torchvision_knows(value: Any) -> bool:
    """Rotated boxes, and a user's own subclass of TVTensor, for which they register kernels there."""
    kind = kind_of(value)
    return kind == "TVTensor" or (kind == "BoundingBoxes" and value.format.name not in UPRIGHT_FORMATS)


def _image_function(function: Function, *, moves: bool, pillow: bool) -> Function:
    @functools.wraps(function)
    def wrapper(img: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(img, torch.Tensor):
            return on_tensor(img, args, kwargs)
        if isinstance(img, PIL.Image.Image):
            if pillow:
                return function(img, *args, **kwargs)
            return pillow_like(on_tensor(tensor_from_pillow(img), args, kwargs), img)
        if isinstance(img, np.ndarray) and img.ndim in (2, 3):
            return on_array(img, args, kwargs)
        raise not_an_image(img)

    def on_array(array: npt.NDArray[Any], args: Any, kwargs: Any) -> Any:
        if pillow and array.dtype == np.uint8 and array.shape[2:] in ((), (1,), (3,)):
            image = PIL.Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
            result = np.array(function(image, *args, **kwargs))
            return np.atleast_3d(result) if array.ndim == 3 else result
        result = on_tensor(tensor_from_array(array), args, kwargs).permute(1, 2, 0).numpy()
        return np.ascontiguousarray(result[..., 0] if array.ndim == 2 and result.shape[2] == 1 else result)

    def on_tensor(tensor: torch.Tensor, args: Any, kwargs: Any) -> Any:
        kind = kind_of(tensor)
        if kind in TARGETS and not moves:
            return tensor
        if kind in ("BoundingBoxes", "KeyPoints"):
            return function(tensor, *args, **kwargs)
        size_of(tensor)  # Refuses what has no height and width.
        pixels = plain(tensor)
        # torch can store unsigned types above eight bits, but hardly compute with them.
        widened = moves and pixels.dtype in (torch.uint16, torch.uint32)
        if widened:
            pixels = pixels.to(torch.int64)
        if tensor.ndim == 2:
            pixels = pixels[None]
        result = plain(function(rewrap(pixels, tensor) if kind == "Mask" else pixels, *args, **kwargs))
        if widened:
            result = result.clamp(0, torch.iinfo(tensor.dtype).max).to(tensor.dtype)
        return rewrap(result[0] if tensor.ndim == 2 and len(result) == 1 else result, tensor)

    return cast(Function, operation(wrapper))


def either_keyword(function: Function) -> Function:
    """Accept the first argument under its classic name and under its name in `v2`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not args:
            args = tuple(kwargs.pop(name) for name in ("img", "inpt", "pic", "tensor") if name in kwargs)
        return function(*args, **kwargs)

    return cast(Function, wrapper)


def operation(function: Function) -> Function:
    """Hand the values that only torchvision knows to its function of the same name."""

    @functools.wraps(function)
    def wrapper(img: Any, *args: Any, **kwargs: Any) -> Any:
        if only_torchvision_knows(img):
            return apply_their_kernel(function.__name__, img, args, kwargs)
        return function(img, *args, **kwargs)

    return cast(Function, either_keyword(wrapper))


def geometric(function: Function) -> Function:
    """For a function of a PIL image, a (..., C, H, W) tensor, a Mask, boxes or points."""
    return _image_function(function, moves=True, pillow=True)


def photometric(function: Function) -> Function:
    """For a function of a PIL image or a plain (..., C, H, W) tensor. Targets pass through."""
    return _image_function(function, moves=False, pillow=True)


def photometric_on_tensors(function: Function) -> Function:
    """For a function of a plain (..., C, H, W) tensor. Targets pass through."""
    return _image_function(function, moves=False, pillow=False)


def as_float(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def rounded_to(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The nearest values that `dtype` can hold."""
    if dtype.is_floating_point:
        return values.to(dtype)
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return values.round().clamp(float(low), float(high)).to(dtype)


@either_keyword
def get_dimensions(img: Any) -> list[int]:
    """Channels, height and width."""
    size = size_of(img)
    if isinstance(img, PIL.Image.Image):
        return [len(img.getbands()), *size]
    return [1 if img.ndim == 2 else img.shape[2 if isinstance(img, np.ndarray) else -3], *size]


@either_keyword
def get_size(inpt: Any) -> list[int]:
    """Height and width."""
    return list(size_of(inpt))


@either_keyword
def get_image_size(img: Any) -> list[int]:
    """Width and height."""
    return list(size_of(img)[::-1])


@either_keyword
def get_image_num_channels(img: Any) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]


def is_pure_tensor(inpt: Any) -> bool:
    """Whether this is a plain tensor, and none of the `tv_tensors`."""
    return isinstance(inpt, torch.Tensor) and kind_of(inpt) is None
