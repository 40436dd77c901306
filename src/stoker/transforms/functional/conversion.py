"""Between PIL images, arrays and tensors, and between dtypes."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch

from stoker import tv_tensors
from stoker.core import tensors
from stoker.core.stand_in import accelerated, on_tensors
from stoker.deferred import steps
from stoker.deferred.pillow import on_images
from stoker.transforms.functional.inputs import (
    TARGETS,
    either_keyword,
    photometric_on_tensors,
    tensor_from_array,
    tensor_from_pillow,
)
from stoker.transforms.samples import not_an_image
from stoker.tv_tensors.kinds import kind_of, plain, rewrap

#: The modes that can hold an array, by its dtype and its channels. The first is the default.
_MODES = {
    ("bool", 1): ["1"],
    ("uint8", 1): ["L"],
    ("int16", 1): ["I;16"],
    ("uint16", 1): ["I;16"],
    ("int32", 1): ["I"],
    ("float32", 1): ["F"],
    ("uint8", 2): ["LA"],
    ("uint8", 3): ["RGB", "YCbCr", "HSV"],
    ("uint8", 4): ["RGBA", "CMYK", "RGBX"],
}


def white(dtype: torch.dtype) -> int:
    """The value of full brightness."""
    return 1 if dtype.is_floating_point or dtype == torch.bool else torch.iinfo(dtype).max


@accelerated(PIL.Image.Image, steps.pil_to_tensor, on_images(()))
def pil_to_tensor(pic: PIL.Image.Image) -> torch.Tensor:
    """A (C, H, W) copy of the pixels, with their own dtype and values."""
    if not isinstance(pic, PIL.Image.Image):
        raise TypeError(f"pil_to_tensor takes a PIL image, not {type(pic).__name__}.")
    return tensor_from_pillow(pic)


@either_keyword
@accelerated(PIL.Image.Image, steps.to_tensor, on_images(()))
def to_tensor(pic: Any) -> torch.Tensor:
    """A PIL image or an array as (C, H, W). Eight-bit values are scaled to [0, 1], others are kept."""
    if isinstance(pic, PIL.Image.Image):
        tensor = tensor_from_pillow(pic.convert("L") if pic.mode == "1" else pic)
        if tensor.dtype == torch.uint16:
            return tensor.to(torch.int32)  # Unlike int16 it holds every value, unlike uint16 it computes.
    elif isinstance(pic, np.ndarray):
        tensor = tensor_from_array(pic)
    else:
        raise TypeError(f"to_tensor takes a PIL image or a NumPy array, not {type(pic).__name__}.")
    tensor = tensor.contiguous()
    return tensor.to(torch.get_default_dtype()).div_(255) if tensor.dtype == torch.uint8 else tensor


def to_image(inpt: Any) -> Any:
    """A PIL image, an array or a tensor as a `tv_tensors.Image`, with its own values."""
    if isinstance(inpt, np.ndarray):
        inpt = tensor_from_array(inpt).contiguous()
    elif isinstance(inpt, PIL.Image.Image):
        inpt = pil_to_tensor(inpt)
    elif not isinstance(inpt, torch.Tensor):
        raise not_an_image(inpt)
    return tv_tensors.Image(inpt)


def to_pil_image(pic: Any, mode: str | None = None) -> PIL.Image.Image:
    """A tensor or an array as a PIL image. Floats are read as [0, 1], unless `mode` is "F"."""
    if isinstance(pic, torch.Tensor):
        pic = plain(pic).float() if pic.dtype == torch.bfloat16 else plain(pic)
        pic = (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).numpy(force=True)
    elif not isinstance(pic, np.ndarray):
        raise TypeError(f"to_pil_image takes a tensor or a NumPy array, not {type(pic).__name__}.")
    if pic.ndim not in (2, 3) or (pic := np.atleast_3d(pic)).shape[2] > 4:
        raise ValueError(f"A PIL image is one picture of up to 4 channels; as (H, W, C) this is {pic.shape}.")
    if pic.dtype.kind == "f" and mode != "F":
        pic = (pic * 255).clip(0, 255).astype(np.uint8)
    height, width, channels = pic.shape
    if (modes := _MODES.get((pic.dtype.name, channels))) is None:
        raise TypeError(f"No mode of Pillow holds {channels} channel(s) of {pic.dtype}: convert to uint8.")
    if mode not in (None, *modes):
        raise ValueError(f"{channels} channel(s) of {pic.dtype} fit {' or '.join(modes)}, not mode {mode}.")
    if modes == ["1"]:
        return PIL.Image.fromarray(pic[..., 0])
    return PIL.Image.frombytes(mode or modes[0], (width, height), pic.tobytes())


def to_dtype(inpt: Any, dtype: torch.dtype = torch.float32, scale: bool = False) -> Any:
    """Change the dtype. With `scale`, an image's range of values goes from the old dtype's to the new's."""
    if not isinstance(inpt, torch.Tensor):
        raise TypeError(
            f"Only tensors have a torch dtype: apply ToImage to this {type(inpt).__name__} first."
        )
    if inpt.dtype == dtype:
        return inpt
    values = plain(inpt)
    scales = scale and kind_of(inpt) not in TARGETS
    return rewrap(_scaled(values, dtype) if scales else values.to(dtype), inpt)


@accelerated(torch.Tensor, functools.partial(tensors.to_dtype, scale=True), on_tensors((torch.float32,)))
def _scaled(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    old, new = white(values.dtype), white(dtype)
    if dtype.is_floating_point:
        if values.is_floating_point():
            return values.to(dtype)
        # Half precision overflows before 65535.
        return values.to(torch.float32 if old > 255 and dtype.itemsize < 4 else dtype).mul_(1 / old).to(dtype)
    if values.is_floating_point():
        values = values.float() if values.itemsize < 4 else values
        if new * torch.finfo(values.dtype).eps > 1:
            raise RuntimeError(f"{values.dtype} is too coarse to be scaled to the range of {dtype}.")
        # Each integer gets an equal share of [0, 1]. What lies outside is clamped, not wrapped.
        return values.mul(new + 1.0 - 1e-3).clamp_(-new - 1 if dtype.is_signed else 0, new).to(dtype)
    if values.dtype == torch.bool:
        return (values.long() * new).to(dtype)
    shift = new.bit_length() - old.bit_length()
    return (values.long() << shift if shift > 0 else values.long() >> -shift).to(dtype)


def convert_image_dtype(image: Any, dtype: torch.dtype = torch.float32) -> Any:
    """`to_dtype` with scaling. From eight bits to floats it gives exactly the values of `to_tensor`."""
    if getattr(image, "dtype", None) is torch.uint8 and dtype.is_floating_point:
        return rewrap(plain(image).to(dtype).div_(1 if kind_of(image) in TARGETS else 255), image)
    return to_dtype(image, dtype, scale=True)


@photometric_on_tensors
@accelerated(torch.Tensor, tensors.normalize, tensors.NORMALIZE_TRIAL)
def normalize(
    tensor: Any, mean: Sequence[float] | float, std: Sequence[float] | float, inplace: bool = False
) -> Any:
    """Subtract `mean` from each channel, then divide by `std`."""
    if not tensor.is_floating_point():
        raise TypeError(
            f"Normalize needs floats, but the image holds {tensor.dtype}. "
            "Put ToTensor(), or ToImage() and ToDtype(torch.float32, scale=True), before it."
        )
    shift, spread = (torch.as_tensor(values, dtype=tensor.dtype) for values in (mean, std))
    if not spread.all():
        raise ValueError(f"std={std} holds a zero, by which nothing can be divided.")
    channels = tensor.shape[-3]
    # As in torchvision's v2, three means turn a grey image into three channels.
    if channels > 1 and any(v.ndim == 1 and len(v) not in (1, channels) for v in (shift, spread)):
        raise RuntimeError(
            f"mean={mean} and std={std} do not fit an image of {channels} channel(s). "
            "Give one value for each channel, or convert the image with RGB() or Grayscale()."
        )
    shift, spread = (v.to(tensor.device).view(-1, 1, 1) if v.ndim == 1 else v for v in (shift, spread))
    return (tensor.sub_(shift) if inplace else tensor - shift).div_(spread)
