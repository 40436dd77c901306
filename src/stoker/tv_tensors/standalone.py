"""The tensor types, for installations without torchvision."""

import enum
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import PIL.Image
import torch

from stoker.compat.torch_modules import call_on_plain_tensors
from stoker.tv_tensors.kinds import plain, rewrap

_KEEP_THE_TYPE = {
    torch.Tensor.clone,
    torch.Tensor.detach,
    torch.Tensor.pin_memory,
    torch.Tensor.requires_grad_,
    torch.Tensor.to,
}


class BoundingBoxFormat(enum.Enum):
    """How a box's four numbers are read: two corners, a corner and a size, or the centre and a size."""

    XYXY = "XYXY"
    XYWH = "XYWH"
    CXCYWH = "CXCYWH"


class TVTensor(torch.Tensor):
    """A tensor that tells transforms what it holds. Arithmetic on it gives a plain tensor."""

    def __new__(
        cls,
        data: Any,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | int | None = None,
        requires_grad: bool | None = None,
    ) -> Self:
        if isinstance(data, PIL.Image.Image):
            data = np.atleast_3d(np.array(data)).transpose(2, 0, 1)
        tensor = plain(torch.as_tensor(data, dtype=dtype, device=device))
        if requires_grad is not None:
            tensor = tensor.requires_grad_(requires_grad)
        return cls._shaped(tensor).as_subclass(cls)

    @staticmethod
    def _shaped(tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = call_on_plain_tensors(func, args, kwargs or {})
        if func in _KEEP_THE_TYPE and isinstance(args[0], cls):
            return result if result is args[0] else rewrap(result, args[0])
        return result.as_subclass(torch.Tensor) if isinstance(result, cls) else result

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __repr__(self) -> str:  # type: ignore[override]
        details = "".join(f", {name}={value}" for name, value in vars(self).items())
        return f"{super().__repr__()[:-1]}{details})"  # type: ignore[no-untyped-call]


class Image(TVTensor):
    """Pixels, as (..., C, H, W). Make one with `Image(data)`, from a tensor, an array or a PIL image."""

    @staticmethod
    def _shaped(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.ndim < 2:
            raise ValueError(f"An Image needs a height and a width, but the shape is {tuple(tensor.shape)}.")
        return tensor[None] if tensor.ndim == 2 else tensor


class Mask(TVTensor):
    """A label for each pixel, as (..., H, W): `Mask(data)`. It moves with the image and is never blended."""


class BoundingBoxes(TVTensor):
    """Boxes, as (N, 4): `BoundingBoxes(data, format="XYXY", canvas_size=(image_height, image_width))`."""

    format: BoundingBoxFormat
    canvas_size: tuple[int, int]
    clamping_mode: str | None

    def __new__(
        cls,
        data: Any,
        *,
        format: BoundingBoxFormat | str,
        canvas_size: tuple[int, int],
        clamping_mode: str | None = "soft",
        **options: Any,
    ) -> Self:
        if clamping_mode not in ("soft", "hard", None):
            raise ValueError(f"clamping_mode is 'soft', 'hard' or None, not {clamping_mode!r}.")
        if isinstance(format, str):
            if format.upper() not in BoundingBoxFormat.__members__:
                raise ValueError(
                    f"format is XYXY, XYWH or CXCYWH, not {format!r}. Rotated boxes need torchvision."
                )
            format = BoundingBoxFormat[format.upper()]
        boxes = super().__new__(cls, data, **options)
        boxes.format, boxes.canvas_size, boxes.clamping_mode = format, canvas_size, clamping_mode
        return boxes

    @staticmethod
    def _shaped(tensor: torch.Tensor) -> torch.Tensor:
        boxes = tensor.reshape(0, 4) if tensor.numel() == 0 else torch.atleast_2d(tensor)  # type: ignore[no-untyped-call]
        if boxes.shape[1:] != (4,):
            raise ValueError(f"BoundingBoxes have the shape (N, 4), not {tuple(tensor.shape)}.")
        return boxes


class KeyPoints(TVTensor):
    """Points, as (..., 2) with x first: `KeyPoints(data, canvas_size=(image_height, image_width))`."""

    canvas_size: tuple[int, int]

    def __new__(cls, data: Any, *, canvas_size: tuple[int, int], **options: Any) -> Self:
        points = super().__new__(cls, data, **options)
        points.canvas_size = canvas_size
        return points

    @staticmethod
    def _shaped(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape[-1:] != (2,):
            raise ValueError(f"KeyPoints have the shape (..., 2), not {tuple(tensor.shape)}.")
        return tensor[None] if tensor.ndim == 1 else tensor


def wrap(wrappee: torch.Tensor, *, like: TVTensor, **kwargs: Any) -> Any:
    """Give a plain tensor the type and the metadata of `like`; keywords replace parts of the metadata."""
    return type(like)(wrappee, **(vars(like) | kwargs))
