"""Transforms that change an image's type, dtype or range of values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch

from stoker import tv_tensors
from stoker.transforms import functional as F
from stoker.transforms.arguments import entry_for
from stoker.transforms.base import Photometric, Transform
from stoker.tv_tensors.kinds import kind_of, plain


class ToTensor(Transform):
    """Turn PIL images and arrays into (C, H, W) tensors, scaling eight-bit values to [0, 1]."""

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        only = flat_inputs[0] if len(flat_inputs) == 1 else None
        if isinstance(only, np.ndarray) and only.ndim not in (2, 3):
            raise ValueError(f"An image array is (H, W) or (H, W, C), but this one is {only.shape}.")

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return role is not None and not isinstance(leaf, torch.Tensor)

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.to_tensor(inpt)


class PILToTensor(Transform):
    """Turn PIL images into (C, H, W) tensors with their own dtype and values."""

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return isinstance(leaf, PIL.Image.Image)

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.pil_to_tensor(inpt)


class ToImage(Transform):
    """Turn images of any type into `tv_tensors.Image`, with their own dtype and values."""

    def __init__(self) -> None:
        super().__init__()
        _ = tv_tensors.Image  # This may import torchvision: do so once, not in each worker.

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return role is not None and kind_of(leaf) is None

    def _transform_as(self, role: str, leaf: Any, params: Any) -> Any:
        image = self.transform(leaf, params)
        return tv_tensors.Mask(plain(image)) if role == "Mask" else image

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.to_image(inpt)


class ToPILImage(Photometric):
    """Turn tensors and arrays into PIL images. Floats are read as [0, 1], unless `mode` is "F"."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def transform(self, inpt: Any, params: Any) -> Any:
        return inpt if isinstance(inpt, PIL.Image.Image) else F.to_pil_image(inpt, self.mode)

    def extra_repr(self) -> str:
        return "" if self.mode is None else f"mode={self.mode}"


class ToPureTensor(Transform):
    """Turn all `tv_tensors` into plain tensors."""

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return kind_of(leaf) is not None

    def transform(self, inpt: Any, params: Any) -> Any:
        return plain(inpt)


class ToDtype(Transform):
    """Change the dtype of tensor images, or by a dict from types (and "others") to dtypes, of any tensor.

    With `scale`, an image's range of values goes from the old dtype's to the new one's.
    """

    def __init__(self, dtype: torch.dtype | Mapping[Any, torch.dtype | None], scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, torch.dtype | Mapping):
            raise ValueError(f"dtype is a torch.dtype or a dict of them, not {dtype!r}.")
        self.dtype = dtype
        self.scale = scale

    def _takes(self, leaf: Any, role: str | None) -> bool:
        wanted = role is not None if isinstance(self.dtype, Mapping) else role == "Image"
        return wanted and isinstance(leaf, torch.Tensor)

    def transform(self, inpt: Any, params: Any) -> Any:
        dtype = entry_for(inpt, self.dtype, ...) if isinstance(self.dtype, Mapping) else self.dtype
        if dtype is ...:
            raise ValueError(f"dtype has no entry for {type(inpt).__name__}: add one, or 'others': None.")
        return inpt if dtype is None else F.to_dtype(inpt, dtype, self.scale)


class ConvertImageDtype(Photometric):
    """Change the dtype of tensor images, and scale their values to its range."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.dtype = dtype

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.convert_image_dtype(inpt, self.dtype)


class Normalize(Photometric):
    """Subtract `mean` from each channel of an image of floats, then divide by `std`."""

    def __init__(
        self, mean: Sequence[float] | float, std: Sequence[float] | float, inplace: bool = False
    ) -> None:
        super().__init__()
        self.mean = mean
        self.std = std
        self.inplace = inplace

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.normalize(inpt, self.mean, self.std, self.inplace)

    def extra_repr(self) -> str:
        return f"mean={self.mean}, std={self.std}"
